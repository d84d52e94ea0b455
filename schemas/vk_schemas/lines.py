"""Newline framing with a cap, for every pipe and socket."""

import json
import re

from vk_schemas.limits import MESSAGE_BYTES

_ENDS = 512
_ID = rb'"id"\s*:\s*(-?\d{1,20}|"[\w.:-]*")'


class Oversized(bytes):
    """Stands for a line past the cap. It holds the line's two ends, where a message's id is found."""

    def request_id(self) -> int | str | None:
        """The JSON-RPC id, if it stands before or after every nested object."""
        found = re.match(rb"\s*\{[^{]*?" + _ID, self) or re.search(_ID + rb"[^}]*\}\s*\Z", self)
        return None if found is None else found[1][1:-1].decode() if found[1].endswith(b'"') else int(found[1])


class LineBuffer:
    def __init__(self, limit: int = MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._overflowed = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The non-blank lines that this chunk completes."""
        *ended, rest = chunk.split(b"\n")
        lines = []
        for piece in ended:
            self._keep(piece)
            if self._overflowed or self._partial.strip():
                lines.append(Oversized(self._partial) if self._overflowed else bytes(self._partial))
            self._partial.clear()
            self._overflowed = False
        self._keep(rest)
        return lines

    def _keep(self, piece: bytes) -> None:
        self._partial += piece
        if self._overflowed or len(self._partial) > self._limit:
            self._overflowed = True
            del self._partial[_ENDS:-_ENDS]


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"
