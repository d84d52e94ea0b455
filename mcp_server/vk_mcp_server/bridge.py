"""`veritas-run`: a run's gateway as an MCP server, in either era.

It speaks JSON-RPC itself, because the SDK would parse every result and write it out again.
"""

import hmac
import json
import logging
import math
import socket
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup
from mcp import types
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from vk_control_plane.gateway import calls
from vk_control_plane.gateway.gateway import Gateway
from vk_control_plane.gateway.own_tools import OWN_TOOLS
from vk_control_plane.gateway.tools import Request
from vk_control_plane.operations.arguments import flat_schema, parse
from vk_control_plane.upstreams.messages import as_line, text_result
from vk_control_plane.upstreams.session import Progress
from vk_providers.channels import Channel
from vk_schemas import Refusal, __version__, limits
from vk_schemas.lines import FAREWELL, Oversized
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, compact, fingerprint, random_id

log = logging.getLogger(__name__)

_ABOUT = {"name": "veritas-run-tools", "version": __version__}
_CAPABILITIES: Json = {"tools": {}}
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_LISTED = ("title", "description", "inputSchema", "outputSchema", "annotations")
_FRAME_BYTES = limits.MESSAGE_BYTES + limits.KIB  # room for the relay's key


class _Incoming(msgspec.Struct, gc=False):
    id: int | str | None = None
    method: str = ""
    params: Json | None = None
    token: str = ""  # in the first line only
    key: str = ""
    resent: bool = False


class _Invalid(Exception):
    """A JSON-RPC error: its code, its message, and perhaps its data."""


_decode = msgspec.json.Decoder(_Incoming).decode


async def serve(gateway: Gateway, connection: socket.socket) -> None:
    async with anyio.create_task_group() as tasks:
        channel = _Connection(gateway, tasks).channel
        async with channel.on_socket(connection):
            try:
                await channel.ended.wait()
            finally:
                if gateway.drained:
                    channel.send(FAREWELL + b"\n")
        tasks.cancel_scope.cancel()


class _Connection:
    def __init__(self, gateway: Gateway, tasks: TaskGroup) -> None:
        self.channel = Channel(self._greet, _FRAME_BYTES)
        self._gateway = gateway
        self._tasks = tasks
        self._open: dict[object, anyio.TaskHandle[None]] = {}

    def _greet(self, line: bytes) -> None:
        token = ""
        with suppress(ValueError, RecursionError):
            token = _decode(line).token
        if hmac.compare_digest(fingerprint(token), self._gateway.handle_hash):
            self._send({"version": __version__})
            self.channel.on_line = self._receive
        else:
            self._send({"error": "The handle is not this run's. A handle ends with its run."})
            self.channel.finish()

    def _receive(self, line: bytes) -> None:
        try:
            message = _decode(line)
        except (ValueError, RecursionError) as error:
            why = f"The message is over {limits.MESSAGE_BYTES} bytes." if isinstance(line, Oversized) else str(error)
            problem = {"code": types.INVALID_REQUEST, "message": f"Invalid request: {why}"}
            return self._send({"id": _id_of(line), "error": problem})
        match message.method, message.params:
            case method, _ if method and message.id is not None:
                self._open[message.id] = self._tasks.create_task(self._respond(message), name="bridge")
            case "notifications/cancelled", {"requestId": int() | str() as request_id} if request_id in self._open:
                self._open[request_id].cancel()

    def _send(self, message: Json) -> None:
        self.channel.send(as_line(message))

    async def _respond(self, message: _Incoming) -> None:
        try:
            self._send({"id": message.id, "result": await self._result(message)})
        except _Invalid as invalid:
            self._send({"id": message.id, "error": dict(zip(("code", "message", "data"), invalid.args, strict=False))})
        except Exception:
            log.exception("a bridge request failed", extra={"attemptId": self._gateway.attempt_id})
            failure = {"code": types.INTERNAL_ERROR, "message": f"Veritas failed, {calls.UNKNOWN}"}
            self._send({"id": message.id, "error": failure})
        finally:
            self._open.pop(message.id, None)

    async def _result(self, message: _Incoming) -> Json:
        params = message.params or {}
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        if (version := meta.get(types.PROTOCOL_VERSION_META_KEY)) not in (None, *MODERN_PROTOCOL_VERSIONS):
            versions = {"supported": MODERN_PROTOCOL_VERSIONS, "requested": version}
            raise _Invalid(types.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", versions)
        result: Json
        match message.method:
            case "tools/call":
                self._gateway.note_connection()
                result = await self._call(message, params, self._progress(meta.get("progressToken")))
            case "tools/list":
                self._gateway.note_connection()
                result = {"tools": self._tools(), **(_UNCACHED if version else {})}
            case "initialize":
                wanted = params.get("protocolVersion")
                agreed = wanted if wanted in HANDSHAKE_PROTOCOL_VERSIONS else HANDSHAKE_PROTOCOL_VERSIONS[-1]
                result = {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": _ABOUT}
            case "server/discover":
                result = {"supportedVersions": MODERN_PROTOCOL_VERSIONS, "capabilities": _CAPABILITIES, **_UNCACHED}
                result["_meta"] = {types.SERVER_INFO_META_KEY: _ABOUT}
            case "ping":
                result = {}
            case _:
                raise _Invalid(types.METHOD_NOT_FOUND, "Method not found")
        return {**result, "resultType": "complete"} if version else result

    def _tools(self) -> list[Json]:
        listed = [
            {"name": name, **{key: tool.entry[key] for key in _LISTED if key in tool.entry}}
            for name, tool in self._gateway.tools.items()
            if tool.entry["decision"] != "deny"
        ]
        return listed + [
            {
                "name": name,
                "description": tool.description,
                "inputSchema": flat_schema(tool.arguments),
                "annotations": {"readOnlyHint": tool.read_only},
            }
            for name, tool in OWN_TOOLS.items()
        ]

    async def _call(self, message: _Incoming, params: Json, progress: Progress | None) -> Json:
        name, arguments = params.get("name"), params.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments := {} if arguments is None else arguments, dict):
            raise _Invalid(types.INVALID_PARAMS, "tools/call takes a `name`, and an object of `arguments`.")
        try:
            if len(self._open) > limits.CALLS_AT_ONCE:
                raise Refusal(f"Over {limits.CALLS_AT_ONCE} calls are in progress. Wait for some to finish.")
            if tool := self._gateway.tools.get(name):
                key = f"bridge-{message.key[:64] or random_id(24)}"
                request = Request(tool, arguments, key, resent=message.resent, progress=progress)
                return (await self._gateway.call(request)).result
            if not (own := OWN_TOOLS.get(name)):
                raise Refusal(f"Unknown tool: {one_line(clip(name, 100))}")
            if message.resent and not own.repeatable:
                raise Refusal(calls.CUT_OFF)
            reply = await own.handler(self._gateway, parse(own.arguments, name, arguments), progress)
        except Refusal as refusal:
            return text_result(str(refusal), is_error=True)
        return text_result(reply.text or compact(reply.data), is_error=reply.failed)

    def _progress(self, token: object) -> Progress | None:
        """MCP wants each figure higher than the last. Waiting for a person counts for next to nothing."""
        if token is None:
            return None
        last = -math.inf

        def report(update: Json) -> None:
            nonlocal last
            figure: Any = update.get("progress")
            figure = figure if type(figure) in (int, float) and abs(figure) < 1e15 else 0
            last = figure if figure > last else last + max(abs(last), 1) * 1e-6
            shown = {key: update[key] for key in ("total", "message") if key in update}
            self._send(
                {"method": "notifications/progress", "params": {"progressToken": token, "progress": last, **shown}}
            )

        return report


def _id_of(line: bytes) -> object:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return json.loads(line)["id"]
    return Oversized(line).request_id()
