"""One editor on the daemon's socket."""

import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import anyio
from acp.agent.router import build_agent_router
from acp.connection import Connection

from acp import Agent as Protocol
from acp import RequestError
from vk_acp.agent import Agent
from vk_acp.editor import Editor
from vk_acp.session import Session
from vk_control_plane.operations.context import Call
from vk_providers.streams import GONE, Sender
from vk_schemas import Refusal
from vk_schemas.editors import SENDING
from vk_schemas.lines import Oversized, encode
from vk_schemas.values import Json


class _Transport:
    """The relay has checked that each line is a JSON-RPC message, and has added to a request what it knows of it."""

    answered: Callable[[Json], Awaitable[None]]

    def __init__(self, batches: AsyncIterator[list[bytes]], sender: Sender) -> None:
        self._batches = batches
        self._lines: deque[bytes] = deque()
        self._sender = sender
        self._outbox, self._outgoing = anyio.create_memory_object_stream[bytes](1)

    async def receive(self) -> Json | None:
        while True:
            while not self._lines:
                if (lines := await anext(self._batches, None)) is None:
                    return None
                self._lines.extend(lines)
            line = self._lines.popleft()
            with suppress(RecursionError):
                if not isinstance(line, Oversized):
                    return _tidied(json.loads(line))
            if b'"method"' in (ends := line[:512] + line[-512:]):
                error = {"code": -32600, "message": "The message is too long, or too deeply nested. Send less."}
                await self.send({"jsonrpc": "2.0", "id": Oversized(ends).request_id(), "error": error})

    async def write(self, lines: bytes) -> None:
        """Whole or not at all, even if the caller is cancelled."""
        with suppress(*GONE):
            await self._outbox.send(lines)

    async def pump(self) -> None:
        with self._outgoing:
            async for lines in self._outgoing:
                await self._sender.send(lines)

    async def send(self, message: Json) -> None:
        await self.write(encode(message))
        if isinstance(result := message.get("result"), dict):
            await self.answered(result)

    async def close(self) -> None:
        self._outbox.close()


def _tidied(message: Json) -> Json:
    if not isinstance(message.get("error", {}), dict):  # on which the SDK would stop reading
        message["error"] = {}
    if isinstance(params := message.get("params"), dict):
        given = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        # The SDK spreads `_meta` over the parameters that it has checked.
        params["_meta"] = {key: value for key, value in given.items() if key.startswith("veritas")}
        params["_meta"]["sending"] = {name: message.get(name) for name in SENDING}
    return message


async def serve(
    call: Call, hello: Json, batches: AsyncIterator[list[bytes]], sender: Sender, draining: anyio.Event
) -> None:
    """Until the editor goes or the daemon drains. Neither ends a run, or decides anything."""
    transport = _Transport(batches, sender)

    async def handle(method: str, params: Any, is_notification: bool) -> Any:
        try:
            return await route(method, params, is_notification)
        except Refusal as refusal:
            raise RequestError(-32603, str(refusal)) from None
        except (RequestError, ValueError):
            if not is_notification:  # which has nobody to be told
                raise

    async def drain() -> None:
        await draining.wait()
        await connection.close()

    async with anyio.create_task_group() as tasks:
        connection = Connection(handle, transport, listening=False)
        editor = Editor(call, tasks, transport.write, connection.send_request)
        agent = Agent(editor, hello["task"], hello["agent"])
        route, transport.answered = build_agent_router(cast(Protocol, agent)), agent.answered
        agent.sessions |= {state["sessionId"]: Session.restored(editor, state) for state in hello["sessions"]}
        tasks.start_soon(transport.pump)
        tasks.start_soon(drain)
        try:
            await connection.main_loop()
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()
        tasks.cancel_scope.cancel()
