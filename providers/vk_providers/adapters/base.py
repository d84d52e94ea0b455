"""What every adapter shares: an agent's process, and JSON lines to and from it."""

import codecs
import json
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import ClassVar, Protocol

import anyio
from anyio.abc import ByteReceiveStream, Process, TaskGroup

from vk_providers import processes, sandbox
from vk_providers.streams import GONE, Sender, line_batches
from vk_schemas.limits import HANDSHAKE_SECONDS, MESSAGE_BYTES
from vk_schemas.lines import Oversized, encode
from vk_schemas.runner import Action, Decision, Launch
from vk_schemas.values import Json, present

# What reading a message of an unexpected shape raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class AgentFailed(Exception):
    """The run cannot go on. The message is its `reason`."""


class AgentExited(AgentFailed):
    """Its stderr may say why."""


class Host(Protocol):
    worktree: Path

    def emit(self, kind: str, payload: Json) -> None: ...

    def stream(self, kind: str, text: str) -> None: ...

    async def permit(self, action: Action) -> Decision: ...


class Adapter(ABC):
    relays_notes: ClassVar[bool] = True  # a rejection can carry the reviewer's note
    reports_failures: ClassVar[bool] = True  # a turn that ends well really did

    _tasks: TaskGroup
    _sender: Sender | None = None

    def __init__(self, launch: Launch, host: Host) -> None:
        self.launch = launch
        self.host = host
        self.env = {**launch["env"], **launch["agentEnv"]}
        self._requests: dict[object, anyio.CancelScope] = {}
        self._replies: dict[object, Json] = {}
        self._news = anyio.Event()
        self._exit: str | None = None

    @abstractmethod
    def command(self) -> list[str]: ...

    @abstractmethod
    async def open(self) -> None:
        """Start a conversation."""

    @abstractmethod
    async def turn(self, prompt: str) -> None:
        """Say something and wait until the agent has finished. Raises `AgentFailed`."""

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask the agent to end its turn."""

    @abstractmethod
    def receive(self, message: Json) -> None:
        """Called for each message in order, so it must not wait: see `handle`."""

    @abstractmethod
    def dropped(self, ends: Oversized) -> None:
        """Make sure that neither side waits for ever because of a message that was too long to read."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        argv = sandbox.wrap(self.launch["sandbox"], self.command())
        async with (
            processes.spawn(argv, cwd=self.host.worktree, env=self.env) as process,
            anyio.create_task_group() as self._tasks,
        ):
            assert process.stdin
            self._sender = Sender(process.stdin)
            self.host.emit("agent.started", {"pid": process.pid})
            self._tasks.start_soon(self._listen, process)
            with anyio.move_on_after(HANDSHAKE_SECONDS) as handshake:
                await self.open()
            if handshake.cancelled_caught:
                raise AgentFailed(f"The agent did not answer within {HANDSHAKE_SECONDS} seconds. Check its command.")
            yield
            self.withdraw(*self._requests)
            self._tasks.cancel_scope.deadline = anyio.current_time() + processes.GRACE_SECONDS
            with suppress(*GONE):
                await process.stdin.aclose()  # lets it save the conversation and exit

    async def send(self, message: Json) -> None:
        if self._sender:
            await self._sender.send(encode(message))

    async def reply(self, key: object) -> Json:
        """Wait for the message that `receive` delivers under this key."""
        while key not in self._replies:
            if self._exit:
                raise AgentExited(f"The agent {self._exit} before it finished.")
            await self._news.wait()
        return self._replies.pop(key)

    def deliver(self, key: object, message: Json) -> None:
        self._replies[key] = message
        self._wake()

    def _wake(self) -> None:
        self._news.set()
        self._news = anyio.Event()

    def handle(self, request_id: object, respond: Callable[[], Awaitable[None]]) -> None:
        """Answer one of the agent's requests while its other messages keep coming."""
        scope = self._requests[request_id] = anyio.CancelScope()

        async def until_withdrawn() -> None:
            with scope:
                await respond()
            self._requests.pop(request_id, None)

        self._tasks.start_soon(until_withdrawn)

    def withdraw(self, *request_ids: object) -> None:
        for request_id in request_ids:
            if scope := self._requests.get(request_id):
                scope.cancel()

    def resolve(self, paths: Iterable[object]) -> list[str]:
        """Where paths really lead. The agent may expand `~`, so that is taken to leave the worktree."""
        named = [self.env["HOME"] + p[1:] if p.startswith("~") else p for p in paths if isinstance(p, str) and p]
        # Programs differ on whether `link/..` follows the link first, so both readings count.
        readings = [
            reading for p in named for reading in (self.host.worktree / p, os.path.normpath(self.host.worktree / p))
        ]
        return list(dict.fromkeys(map(os.path.realpath, readings)))

    def started(self, call_id: str, action: Action, *, bridged: bool) -> None:
        """A call through the bridge is marked, since the daemon records it too."""
        self.host.emit("tool.started", present(toolCallId=call_id, **action, bridged=bridged or None))

    def report_usage(self, tokens_in: int, tokens_out: int, cached: int = 0, cost: float | None = None) -> None:
        """The run's totals so far. `tokens_in` includes `cached`."""
        usage = present(inputTokens=tokens_in, outputTokens=tokens_out, cachedInputTokens=cached, costUsd=cost)
        self.host.emit("usage.updated", {**usage, "totalTokens": tokens_in + tokens_out})

    async def _listen(self, process: Process) -> None:
        assert process.stdout
        assert process.stderr
        async with anyio.create_task_group() as readers:
            readers.start_soon(self._read_messages, process.stdout)
            readers.start_soon(self._read_stderr, process.stderr)
            code = await process.wait()
            processes.signal_group(process, signal.SIGKILL)  # what it left running would hold the pipes open
            readers.cancel_scope.deadline = anyio.current_time() + processes.GRACE_SECONDS
        self._exit = sandbox.describe_exit(self.launch["sandbox"], code)
        self._wake()

    async def _read_messages(self, stdout: ByteReceiveStream) -> None:
        async for lines in line_batches(stdout, unfinished=True):
            for line in lines:
                if isinstance(line, Oversized):
                    self.host.emit("run.error", {"error": f"A message over {MESSAGE_BYTES} bytes was dropped."})
                    self.dropped(line)
                    continue
                try:
                    message = json.loads(line, parse_constant=str)
                except (ValueError, RecursionError):
                    self.host.stream("stream.stdout", line.decode(errors="replace") + "\n")
                    continue
                try:
                    self.receive(message)
                except MALFORMED:
                    self.host.emit("provider.unknown", {"line": line.decode(errors="replace")})

    async def _read_stderr(self, stderr: ByteReceiveStream) -> None:
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        async for chunk in stderr:
            self.host.stream("stream.stderr", decode(chunk))


def rejection_message(decision: Decision) -> str:
    if decision["outcome"] == "cancelled":
        return "The request was cancelled."
    if "rule" in decision:
        return f"Refused by policy. {decision['rule']}"
    return "The reviewer rejected this request." + (f" Their note: {decision['note']}" if "note" in decision else "")
