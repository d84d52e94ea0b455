"""The one way to start a child: no shell, a stated environment, its own process group, and nothing left behind."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import psutil
from anyio.abc import ByteReceiveStream, Process

from vk_schemas.limits import COMMAND_OUTPUT_BYTES

GRACE_SECONDS = 2


@asynccontextmanager
async def spawn(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: int = subprocess.PIPE,
    stdout: int = subprocess.PIPE,
    stderr: int = subprocess.PIPE,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[Process]:
    process = await anyio.open_process(
        argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True, pass_fds=pass_fds
    )
    try:
        yield process
    finally:
        with anyio.CancelScope(shield=True):
            terminate(process, argv[0])
            with anyio.move_on_after(GRACE_SECONDS):
                await process.wait()
            signal_group(process, signal.SIGKILL)
            await process.aclose()


def terminate(process: Process, program: str) -> None:
    if os.path.basename(program) != "bwrap":
        signal_group(process, signal.SIGTERM)
    elif process.returncode is None:  # bubblewrap would die of it, and kill what is inside with no time to tidy up
        with suppress(psutil.Error):
            for inside in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    inside.terminate()


def signal_group(process: Process, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


@dataclass
class Finished:
    code: int | None = None  # None: it ran out of time, or was ended once `limit` was reached
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    truncated: bool = False


async def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes = b"",
    limit: int = COMMAND_OUTPUT_BYTES,
    as_log: bool = False,
    pass_fds: Sequence[int] = (),
) -> Finished:
    """Run a command to its end, or until it has written `limit` bytes.

    With `as_log` it is never ended for writing too much: both streams go to `stdout`, which keeps their end.
    """
    finished = Finished()

    async def collect(stream: ByteReceiveStream, kept: bytearray) -> None:
        async for chunk in stream:
            kept += chunk
            if len(kept) > limit:
                finished.truncated = True
                if not as_log:
                    del kept[limit:]
                    tasks.cancel_scope.cancel()
                    return
                del kept[:-limit]

    stderr = subprocess.STDOUT if as_log else subprocess.PIPE
    async with spawn(argv, cwd=cwd, env=env, stderr=stderr, pass_fds=pass_fds) as process:
        assert process.stdin
        async with anyio.create_task_group() as tasks:
            tasks.cancel_scope.deadline = anyio.current_time() + timeout
            for stream, kept in ((process.stdout, finished.stdout), (process.stderr, finished.stderr)):
                if stream:
                    tasks.start_soon(collect, stream, kept)
            with suppress(anyio.BrokenResourceError, ConnectionError):
                if stdin:
                    await process.stdin.send(stdin)
                await process.stdin.aclose()
            finished.code = await process.wait()
            signal_group(process, signal.SIGKILL)  # what it left running would hold the pipes open
            tasks.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
    return finished


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"
