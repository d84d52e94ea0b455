"""Unix sockets at paths of any length. Standard library only: relays import this."""

import fcntl
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LONGEST_ADDRESS = 100  # the kernel takes 103 bytes on macOS and 107 on Linux


def connect(path: Path) -> socket.socket:
    return _open(path, socket.socket.connect)


def listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = _open(path, socket.socket.bind)
    listener.listen(socket.SOMAXCONN)
    return listener


def widen_pipe(descriptor: int) -> None:
    """So that a long message crosses in one write. Only Linux can, and only within the user's allowance."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def _open(path: Path, attach: Callable[[socket.socket, str], None]) -> socket.socket:
    opened = socket.socket(socket.AF_UNIX)
    try:
        if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
            attach(opened, str(path))
            return opened
        here = os.open(".", os.O_RDONLY)
        try:  # other threads do not mind: every path that they use is absolute
            os.chdir(path.parent)
            attach(opened, path.name)
            return opened
        finally:
            os.fchdir(here)
            os.close(here)
    except OSError:
        opened.close()
        raise
