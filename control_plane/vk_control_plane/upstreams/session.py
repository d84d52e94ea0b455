"""One conversation with a tool server, in either protocol era, over any transport."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from vk_control_plane.upstreams import messages
from vk_control_plane.upstreams.messages import Message, Result
from vk_schemas import __version__, limits
from vk_schemas.lines import Oversized
from vk_schemas.values import Json, present

Progress = Callable[[Json], None]

_US = {"name": "veritas", "version": __version__}
_CAPABILITIES: Json = {"elicitation": {}}
_ROUNDS = 10  # of questions, in one call


class ServerError(Exception):
    """The server answered with an error, and is still there."""


class ServerGone(Exception):
    """The server has exited, cannot be reached, or did not answer in time."""


class Listener(Protocol):
    def heard(self, line: str) -> None:
        """Something that it printed which is no message."""

    async def answer(self, question: Json, progress: Progress) -> Json:
        """Its question to the user: an elicitation's parameters, to its result."""


@dataclass(slots=True)
class _Waiting:
    reply: asyncio.Future[Message]
    clock: anyio.CancelScope
    progress: Progress | None


class Session:
    send: Callable[[Json], None]  # set by the transport

    def __init__(self, listener: Listener, tasks: TaskGroup) -> None:
        self.listener = listener
        self.protocol_version = ""
        self.server_version: str | None = None
        self.tools_changed = False
        self.ended = anyio.Event()
        self.why_ended = ""
        self._tasks = tasks
        self._ids = count(1)
        self._meta: Json = {}
        self._waiting: dict[int | str | None, _Waiting] = {}
        self._questions: dict[object, anyio.CancelScope] = {}
        self._between_rounds: set[anyio.CancelScope] = set()

    async def open(self) -> None:
        """The handshake comes first, because some servers exit at any other opening."""
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": _CAPABILITIES, "clientInfo": _US}
        try:
            welcome = await self.request("initialize", hello)
            self.protocol_version = str(messages.field(welcome, "protocolVersion"))
            about = messages.field(welcome, "serverInfo")
            self.send({"method": "notifications/initialized"})
        except ServerError as refused:
            self.protocol_version = LATEST_MODERN_VERSION
            self._meta = {
                types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
                types.CLIENT_INFO_META_KEY: _US,
                types.CLIENT_CAPABILITIES_META_KEY: _CAPABILITIES,
            }
            try:
                meta = messages.field(await self.request("server/discover", {}), "_meta")
            except ServerError:
                raise refused from None
            about = meta.get(types.SERVER_INFO_META_KEY) if isinstance(meta, dict) else None
        self.server_version = str(about["version"]) if isinstance(about, dict) and "version" in about else None

    async def list_tools(self) -> list[object]:
        tools: list[object] = []
        cursors: list[object] = []
        size = 0
        while True:
            page = await self.request("tools/list", {"cursor": cursors[-1]} if cursors else {})
            if not isinstance(listed := messages.field(page, "tools"), list):
                raise ServerError("its answer to tools/list has no `tools`")
            tools += listed
            size += len(page["tools"])
            if max(len(tools), len(cursors)) > limits.SERVER_TOOLS or size > limits.DISCOVERY_BYTES:
                raise ServerError(f"it lists over {limits.SERVER_TOOLS} tools, or over {limits.DISCOVERY_BYTES} bytes")
            if not (cursor := messages.field(page, "nextCursor")):
                return tools
            if cursor in cursors:
                raise ServerError("its pages of tools go round in a circle")
            cursors.append(cursor)

    async def call(self, tool: str, arguments: Json, timeout: float, progress: Progress | None) -> Result:
        params = {"name": tool, "arguments": arguments}
        for _ in range(_ROUNDS):
            result = await self.request("tools/call", params, timeout, progress)
            if messages.field(result, "resultType") != "input_required":
                return result
            asked, answers = messages.field(result, "inputRequests"), {}
            for key, question in asked.items() if isinstance(asked, dict) else ():
                match question:
                    case {"method": "elicitation/create", "params": dict(form)}:
                        answers[key] = await self._ask_between_rounds(form, progress)
                    case _:
                        raise ServerError("it asked for something other than a form, which Veritas does not offer")
            state = messages.field(result, "requestState")
            params = present(name=tool, arguments=arguments, inputResponses=answers or None, requestState=state)
        raise ServerError(f"it asked more than {_ROUNDS} rounds of questions")

    async def _ask_between_rounds(self, form: Json, progress: Progress | None) -> Json:
        self._between_rounds.add(waiting := anyio.CancelScope())
        try:
            with waiting:
                if not self.why_ended:
                    return await self.listener.answer(form, progress or self._tell_callers)
            raise ServerGone(self.why_ended)
        finally:
            self._between_rounds.remove(waiting)

    async def request(
        self, method: str, params: Json, timeout: float = math.inf, progress: Progress | None = None
    ) -> Result:
        if self.why_ended:
            raise ServerGone(self.why_ended)
        number = next(self._ids)
        if self._meta or progress:
            params = {**params, "_meta": {**self._meta, "progressToken": number} if progress else self._meta}
        self.send({"id": number, "method": method, "params": params})
        clock = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        waiting = self._waiting[number] = _Waiting(asyncio.get_running_loop().create_future(), clock, progress)
        reply = None
        try:
            with clock:
                reply = await waiting.reply
        finally:
            del self._waiting[number]
            if reply is None and method == "tools/call":
                self.send({"method": "notifications/cancelled", "params": {"requestId": number}})
        if reply is None:
            raise ServerGone(f"it did not answer within {timeout:g} seconds")
        if reply.result is not None:
            return reply.result
        if self.why_ended and reply.error is None:
            raise ServerGone(self.why_ended)
        error = reply.error or {}
        raise ServerError(f"{error.get('message', 'its answer has no result')} (code {error.get('code')})")

    def end(self, why: str) -> None:
        """Nothing more will come."""
        self.why_ended = self.why_ended or why
        self.ended.set()
        for number in self._waiting:
            self._deliver(Message(number))
        for question in self._between_rounds:
            question.cancel()

    def receive(self, line: bytes) -> None:
        if isinstance(line, Oversized):
            error = {"code": types.INTERNAL_ERROR, "message": f"its answer is over {limits.MESSAGE_BYTES} bytes"}
            return self._deliver(Message(line.request_id(), error=error))
        message = messages.decode(line)
        if message is None or (message.id is None and message.method is None):
            return self.listener.heard(line.decode(errors="replace"))
        match message.method, message.params:
            case _ if self.why_ended:
                pass
            case None, _:
                self._deliver(message)
            case _ if message.id is not None:
                self._tasks.start_soon(self._respond, message)
            case "notifications/progress", {"progressToken": int(number)}:
                if (waiting := self._waiting.get(number)) and waiting.progress:
                    waiting.progress(message.params or {})
            case "notifications/cancelled", {"requestId": int() | str() as asked} if asked in self._questions:
                self._questions[asked].cancel()
            case "notifications/tools/list_changed", _:
                self.tools_changed = True

    def withdraw_questions(self) -> None:
        """If no call is left that could be waiting for their answers."""
        for question in () if self._waiting else self._questions.values():
            question.cancel()

    def _deliver(self, message: Message) -> None:
        if (waiting := self._waiting.get(message.id)) and not waiting.reply.done():
            waiting.reply.set_result(message)

    async def _respond(self, request: Message) -> None:
        reply: Json = {"error": {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}}
        if request.method == "ping":
            reply = {"result": {}}
        elif request.method == "elicitation/create":
            reply = {"result": {"action": "cancel"}}
            withdrawn = self._questions[request.id] = anyio.CancelScope()
            with withdrawn, self._clocks_stopped():
                reply = {"result": await self.listener.answer(request.params or {}, self._tell_callers)}
            self._questions.pop(request.id, None)
        self.send({"id": request.id, **reply})

    @contextmanager
    def _clocks_stopped(self) -> Iterator[None]:
        """A question does not say which call it belongs to, so no call's time runs while a person thinks."""
        left = [(w.clock, w.clock.deadline - anyio.current_time()) for w in self._waiting.values()]
        left = [(clock, seconds) for clock, seconds in left if seconds < math.inf]
        for clock, _ in left:
            clock.deadline = math.inf
        try:
            yield
        finally:
            for clock, seconds in left:
                clock.deadline = anyio.current_time() + seconds

    def _tell_callers(self, update: Json) -> None:
        for waiting in self._waiting.values():
            if waiting.progress:
                waiting.progress(update)
