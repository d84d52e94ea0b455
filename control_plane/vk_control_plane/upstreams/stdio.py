"""A tool server as a child process."""

import signal
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, Process

from vk_control_plane.upstreams import messages
from vk_control_plane.upstreams.session import Listener, ServerGone, Session
from vk_providers import processes, reaping
from vk_providers.channels import Channel, pipe
from vk_providers.streams import line_batches
from vk_schemas.limits import KIB
from vk_schemas.lines import Oversized
from vk_schemas.values import random_id

_LAST_LINES = 5
_LINE_BYTES = 4 * KIB


@asynccontextmanager
async def connect(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], owner: str, listener: Listener
) -> AsyncIterator[Session]:
    """Nothing that it started outlives this, even what left its process group."""
    mark = f"{owner}/{random_id(8)}"
    try:
        with pipe() as (its_input, to_it), pipe() as (from_it, its_output):
            marked = {**env, reaping.ATTEMPT_VARIABLE: mark}
            async with (
                processes.spawn(
                    argv, cwd=cwd, env=marked, stdin=its_input.fileno(), stdout=its_output.fileno()
                ) as process,
                anyio.create_task_group() as tasks,
            ):
                its_input.close()
                its_output.close()
                session = Session(listener, tasks)
                channel = Channel(session.receive)
                session.send = lambda message: channel.send(messages.as_line(message))
                async with channel.on_pipes(from_it, to_it):
                    tasks.start_soon(_watch, process, channel, session)
                    try:
                        yield session
                    finally:
                        session.end("it was stopped")
                        channel.finish()  # MCP's way of asking a server to exit
                        with anyio.move_on_after(processes.GRACE_SECONDS, shield=True):
                            await process.wait()
                        tasks.cancel_scope.cancel()
    except OSError as error:
        raise ServerGone(f"it could not be started: {error.strerror}") from None
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(reaping.reap, mark)


async def _watch(process: Process, channel: Channel, session: Session) -> None:
    last_words: deque[str] = deque(maxlen=_LAST_LINES)

    async def read_stderr(stderr: ByteReceiveStream) -> None:
        async for lines in line_batches(stderr, _LINE_BYTES, unfinished=True):
            for line in lines:  # never part of a line, which might hold part of a secret
                last_words.append("[a long line]" if isinstance(line, Oversized) else line.decode(errors="replace"))

    assert process.stderr
    async with anyio.create_task_group() as readers:
        readers.start_soon(channel.ended.wait)
        readers.start_soon(read_stderr, process.stderr)
        code = await process.wait()
        processes.signal_group(process, signal.SIGKILL)  # what it left running would hold the pipes open
        readers.cancel_scope.deadline = anyio.current_time() + processes.GRACE_SECONDS
    session.end("\n".join([f"it {processes.describe_exit(code)}", *last_words]))
