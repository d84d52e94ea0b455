"""Copies JSON-RPC lines between stdio and the daemon, and hides the daemon's restarts from the client."""

from __future__ import annotations

import json
import os
import re
import select
import socket
import sys
import time

from vk_schemas import Refusal
from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.lines import FAREWELL, LineBuffer, Oversized, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from vk_schemas.values import Json

REPLAY_ID = "veritas-relay-handshake"  # starts the id of a request that is ours, not the client's
LOOK_SECONDS = 0.25  # between looks for a new daemon, while a client is following something
_STDIN, _STDOUT = 0, 1
_CHUNK = 1 << 18
_LINGER_SECONDS = 60  # for the answers still due when stdin ends
_RESENDS = 50  # a request that keeps bringing the daemon down must not do so for ever
_RESULT = re.compile(rb'\{"jsonrpc":"2.0","id":(\d+),"result":')  # lets a long one pass unparsed
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_UNKNOWN = (
    "The Veritas daemon stopped during this call, so its outcome is unknown. "
    "Check with get_task, list_tasks or get_run before repeating it."
)


class Request:
    def __init__(self, line: bytes, message: Json) -> None:
        self.line = line
        self.message = message
        self.sends = 0
        self.delivered = False
        self.key = ""  # by which a daemon knows it again
        self.resent = False
        self.cancelled = False


class Relay:
    """Speaks MCP. Its public methods are where another protocol differs."""

    cancellation = "notifications/cancelled"

    def __init__(self, connect: Callable[[], tuple[socket.socket, Json]]) -> None:
        self._open = connect
        self._poll = select.poll()
        self._daemon: socket.socket | None = None
        self._from_daemon = LineBuffer()
        self._repeatable: list[str] = []
        self._handshake: list[bytes] = []
        self.unanswered: dict[int | str, Request] = {}
        self._last_sent: Request | None = None
        # The daemon's questions to the client get ids of ours. A new daemon reuses the old one's, and an answer
        # to a stale question must not be taken for an answer to a new one.
        self._questions: dict[int, object] = {}
        self._questions_asked = 0

    def run(self) -> None:
        try:
            self._run()
        except (BrokenPipeError, KeyboardInterrupt):
            os._exit(0)  # the client has gone, and there is nowhere left to flush to

    def _run(self) -> None:
        self.connect()
        from_client, deadline = LineBuffer(), None
        self._poll.register(_STDIN, select.POLLIN)
        self._poll.register(_STDOUT, 0)  # reports only that the client has gone
        while deadline is None or (self.unanswered and time.monotonic() < deadline):
            patience = max(0, deadline - time.monotonic()) if deadline else None if self._daemon else self.alone()
            ready = dict(self._poll.poll(patience and patience * 1000))
            if ready.get(_STDOUT, 0) & (select.POLLERR | select.POLLHUP):
                return
            if ready.pop(_STDOUT, None):  # a kind of file that cannot be watched
                self._poll.unregister(_STDOUT)
            if self._daemon and self._daemon.fileno() in ready:  # first, so that nothing is sent to a dead daemon
                self._read_daemon(self._daemon)
            if _STDIN in ready:
                chunk = os.read(_STDIN, _CHUNK)
                for line in from_client.feed(chunk or b"\n"):
                    self._from_client(line)
                if not chunk:
                    self._poll.unregister(_STDIN)
                    deadline = time.monotonic() + _LINGER_SECONDS

    def alone(self) -> float | None:
        """Called while there is no daemon. Returns how long to wait for the client before it is called again."""
        return None

    def _from_client(self, line: bytes) -> None:
        if isinstance(line, Oversized):
            return _fail(line.request_id(), _INVALID_REQUEST, f"The message is over {MESSAGE_BYTES} bytes. Send less.")
        line = line.removeprefix(b"\xef\xbb\xbf")
        try:
            message = json.loads(line.decode())
        except (ValueError, RecursionError) as error:
            return _fail(None, _PARSE_ERROR, f"Parse error: {error}. Send one JSON-RPC message per line, in UTF-8.")
        match message:
            case {"method": str(), "id": int() | str() as request_id} if not isinstance(request_id, bool):
                self.unanswered[request_id] = request = Request(line, message)
                self._send(request)
            case {"method": str()} if self.is_notification(message):
                self.notification(line, message)
            case {"id": question} if "method" not in message and message.keys() & {"result", "error"}:
                if isinstance(question, int) and question in self._questions:
                    self.write(encode({**message, "id": self._questions.pop(question)}))
            case _:
                given = message.get("id") if isinstance(message, dict) else None
                problem = "Invalid request. Send one object per line, with `method` and a string or integer `id`."
                _fail(given if type(given) in (int, str) else None, _INVALID_REQUEST, problem)

    def is_notification(self, message: Json) -> bool:
        return message.get("id") is None and bool(message["method"].startswith("notifications/"))

    def notification(self, line: bytes, message: Json) -> None:
        match message:
            case {"method": "notifications/initialized"}:
                self._handshake[1:] = [line + b"\n"]
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as request_id}}:
                self.unanswered.pop(request_id, None)
        self.write(line + b"\n")

    def _send(self, request: Request) -> None:
        try:
            self.connect()
        except Refusal as refusal:
            return self._give_up(request, str(refusal))
        request.sends += 1
        request.delivered = self.write(self.frame(request))
        self._last_sent = request

    def frame(self, request: Request) -> bytes:
        return request.line + b"\n"

    def write(self, data: bytes) -> bool:
        """If the daemon has gone, the main loop finds out when it has read what the daemon left."""
        self._last_sent = None
        try:
            if self._daemon:
                self._daemon.sendall(data)
        except ConnectionError:
            return False
        return True

    def connect(self, opened: tuple[socket.socket, Json] | None = None) -> None:
        if self._daemon is None:
            self._daemon, welcome = opened or self._open()
            self._poll.register(self._daemon, select.POLLIN)
            self._from_daemon = LineBuffer(sys.maxsize)
            self.welcomed(welcome)
            self.write(b"".join(self.replay()))

    def replay(self) -> list[bytes]:
        """What a new daemon is told first."""
        return self._handshake

    def welcomed(self, welcome: Json) -> None:
        self._repeatable = welcome["repeatable"]

    def _read_daemon(self, daemon: socket.socket) -> None:
        try:
            chunk = daemon.recv(_CHUNK)
        except ConnectionResetError:  # the kernel's word that it died with something still unread
            chunk = b""
            if self._last_sent:
                self._last_sent.delivered = False
        for line in self._from_daemon.feed(chunk):
            if line.endswith(FAREWELL):
                chunk = b""
                for request in self.unanswered.values():
                    request.delivered = False
            else:
                self.to_client(line)
        if not chunk:
            self._reconnect(daemon)

    def to_client(self, line: bytes) -> None:
        if head := _RESULT.match(line):
            output(line + b"\n")
            return self._answered(int(head[1]))
        match message := json.loads(line):
            case {"id": question, "method": _}:
                self._questions_asked += 1
                self._questions[self._questions_asked] = question
                line = encode({**message, "id": self._questions_asked})[:-1]
            case {"method": self.cancellation, "params": {"requestId": question}}:
                return self._withdraw([ours for ours, theirs in self._questions.items() if theirs == question])
            case {"id": str(request_id)} if request_id.startswith(REPLAY_ID):
                return None
            case {"id": int() | str() as request_id, "result": _}:
                self._answered(request_id)
            case {"id": int() | str() as request_id}:
                self.unanswered.pop(request_id, None)
        output(line + b"\n")

    def _answered(self, request_id: int | str) -> None:
        if request := self.unanswered.pop(request_id, None):
            self.answered(request)

    def answered(self, request: Request) -> None:
        if request.message["method"] == "initialize":
            self._handshake[:1] = [encode({**request.message, "id": REPLAY_ID})]

    def _withdraw(self, questions: list[int]) -> None:
        for question in questions:
            del self._questions[question]
            output(encode({"jsonrpc": "2.0", "method": self.cancellation, "params": {"requestId": question}}))

    def _reconnect(self, lost: socket.socket) -> None:
        """With nothing to resend, the next request is soon enough: the daemon may have been stopped on purpose."""
        self._poll.unregister(lost)
        lost.close()
        self._daemon = None
        self._withdraw(list(self._questions))
        for request in list(self.unanswered.values()):
            if request.sends <= _RESENDS and not (request.delivered and self.may_have_acted(request.message)):
                self._send(request)
            else:
                self._give_up(request, _UNKNOWN)

    def may_have_acted(self, message: Json) -> bool:
        tool = params.get("name") if isinstance(params := message.get("params"), dict) else None
        return message["method"] == "tools/call" and tool not in self._repeatable

    def _give_up(self, request: Request, why: str) -> None:
        self.unanswered.pop(request.message["id"], None)
        _fail(request.message["id"], _INTERNAL_ERROR, why)


def _fail(request_id: object, code: int, message: str) -> None:
    output(encode({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}))


def output(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
