"""An OpenClaw gateway's HTTP interface."""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import urlsplit

import anyio

from vk_providers.adapters.base import AgentFailed
from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.values import Json, compact

ANSWER_SECONDS = 20

_USUAL_ADDRESS = "http://127.0.0.1:18789"
_PLAIN = {("http", host) for host in ("127.0.0.1", "localhost", "::1")}


class Unreachable(AgentFailed):
    pass


class NotAllowed(AgentFailed):
    pass


class BadArguments(AgentFailed):
    pass


class Gateway:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    async def version(self) -> str | None:
        with suppress(AgentFailed):
            return (await self._exchange("/startupz", None, ANSWER_SECONDS))[1].get("version")
        return None

    async def check(self, tool: str) -> None:
        """A call with no arguments does nothing, and only a tool that is allowed complains of them."""
        with suppress(BadArguments):
            await self.invoke(tool, {})

    async def invoke(self, tool: str, arguments: Json, timeout: float = ANSWER_SECONDS) -> Json:
        status, answer = await self._exchange("/tools/invoke", {"tool": tool, "args": arguments}, timeout)
        match status, answer:
            case 200, {"result": {"details": {"status": "error" | "forbidden"} as refusal}}:
                raise AgentFailed(f"The gateway refused {tool}: {refusal.get('error') or refusal.get('reason')}")
            case 200, {"result": {"details": dict(details)}}:
                return details
            case 400, {"error": {"type": "tool_error", "message": why}}:
                raise BadArguments(f"The gateway refused {tool}: {why}")
            case 401, _:
                raise AgentFailed("The OpenClaw gateway refused the token. Set OPENCLAW_GATEWAY_TOKEN to its own.")
            case 403 | 404, {"error": _}:
                fix = "Add sessions_spawn and sessions_send to `gateway.tools.allow` in its openclaw.json."
                raise NotAllowed(f"The OpenClaw gateway does not allow {tool}. {fix}")
        raise AgentFailed(f"The OpenClaw gateway answered {tool} with HTTP {status}: {compact(answer)[:500]}")

    async def _exchange(self, path: str, body: Json | None, timeout: float) -> tuple[int, Json]:
        """Through no proxy and no redirect: the token is the key to the whole gateway."""
        address, token = self._env.get("OPENCLAW_GATEWAY_URL", _USUAL_ADDRESS), self._env.get("OPENCLAW_GATEWAY_TOKEN")

        def exchange() -> tuple[int, Json]:
            url = urlsplit(address)
            if url.scheme != "https" and (url.scheme, url.hostname) not in _PLAIN:
                raise AgentFailed("OPENCLAW_GATEWAY_URL must start with https://, or with http://127.0.0.1.")
            connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {token}"} if token else {})}
            with closing(connect(url.hostname or "", url.port, timeout=timeout)) as gateway:
                sent = json.dumps(body) if body else None
                gateway.request("POST" if body else "GET", url.path.rstrip("/") + path, sent, headers)
                response = gateway.getresponse()
                return response.status, {**json.loads(response.read(MESSAGE_BYTES))}

        try:
            return await anyio.to_thread.run_sync(exchange, abandon_on_cancel=True)
        except (OSError, http.client.HTTPException, ValueError, TypeError) as error:
            fix = "Start it with `openclaw gateway run`, or set OPENCLAW_GATEWAY_URL."
            raise Unreachable(f"No OpenClaw gateway answers at {address} ({error}). {fix}") from None
