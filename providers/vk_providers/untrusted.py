"""Files in a directory that an agent writes. Any name there may be a link to what it cannot reach, or a FIFO."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO


@contextmanager
def parent_of(root: Path, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """A descriptor for the directory that holds `root/name`, reached through no link, and the name within it."""
    *parents, last = PurePath(name).parts
    directory = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for parent in parents:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(parent, 0o700, dir_fd=directory)
            outer, directory = directory, os.open(parent, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            os.close(outer)
        yield directory, last
    finally:
        os.close(directory)


@contextmanager
def reading(root: Path, name: str) -> Iterator[BinaryIO]:
    """Raises `OSError` unless it is a plain file."""
    with parent_of(root, name) as (directory, last):
        descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a plain file", name)
        with open(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def write(root: Path, name: str, data: bytes) -> None:
    """Replace whatever has that name, all at once."""
    with parent_of(root, name, create=True) as (directory, last):
        draft = f".{last}.{os.urandom(6).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb") as file:
            file.write(data)
        try:
            os.replace(draft, last, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:
            os.unlink(draft, dir_fd=directory)
            raise


def remove(root: Path, name: str) -> None:
    with parent_of(root, name) as (directory, last):
        os.unlink(last, dir_fd=directory)


def clear(root: Path, name: str) -> None:
    """Remove whatever has that name, if anything does."""
    with suppress(FileNotFoundError, NotADirectoryError), parent_of(root, name) as (directory, last):
        if stat.S_ISDIR(os.lstat(last, dir_fd=directory).st_mode):
            shutil.rmtree(last, dir_fd=directory)
        else:
            os.unlink(last, dir_fd=directory)
