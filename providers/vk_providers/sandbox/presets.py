"""What each preset lets a process reach. Pure: every path given has had its links resolved."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vk_providers.home import Home, WorkFiles
from vk_schemas.sandbox import Access

Paths = dict[str, Access]
CLOSED = ("hidden", "scratch")


@dataclass(frozen=True)
class Machine:
    """Where the entries of `catalog.toml` are."""

    secrets: list[str]
    programs: list[str]
    temporary: list[str]
    runtime: list[str]
    lookups: list[str]


@dataclass(frozen=True)
class Needs:
    """What a run uses beyond its own directories."""

    essential: list[str]  # readable even inside a hidden directory
    mentioned: list[str]  # readable even inside a temporary or runtime directory, but never inside a secret one
    pointers: list[str]
    keychains: list[str]


def ancestors(path: str) -> Iterator[str]:
    """Nearest first."""
    while path != "/":
        yield (path := os.path.dirname(path))


def deciding(paths: Mapping[str, Access], path: str) -> str:
    return path if path in paths else next(parent for parent in ancestors(path) if parent in paths)


def access(paths: Mapping[str, Access], path: str) -> Access:
    return paths[deciding(paths, path)]


def _all(paths: Iterable[object], granted: Access) -> Paths:
    return dict.fromkeys(map(str, paths), granted)


def workspace(machine: Machine, home: Home, work: WorkFiles, needs: Needs, hidden: Iterable[str]) -> Paths:
    paths: Paths = {"/": "read", **_all(machine.runtime, "hidden"), **_all(machine.temporary, "scratch")}
    shared = paths.keys() - {"/"}
    paths |= _all(machine.secrets, "hidden") | _all(machine.programs, "read") | _all(machine.lookups, "connect")
    paths |= _all(needs.keychains, "write") | _all([home.root, home.private, *hidden], "hidden")
    for path in needs.mentioned:
        if (place := deciding(paths, path)) in shared and path != place:
            # A program in /tmp/x/bin has its libraries elsewhere in /tmp/x. Neighbours in /run are unrelated.
            top = os.path.join(place, os.path.relpath(path, place).split(os.sep)[0])
            paths[top if paths[place] == "scratch" else path] = "read"
    for path in needs.essential:
        if access(paths, path) in CLOSED:
            paths.setdefault(path, "read")
    own = _all([work.worktree, work.agent_home, work.temporary], "write")
    return paths | own | _all([work.bridge], "connect") | _all(needs.pointers, "read")


def tool_server(home: Home, shared: Iterable[str], hidden: Iterable[str]) -> Paths:
    """All of `work` is hidden but for `shared`, so that the agent home of a task started later is hidden too."""
    return {"/": "write", **_all(shared, "write"), **_all([home.private, home.root / "work", *hidden], "hidden")}
