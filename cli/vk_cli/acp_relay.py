"""`vk acp serve`: copies lines between an editor and the daemon, and hides the daemon's restarts from the editor.

The daemon ends each batch of updates with the session's place in the journal. A batch is passed on only then, and
the next daemon is given the places, so the editor misses no update and gets none twice.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress

from vk_cli.relay import LOOK_SECONDS, Relay, Request, output
from vk_cli.session import connect, greet
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.editors import SENDING
from vk_schemas.lines import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vk_schemas.values import Json

_UPDATE, _PLACE = b'{"jsonrpc":"2.0","method":"session/update"', b'{"place":'


class AcpRelay(Relay):
    cancellation = "$/cancel_request"

    def __init__(self, task: str | None, agent: str | None) -> None:
        super().__init__(lambda: connect(self._home, "operator", self._hello()))
        self._home = Home.from_environment()
        self._choices = {"task": task, "agent": agent}
        self._places: dict[str, Json] = {}
        self._batch: list[bytes] = []

    def _hello(self) -> Json:
        self._batch = []  # what the last daemon left unfinished
        return {"service": "acp", **self._choices, "sessions": list(self._places.values())}

    def welcomed(self, welcome: Json) -> None:
        self._choices["task"] = welcome["task"]  # in full

    def alone(self) -> float | None:
        """An open thread goes on as soon as there is a daemon again. A runner restarts one that has crashed."""
        if self._places:
            with suppress(Refusal, OSError):
                if greeted := greet(self._home, "operator", self._hello()):
                    self.connect(greeted)
        return LOOK_SECONDS if self._places else None

    def is_notification(self, message: Json) -> bool:
        return "id" not in message

    def notification(self, line: bytes, message: Json) -> None:
        """A prompt's cancellation must reach whichever daemon answers it."""
        prompts = {number: request for number, request in self.unanswered.items() if request.key}
        match message:
            case {"method": self.cancellation, "params": {"requestId": int() | str() as number}} if number in prompts:
                (request := prompts[number]).cancelled = True
                session = {"sessionId": request.message["params"].get("sessionId")}
                line = encode({"key": request.key, "method": "session/cancel", "params": session})[:-1]
            case {"method": "session/cancel", "params": {"sessionId": str(session_id)}}:
                for request in prompts.values():
                    request.cancelled |= request.message["params"].get("sessionId") == session_id
                with suppress(Refusal):
                    self.connect()
        self.write(line + b"\n")

    def frame(self, request: Request) -> bytes:
        if request.message["method"] == "session/prompt" and isinstance(request.message.get("params"), dict):
            request.key = request.key or os.urandom(12).hex()
        sending = encode(dict(zip(SENDING, (request.key, request.sends > 1, request.cancelled), strict=True)))
        return b"%s,%s\n" % (sending[:-2], request.line.lstrip()[1:])

    def may_have_acted(self, message: Json) -> bool:
        """Only a prompt acts, and the daemon knows one again by its key."""
        return False

    def to_client(self, line: bytes) -> None:
        if line.startswith(_UPDATE):
            self._batch.append(line)
        elif line.startswith(_PLACE):
            place = json.loads(line)["place"]
            self._places[place["sessionId"]] = place
            if place["closed"]:
                del self._places[place["sessionId"]]
            output(b"\n".join([*self._batch, b""]))
            self._batch = []
        else:
            super().to_client(line)


def relay(task: str | None = None, agent: str | None = None) -> None:
    AcpRelay(task, agent).run()
