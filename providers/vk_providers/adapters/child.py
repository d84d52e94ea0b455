"""An agent that is a child process: its start, its output and its end."""

import codecs
import re
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import ByteReceiveStream, Process, TaskGroup

from vk_providers import processes, sandbox
from vk_providers.adapters.base import Adapter, AgentExited, AgentFailed, Host
from vk_providers.streams import GONE, Sender
from vk_schemas.limits import PROBE_SECONDS
from vk_schemas.runner import Program


class ChildAdapter(Adapter):
    tasks: TaskGroup  # lasts as long as the process

    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        self.exit_code: int | None = None
        self._process: Process | None = None
        self._sender: Sender | None = None
        self._news = anyio.Event()

    @asynccontextmanager
    async def spawned(self, argv: Sequence[str]) -> AsyncIterator[None]:
        async with (
            processes.spawn(self._confined(argv), cwd=self.host.worktree, env=self.env) as process,
            anyio.create_task_group() as self.tasks,
        ):
            assert process.stdin
            self._process, self._sender, self.exit_code = process, Sender(process.stdin), None
            self.host.emit("agent.started", {"pid": process.pid})
            self.tasks.start_soon(self._listen, process)
            yield
            self.tasks.cancel_scope.deadline = anyio.current_time() + processes.GRACE_SECONDS
            await self._end_input()  # lets it save the conversation and exit

    async def run_once(self, argv: Sequence[str], given: str) -> None:
        """For an agent whose process is one turn."""
        async with self.spawned(argv):
            await self.write(given.encode(errors="replace"))
            await self._end_input()
            while self.exit_code is None:
                await self.news()

    async def interrupt(self) -> None:
        if self._process:
            processes.terminate(self._process, self._confined([""])[0])

    async def output_of(self, *arguments: str) -> str:
        """What the agent's command prints when asked for its version, say."""
        argv = self._confined([*self.program["command"], *arguments])
        done = await processes.run(argv, cwd=self.host.worktree, env=self.env, timeout=PROBE_SECONDS, as_log=True)
        if done.code != 0:
            raise AgentFailed(f"`{' '.join(arguments)}` failed: {done.stdout.decode(errors='replace').strip()[-500:]}")
        return done.stdout.decode(errors="replace")

    async def write(self, data: bytes) -> None:
        if self._sender:
            await self._sender.send(data)

    async def news(self) -> None:
        """Wait for `wake`, or for the process to end."""
        await self._news.wait()

    def wake(self) -> None:
        self._news.set()
        self._news = anyio.Event()

    def exited(self) -> AgentExited:
        assert self.exit_code is not None
        how = sandbox.describe_exit(self.program["sandbox"], self.exit_code)
        return AgentExited(f"The agent {how} before it finished.")

    async def read(self, stdout: ByteReceiveStream) -> None:
        await self._read_text(stdout, "message.delta")

    def _confined(self, argv: Sequence[str]) -> list[str]:
        return sandbox.wrap(self.program["sandbox"], argv)

    async def _end_input(self) -> None:
        assert self._process
        assert self._process.stdin
        with suppress(*GONE):
            await self._process.stdin.aclose()

    async def _listen(self, process: Process) -> None:
        assert process.stdout
        assert process.stderr
        async with anyio.create_task_group() as readers:
            readers.start_soon(self.read, process.stdout)
            readers.start_soon(self._read_text, process.stderr, "stream.stderr")
            code = await process.wait()
            processes.signal_group(process, signal.SIGKILL)  # what it left running would hold the pipes open
            readers.cancel_scope.deadline = anyio.current_time() + processes.GRACE_SECONDS
        self.exit_code = code
        self.wake()

    async def _read_text(self, stream: ByteReceiveStream, kind: str) -> None:
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        async for chunk in stream:
            self.host.stream(kind, decode(chunk))


def version_in(text: str) -> str | None:
    found = re.search(r"\d+\.\d+[\w.+-]*", text)
    return found[0] if found else None
