"""Keeps a task's private home from carrying anything into its next run that would act without being asked about."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath

from vk_providers import untrusted
from vk_providers.home import write_private
from vk_schemas.limits import MIB

# What is in these runs with any command, even one that an agent does not ask about.
_START_UP = (
    *(".profile", ".bash_profile", ".bash_login", ".bash_logout", ".bashrc"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin", ".config/fish/config.fish", ".gitconfig", ".config/git/config"),
)


def furnish(home: Path, files: Mapping[str, str | None]) -> None:
    """Write each file, or remove it. Raises `OSError`."""
    for name, text in files.items():
        untrusted.clear(home, _link_on_the_way(home, name) or name)
        if text is not None:
            untrusted.write(home, name, text.encode(errors="surrogateescape"))


def _link_on_the_way(home: Path, name: str) -> str | None:
    steps = [*reversed(PurePath(name).parents[:-1]), PurePath(name)]
    return next((str(step) for step in steps if (home / step).is_symlink()), None)


def clear(home: Path, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):
            untrusted.clear(home, name)


def note_start_up(home: Path, record: Path) -> None:
    """Remember the start-up files as they are: a set-up step may have written them."""
    files: dict[str, str | None] = dict.fromkeys([".config/fish", *_START_UP])
    links = {link: os.readlink(home / link) for name in _START_UP if (link := _link_on_the_way(home, name))}
    for name in _START_UP:
        with suppress(OSError), untrusted.reading(home, name) as file:
            files[name] = file.read(MIB).decode(errors="surrogateescape")
    record.parent.mkdir(mode=0o700, exist_ok=True)
    write_private(record, json.dumps([files, links]).encode())


def restore_start_up(home: Path, record: Path) -> None:
    """Raises `OSError`. The first time, there is nothing to go back to."""
    if not record.exists():
        return note_start_up(home, record)
    files, links = json.loads(record.read_bytes())
    furnish(home, {**files, **dict.fromkeys(links)})
    for name, target in links.items():
        with untrusted.parent_of(home, name, create=True) as (directory, last):
            os.symlink(target, last, dir_fd=directory)
    return None
