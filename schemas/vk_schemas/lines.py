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
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The non-blank lines that this chunk completes."""
        lines, start = [], 0
        while (end := chunk.find(b"\n", start)) >= 0:  # many times quicker than `split` on a long line
            self._keep(chunk[start:end])
            line = b"".join(self._pieces)
            if self._size > self._limit or (line and not line.isspace()):
                lines.append(Oversized(line) if self._size > self._limit else line)
            self._pieces, self._size, start = [], 0, end + 1
        self._keep(chunk[start:])
        return lines

    def _keep(self, piece: bytes) -> None:
        if piece:
            self._pieces.append(piece)
            self._size += len(piece)
            if self._size > self._limit and len(whole := b"".join(self._pieces)) > 2 * _ENDS:
                self._pieces = [whole[:_ENDS], whole[-_ENDS:]]


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"
