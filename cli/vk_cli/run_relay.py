"""`veritas-run`: an agent's one MCP server, on stdio. It cannot start a daemon, so it waits for one."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from vk_cli.relay import Relay, Request
from vk_providers import bridging
from vk_providers.home import HANDLE_VARIABLE
from vk_providers.sockets import widen_pipe
from vk_schemas import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vk_schemas.values import Json


class RunRelay(Relay):
    def frame(self, request: Request) -> bytes:
        request.key = request.key or os.urandom(12).hex()
        request.resent = request.resent or request.delivered
        return bridging.keyed(request.line, request.key, resent=request.resent)

    def may_have_acted(self, message: Json) -> bool:
        """The daemon knows better than we could, from the request's key."""
        return False


def main() -> None:
    path, handle = os.environ.get(bridging.SOCKET_VARIABLE), os.environ.get(HANDLE_VARIABLE)
    if not (path and handle):
        sys.exit("Error: veritas-run is started by an agent, inside a run. To connect an assistant, use `vk mcp`.")
    way = int(port) if (port := os.environ.get(bridging.PORT_VARIABLE)) else Path(path)
    widen_pipe(sys.stdout.fileno())
    try:
        RunRelay(lambda: (bridging.connect(way, handle), {"repeatable": []})).run()
    except Refusal as refusal:
        sys.exit(f"Error: {refusal}")


if __name__ == "__main__":
    main()
