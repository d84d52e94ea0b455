"""A task as clients see it."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Text, bindparam, exists, literal, null, select, union_all

from vk_control_plane.board import notes
from vk_control_plane.board.tasks import Task
from vk_control_plane.store import tables
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import attempts, dependencies, workspaces
from vk_schemas.values import Json, compact, present

BRIEF = ("id", "title", "status", "type", "priority", "project", "sprint")
NOTES_SHOWN = 100
_ATTEMPTS_SHOWN = 8
_STATE_CHARS = 2000
_SIDES = ("depends_on", "blocks")


_task, _listed = bindparam("task", type_=Text), dependencies.c.unlisted.is_(None)
_AROUND = Prepared(  # all in one statement, as rows of a name and a value
    union_all(
        select(literal("branch"), workspaces.c.branch).where(workspaces.c.task_id == _task),
        select(literal("path"), workspaces.c.path).where(workspaces.c.task_id == _task),
        select(literal("depends_on"), dependencies.c.depends_on).where(dependencies.c.task_id == _task, _listed),
        select(literal("blocks"), dependencies.c.task_id).where(dependencies.c.depends_on == _task, _listed),
        select(literal("observed"), null()).where(
            exists().where(tables.notes.c.task_id == _task, tables.notes.c.kind == "observation")
        ),
    )
)
_ATTEMPTS = (
    select(
        *attempts.c["id", "agent", "provider", "status", "started", "ended"],
        attempts.c.conversation["intent"].as_string().label("intent"),
    )
    .where(attempts.c.task_id == bindparam("task"))
    .order_by(attempts.c.number.desc())
    .limit(bindparam("rows"))
)


def briefs(rows: Iterable[Sequence[Any]]) -> list[Json]:
    """From rows that start with the columns of `BRIEF`."""
    return [{key: value for key, value in zip(BRIEF, row, strict=False) if value is not None} for row in rows]


def brief(task: Task) -> Json:
    return present(**{name: getattr(task, name) for name in BRIEF})


def own(task: Task) -> Json:
    """What is in its own row."""
    policy = {**task.details.get("executionPolicy", {}), **present(commitPolicy=task.commit_policy)}
    git = {**present(repo=task.repo, baseBranch=task.base_branch), **task.details.get("git", {})}
    columns = present(
        **{name: getattr(task, name) for name in (*BRIEF, "description", "created", "updated", "revision", "shelf")},
        createdBy=task.created_by,
        updatedBy=task.updated_by,
        executionPolicy=policy or None,
        git=git or None,
        verify=[line["command"] for line in task.verify] if task.verify else None,
    )
    return columns | task.details | columns


def whole(tx: Tx, task: Task, *, uncut: bool = False) -> Json:
    """With its worktree, dependencies, attempts and notes. Unless `uncut`, only the latest of those."""
    shown, everything = own(task), 2**62 * uncut
    around = dict(found := tx.send(_AROUND, {"task": task.id}).fetchall())
    if around.keys() & _SIDES:
        shown["dependencies"] = {side: sorted(other for name, other in found if name == side) for side in _SIDES}
    if branch := around.get("branch"):
        shown["git"] = present(repo=task.repo, baseBranch=task.base_branch, branch=branch, worktreePath=around["path"])
    if branch and (rows := tx.all(_ATTEMPTS, task=task.id, rows=everything or _ATTEMPTS_SHOWN)):
        history = [present(**row._asdict()) for row in reversed(rows)]
        work = [attempt for attempt in history if attempt.get("intent") != "compact" or "ended" not in attempt]
        earlier = shown.get("attempts") or ([shown["attempt"]] if "attempt" in shown else [])
        shown |= {"attempt": (work or history)[-1], "attempts": earlier * uncut + history}
    if task.comments:
        shown["comments"] = [note.view for note in notes.latest(tx, task.id, "comment", everything or NOTES_SHOWN)]
    if "observed" in around:
        observed = notes.latest(tx, task.id, "observation", everything or NOTES_SHOWN)
        shown["observations"] = [note.view for note in observed]
    if not uncut and "checkpoint" in shown and len(compact(shown["checkpoint"])) > _STATE_CHARS:
        shown["checkpoint"] = {name: value for name, value in shown["checkpoint"].items() if name != "state"}
    return shown
