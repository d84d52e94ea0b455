"""Which tasks can be taken up, and which of them first."""

from typing import get_args

from sqlalchemy import ColumnElement, exists

from vk_control_plane.board import dependencies
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import attempts, tags, tasks
from vk_schemas import Refusal
from vk_schemas.board import Priority
from vk_schemas.text import one_line
from vk_schemas.values import now

CLEAR = (
    board.lacks("hold"),
    ~dependencies.unmet(tasks.c.id).exists(),
    ~exists().where(attempts.c.task_id == tasks.c.id, attempts.c.ended.is_(None)),
)


def most_urgent(tx: Tx, count: int, *conditions: ColumnElement[bool]) -> list[Task]:
    """The front of the queue. Within a priority, tasks whose claims have lapsed come first, and then the oldest."""
    oldest = board.WHOLE.where(board.unfinished, *CLEAR, *conditions).order_by(tasks.c.number)
    lapsed = [Task(*row) for row in tx.all(oldest.where(board.tagged("lease", tags.c.value <= now())))]
    found: list[Task] = []
    for priority in reversed(get_args(Priority)):
        found += [task for task in lapsed if task.priority == priority]
        if len(found) < count:
            waiting = oldest.where(tasks.c.status == "todo", tasks.c.priority == priority)
            found += [Task(*row) for row in tx.all(waiting.limit(count - len(found)))]
    return found[:count]


def refuse_if_held(task: Task) -> None:
    if task.shelf == "backlog":
        raise Refusal(f"{task.id} is in the backlog. `vk promote {task.id}` or restore_tasks brings it out.")
    if human_gates := task.trace.get("humanGates"):
        raise Refusal(
            f"{task.id} waits for a person: {one_line(', '.join(human_gates))}. "
            f"They can clear it with `vk update {task.id} --gates ''`."
        )


def refuse_if_waiting(tx: Tx, task: Task) -> None:
    """For whoever would begin work on it."""
    refuse_if_held(task)
    if waiting := tx.all(dependencies.unmet(task.id)):
        raise Refusal(
            f"This task depends on {', '.join(row.id for row in waiting)}. "
            "Finish or merge that first, or change `dependsOn` with update_task."
        )
