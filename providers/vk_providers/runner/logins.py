"""Shares the user's login with an agent's private home, so that a refreshed token reaches the user's copy."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vk_providers.home import write_private
from vk_providers.redaction import secrets_in_file


class SharedLogins:
    def __init__(self, agent_home: Path, logins: Mapping[str, str]) -> None:
        self._links = {agent_home / name: Path(original) for name, original in logins.items()}
        self._seen: dict[Path, int] = {}

    def sync(self) -> list[str]:
        """Link each login, and return the secrets of those that have changed.

        An agent that saves in place writes through the link. One that saves by renaming replaces the link,
        and its file is copied back.
        """
        secrets: list[str] = []
        for link, original in self._links.items():
            with suppress(OSError):
                if not link.is_symlink():
                    _hand_back(link, original)
                if not link.is_symlink() or link.readlink() != original:
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.unlink(missing_ok=True)
                    link.symlink_to(original)
                if (changed := original.stat().st_mtime_ns) != self._seen.get(original):
                    secrets += secrets_in_file(original)
                    self._seen[original] = changed
        return secrets


def _hand_back(copy: Path, original: Path) -> None:
    if copy.is_file() and copy.stat().st_mtime_ns >= original.stat().st_mtime_ns:
        data = copy.read_bytes()
        with suppress(ValueError):
            if json.loads(data):  # a damaged or emptied copy must not log the user out
                write_private(original, data)
