"""A run's latest calls, on disk ahead of the journal.

One write into a file of a fixed size is much quicker than a commit, and a call that may change something must
wait for one or the other. The journal follows within moments; after a crash it is completed from here.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vk_schemas.limits import KIB
from vk_schemas.values import Json

SIZE = 256 * KIB


def put(path: Path, offset: int, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o600)
    try:
        if os.pwrite(descriptor, data, offset) < len(data):
            raise OSError(f"{path} could not be written whole")
        if hasattr(fcntl, "F_FULLFSYNC"):  # macOS does not otherwise flush the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def clear(path: Path) -> None:
    """Fill it, so that no later write has to grow it."""
    put(path, 0, bytes(SIZE))
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def read(path: Path) -> Iterator[Json]:
    """The events in it. One that a power cut left unfinished was never sent."""
    with suppress(FileNotFoundError):
        for line in path.read_bytes().rstrip(b"\0").splitlines():
            with suppress(ValueError):
                yield json.loads(line)
