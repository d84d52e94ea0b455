"""Which tasks must be done before which."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import CTE, ColumnElement, Select, delete, insert, select

from vk_control_plane.board.tasks import Task, find
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import dependencies, tasks
from vk_schemas import Refusal

_needed = tasks.alias("needed")


def reach(task_id: str, *, upstream: bool) -> CTE:
    """The task, and all that it waits for or that wait for it."""
    near, far = dependencies.c["task_id", "depends_on"] if upstream else dependencies.c["depends_on", "task_id"]
    start = select(tasks.c.id).where(tasks.c.id == task_id).cte(recursive=True)
    return start.union(select(far).where(near == start.c.id))


def of(tx: Tx, task_id: str) -> list[str]:
    return [row[0] for row in tx.all(select(dependencies.c.depends_on).where(dependencies.c.task_id == task_id))]


def on(tx: Tx, task_id: str) -> list[str]:
    return [row[0] for row in tx.all(select(dependencies.c.task_id).where(dependencies.c.depends_on == task_id))]


def replace(tx: Tx, task: Task, references: Iterable[str]) -> Task:
    needed = list(dict.fromkeys(find(tx, reference, archived_too=True).id for reference in references))
    waiting = reach(task.id, upstream=False)
    if circle := tx.first(select(waiting.c.id).where(waiting.c.id.in_(needed))):
        raise Refusal(f"{task.id} cannot depend on {circle.id}: that would make a cycle. Leave it out of `dependsOn`.")
    tx.run(delete(dependencies).where(dependencies.c.task_id == task.id))
    tx.run_many(insert(dependencies), [{"task_id": task.id, "depends_on": other} for other in needed])
    return task.having(blockedBy=None)


def unmet(task_id: ColumnElement[Any] | str) -> Select[Any]:
    """What it waits for. A task that was archived or deleted holds nothing up."""
    live = _needed.c.shelf.is_(None) | (_needed.c.shelf == "backlog")
    needed = select(_needed.c.id).join(dependencies, dependencies.c.depends_on == _needed.c.id)
    return needed.where(dependencies.c.task_id == task_id, _needed.c.status != "done", live)
