"""The calls that a caller may come back for: those that it named, and those that needed a person.

waiting   for a person, or for a caller to come back for it
sent      on disk before the server hears of it, and never left again for `waiting`
done      it has a result, if only that its outcome is unknown
"""

import json
from collections.abc import Iterable

from sqlalchemy import bindparam, exists, insert, select, update

from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import approvals, attempts, calls, events
from vk_control_plane.upstreams.messages import Result, encode, text_result
from vk_schemas import Refusal
from vk_schemas.values import Json

_STORY = DISPATCHED, RETURNED = "tool.dispatched", "tool.returned"
_ABOUT = ("serverId", "tool", "operationId")
UNKNOWN = "so its outcome is unknown. It was not sent again: check whether it took effect before you repeat it."
ENDING = "The call was cancelled: its run is ending."
CUT_OFF = f"Veritas stopped during this call, {UNKNOWN}"

_THIS = calls.c.attempt_id == bindparam("attempt"), calls.c.operation_id == bindparam("operation")
_GET = select(calls).where(*_THIS)
_INSERT = insert(calls).inline()
_UPDATE = update(calls).where(*_THIS)


def get(tx: Tx, attempt_id: str, operation_id: str) -> AnyRow:
    return tx.one(_GET, attempt=attempt_id, operation=operation_id)


def find(tx: Tx, attempt_id: str, operation_id: str, action_hash: str) -> AnyRow | None:
    """The call that this one repeats, or joins."""
    if row := tx.first(_GET, attempt=attempt_id, operation=operation_id):
        if row.action_hash != action_hash:
            raise Refusal("Conflict: this operationId was used for another tool or other arguments. Use a new one.")
        return get(tx, attempt_id, row.joins) if row.joins else row
    same = calls.c.attempt_id == attempt_id, calls.c.action_hash == action_hash, calls.c.joinable
    if row := tx.first(select(calls).where(*same)):
        link = {"attempt_id": attempt_id, "operation_id": operation_id, "action_hash": action_hash}
        tx.run(_INSERT, **link, joins=row.operation_id, joinable=False)
    return row


def hold(tx: Tx, attempt_id: str, operation_id: str, action_hash: str, approval_id: str) -> AnyRow:
    row = {"attempt_id": attempt_id, "operation_id": operation_id, "action_hash": action_hash}
    return tx.one(insert(calls).returning(calls), **row, approval_id=approval_id, state="waiting", joinable=True)


def send_named(tx: Tx, attempt_id: str, operation_id: str, action_hash: str) -> None:
    tx.run(
        _INSERT, attempt_id=attempt_id, operation_id=operation_id, action_hash=action_hash, state="sent", joinable=False
    )


def send_approved(tx: Tx, attempt_id: str, operation_id: str) -> None:
    approved = exists().where(
        approvals.c.id == calls.c.approval_id,
        approvals.c.status == "approved",
        approvals.c.action_hash == calls.c.action_hash,
    )
    running = exists().where(attempts.c.id == attempt_id, attempts.c.ended.is_(None), ~attempts.c.stop_requested)
    once = _UPDATE.where(calls.c.state == "waiting", approved, running)
    if not tx.run(once, attempt=attempt_id, operation=operation_id, state="sent"):
        raise Refusal(ENDING)


def finish(tx: Tx, attempt_id: str, operation_id: str, result: Result, sequence: int | None = None) -> None:
    stored = encode(result).decode()
    tx.run(_UPDATE, attempt=attempt_id, operation=operation_id, state="done", result=stored, sequence=sequence)


def delivered(tx: Tx, attempt_id: str, operation_id: str) -> None:
    """From now on the same call is a new one, and needs its own approval."""
    tx.run(_UPDATE, attempt=attempt_id, operation=operation_id, joinable=False)


def settle_cut_off(tx: Tx, attempt_id: str, intents: Iterable[Json]) -> None:
    """What an earlier daemon sent and never heard back about."""
    sent: dict[str, Json] = {}
    answered = set()
    story = select(events.c.kind, events.c.payload).where(events.c.attempt_id == attempt_id, events.c.kind.in_(_STORY))
    with tx.each(story) as rows:
        for kind, payload in rows:
            call = json.loads(payload)
            sent[call["operationId"]] = {name: call[name] for name in _ABOUT}
            if kind == RETURNED:
                answered.add(call["operationId"])
    for event in intents:
        if (call := event["payload"])["operationId"] not in sent:
            journal.append_to_run(tx, attempt_id, [event])
            sent[call["operationId"]] = {name: call[name] for name in _ABOUT}
    unanswered = {operation_id: about for operation_id, about in sent.items() if operation_id not in answered}
    for operation_id, about in unanswered.items():
        journal.record_in_run(tx, attempt_id, RETURNED, {**about, "status": "unknown", "output": CUT_OFF})
        finish(tx, attempt_id, operation_id, text_result(CUT_OFF, is_error=True))
