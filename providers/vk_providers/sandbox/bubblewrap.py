"""bubblewrap: a view of the file system made of mounts, and a pid namespace that ends with its command.

The network is shared, and a read-only mount does not stop a connection, so Landlock closes the sockets where it can.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from vk_providers.sandbox import landlock
from vk_providers.sandbox.presets import CLOSED, Paths, access, ancestors
from vk_schemas import Refusal
from vk_schemas.limits import HANDSHAKE_SECONDS
from vk_schemas.sandbox import Confinement

_ALWAYS = ("--unshare-pid", "--die-with-parent", "--cap-drop", "ALL")
# Root without capabilities may not make a user namespace of its own. It remains the owner of its files.
_NOT_ROOT = ("--unshare-user", "--uid", "1000", "--gid", "1000")
_MOST_ENTRIES = 500  # each takes a mount, and bubblewrap's time grows with the square of their number


def probe(search_path: str) -> str:
    places = [*filter(os.path.isabs, search_path.split(os.pathsep)), os.defpath]
    if not (program := shutil.which("bwrap", path=os.pathsep.join(places))):
        raise Refusal("bubblewrap is not installed.")
    trial = [program, *_ALWAYS, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(
            trial, env={}, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=HANDSHAKE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"bubblewrap does not work here ({error}).") from None
    if done.returncode:
        raise Refusal(f"bubblewrap does not work here ({done.stderr.strip()}).")
    return program


def wrap(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    # A path that has become a link since the launch was planned would send its mount elsewhere.
    paths = {
        path: granted
        for path, granted in confinement["paths"].items()
        if os.path.exists(path) and os.path.realpath(path) == path
    }
    start = [confinement["program"], *_ALWAYS]
    if confinement["preset"] == "tool-server":
        return [*start, "--dev-bind", "/", "/", *_pins(paths), "--proc", "/proc", *_mounts(paths, {}), "--", *argv]

    links = {**confinement["links"], **_rebuild_around_hidden_files(paths)}
    if landlock.abi() >= landlock.SOCKETS_ABI and not confinement["nests"]:  # it would forbid the inner one's mounts
        reachable = [(landlock.RESOLVE_UNIX, path) for path in paths if paths[path] in ("write", "connect")]
        rights = landlock.RESOLVE_UNIX | landlock.REFER
        argv = landlock.launch(argv, rights, [(landlock.REFER, "/"), *reachable], scoped=True)
    else:
        paths |= {path: "hidden" for path in _sockets() if access(paths, path) == "read"}
        if landlock.abi() >= landlock.SCOPES_ABI:
            argv = landlock.launch(argv, 0, [], scoped=True)
    if confinement["nests"] and os.getuid() == 0:
        start += _NOT_ROOT
    system = ("--unshare-ipc", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    return [*start, *system, *_mounts(paths, links), "--", *argv]


def _mounts(paths: Paths, links: dict[str, str]) -> Iterator[str]:
    emptied = []
    for path in sorted(paths.keys() - {"/"}):  # parents first
        granted, around = paths[path], access(paths, os.path.dirname(path))
        if granted not in CLOSED:
            yield from ("--bind-try" if granted == "write" else "--ro-bind-try", path, path)
        elif around in CLOSED:
            continue
        elif os.path.isdir(path):
            yield from ("--tmpfs", path)
            emptied += [path] * (granted == "hidden")
        else:
            yield from ("--ro-bind", os.devnull, path)
    for link, target in links.items():
        if access(paths, link) in CLOSED:
            yield from ("--symlink", target, link)
    for path in emptied:
        yield from ("--remount-ro", path)


def _rebuild_around_hidden_files(paths: Paths) -> dict[str, str]:
    """A mount over a file falls off when its owner saves it by renaming. So its directory is rebuilt without it.

    Changes `paths`, and returns the links that those directories hold.
    """
    files = [path for path in paths if paths[path] == "hidden" and os.path.isfile(path) and os.access(path, os.R_OK)]
    holders = [path for path in {*map(os.path.dirname, files)} - {"/"} if access(paths, path) == "read"]
    links = {}
    for holder in holders:
        if os.access(holder, os.R_OK) and len(entries := list(os.scandir(holder))) <= _MOST_ENTRIES:
            paths[holder] = "hidden"
            for entry in entries:
                if entry.is_symlink():
                    links[entry.path] = os.readlink(entry)
                else:
                    paths.setdefault(entry.path, "read")
    return links


def _pins(paths: Paths) -> Iterator[str]:
    """A mount point cannot be renamed, so every directory above something hidden becomes one.

    Each covers those beneath it, which leaves no boundary for other files' renames to stumble on.
    """
    above = {parent for path in paths if paths[path] == "hidden" for parent in ancestors(path)}
    for path in sorted(above - {"/"}, reverse=True):
        yield from ("--dev-bind", path, path)


def _sockets() -> set[str]:
    """Those that are bound to a path now."""
    rows = [os.fsdecode(line).split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().splitlines()]
    named = {row[7] for row in rows if len(row) == 8 and row[7].startswith("/") and os.path.exists(row[7])}
    return {path for path in map(os.path.realpath, named) if Path(path).is_socket() and not path.startswith("/dev/")}


def gaps() -> list[str]:
    who = "An agent" if landlock.abi() < landlock.SOCKETS_ABI else "Codex, which nests a sandbox of its own,"
    found = [f"{who} can reach a socket that is made after it starts, outside /run, /tmp and the hidden directories."]
    if landlock.abi() < landlock.SCOPES_ABI:
        found.append("Without the Landlock of Linux 6.12, an agent can reach abstract sockets, such as X's.")
    return found
