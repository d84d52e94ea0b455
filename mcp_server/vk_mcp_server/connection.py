"""One MCP client on the daemon's socket."""

import json
import math
from collections.abc import AsyncIterator

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.server import Server
from mcp.server.runner import serve_dual_era_loop
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from pydantic import ValidationError

from vk_control_plane.operations.context import Plane
from vk_mcp_server.peer import Peer
from vk_providers.streams import Sender
from vk_schemas.lines import encode

_INITIALIZED = types.JSONRPCNotification(jsonrpc="2.0", method="notifications/initialized")


class Connection:
    def __init__(self, server: Server[Plane], plane: Plane, peer: Peer, sender: Sender) -> None:
        self._server = server
        self._plane = plane
        self._peer = peer
        self._sender = sender
        self._metadata = ServerMessageMetadata(request_context=peer)
        self._greeted = False
        self._unrepeatable: set[object] = set()  # the ids of calls in flight that a relay could not send again
        self._answered = anyio.Event()

    async def serve(self, batches: AsyncIterator[list[bytes]], draining: anyio.Event) -> None:
        """Until the client goes, or the daemon is draining and has answered every call that cannot be repeated."""
        inbound, server_reads = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        server_writes, outbound = anyio.create_memory_object_stream[SessionMessage](1)

        async def read() -> None:
            async for lines in batches:
                for line in lines:
                    if not draining.is_set():
                        await self._receive(line, inbound)
            tasks.cancel_scope.cancel()

        async def drain() -> None:
            await draining.wait()
            while self._unrepeatable:
                self._answered = anyio.Event()
                await self._answered.wait()
            tasks.cancel_scope.cancel()

        with inbound, server_reads, server_writes, outbound:
            async with anyio.create_task_group() as tasks:
                self._peer.start_soon = tasks.start_soon
                tasks.start_soon(read)
                tasks.start_soon(drain)
                tasks.start_soon(self._write, outbound)
                await serve_dual_era_loop(self._server, server_reads, server_writes, lifespan_state=self._plane)

    async def _receive(self, line: bytes, inbound: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError as error:
            await self._refuse(line, error)
            return
        if isinstance(message, types.JSONRPCRequest):
            params = message.params or {}
            modern = isinstance(meta := params.get("_meta"), dict) and types.PROTOCOL_VERSION_META_KEY in meta
            if not (self._greeted or modern or message.method in ("initialize", "ping")):
                # `echo REQUEST | vk mcp` has no handshake. This opens the SDK's gate for it.
                inbound.send_nowait(SessionMessage(_INITIALIZED))
            self._greeted = self._greeted or message.method != "ping"
            if (tool := self._peer.tools.get(str(params.get("name")))) and not tool.repeatable:
                self._unrepeatable.add(message.id)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            self._settle((message.params or {}).get("requestId"))  # it will get no answer
        inbound.send_nowait(SessionMessage(message, self._metadata))

    async def _refuse(self, line: bytes, error: ValidationError) -> None:
        try:
            request_id = json.loads(line)["id"]
        except (ValueError, LookupError, TypeError, RecursionError):
            request_id = None
        problem = error.errors(include_url=False, include_input=False)[0]
        where = ".".join(map(str, problem["loc"][1:2]))
        refusal = {
            "code": types.INVALID_REQUEST,
            "message": f"Invalid request: {where} {problem['msg']}".replace("  ", " "),
        }
        await self._sender.send(encode({"jsonrpc": "2.0", "id": request_id, "error": refusal}))

    async def _write(self, outbound: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for item in outbound:
            await self._sender.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
                self._settle(item.message.id)

    def _settle(self, request_id: object) -> None:
        if isinstance(request_id, int | str) and request_id in self._unrepeatable:
            self._unrepeatable.remove(request_id)
            self._answered.set()
