"""Finds and ends every process of an attempt, even those that left their group or lost their parent."""

import ctypes
import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress

import anyio
import psutil

ATTEMPT_VARIABLE = "VERITAS_ATTEMPT_ID"

_PR_SET_CHILD_SUBREAPER = 36
_COLLECTION_SECONDS = 0.2


def reap(attempt_id: str) -> None:
    """Kill them all but this one. They are known by their environment or an ancestor's, never by a stored pid.

    A tool server is marked `ATTEMPT/SESSION`, and `ATTEMPT/` stands for all of a run's.
    """
    killed: set[psutil.Process] = set()
    while found := _members(attempt_id) - killed:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


def _members(attempt_id: str) -> set[psutil.Process]:
    children, unvisited, members = defaultdict(list), [], set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
            mark = process.environ().get(ATTEMPT_VARIABLE, "")
            if attempt_id in (mark, mark[: mark.find("/") + 1]):
                unvisited.append(process)
    while unvisited:
        members.add(process := unvisited.pop())
        unvisited += children.pop(process.pid, [])
    return {process for process in members if process.pid != os.getpid()}


def adopt_orphans(adopt: bool) -> None:
    """On Linux, become the parent of orphaned descendants, so that a cleared environment is no escape."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


async def bury_orphans() -> None:
    """Collect adopted children as they exit. Whoever waits for one to go would otherwise wait for ever."""
    with anyio.open_signal_receiver(signal.SIGCHLD) as exits:
        async for _ in exits:
            dead = []
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    dead += [child.pid] * (child.status() == psutil.STATUS_ZOMBIE)
            await anyio.sleep(_COLLECTION_SECONDS)  # by then asyncio has collected those that it started
            for pid in dead:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)  # noqa: ASYNC222 - it does not block
