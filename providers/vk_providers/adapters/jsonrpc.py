"""An adapter for agents that speak JSON-RPC, with requests going both ways."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

import anyio

from vk_providers.adapters.base import MALFORMED, AgentFailed, Host
from vk_providers.adapters.jsonlines import JsonLinesAdapter
from vk_schemas.limits import HANDSHAKE_SECONDS, MESSAGE_BYTES
from vk_schemas.lines import Oversized
from vk_schemas.runner import Program
from vk_schemas.values import Json, compact


class JsonRpcAdapter(JsonLinesAdapter):
    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        self._ids = count(1)
        self._awaited: set[object] = set()

    @abstractmethod
    def command(self) -> list[str]: ...

    @abstractmethod
    async def open(self) -> None:
        """The handshake, and the start of the conversation."""

    @abstractmethod
    def notified(self, method: str, params: Json) -> None: ...

    @abstractmethod
    async def requested(self, method: str, params: Json) -> Json | None:
        """The result, or None for a method that we do not offer."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.spawned(self.command()):
            with anyio.move_on_after(HANDSHAKE_SECONDS) as handshake:
                await self.open()
            if handshake.cancelled_caught:
                raise AgentFailed(f"The agent did not answer within {HANDSHAKE_SECONDS} seconds. Check its command.")
            yield

    async def request(self, method: str, params: Json) -> Json:
        self._awaited.add(request_id := next(self._ids))
        await self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        response = await self.reply(request_id)
        if isinstance(error := response.get("error"), dict):
            detail = f" {compact(error['data'])}" if error.get("data") else ""
            raise AgentFailed(f"The agent refused {method}: {error.get('message')} (code {error.get('code')}){detail}")
        if not isinstance(result := response.get("result"), dict):
            raise AgentFailed(f"The agent's answer to {method} is not what its protocol requires: {compact(response)}")
        return result

    async def notify(self, method: str, params: Json) -> None:
        await self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def receive(self, message: Json) -> None:
        if "method" not in message:
            self._awaited.remove(message["id"])
            self.deliver(message["id"], message)
        elif "id" in message:
            self.handle(message["id"], partial(self._respond, message))
        else:
            self.notified(message["method"], message.get("params") or {})

    def dropped(self, ends: Oversized) -> None:
        if (request_id := ends.request_id()) is None:
            return
        error = {"id": request_id, "error": {"code": -32600, "message": f"The message is over {MESSAGE_BYTES} bytes."}}
        if b'"method"' in bytes(ends):
            self.handle(request_id, partial(self.send, {"jsonrpc": "2.0", **error}))
        elif request_id in self._awaited:
            self.receive(error)

    async def _respond(self, request: Json) -> None:
        try:
            result = await self.requested(request["method"], request.get("params") or {})
            reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        except MALFORMED:
            self.host.emit("provider.unknown", {"message": request})
            reply = {"error": {"code": -32602, "message": "Invalid params"}}
        await self.send({"jsonrpc": "2.0", "id": request["id"], **reply})
