"""Calls operations as the operator."""

import json
import select
import sys
from contextlib import suppress
from typing import Any

from vk_cli.session import connect
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.limits import MESSAGE_BYTES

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


def print_call(operation: str, arguments: str = "{}") -> None:
    """`vk call`. The arguments are JSON, or `-` for JSON on standard input."""
    text = sys.stdin.buffer.read(MESSAGE_BYTES + 1) if arguments == "-" else arguments
    if len(text) > MESSAGE_BYTES:
        raise Refusal(f"The arguments are over {MESSAGE_BYTES} bytes. Send less.")
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"""The arguments are not JSON: {error}. Write them like '{{"id": "abc123"}}'.""") from None
    print(json.dumps(call_with(operation, given), indent=2), flush=True)
