"""Finding, adding and changing tasks."""

from datetime import UTC, datetime

from sqlalchemy import Select, bindparam, insert, select, text, update

from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import FACETS, attempts, tasks
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json, now, random_id

SUFFIX_CHARS = 6
ID_PATTERN = r"^task_[0-9]{8}_[A-Za-z0-9]{6}$"  # of those that `new_id` makes
_CANDIDATES = 5

on_board = tasks.c.archived_at.is_(None)
BY_SUFFIX = select(tasks).where(tasks.c.suffix == bindparam("ending"))
_TAKEN = select(tasks.c.number).where(tasks.c.suffix == bindparam("ending"))
_TALLY = text(  # SQLAlchemy has no portable upsert, but both databases read this one
    "INSERT INTO tallies VALUES (:status, :type, :project, :sprint, :by) "
    "ON CONFLICT (status, type, project, sprint) DO UPDATE SET tasks = tallies.tasks + excluded.tasks"
)
_INSERT = insert(tasks).inline()
_UPDATE = update(tasks).where(tasks.c.number == bindparam("row"))


def find(
    tx: Tx, reference: str, *, archived_too: bool = False, query: Select[*tuple[object, ...]] = BY_SUFFIX
) -> AnyRow:
    """The one task whose id is, or ends with, `reference`."""
    if len(reference) < SUFFIX_CHARS:
        similar = select(tasks.c.id).where(on_board, tasks.c.suffix.endswith(reference, autoescape=True))
        raise _unclear(reference, "too short", [row.id for row in tx.all(similar.limit(_CANDIDATES))])
    matches = [row for row in tx.all(query, ending=reference[-SUFFIX_CHARS:]) if row.id.endswith(reference)]
    usable = [row for row in matches if archived_too or not row.archived_at]
    if len(usable) > 1:
        raise _unclear(reference, "ambiguous", [row.id for row in usable[:_CANDIDATES]])
    if not usable:
        why = (
            f"It was {'deleted' if matches[0].deleted_at else 'archived'}." if matches else "list_tasks shows the ids."
        )
        raise Refusal(f"Task not found: {one_line(reference)}. {why}")
    return usable[0]


def exactly(tx: Tx, task_id: str) -> AnyRow | None:
    return tx.first(select(tasks).where(tasks.c.id == task_id))


def _unclear(reference: str, problem: str, candidates: list[str]) -> Refusal:
    listed = f" Candidates: {', '.join(candidates)}." if candidates else ""
    fix = f"Give the whole id, or at least its last {SUFFIX_CHARS} characters."
    return Refusal(f"The id `{one_line(reference)}` is {problem}. {fix}{listed}")


def new_id(tx: Tx) -> str:
    """One whose suffix no task has, so that a suffix never becomes ambiguous."""
    while tx.first(_TAKEN, ending=(suffix := random_id(SUFFIX_CHARS))):
        pass
    return f"task_{datetime.now(UTC):%Y%m%d}_{suffix}"


def add(tx: Tx, fields: Json, task_id: str | None = None) -> Json:
    """Returns the new row's values."""
    task_id = task_id or new_id(tx)
    at = now()
    row = {
        **fields,
        "id": task_id,
        "suffix": task_id[-SUFFIX_CHARS:],
        "status": "todo",
        "revision": 1,
        "created": at,
        "updated": at,
        "created_by": tx.actor,
        "updated_by": tx.actor,
    }
    tx.run(_INSERT, **row)
    tx.run_many(_TALLY, _tallies(row, +1))
    journal.record(tx, "task.created", {"title": row["title"]}, row["id"])
    return row


def change(tx: Tx, task: AnyRow, changes: Json, kind: str = "task.updated") -> Json:
    """Returns the values that changed. `task` must have been read in this transaction."""
    stamped = {**changes, "revision": task.revision + 1, "updated": now(), "updated_by": tx.actor}
    tx.run(_UPDATE, row=task.number, **stamped)
    if changes.keys() & {*FACETS, "archived_at"}:
        before = task._asdict()
        tx.run_many(_TALLY, _tallies(before, -1) + _tallies(before | changes, +1))
    told = {name: f"({len(value)} characters)" if name == "description" else value for name, value in changes.items()}
    journal.record(tx, kind, told, task.id)
    return stamped


def _tallies(task: Json, by: int) -> list[Json]:
    return [] if task.get("archived_at") else [{**{facet: task[facet] or "" for facet in FACETS}, "by": by}]


def active_attempt(tx: Tx, task_id: str) -> str | None:
    row = tx.first(select(attempts.c.id).where(attempts.c.task_id == task_id, attempts.c.ended.is_(None)))
    return row.id if row else None


def fail_run(tx: Tx, attempt_id: str, reason: str) -> bool:
    """However its agent ends, the run will have failed for this reason. False if it is over already."""
    return bool(
        tx.run(update(attempts).where(attempts.c.id == attempt_id, attempts.c.ended.is_(None)).values(reason=reason))
    )


def refuse_during_run(tx: Tx, task_id: str) -> None:
    if attempt_id := active_attempt(tx, task_id):
        raise Refusal(
            f"An agent is already running or starting for this task ({attempt_id}). "
            "Wait for it to end, or stop it (stop_agent, `vk stop` or /stop)."
        )
