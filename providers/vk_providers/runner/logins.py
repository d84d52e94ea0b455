"""Lends the user's login to an agent's private home while the agent runs, and brings a refreshed token back.

The agent gets a copy and not a link: a sandbox opens a file, not a name, and agents save logins by renaming.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vk_providers import untrusted
from vk_providers.home import write_private
from vk_providers.redaction import secrets_in_file

_LOGIN_BYTES = 1024 * 1024
_REFRESHED = re.compile("token|access|refresh|expir", re.IGNORECASE)


class SharedLogins:
    def __init__(self, agent_home: Path, logins: Mapping[str, str], record: Path) -> None:
        """`record` exists while they are lent, and names them."""
        self._home = agent_home
        self._logins = logins
        self._record = record
        self._files = {name: Path(original) for name, original in logins.items() if not os.path.isdir(original)}
        self._seen: dict[Path, int] = {}
        self._lent = record.exists()

    @classmethod
    def recover(cls, agent_home: Path, record: Path) -> None:
        """Take back what a runner that was killed had lent."""
        with suppress(OSError, ValueError):
            cls(agent_home, json.loads(record.read_bytes()), record).take_back()

    def lend(self) -> None:
        if self._logins:
            self._remove()  # what is there now was not written by this agent
            self._record.write_text(json.dumps(self._logins))
            self._lent = True
        for name in self._logins.keys() - self._files.keys():  # a keychain
            with suppress(OSError), untrusted.parent_of(self._home, name, create=True) as (directory, last):
                os.symlink(self._logins[name], last, dir_fd=directory)

    def sync(self) -> list[str]:
        """Bring the older of each pair up to date, and return the secrets of those that have changed."""
        secrets: list[str] = []
        for name, original in self._files.items():
            copied = self._hand_back(name, original) if self._lent else None
            with suppress(OSError):
                if (changed := original.stat().st_mtime_ns) != self._seen.get(original):
                    secrets += secrets_in_file(original)
                    self._seen[original] = changed
                if self._lent and (copied is None or copied < changed):
                    untrusted.write(self._home, name, original.read_bytes(), changed)
        return secrets

    def take_back(self) -> None:
        """Leave no login in the agent's home."""
        if self._lent:
            for name, original in self._files.items():
                self._hand_back(name, original)
            self._remove()
            self._record.unlink(missing_ok=True)
            self._lent = False

    def _remove(self) -> None:
        for name in self._logins:
            with suppress(OSError):
                untrusted.remove(self._home, name)

    def _hand_back(self, name: str, original: Path) -> int | None:
        """Returns when the agent's copy was written, if it has one."""
        copied = None
        with suppress(OSError, ValueError, RecursionError), untrusted.reading(self._home, name) as copy:
            copied = os.fstat(copy.fileno()).st_mtime_ns
            if copied > original.stat().st_mtime_ns:
                users = json.loads(original.read_bytes())
                if (merged := _with_new_tokens(users, json.loads(copy.read(_LOGIN_BYTES)))) != users:
                    write_private(original, json.dumps(merged).encode())
                    os.utime(original, ns=(copied, copied))
        return copied


def _with_new_tokens(users: object, agents: object) -> object:
    """Nothing else of the agent's: a login file can also name settings and commands, which the user would then run."""
    if not (isinstance(users, dict) and isinstance(agents, dict)):
        return users
    tokens = {
        name: value
        for name, value in agents.items()
        if _REFRESHED.search(name)
        and isinstance(value, str | int | float)
        and not isinstance(users.get(name), dict)
        and value
    }
    return {name: _with_new_tokens(value, agents.get(name)) for name, value in users.items()} | tokens
