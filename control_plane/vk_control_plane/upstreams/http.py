"""A tool server over Streamable HTTP, on the SDK's transport."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import anyio
import httpx2
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from vk_control_plane.upstreams.messages import UNREADABLE
from vk_control_plane.upstreams.session import Listener, ServerGone, Session
from vk_providers.streams import GONE
from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.lines import Oversized
from vk_schemas.tools import LOOPBACK
from vk_schemas.values import Json

UNAUTHORISED = "it needs a login (HTTP 401). Use `vk tool-servers login`, or give it a credential"

# These log URLs, headers and what servers send, any of which may hold a credential.
for name in ("mcp.client", "httpx2", "httpcore2"):
    logging.getLogger(name).setLevel(logging.CRITICAL + 1)


class _Capped(httpx2.AsyncByteStream):
    """The SDK bounds an event, but not a JSON body."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MESSAGE_BYTES:
                raise httpx2.StreamError("too long")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


@cache
def _trust(certificates: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=certificates) if certificates else httpx2.create_ssl_context()
    except OSError as error:
        raise ServerGone(f"SSL_CERT_FILE could not be loaded: {error.strerror}") from None


def _proxy(url: str, env: Mapping[str, str]) -> str | None:
    """The client's, since the daemon's own environment has none."""
    parts, proxies = urlsplit(url), {name.lower().removesuffix("_proxy"): value for name, value in env.items()}
    if parts.hostname in LOOPBACK or proxy_bypass_environment(parts.netloc, proxies):
        return None
    return proxies.get(parts.scheme)


@asynccontextmanager
async def connect(
    url: str,
    headers: Mapping[str, str],
    env: Mapping[str, str],
    listener: Listener,
    *,
    auth: httpx2.Auth | None,
    on_token: Callable[[list[str]], None],
    schemas: Mapping[str, Json],
) -> AsyncIterator[Session]:
    """`schemas` has the tools' input schemas, which can ask for arguments to be repeated as headers."""

    async def sending(request: httpx2.Request) -> None:
        on_token(request.headers.get_list("authorization") if auth else [])

    async def answered(response: httpx2.Response) -> None:
        kind = response.headers.get("content-type", "")
        if "event-stream" not in kind and isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _Capped(response.stream)
        if response.request.method == "POST" and response.status_code == 401 and not auth:
            session.end(UNAUTHORISED)
        elif response.request.method == "POST" and response.status_code >= (501 if "json" in kind else 500):
            session.end(f"it answered HTTP {response.status_code}")

    async def speak() -> None:
        with suppress(*GONE):
            while message := await unsent.get():
                typed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
                routing = ClientMessageMetadata(headers=_routing(message, session.protocol_version, schemas))
                await outbound.send(SessionMessage(typed, routing))

    async def listen() -> None:
        async for item in incoming:
            if isinstance(item, Exception):
                continue
            failure = getattr(item.metadata, "error_type", None)
            if failure is ConnectionClosedError:
                cause = type(getattr(item.metadata, "cause", None) or EOFError()).__name__
                session.end(UNAUTHORISED if "Authorization" in cause else f"the connection failed ({cause})")
            elif failure is SessionNotFoundError and isinstance(item.message, types.JSONRPCError):
                item.message.error.message = "it had forgotten the session, so nothing ran. Call it again"
            elif isinstance(item.message, types.JSONRPCError) and item.message.error.code == types.PARSE_ERROR:
                item.message.error.message = UNREADABLE  # the SDK's own would quote pieces of the answer
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode()
            session.receive(Oversized(line[:100]) if len(line) > MESSAGE_BYTES else line)
            if failure is SessionNotFoundError:
                session.end("it had forgotten the session")

    unsent: asyncio.Queue[Json] = asyncio.Queue()
    client = httpx2.AsyncClient(
        headers={**headers, "accept-encoding": "identity"},  # so that the cap is on what is held
        auth=auth,
        timeout=httpx2.Timeout(None, connect=30),
        verify=await anyio.to_thread.run_sync(_trust, env.get("SSL_CERT_FILE")),
        proxy=_proxy(url, env),
        trust_env=False,
        event_hooks={"request": [sending], "response": [answered]},
    )
    transport = streamable_http_client(
        url, http_client=client, max_sse_event_size=MESSAGE_BYTES, keep_open_on_network_error=True
    )
    with anyio.CancelScope() as closing:
        async with client, transport as (incoming, outbound), anyio.create_task_group() as tasks:
            session = Session(listener, tasks)
            session.send = unsent.put_nowait
            tasks.start_soon(speak)
            tasks.start_soon(listen)
            try:
                yield session
            finally:
                session.end("it was stopped")
                closing.cancel()  # which also bounds the transport's farewell


def _routing(message: Json, version: str, schemas: Mapping[str, Json]) -> dict[str, str]:
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version} if version else {}
    if version in MODERN_PROTOCOL_VERSIONS and "method" in message:
        headers[inbound.MCP_METHOD_HEADER] = message["method"]
        if message["method"] == "tools/call":
            name, arguments = message["params"]["name"], message["params"]["arguments"]
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if not inbound.find_invalid_x_mcp_header(schema := schemas.get(name)):
                headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
    return headers
