"""Finds where things really are on this machine, and hands them to the presets. It blocks on the disk."""

import os
import pwd
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from string import Template

from vk_providers.home import Home, WorkFiles
from vk_providers.installations import Env, Installation
from vk_providers.sandbox import landlock, presets
from vk_providers.sandbox.backends import programs
from vk_schemas.sandbox import Confinement

_CATALOG: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text())
_XDG = {"~/.config/": "$XDG_CONFIG_HOME/", "~/.local/share/": "$XDG_DATA_HOME/", "~/.cache/": "$XDG_CACHE_HOME/"}
_CACHES = (".npm", ".cache", ".local/share/uv")
_PUBLIC = ("/dev/", "/nix/store/", "/gnu/store/")


def for_run(
    backend: str,
    home: Home,
    work: WorkFiles,
    agent: Installation,
    client_env: Env,
    *,
    pointers: Iterable[Path],
    hidden: Sequence[str],
    checkout: Path | None = None,
    git_dir: Path | None = None,
) -> Confinement:
    """The preset `workspace`. `git_dir` is the repository's own, and `pointers` are the worktree's `.git` files."""
    essential = [
        str(git_dir or work.worktree),
        agent.command[0],
        sys.prefix,
        sys.base_prefix,
        *filter(os.path.isabs, sys.path),
    ]
    settings = [entry for value in agent.env.values() for entry in value.split(os.pathsep)]
    words = [*essential, str(checkout or ""), *agent.command, *settings, "/etc/resolv.conf"]
    mentioned = [word for word in words if os.path.isabs(word) and os.path.exists(word)]
    links = dict(link for path in mentioned for link in _links_to(path))
    needs = presets.Needs(
        essential=_real(essential),
        mentioned=_real(mentioned),
        pointers=[str(pointer) for pointer in pointers],
        keychains=[login for login in agent.logins.values() if os.path.isdir(login)],
    )
    paths = presets.workspace(_machine(client_env), home, work, needs, _real(hidden))
    return {
        "preset": "workspace",
        "backend": backend,
        "program": programs[backend],
        "paths": paths,
        "links": {link: to for link, to in links.items() if presets.access(paths, link) in presets.CLOSED},
        "nests": agent.agent.sandboxes_itself and backend == "bubblewrap",
        "unixSockets": backend != "landlock" or landlock.abi() >= landlock.SOCKETS_ABI,
    }


def for_tool_server(backend: str, home: Home, hidden: Sequence[str]) -> Confinement:
    """The light sandbox. It has the worktrees that exist now, and none made later."""
    if backend == "landlock":  # nothing can be made directly in a directory above a hidden one, such as the user's home
        for cache in _CACHES:
            with suppress(OSError):
                (Path.home() / cache).mkdir(mode=0o700, parents=True, exist_ok=True)
    shared = [
        str(entry)
        for entry in home.root.glob("work/*/*")
        if entry not in ((work := WorkFiles(entry.parent)).agent_home, work.bridge)
    ]
    return {
        "preset": "tool-server",
        "backend": backend,
        "program": programs[backend],
        "paths": presets.tool_server(home, shared, _real(hidden)),
        "links": {},
        "nests": False,
        "unixSockets": True,
    }


def _real(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, paths)))


def _links_to(path: str) -> Iterator[tuple[str, str]]:
    """Each symbolic link on the way to a path that exists, and where it finally leads."""
    reached = "/"
    for name in Path(path).parts[1:]:
        step = os.path.normpath(os.path.join(reached, name))
        if os.path.islink(step):
            yield from _links_to(os.path.join(reached, os.readlink(step)))
            yield step, (step := os.path.realpath(step))
        reached = step


def _machine(client_env: Env) -> presets.Machine:
    homes = [client_env.get("HOME", "")]
    with suppress(KeyError):  # a container's user may have no account
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    homes = _real(filter(os.path.isabs, homes))
    values = {name: value.removeprefix("unix://") for name, value in client_env.items()}
    variables = {name: value for name, value in values.items() if value and "://" not in value}
    directory = lru_cache(maxsize=None)(os.path.realpath)

    def resolve(path: str) -> str:
        """As `realpath`, which is too slow for hundreds of paths in the same few directories."""
        parent, name = os.path.split(os.path.normpath(path))
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(directory(parent), name)

    found = {
        kind: list(dict.fromkeys(resolve(path) for entry in entries for path in _places(entry, homes, variables)))
        for kind, entries in _CATALOG.items()
    }
    # Dotfile managers link a store's files, one by one, to somewhere else.
    found["secrets"] += [path for store in found["secrets"] for path in _linked_files(store)]
    # A variable or a link may lead anywhere: HISTFILE=/dev/null, say.
    too_wide = {"/", *homes, *(parent for home in homes for parent in presets.ancestors(home)), *found["temporary"]}
    for kind in ("secrets", "runtime"):
        found[kind] = [path for path in found[kind] if path not in too_wide and not path.startswith(_PUBLIC)]
    return presets.Machine(**found)


def _places(entry: str, homes: Sequence[str], variables: Mapping[str, str]) -> Iterator[str]:
    for usual, moved in _XDG.items():
        if entry.startswith(usual):
            yield from _places(moved + entry.removeprefix(usual), homes, variables)
    if entry.startswith("~/"):
        yield from (os.path.join(home, entry[2:]) for home in homes)
    elif entry.startswith("$"):
        with suppress(KeyError):
            yield from filter(os.path.isabs, Template(entry).substitute(variables).split(os.pathsep))
    else:
        yield entry


def _linked_files(store: str) -> list[str]:
    """Not programs: an agent's directory may hold a link to its own executable."""
    try:
        with os.scandir(store) as entries:
            linked = [entry.path for entry in entries if entry.is_symlink() and entry.is_file()]
    except OSError:
        return []
    return _real(path for path in linked if not os.access(path, os.X_OK))
