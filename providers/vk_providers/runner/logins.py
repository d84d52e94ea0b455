"""Shares the user's login with an agent's private home, so that a refreshed token reaches the user's copy.

The agent gets a copy and not a link: a sandbox opens a file, not a name, and agents save logins by renaming.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vk_providers import untrusted
from vk_providers.home import write_private
from vk_providers.redaction import secrets_in_file

_LOGIN_BYTES = 1024 * 1024


class SharedLogins:
    def __init__(self, agent_home: Path, logins: Mapping[str, str]) -> None:
        self._home = agent_home
        self._files = {name: Path(original) for name, original in logins.items() if not os.path.isdir(original)}
        self._seen: dict[Path, int] = {}
        for name in logins.keys() - self._files.keys():  # a keychain
            with suppress(OSError), untrusted.parent_of(agent_home, name, create=True) as (directory, last):
                os.symlink(logins[name], last, dir_fd=directory)
        self.take_back()  # what a runner that was killed left behind

    def sync(self) -> list[str]:
        """Make the older of each pair the same as the newer, and return the secrets of those that have changed."""
        secrets: list[str] = []
        for name, original in self._files.items():
            copied = self._hand_back(name, original)
            with suppress(OSError):
                if (changed := original.stat().st_mtime_ns) != self._seen.get(original):
                    secrets += secrets_in_file(original)
                    self._seen[original] = changed
                if copied is None or copied < changed:
                    untrusted.write(self._home, name, original.read_bytes(), changed)
        return secrets

    def take_back(self) -> None:
        """Leave no login in the agent's home."""
        for name, original in self._files.items():
            self._hand_back(name, original)
            with suppress(OSError):
                untrusted.remove(self._home, name)

    def _hand_back(self, name: str, original: Path) -> int | None:
        """Returns when the agent's copy was written, if it has one."""
        copied = None
        with suppress(OSError, ValueError, RecursionError), untrusted.reading(self._home, name) as copy:
            copied = os.fstat(copy.fileno()).st_mtime_ns
            # A damaged or emptied copy must not log the user out.
            if copied > original.stat().st_mtime_ns and json.loads(data := copy.read(_LOGIN_BYTES)):
                write_private(original, data)
                os.utime(original, ns=(copied, copied))
        return copied
