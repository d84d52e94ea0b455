"""Landlock: in the kernel, so there is nothing to install.

It can only grant, and a grant covers everything beneath. So a directory that holds something hidden gets no grant,
and each of its other entries gets its own.
"""

import ctypes
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from vk_providers.sandbox import seccomp
from vk_providers.sandbox.presets import CLOSED, Paths, ancestors
from vk_schemas import Refusal
from vk_schemas.sandbox import Confinement

_EXECUTE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 2, 1 << 3
REFER, RESOLVE_UNIX = 1 << 13, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_RIGHTS = {"write": (1 << 17) - 1, "connect": _READ | RESOLVE_UNIX, "read": _READ}
_COUNT_SINCE = {9: 17, 5: 16, 3: 15, 2: 14}  # how many rights each ABI knows
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
SCOPES_ABI, SOCKETS_ABI = 6, 9
# Root owns the disks, capabilities or not.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")

_PYTHON = os.path.realpath(sys.executable)  # an upgrade may remove the virtual environment
_LAUNCHER = Path(__file__).with_name("launcher.py").read_text()


@cache
def abi() -> int:
    """0 if the kernel has no Landlock."""
    version = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (444, 0, 0, 1))) if sys.platform == "linux" else 0
    return max(int(version), 0)


def probe(search_path: str) -> str:
    if abi() < min(_COUNT_SINCE):  # the first ABI lets no file move between directories
        raise Refusal("Landlock needs Linux 5.19 or later, with `landlock` among its security modules.")
    return _PYTHON


def wrap(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    handled = (1 << next(count for since, count in _COUNT_SINCE.items() if abi() >= since)) - 1
    # Programs list their directory's parents, which hold what is hidden.
    grants = [(_READ_DIR, "/")]
    if confinement["preset"] == "tool-server":
        return launch(argv, handled, [*grants, *_grants(confinement["paths"])], scoped=False)
    grants += [(_RIGHTS["write"] & ~RESOLVE_UNIX, f"/dev/{name}") for name in _DEVICES]
    grants += _grants({**confinement["paths"], "/dev": "hidden"})
    return launch(argv, handled, grants, scoped=True, refusals=seccomp.program(unix_sockets=confinement["unixSockets"]))


def launch(
    argv: Sequence[str], handled: int, grants: Iterable[tuple[int, str]], *, scoped: bool, refusals: bytes = b""
) -> list[str]:
    """Deny the `handled` rights except where granted. `scoped` keeps signals and abstract sockets to the inside."""
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if scoped and abi() >= SCOPES_ABI else 0
    rules = [f"{rights}:{path}" for rights, path in grants]
    return [_PYTHON, "-I", "-S", "-c", _LAUNCHER, str(handled), str(scopes), refusals.hex(), *rules, "--", *argv]


def _grants(paths: Paths) -> Iterator[tuple[int, str]]:
    holders = {parent for path in paths if paths[path] in CLOSED and _may_hold(path) for parent in ancestors(path)}

    def cover(path: str, rights: int) -> Iterator[tuple[int, str]]:
        if path not in holders or not os.path.isdir(path):
            yield rights, path
        elif os.access(path, os.R_OK):
            with os.scandir(path) as entries:
                others = [entry.path for entry in entries if entry.path not in paths and not entry.is_symlink()]
            for other in others:
                yield from cover(other, rights)

    for path, access in paths.items():
        if access not in CLOSED and os.path.exists(path) and os.path.realpath(path) == path:
            yield from cover(path, _RIGHTS[access])


def _may_hold(path: str) -> bool:
    """Whether the user has, or could make, something there. Others' files are closed anyway.

    A file that is replaced loses its own grant, so /etc is not taken apart without need.
    """
    return os.access(path, os.R_OK) or os.access(path, os.X_OK) or os.access(os.path.dirname(path), os.W_OK)


def gaps() -> list[str]:
    by_kernel = {
        3: "Before Linux 6.2, an agent can empty any file that you can write.",
        SCOPES_ABI: "Before Linux 6.12, an agent can signal your processes.",
        SOCKETS_ABI: (
            f"This kernel's Landlock (ABI {abi()}, below {SOCKETS_ABI}) cannot tell unix sockets apart, so an agent "
            "can open none, not even its own. If its tools need them, install bubblewrap."
        ),
    }
    return [
        *(gap for since, gap in by_kernel.items() if abi() < since),
        "An agent can change its worktree's `.git` pointer. It is put back when the run ends: "
        "do not run git there until then.",
        "An agent can see the names of hidden files and other processes' command lines, "
        "change the modes and times of your files, and use your terminals and /dev/shm.",
        "A tool server cannot make new entries directly in a directory above a hidden file, such as your home.",
    ]
