"""`vk mcp`: the relay, with subscriptions that outlive a daemon."""

from __future__ import annotations

import json
from contextlib import suppress

from vk_cli.relay import LOOK_SECONDS, REPLAY_ID, Relay, Request
from vk_cli.session import connect, greet
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.lines import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vk_schemas.values import Json

_LISTEN = "subscriptions/listen"
_ACKNOWLEDGED = b'"notifications/subscriptions/acknowledged"'


class McpRelay(Relay):
    def __init__(self, toolsets: list[str]) -> None:
        super().__init__(lambda: connect(self._home, "agent", self._hello))
        self._home = Home.from_environment()
        self._hello: Json = {"service": "mcp", "toolsets": toolsets}
        self._uris: set[str] = set()
        # These are never answered, so they must neither hold the relay open nor restart a daemon that was stopped.
        self._listening: dict[int | str, bytes] = {}
        self._acknowledged: set[str] = set()

    def welcomed(self, welcome: Json) -> None:
        super().welcomed(welcome)
        self._hello["resumed"] = True

    def replay(self) -> list[bytes]:
        again = [
            encode({"jsonrpc": "2.0", "id": REPLAY_ID + uri, "method": "resources/subscribe", "params": {"uri": uri}})
            for uri in self._uris
        ]
        return [*super().replay(), *again, *self._listening.values()]

    def alone(self) -> float | None:
        if not (self._uris or self._listening):
            return None
        with suppress(Refusal, OSError):
            if greeted := greet(self._home, "agent", self._hello):
                self.connect(greeted)
        return LOOK_SECONDS

    def frame(self, request: Request) -> bytes:
        line = super().frame(request)
        if request.message["method"] == _LISTEN:
            self._listening[request.message["id"]] = line
            del self.unanswered[request.message["id"]]
        return line

    def notification(self, line: bytes, message: Json) -> None:
        match message:
            case {"method": self.cancellation, "params": {"requestId": int() | str() as request_id}}:
                self._listening.pop(request_id, None)
        super().notification(line, message)

    def answered(self, request: Request) -> None:
        match request.message:
            case {"method": "resources/subscribe", "params": {"uri": uri}}:
                self._uris.add(uri)
            case {"method": "resources/unsubscribe", "params": {"uri": uri}}:
                self._uris.discard(uri)
        super().answered(request)

    def to_client(self, line: bytes) -> None:
        if self._listening and len(line) < 1 << 20:
            message = json.loads(line)
            if "method" not in message:
                self._listening.pop(message.get("id"), None)
            elif _ACKNOWLEDGED in line:
                if (which := json.dumps(message["params"]["_meta"])) in self._acknowledged:
                    return
                self._acknowledged.add(which)
        super().to_client(line)


def relay(toolsets: str = "") -> None:
    McpRelay([name.strip() for name in toolsets.split(",") if name.strip()]).run()
