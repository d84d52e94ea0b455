"""Calls operations as the operator."""

from __future__ import annotations

import json
import select
import sys
from contextlib import suppress
from typing import Any

from vk_cli.session import connect
from vk_providers.home import Home
from vk_schemas import Refusal

_RESENDS = 50


class Typed(Exception):
    """The person typed a line while a call was waiting."""


def call(operation: str, /, **arguments: object) -> Any:
    return call_with(operation, {name: value for name, value in arguments.items() if value is not None})


def call_with(operation: str, arguments: object, *, until_typed: bool = False) -> Any:
    hello = {"service": "call", "operation": operation, "arguments": arguments}
    for _ in range(_RESENDS):
        connection, welcome = connect(Home.from_environment(), "operator", hello)
        answer = None
        with connection, connection.makefile("rb") as reader, suppress(ConnectionError, ValueError):
            if until_typed and connection not in select.select([connection, sys.stdin], [], [])[0]:
                raise Typed
            answer = json.loads(reader.readline())
        if answer and "error" in answer:
            raise Refusal(answer["error"])
        if answer:
            for note in answer["notes"]:
                print(note, file=sys.stderr)
            return answer["data"]
        if not welcome["repeatable"]:
            break
    raise Refusal(f"The daemon stopped during {operation}, so its outcome is unknown. Check before repeating it.")
