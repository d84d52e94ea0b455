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

_PAUSE_SECONDS = 0.05
_MISSES = 5  # a daemon that is taking the run up removes the socket for a moment


def connect(path: Path, handle: str) -> socket.socket:
    """Waits for as long as no daemon is there. The socket goes only when the run ends."""
    misses = 0
    while misses < _MISSES:
        try:
            connection = sockets.connect(path)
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


def keyed(request: bytes, key: str, *, resent: bool) -> bytes:
    """`request` is a JSON object with at least one member, on one line."""
    return b'{"key":"%s","resent":%s,%s\n' % (key.encode(), b"true" if resent else b"false", request.lstrip()[1:])
