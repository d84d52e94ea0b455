"""The one journal. An event is written in the same transaction as the change that it describes."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import bindparam, func, insert, select, update

from vk_control_plane.store.database import AnyRow, Prepared, Tx
from vk_control_plane.store.tables import attempts, events
from vk_schemas.values import Json, fingerprint, now

_encode = msgspec.json.Encoder().encode
_INSERT = Prepared(insert(events).inline(), *(column.name for column in events.c if column.name != "number"))
_TAKE_SEQUENCES = Prepared(
    update(attempts)
    .where(attempts.c.id == bindparam("attempt"))
    .values(last_sequence=attempts.c.last_sequence + bindparam("count"))
    .returning(attempts.c.task_id, attempts.c.last_sequence)
)
outside_runs = events.c.attempt_id.is_(None)
_LATEST = Prepared(select(func.max(events.c.number)).where(outside_runs))
_AFTER = (
    select(*events.c["number", "at", "kind", "task_id", "payload"])
    .where(outside_runs, events.c.number > bindparam("after"))
    .order_by(events.c.number)
    .limit(bindparam("rows"))
)
PAGE = (
    select(*events.c["sequence", "kind", "payload", "at", "actor", "redacted"])
    .where(events.c.attempt_id == bindparam("attempt"), events.c.sequence > bindparam("after"))
    .order_by(events.c.sequence)
    .limit(bindparam("rows"))
)

BOARD = "board"  # the topic woken by every event outside a run
DEFINITIONS = "definitions"  # the topic woken when a tool server or a credential is changed


def output_of(attempt_id: str) -> str:
    """The topic woken by every event of a run."""
    return f"output:{attempt_id}"


def runs_of(task_id: str) -> str:
    """The topic woken by every event of any of a task's runs."""
    return f"runs:{task_id}"


def state_of(attempt_id: str) -> str:
    """The topic woken when a run's status, approvals or orders change."""
    return f"state:{attempt_id}"


def record(tx: Tx, kind: str, payload: Json, task_id: str | None = None) -> None:
    """An event outside any run."""
    row = {"at": now(), "kind": kind, "actor": tx.actor, "task_id": task_id, "redacted": False}
    tx.send(_INSERT, {**row, "attempt_id": None, "sequence": None, "payload": _encode(payload).decode()})
    tx.topics.add(BOARD)


def latest(tx: Tx) -> int:
    """The number of the last event outside a run."""
    return int(tx.send(_LATEST, {}).fetchone()[0] or 0)


def last_before(tx: Tx, moment: str) -> int:
    earlier = select(events.c.number).where(outside_runs, events.c.at < moment).order_by(events.c.number.desc())
    return int((tx.first(earlier.limit(1)) or (0,))[0])


def after(tx: Tx, number: int, rows: int) -> Sequence[AnyRow]:
    """Events outside runs, oldest first."""
    return tx.all(_AFTER, after=number, rows=rows)


def record_in_run(tx: Tx, attempt_id: str, kind: str, payload: Json) -> None:
    """A change that the control plane made to a run."""
    append_to_run(tx, attempt_id, [{"at": now(), "kind": kind, "payload": payload}])
    tx.topics.add(state_of(attempt_id))


def append_to_run(tx: Tx, attempt_id: str, records: Sequence[Json]) -> int:
    """Returns the last one's sequence."""
    [(task_id, last)] = tx.send(_TAKE_SEQUENCES, {"attempt": attempt_id, "count": len(records)})
    shared = {"actor": tx.actor, "task_id": task_id, "attempt_id": attempt_id}
    rows = [
        {
            **shared,
            "sequence": sequence,
            "at": item["at"],
            "kind": item["kind"],
            "redacted": item.get("redacted", False),
            "payload": _encode(item["payload"]).decode(),
        }
        for sequence, item in enumerate(records, last - len(records) + 1)
    ]
    tx.send(_INSERT, *rows)
    tx.topics.update((output_of(attempt_id), runs_of(task_id)))
    return int(last)


def event_id(attempt_id: str, sequence: int) -> str:
    return f"runevt_{fingerprint([attempt_id, sequence])[:18]}"


def has_happened(tx: Tx, attempt_id: str, kind: str) -> bool:
    found = select(events.c.sequence).where(events.c.attempt_id == attempt_id, events.c.kind == kind).limit(1)
    return tx.first(found) is not None
