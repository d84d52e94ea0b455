"""One change at a time to a repository's branches and worktrees."""

import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TextIO

import anyio

from vk_control_plane.operations.context import Plane
from vk_control_plane.workspaces.git import Git
from vk_schemas import Refusal, limits
from vk_schemas.values import fingerprint

_RETRY_SECONDS = 0.05


@asynccontextmanager
async def exclusive(plane: Plane, repo: Git) -> AsyncIterator[Git]:
    """Git that shares a file lock with us. If this daemon is killed, the next one waits for the git that it left."""
    name = fingerprint(str(repo.checkout))
    async with plane.lock(name):
        with plane.home.repository_lock(name).open("w") as lock:
            with anyio.move_on_after(limits.GIT_SECONDS) as waiting:
                while not _acquired(lock):  # noqa: ASYNC110 - flock cannot be awaited, and only a crash makes it wait
                    await anyio.sleep(_RETRY_SECONDS)
            if waiting.cancelled_caught:
                raise Refusal(f"A git command from before a crash is still at work in {repo.checkout}. End it first.")
            try:
                yield replace(repo, held=(lock.fileno(),))
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)


def _acquired(lock: TextIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
