"""`veritas-run` over loopback HTTP. The runner serves it, so that its port outlasts any daemon.

Each request has its own connection to the bridge socket, and closing that is what cancels it.
"""

import hmac
import json
import os
import select
import socket
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from threading import Thread

from vk_providers import bridging
from vk_schemas import Refusal
from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.lines import FAREWELL, LineBuffer, encode

_KEEP_ALIVE_SECONDS = 15
_SESSION = "Mcp-Session-Id"


class HttpBridge(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path: Path, handle: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.path, self.handle = path, handle
        self.open: dict[str, socket.socket] = {}  # the clients that wait for an answer, by session and request id
        self.url = f"http://127.0.0.1:{self.server_address[1]}/mcp"
        Thread(target=self.serve_forever, args=[None], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: HttpBridge
    disable_nagle_algorithm = True
    timeout = 60  # for each read and write, not for an answer

    def log_message(self, format: str, *args: object) -> None:
        """The journal has every call."""

    def do_GET(self) -> None:
        self._begin(HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": "POST"})

    do_DELETE = do_GET

    def do_POST(self) -> None:
        if not hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {self.server.handle}".encode()
        ):
            return self._begin(HTTPStatus.FORBIDDEN)
        if not (length := self.headers.get("Content-Length", "")).isdecimal():
            return self._begin(HTTPStatus.LENGTH_REQUIRED)
        if int(length) > MESSAGE_BYTES:
            return self._begin(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        body, session = self.rfile.read(int(length)), self.headers.get(_SESSION)
        try:
            message = json.loads(body.decode())
        except (ValueError, RecursionError):
            message = None
        with suppress(OSError):  # the client has gone
            match message:
                case {"method": str(method), "id": int() | str() as request_id}:
                    named = {_SESSION: os.urandom(12).hex()} if method == "initialize" else {}
                    self._begin(HTTPStatus.OK, {"Content-Type": "text/event-stream", **named})
                    self._answer(f"{session} {request_id!r}", request_id, body.replace(b"\n", b" "))
                case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                    self._begin(HTTPStatus.ACCEPTED)
                    if client := self.server.open.get(f"{session} {request_id!r}"):
                        client.shutdown(socket.SHUT_RD)
                case _:
                    self._begin(HTTPStatus.ACCEPTED if isinstance(message, dict) else HTTPStatus.BAD_REQUEST)

    def _begin(self, status: HTTPStatus, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {**(headers or {}), **({} if status == HTTPStatus.OK else {"Content-Length": "0"})}.items():
            self.send_header(name, value)
        self.end_headers()

    def _answer(self, name: str, request_id: object, request: bytes) -> None:
        key, resent = os.urandom(12).hex(), False
        self.server.open[name] = self.connection
        try:
            while True:
                with bridging.connect(self.server.path, self.server.handle) as daemon:
                    with suppress(ConnectionError):
                        daemon.sendall(bridging.keyed(request, key, resent=resent))
                    if (last := self._pass_on(daemon)) is None:
                        return
                    resent = resent or not last.endswith(FAREWELL)
        except Refusal as refusal:
            self._event(
                encode({"jsonrpc": "2.0", "id": request_id, "error": {"code": -32603, "message": str(refusal)}})
            )
        finally:
            self.server.open.pop(name, None)

    def _pass_on(self, daemon: socket.socket) -> bytes | None:
        """None once there is no more to do. If the daemon goes first, its last words."""
        lines, poll = LineBuffer(2 * MESSAGE_BYTES), select.poll()
        for watched in (daemon, self.connection):
            poll.register(watched, select.POLLIN)
        while True:
            if not (ready := dict(poll.poll(_KEEP_ALIVE_SECONDS * 1000))):
                self.wfile.write(b":\n\n")
                continue
            if daemon.fileno() not in ready:
                return None
            chunk = b""
            with suppress(ConnectionError):
                chunk = daemon.recv(1 << 18)
            for line in lines.feed(chunk):
                if line.endswith(FAREWELL):
                    return line
                self._event(line)
                if line.startswith(b'{"jsonrpc":"2.0","id":'):
                    return None
            if not chunk:
                return b""

    def _event(self, line: bytes) -> None:
        self.wfile.write(b"event: message\ndata: %s\n\n" % line.replace(b"\r", b" ").rstrip())
