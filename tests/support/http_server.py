"""An MCP server on the official SDK, over Streamable HTTP, perhaps behind a token or its own OAuth issuer."""

import base64
import hashlib
import secrets
import socket
import threading
from urllib.parse import urlencode

import uvicorn
from mcp import types
from mcp.server import Server
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


class HttpServer:
    def __init__(self, *, token=None, oauth=False, modern_only=False):
        self.tokens = {token} if token else set()
        self.guarded, self.modern_only = bool(token or oauth), modern_only
        self.issued, self.refreshes, self.revoked, self.calls = [], 0, [], []
        self.forget_sessions, self.next_answer = False, None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        self._mcp = Server("lab", version="2", on_list_tools=self._list, on_call_tool=self._call).streamable_http_app()
        config = uvicorn.Config(self._app, log_level="critical", interface="asgi3", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]], daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    async def _list(self, ctx, params):
        hint = types.ToolAnnotations(read_only_hint=True)
        return types.ListToolsResult(
            tools=[types.Tool(name=name, input_schema=REGION, annotations=hint) for name in ("big", "header", "era")]
        )

    async def _call(self, ctx, params):
        self.calls.append(params.name)
        await ctx.session.report_progress(1, 2)
        text = {
            "big": lambda: "x" * params.arguments["size"],
            "header": lambda: ctx.request.headers[params.arguments["name"]],
            "era": lambda: ctx.protocol_version,
        }[params.name]()
        return types.CallToolResult(content=[types.TextContent(text=text)])

    async def _app(self, scope, receive, send):
        answer = await self._answer(Request(scope, receive)) if scope["type"] == "http" else None
        await (answer or self._mcp)(scope, receive, send)

    async def _answer(self, request):
        match request.url.path:
            case "/mcp" if self.guarded and request.headers.get("authorization", "")[7:] not in self.tokens:
                where = f'Bearer resource_metadata="{self.origin}/.well-known/oauth-protected-resource/mcp"'
                return Response(status_code=401, headers={"WWW-Authenticate": where})
            case "/mcp" if self.next_answer and request.method == "POST":
                answer, self.next_answer = self.next_answer, None
                return answer
            case "/mcp" if self.modern_only and request.headers.get("mcp-protocol-version") != "2026-07-28":
                return Response(status_code=400)
            case "/mcp" if self.forget_sessions and "mcp-session-id" in request.headers:
                self.forget_sessions = request.method != "POST"
                return Response(status_code=404)
            case "/.well-known/oauth-protected-resource/mcp":
                return JSONResponse({"resource": self.url, "authorization_servers": [self.origin]})
            case "/.well-known/oauth-authorization-server":
                endpoints = ("authorization", "token", "registration", "revocation")
                metadata = {f"{name}_endpoint": f"{self.origin}/{name}" for name in endpoints}
                metadata |= {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
                return JSONResponse(
                    {"issuer": self.origin, **metadata, "token_endpoint_auth_methods_supported": ["none"]}
                )
            case "/registration":
                return JSONResponse({**await request.json(), "client_id": "registered"}, 201)
            case "/authorization":
                asked = request.query_params
                back = urlencode({"code": asked["code_challenge"], "state": asked["state"]})
                return RedirectResponse(f"{asked['redirect_uri']}?{back}", 302)
            case "/token":
                return self._token(await request.form())
            case "/revocation":
                self.revoked.append((await request.form())["token"])
                return Response()
        return None

    def _token(self, form):
        if form["grant_type"] == "refresh_token":
            self.refreshes += 1
            valid = form["refresh_token"] == self.issued[-1]
        else:
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            valid = challenge.decode().rstrip("=") == form["code"]
        if not valid:
            return JSONResponse({"error": "invalid_grant"}, 400)
        self.issued += [access := secrets.token_hex(16), refresh := secrets.token_hex(16)]
        self.tokens = {access}
        return JSONResponse(
            {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}
        )
