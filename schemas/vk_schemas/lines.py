"""Newline framing with a cap, for every pipe and socket."""

import json
import re

from vk_schemas.limits import MESSAGE_BYTES

FAREWELL = b'{"farewell":true}'  # the daemon's last line when it is replaced: what it has not answered, it has not done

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
        lines, start = [], 0
        while (end := chunk.find(b"\n", start)) >= 0:  # many times quicker than `split` on a long line
            self._keep(chunk[start:end])
            if self._overflowed or (self._partial and not self._partial.isspace()):
                lines.append(Oversized(self._partial) if self._overflowed else bytes(self._partial))
            self._partial.clear()
            self._overflowed, start = False, end + 1
        self._keep(chunk[start:])
        return lines

    def _keep(self, piece: bytes) -> None:
        self._partial += piece
        if self._overflowed or len(self._partial) > self._limit:
            self._overflowed = True
            del self._partial[_ENDS:-_ENDS]


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"
