"""Reads a task's runs from the journal a page at a time, as the lines that an editor is sent."""

import base64
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import bindparam, select

from vk_acp import content, naming
from vk_acp.projection import Projection
from vk_control_plane.approvals import broker
from vk_control_plane.runs import attempts, orders
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_providers.adapters.base import MALFORMED
from vk_providers.home import Home, RunFiles
from vk_schemas.envelope import TaskEnvelope
from vk_schemas.limits import PAGE_BYTES, PAGE_ROWS
from vk_schemas.values import Json

_encode = msgspec.json.Encoder().encode
_HELD = "This message is sent when this run ends, if its editor is still open"
_NEXT = (
    select(tables.attempts)
    .where(tables.attempts.c.task_id == bindparam("task"), tables.attempts.c.number > bindparam("after"))
    .order_by(tables.attempts.c.number)
    .limit(1)
)


@dataclass(frozen=True)
class Place:
    """The last event that an editor has been told."""

    attempt_id: str | None = None
    sequence: int = 0

    def meta(self) -> Json:
        if self.attempt_id is None:
            return {}
        ids = {
            "veritas/attemptId": self.attempt_id,
            "veritas/eventId": journal.event_id(self.attempt_id, self.sequence),
        }
        return {**ids, "veritas/sequence": self.sequence}


@dataclass(frozen=True)
class Page:
    place: Place
    lines: bytes = b""
    more: bool = False
    attempt: AnyRow | None = None
    projection: Projection | None = None
    pending: list[AnyRow] = field(default_factory=list)  # the approvals that wait, if there is no more

    def has_reached(self, attempt: AnyRow) -> bool:
        """Whether that attempt has been told as far as it had come when its row was read."""
        here = (self.attempt.number if self.attempt else 0, self.place.sequence)
        return here >= (attempt.number, attempt.last_sequence)

    def is_past(self, attempt: AnyRow) -> bool:
        """Whether all of that attempt has now been told."""
        if not self.attempt:
            return False
        over = self.attempt.ended and self.place.sequence >= self.attempt.last_sequence
        return bool(self.attempt.number > attempt.number or (self.attempt.id == attempt.id and over))


def frame(session_id: str, update: Json, meta: Json | None = None) -> bytes:
    params = {"sessionId": session_id, "update": update, **({"_meta": meta} if meta else {})}
    return _encode({"jsonrpc": "2.0", "method": "session/update", "params": params}) + b"\n"


def after(tx: Tx, home: Home, task_id: str, last: Page, own: Collection[str]) -> Page:
    """The next page. `own` are the keys of the prompts that the editor has shown already."""
    attempt, sequence = attempts.get(tx, last.place.attempt_id) if last.place.attempt_id else None, last.place.sequence
    while not attempt or (attempt.ended and sequence >= attempt.last_sequence):
        if not (following := tx.first(_NEXT, task=task_id, after=attempt.number if attempt else 0)):
            return Page(last.place, attempt=attempt)
        attempt, sequence = following, 0
    projection = last.projection if last.projection and last.place.attempt_id == attempt.id else _project(tx, attempt)
    files, session_id, lines, size = home.run(attempt.id), naming.session_of(task_id), [], 0
    with tx.each(journal.PAGE, attempt=attempt.id, after=sequence, rows=PAGE_ROWS) as rows:
        for row in rows:
            sequence, payload = row.sequence, _whole(json.loads(row.payload), files)
            if row.kind == "run.started":
                updates = _opening(tx, attempt, files, projection, echo=attempt.request_key not in own)
            elif row.kind == "order.held" and (held := orders.find(tx, payload["orderId"])):
                updates = iter([projection.remark(sequence, _HELD, content.fenced(held.text))])
            else:
                updates = iter(()) if payload.get("orderId") in own else projection.updates(row.kind, payload, sequence)
            with suppress(*MALFORMED):  # an agent's event of a shape that nobody expected stays in the journal
                for update in updates:
                    lines.append(line := frame(session_id, update, Place(attempt.id, sequence).meta()))
                    size += len(line)
            if size > PAGE_BYTES:
                break
    more = bool(attempt.ended) or sequence < attempt.last_sequence
    pending = [] if more or attempt.status != "waiting" else broker.waiting(tx, attempt.id)
    return Page(Place(attempt.id, sequence), b"".join(lines), more, attempt, projection, pending)


def _project(tx: Tx, attempt: AnyRow) -> Projection:
    earlier = [row for row in attempts.newest_first(tx, attempt.task_id) if row.number < attempt.number]
    cost = sum((row.usage or {}).get("costUsd", 0) for row in earlier)
    place = attempts.envelope_of(tx, attempt.id).workspace
    return Projection(attempt.id, place.worktree_path, place.head_commit, not earlier, cost)


def _whole(payload: Json, files: RunFiles) -> Json:
    """The journal keeps only a preview of a large event."""
    if "artifact" in payload:
        with suppress(OSError, ValueError):
            return dict(json.loads(files.artifact(payload["artifact"]["id"]).read_bytes()))
    return payload


def _opening(tx: Tx, attempt: AnyRow, files: RunFiles, projection: Projection, *, echo: bool) -> Iterator[Json]:
    envelope = attempts.envelope_of(tx, attempt.id)
    if projection.is_first:
        yield {"sessionUpdate": "session_info_update", "title": envelope.subject.title}
    if echo:
        yield from _prompt(attempt, envelope, files, is_first=projection.is_first)
    before = next((row for row in attempts.newest_first(tx, attempt.task_id) if row.number < attempt.number), attempt)
    if before.agent != attempt.agent:
        yield projection.remark(1, f"{attempt.agent} takes over from {before.agent}, with a brief of what has happened")


def _prompt(attempt: AnyRow, envelope: TaskEnvelope, files: RunFiles, *, is_first: bool) -> Iterator[Json]:
    yield content.chunk("user_message", _request(attempt, envelope, is_first=is_first))
    for number, file in enumerate(envelope.attachments):
        block = content.text(f"\n\nAttached: {file.name}")
        if file.mime_type.startswith("image/"):
            with suppress(OSError):
                data = base64.b64encode(files.attachment(number).read_bytes()).decode()
                block = {"type": "image", "mimeType": file.mime_type, "data": data}
        yield {"sessionUpdate": "user_message_chunk", "content": block}


def _request(attempt: AnyRow, envelope: TaskEnvelope, *, is_first: bool) -> str:
    """What the attempt was asked, as the person would have typed it."""
    if (intent := attempts.intent_of(attempt)) in ("verify", "compact"):
        return f"/{intent}"
    if envelope.message and not is_first:
        return envelope.message
    title, objective = envelope.subject.title, envelope.subject.objective
    repeats_title = objective.lstrip().startswith(title.removesuffix("…"))
    return "\n\n".join(filter(None, [None if repeats_title else title, objective, envelope.message]))
