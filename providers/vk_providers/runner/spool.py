"""The runner's record: redacted, bounded, numbered events in an append-only file that the daemon copies from."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from vk_providers.home import RunFiles
from vk_providers.redaction import MASK, Redactor, StreamRedactor
from vk_schemas.limits import EVENT_BYTES, EVENT_STRING_BYTES
from vk_schemas.text import clip
from vk_schemas.values import Json, compact, now, present

_STRING_CHARS = EVENT_STRING_BYTES // 4  # fits, whatever the characters
_SUMMARY_CHARS = 4000
_SPOKEN = ("message.delta", "reasoning.delta")


class Spool:
    def __init__(self, files: RunFiles, redactor: Redactor, on_write: Callable[[], None]) -> None:
        self._files = files
        self._file = files.spool.open("ab")
        self._redactor = redactor
        self._on_write = on_write
        self._streams: dict[str, StreamRedactor] = defaultdict(lambda: StreamRedactor(redactor))
        self._chunk_kind = ""
        self._chunks: list[str] = []
        self._halves: dict[str, str] = {}
        self._count = 0
        self._reply_ended = False
        self.bytes_written = 0
        self.reply = ""  # the end of the agent's latest message
        self.stderr = ""  # the end of what it wrote there

    def stream(self, kind: str, text: str) -> None:
        """Add a chunk of running text. Chunks that arrive together become one event."""
        if half := self._halves.pop(kind, ""):
            text = (half + text[:1]).encode("utf-16", "surrogatepass").decode("utf-16", "replace") + text[1:]
        if "\ud800" <= text[-1:] <= "\udbff":  # JavaScript can cut a string in the middle of a character
            text, self._halves[kind] = text[:-1], text[-1]
        if kind != self._chunk_kind:
            self._join_chunks()
            self._chunk_kind = kind
        self._chunks.append(text)
        self._on_write()

    def emit(self, kind: str, payload: Json) -> None:
        self._join_chunks()
        if kind == "tool.started":
            self.end_message()
        clean = self._redactor.value(payload)
        self._append(kind, clean, redacted=clean != payload)
        self._on_write()

    def end_message(self) -> None:
        """The agent has stopped speaking, so what was held back for redaction is no longer the start of anything."""
        self._end_streams(*_SPOKEN)
        self._reply_ended = True

    def end_output(self) -> None:
        self._end_streams(*self._streams, self._chunk_kind)

    def flush(self) -> None:
        self._join_chunks()
        self._file.flush()

    def _end_streams(self, *kinds: str) -> None:
        self._join_chunks()
        for kind in kinds:
            self._append_text(kind, self._streams[kind].feed("", final=True))

    def _join_chunks(self) -> None:
        if self._chunks:
            text, self._chunks = "".join(self._chunks), []
            self._append_text(self._chunk_kind, self._streams[self._chunk_kind].feed(text))

    def _append_text(self, kind: str, text: str) -> None:
        for start in range(0, len(text), _STRING_CHARS):
            piece = text[start : start + _STRING_CHARS]
            self._append(kind, {"text": piece}, redacted=MASK in piece)
        if kind == "message.delta" and text:
            self.reply = (text if self._reply_ended else self.reply + text)[-_SUMMARY_CHARS:]
            self._reply_ended = False
        elif kind == "stream.stderr":
            self.stderr = (self.stderr + text)[-_SUMMARY_CHARS:]

    def _append(self, kind: str, payload: Json, *, redacted: bool) -> None:
        self._count += 1
        body = _utf8(payload)
        if len(body) > EVENT_STRING_BYTES and (len(body) > EVENT_BYTES or _longest(payload) > EVENT_STRING_BYTES):
            payload = self._spill(payload, body)
        record = present(number=self._count, at=now(), kind=kind, payload=payload, redacted=redacted or None)
        self.bytes_written += self._file.write(_utf8(record) + b"\n")

    def _spill(self, payload: Json, body: bytes) -> Json:
        """Keep the whole payload as an artifact, and return a preview that points to it."""
        artifact = {"id": f"artifact_{self._count}", "bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
        self.bytes_written += self._files.artifact(f"artifact_{self._count}").write_bytes(body)
        for length in (_STRING_CHARS - 50, 200, 20):
            if len(_utf8(preview := {**_shorten(payload, length), "artifact": artifact})) <= EVENT_BYTES:
                return preview
        return {"artifact": artifact}


def _utf8(value: Json) -> bytes:
    return compact(value).encode(errors="replace")  # JSON can carry lone surrogates; UTF-8 cannot


def _longest(value: object) -> int:
    if isinstance(value, dict | list):
        return max(map(_longest, value.values() if isinstance(value, dict) else value), default=0)
    return len(value.encode(errors="replace")) if isinstance(value, str) else 0


def _shorten(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {key: _shorten(item, length) for key, item in list(value.items())[:20]}
    if isinstance(value, list):
        return [_shorten(item, length) for item in value[: length // 20]]
    return clip(value, length) if isinstance(value, str) else value
