"""Finding and storing tasks. `changing` is what applies the board's rules to a change."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, cast

import msgspec
from sqlalchemy import ColumnElement, bindparam, delete, exists, insert, literal_column, select, text, update

from vk_control_plane.store import journal
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import FACETS, attempts, tags, tasks
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json, compact, now, random_id

SUFFIX_CHARS = 6
ID_PATTERN = r"^task_[0-9]{8}_[A-Za-z0-9]{6}$"  # of those that `new_id` makes
_CANDIDATES = 5
_HOLDING_RISKS = ("gated", "blocked")


class Task(NamedTuple):
    id: str
    title: str
    created: str
    updated: str
    created_by: str
    updated_by: str
    details: Json  # every field that has no column, as clients see it
    description: str = ""
    type: str = "code"
    status: str = "todo"
    priority: str = "medium"
    project: str | None = None
    sprint: str | None = None
    shelf: str | None = None
    repo: str | None = None
    base_branch: str | None = None
    search_path: str | None = None
    commit_policy: str | None = None
    verify: list[Json] | None = None
    revision: int = 1
    comments: int = 0

    def having(self, **details: object) -> "Task":
        """A copy with these details. None and an empty list or object take one away."""
        cleared = [name for name, value in details.items() if value is None or value in ([], {})]
        return self._replace(details={k: v for k, v in (self.details | details).items() if k not in cleared})

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.details.get("agent"), *self.details.get("agents", [])])))

    @property
    def trace(self) -> Json:
        return self.details.get("traceability") or {}

    @property
    def holds(self) -> list[str]:
        """What keeps it out of the ready queue, apart from its dependencies."""
        trace, resolved = self.trace, self.trace.get("stopConditionResolved", {})
        stops = [condition for condition in trace.get("stopConditions", []) if not resolved.get(condition)]
        risks = [risk for risk, state in trace.get("riskDisposition", {}).items() if state in _HOLDING_RISKS]
        return [*trace.get("humanGates", []), *stops, *risks]

    @property
    def automation(self) -> str | None:
        """The status of its latest automation attempt."""
        attempt = self.details.get("attempt", {})
        return attempt.get("status") if attempt.get("agent") == "veritas" else None


on_board = tasks.c.shelf.is_(None)
unfinished = on_board & (tasks.c.status != literal_column("'done'"))  # a parameter would not match its index
WHOLE = select(*tasks.c[Task._fields])
_BY_SUFFIX = Prepared(WHOLE.where(tasks.c.suffix == bindparam("ending")))
_BY_ID = Prepared(WHOLE.where(tasks.c.id == bindparam("task")))
_INSERT = Prepared(insert(tasks).inline(), "suffix", *Task._fields)
_TALLY = Prepared(
    text(  # SQLAlchemy has no portable upsert, but both databases read this one
        "INSERT INTO tallies VALUES (:status, :type, :project, :sprint, :by) "
        "ON CONFLICT (status, type, project, sprint) DO UPDATE SET tasks = tallies.tasks + excluded.tasks"
    ).bindparams(**dict.fromkeys((*FACETS, "by")))
)
_DOCUMENTS = ("details", "verify")


def _decoded(row: Iterable[Any]) -> Task:
    task: Any = Task(*row)  # whose documents are still text
    details, verify = msgspec.json.decode(task.details), task.verify and msgspec.json.decode(task.verify)
    return cast(Task, task._replace(details=details, verify=verify))


def _encoded(values: Json) -> Json:
    return values | {name: compact(values[name]) for name in _DOCUMENTS if values.get(name) is not None}


def exactly(tx: Tx, task_id: str) -> Task | None:
    return next(map(_decoded, tx.send(_BY_ID, {"task": task_id}).fetchall()), None)


def matching(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Task]:
    """Newest first."""
    return [Task(*row) for row in tx.all(WHOLE.where(*conditions).order_by(tasks.c.number.desc()).limit(limit))]


def tagged(kind: str, value: ColumnElement[bool] | None = None) -> ColumnElement[bool]:
    """A condition on tasks. `value` is one on `tags.c.value`."""
    return tasks.c.id.in_(select(tags.c.task_id).where(tags.c.kind == kind, *([] if value is None else [value])))


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """So that the database takes the index of another condition, which we know to be the better one."""
    return column.concat(literal_column("''"))


def lacks(kind: str) -> ColumnElement[bool]:
    return ~exists().where(tags.c.task_id == tasks.c.id, tags.c.kind == kind)


def find(tx: Tx, reference: str, *, archived_too: bool = False) -> Task:
    """The one task whose id is, or ends with, `reference`."""
    rows = tx.send(_BY_SUFFIX, {"ending": reference[-SUFFIX_CHARS:]}).fetchall()
    matches = [row for row in rows if row[0] == reference] or [row for row in rows if row[0].endswith(reference)]
    if not matches and len(reference) < SUFFIX_CHARS:
        similar = select(tasks.c.id).where(on_board, tasks.c.suffix.endswith(reference, autoescape=True))
        raise _unclear(reference, "too short", [row.id for row in tx.all(similar.limit(_CANDIDATES))])
    found = list(map(_decoded, matches))
    usable = [task for task in found if archived_too or task.shelf in (None, "backlog")]
    if len(usable) > 1:
        raise _unclear(reference, "ambiguous", [task.id for task in usable[:_CANDIDATES]])
    if not usable:
        why = "list_tasks or `vk list` shows the ids."
        if found:
            why = f"It was {found[0].shelf}. `vk unarchive {found[0].id}` or restore_tasks brings it back."
        raise Refusal(f"Task not found: {one_line(reference)}. {why}")
    return usable[0]


def _unclear(reference: str, problem: str, candidates: list[str]) -> Refusal:
    listed = f" Candidates: {', '.join(candidates)}." if candidates else ""
    fix = f"Give the whole id, or at least its last {SUFFIX_CHARS} characters."
    return Refusal(f"The id `{one_line(reference)}` is {problem}. {fix}{listed}")


def new_id(tx: Tx) -> str:
    """One whose suffix no task has, so that a suffix never becomes ambiguous."""
    while tx.send(_BY_SUFFIX, {"ending": (suffix := random_id(SUFFIX_CHARS))}).fetchall():
        pass
    return f"task_{datetime.now(UTC):%Y%m%d}_{suffix}"


@cache
def _update(columns: tuple[str, ...]) -> Prepared:
    unchanged = (tasks.c.id == bindparam("task"), tasks.c.revision == bindparam("seen"))
    return Prepared(update(tasks).where(*unchanged), *columns)


def store(tx: Tx, before: Task | None, after: Task) -> Json:
    """Write a task as it is, and keep its tallies and tags in step. Returns the columns that changed."""
    changed = after._asdict()
    if before is None:
        tx.send(_INSERT, {"suffix": after.id[-SUFFIX_CHARS:], **_encoded(changed)})
    elif changed := {name: new for name, old, new in zip(Task._fields, before, after, strict=True) if old != new}:
        guarded = {"task": before.id, "seen": before.revision, **_encoded(changed)}
        if not tx.send(_update(tuple(changed)), guarded).rowcount:
            raise Refusal(f"{before.id} was changed by someone else just now. Read it again.")
    if changed.keys() & {*FACETS, "shelf"}:
        tx.send(_TALLY, *_tally(before, -1), *_tally(after, +1))
    if (old := _tags(before)) != (new := _tags(after)):
        if old:
            tx.run(delete(tags).where(tags.c.task_id == after.id))
        tx.run_many(insert(tags), [{"task_id": after.id, "kind": kind, "value": value} for kind, value in new])
    return changed


def save(tx: Tx, before: Task, after: Task, kind: str = "task.updated", **told: object) -> Task:
    """A new revision, and its event. `before` must have been read in this transaction."""
    after = after._replace(revision=before.revision + 1, updated=now(), updated_by=tx.actor)
    changed = store(tx, before, after)
    told |= {name: changed[name] for name in ("title", "priority", "shelf", *FACETS) if name in changed}
    if "status" in changed:
        told["from"] = before.status
    fields: list[str] = [
        name for name in ("description", "repo", "base_branch", "commit_policy", "verify") if name in changed
    ]
    fields += [name for name in before.details | after.details if before.details.get(name) != after.details.get(name)]
    journal.record(tx, kind, told | ({"fields": fields} if fields else {}), after.id)
    return after


def _tally(task: Task | None, by: int) -> list[Json]:
    """One on a shelf counts for nothing, but has a row, so that the rows name every project and sprint in use."""
    return [{**{facet: getattr(task, facet) or "" for facet in FACETS}, "by": by * (not task.shelf)}] if task else []


def _tags(task: Task | None) -> set[tuple[str, str]]:
    if not (task and task.details):
        return set()
    claim = task.details.get("claim", {}) if task.status == "in-progress" else {}
    values = {
        "agent": [agent.casefold() for agent in task.agents],
        "parent": [task.trace.get("parentId")],
        "requirement": task.trace.get("requirementIds", []),
        "risk": task.trace.get("riskIds", []),
        "hold": task.holds,
        "lease": [claim.get("expires")],
        "holder": [claim.get("agent", "").casefold()],
        "automation": [task.automation],
    }
    return {(kind, value) for kind, listed in values.items() for value in listed if value}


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
