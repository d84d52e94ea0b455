"""A client's connection to the daemon. Standard library only: relays import this.

The client sends one line, the hello, and the daemon answers with one, the welcome. What follows depends on the
hello's `service`. Nothing is done for a client before its welcome has been sent.
"""

import json
import os
import socket
import sys
from contextlib import suppress

from vk_providers import sockets
from vk_providers.home import HANDLE_VARIABLE, Home
from vk_schemas import Refusal, __version__
from vk_schemas.lines import encode

TYPE_CHECKING = False  # importing `typing` would be a tenth of a relay's start
if TYPE_CHECKING:
    from vk_schemas.values import Json

_TRIES = 10


def daemon_command() -> list[str]:
    return [sys.executable, "-P", "-m", "vk_cli.daemon"]


def greet(home: Home, role: str, hello: "Json") -> "tuple[socket.socket, Json] | None":
    """None if no daemon took the connection."""
    try:
        connection = sockets.connect(home.socket)
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        return None
    welcome = {}
    with suppress(ConnectionError, ValueError):
        token = os.environ.get(HANDLE_VARIABLE) or home.token(role).read_text().strip()
        client = {"version": __version__, "command": daemon_command(), "cwd": _directory(), "env": dict(os.environ)}
        connection.sendall(encode({**client, "token": token, **hello}))
        with connection.makefile("rb", buffering=0) as reader:  # unbuffered: what follows the line is the caller's
            welcome = json.loads(reader.readline())
    if "version" in welcome:
        return connection, welcome
    connection.close()
    if "error" in welcome:
        raise Refusal(welcome["error"])
    return None


def connect(home: Home, role: str, hello: "Json") -> "tuple[socket.socket, Json]":
    """Starts the daemon if need be."""
    try:
        for _ in range(_TRIES):
            if greeted := greet(home, role, hello):
                return greeted
            from vk_providers.background import start_daemon

            start_daemon(home, daemon_command())
    except OSError as error:
        raise Refusal(f"The state directory {home.root} cannot be used: {error}. Set VK_HOME to another.") from None
    raise Refusal(f"The daemon keeps closing the connection. See {home.log}.")


def _directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"
