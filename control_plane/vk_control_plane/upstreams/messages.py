"""JSON-RPC messages whose results stay as the bytes that arrived. Pure."""

import json
from contextlib import suppress
from typing import Any

import msgspec
from mcp.types import PARSE_ERROR

from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.values import Json, compact

Result = dict[str, msgspec.Raw]

UNREADABLE = f"its answer is not what MCP requires, or is over {MESSAGE_BYTES} bytes"


class Message(msgspec.Struct, gc=False):
    id: int | str | None = None
    method: str | None = None
    params: Json | None = None
    result: Result | None = None
    error: Json | None = None


_encoder = msgspec.json.Encoder()
encode = _encoder.encode
_message = msgspec.json.Decoder(Message).decode


def decode(line: bytes) -> Message | None:
    """None for a line that is no message. Text that is not Unicode is replaced."""
    try:
        line.decode()  # what is left unparsed is left unchecked
        return _message(line)
    except (ValueError, RecursionError):
        lenient = None
    # JavaScript servers cut strings between surrogates, which only the standard library reads.
    with suppress(ValueError, RecursionError):
        lenient = json.loads(line.decode("utf-8-sig", errors="replace"), parse_constant=str)
        return _message(compact(lenient).encode(errors="replace"))
    match lenient:
        case {"id": int(number), "jsonrpc": _, **rest} if "method" not in rest:
            return Message(number, error={"code": PARSE_ERROR, "message": UNREADABLE})
    return None


def as_line(message: Json) -> bytes:
    return _encoder.encode_lines([{"jsonrpc": "2.0", **message}])


def parsed(result: Result) -> Json:
    return {name: json.loads(bytes(value)) for name, value in result.items()}


def field(result: Result, name: str) -> Any:
    return json.loads(bytes(result[name])) if name in result else None


def result_from(data: bytes | str) -> Result:
    return msgspec.json.decode(data, type=Result)


def text_result(text: str, *, is_error: bool = False) -> Result:
    return result_from(
        compact({"content": [{"type": "text", "text": text}], "isError": is_error}).encode(errors="replace")
    )
