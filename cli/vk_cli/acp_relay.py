"""`vk acp serve`: copies lines between an editor and the daemon, and hides the daemon's restarts from the editor.

The daemon ends each batch of updates with the session's place in the journal. A batch is passed on only then, and
the next daemon is given the places, so the editor misses no update and gets none twice.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress

from vk_cli.relay import Relay, Request, output
from vk_cli.session import connect, greet
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.editors import REQUEST_KEY
from vk_schemas.lines import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vk_schemas.values import Json

_UPDATE, _PLACE = b'{"jsonrpc":"2.0","method":"session/update"', b'{"place":'
_LOOK_SECONDS = 0.25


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
        prompts = {request.key for request in self.unanswered.values()}
        places = [{**place, "prompts": [*prompts.intersection(place["prompts"])]} for place in self._places.values()]
        return {"service": "acp", **self._choices, "sessions": places}

    def welcomed(self, welcome: Json) -> None:
        self._choices["task"] = welcome["task"]  # in full

    def alone(self) -> float | None:
        """An open thread goes on as soon as there is a daemon again. A runner restarts one that has crashed."""
        if self._places:
            with suppress(Refusal, OSError):
                if greeted := greet(self._home, "operator", self._hello()):
                    self.connect(greeted)
        return _LOOK_SECONDS if self._places else None

    def is_notification(self, message: Json) -> bool:
        return "id" not in message

    def notification(self, line: bytes, message: Json) -> None:
        """A cancellation must reach whichever daemon answers."""
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        for request_id, request in self.unanswered.items():
            prompted = request.key and request.message["params"].get("sessionId") == params.get("sessionId")
            if prompted if message["method"] == "session/cancel" else params.get("requestId") == request_id:
                request.afterwards += line + b"\n"
        with suppress(Refusal):
            self.connect()
        self.write(line + b"\n")

    def frame(self, request: Request) -> bytes:
        message = request.message
        if message["method"] != "session/prompt" or not isinstance(params := message.get("params"), dict):
            return request.line + b"\n" + request.afterwards
        request.key = request.key or os.urandom(12).hex()
        meta = {**(params["_meta"] if isinstance(params.get("_meta"), dict) else {}), REQUEST_KEY: request.key}
        return encode({**message, "params": {**params, "_meta": meta}}) + request.afterwards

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
