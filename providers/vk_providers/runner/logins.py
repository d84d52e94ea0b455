"""Lends the user's login to an agent's private home while the agent runs, and brings a refreshed token back.

The agent gets a copy and not a link: a sandbox opens a file, not a name, and agents save logins by renaming.
"""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vk_providers import untrusted
from vk_providers.home import write_private
from vk_providers.redaction import secrets_in_file
from vk_schemas.values import Json, fingerprint

_LOGIN_BYTES = 1024 * 1024
_REFRESHED = re.compile("token|access|refresh|expir|scopes", re.IGNORECASE)


class SharedLogins:
    def __init__(self, agent_home: Path, logins: Mapping[str, str], record: Path) -> None:
        """`record` exists while they are lent."""
        self._home = agent_home
        self._logins = logins
        self._record = record
        self._files = {name: Path(original) for name, original in logins.items() if not os.path.isdir(original)}
        self._seen: dict[str, bytes] = {}
        self._lent: dict[str, dict[str, str]] | None = None  # the fingerprint of each entry of each file

    @classmethod
    def recover(cls, agent_home: Path, record: Path) -> None:
        """Take back what a runner that was killed had lent."""
        with suppress(OSError, ValueError):
            logins, lent = json.loads(record.read_bytes())
            shared = cls(agent_home, logins, record)
            shared._lent = lent
            shared.take_back()

    def lend(self) -> None:
        """The files follow at the next `sync`."""
        self._remove()  # what is there now was not written by this agent
        self._lent, self._seen = {}, {}
        for name in self._logins.keys() - self._files.keys():  # a keychain
            with suppress(OSError), untrusted.parent_of(self._home, name, create=True) as (directory, last):
                os.symlink(self._logins[name], last, dir_fd=directory)

    def sync(self) -> list[str]:
        """Take the agent's new tokens, lend again what has changed, and return the secrets of that."""
        secrets: list[str] = []
        for name, original in self._files.items():
            self._hand_back(name, original)
            with suppress(OSError):
                if (data := original.read_bytes()) != self._seen.get(name):
                    secrets += secrets_in_file(original)
                    self._seen[name] = data
                    if self._lent is not None:
                        self._lent[name] = {key: fingerprint(entry) for key, entry in _entries(data).items()}
                        write_private(self._record, json.dumps([self._logins, self._lent]).encode())
                        untrusted.write(self._home, name, data)
        return secrets

    def take_back(self) -> None:
        """Leave no login in the agent's home."""
        if self._lent is not None:
            for name, original in self._files.items():
                self._hand_back(name, original)
            self._remove()
            self._record.unlink(missing_ok=True)
            self._lent = None

    def _remove(self) -> None:
        for name in self._logins:
            with suppress(OSError):
                untrusted.remove(self._home, name)

    def _hand_back(self, name: str, original: Path) -> None:
        """Only into entries that are still as they were lent: the user, or another run, may have changed the rest."""
        if lent := (self._lent or {}).get(name):
            with suppress(OSError), untrusted.reading(self._home, name) as copy:
                agents, users = _entries(copy.read(_LOGIN_BYTES)), _entries(original.read_bytes())
                unchanged = [key for key, entry in users.items() if lent.get(key) == fingerprint(entry)]
                merged = users | {key: _refreshed(key, users[key], agents.get(key)) for key in unchanged}
                if merged != users:
                    write_private(original, json.dumps(merged).encode())


def _entries(data: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(entries := json.loads(data), dict):
            return entries
    return {}


def _refreshed(name: str, users: object, agents: object) -> object:
    """Nothing but a token: a login file can also name settings and commands, which the user would then run."""
    match users, agents:
        case dict(old), dict(new):
            return {key: _refreshed(key, value, new.get(key)) for key, value in old.items()}
        case (str() | None, str(text)) | (list(), list(text)):
            usable = bool(text) and all(isinstance(item, str) for item in text)
        case int() | float() | None, int() | float() as number:
            usable = not isinstance(number, bool) and abs(number) < math.inf
        case _:
            usable = False
    return agents if usable and _REFRESHED.search(name) else users
