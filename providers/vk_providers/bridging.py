"""A relay's end of a run's bridge socket. Standard library only: relays import this.

Each request is sent with a key of its own, so that a new daemon can tell what the last one had already done.
"""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path

from vk_providers import sockets
from vk_schemas import Refusal
from vk_schemas.lines import encode

BRIDGE = "veritas-run"
SOCKET_VARIABLE = "VK_RUN_TOOL_BRIDGE_SOCKET"
PORT_VARIABLE = "VK_RUN_TOOL_BRIDGE_PORT"  # set where the sandbox allows no unix socket

_PAUSE_SECONDS = 0.05
_MISSES = 5  # a daemon that is taking the run up removes the socket for a moment


def connect(way: Path | int, handle: str) -> socket.socket:
    """Waits for as long as no daemon is there. The socket goes only when the run ends."""
    misses = 0
    while misses < _MISSES:
        try:
            connection = sockets.connect(way) if isinstance(way, Path) else _to_port(way)
        except (FileNotFoundError, NotADirectoryError):
            misses += 1
        except ConnectionError:
            misses = 0
        else:
            welcome = {}
            with suppress(ConnectionError, ValueError), connection.makefile("rb", buffering=0) as reader:
                connection.sendall(encode({"token": handle}))
                welcome = json.loads(reader.readline())
            if "version" in welcome:
                return connection
            connection.close()
            if "error" in welcome:
                raise Refusal(welcome["error"])
        time.sleep(_PAUSE_SECONDS)
    raise Refusal("The run has ended, and its handle with it.")


def _to_port(port: int) -> socket.socket:
    try:
        connection = socket.create_connection(("127.0.0.1", port))
    except ConnectionRefusedError:  # the runner holds it for as long as the run lasts
        raise FileNotFoundError from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def keyed(request: bytes, key: str, *, resent: bool) -> bytes:
    """`request` is a JSON object with at least one member, on one line."""
    return b'{"key":"%s","resent":%s,%s\n' % (key.encode(), b"true" if resent else b"false", request.lstrip()[1:])
