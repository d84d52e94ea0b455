"""Which tasks must be done before which."""

from collections.abc import Iterable

from sqlalchemy import delete, insert, select

from vk_control_plane.board.tasks import find, on_board
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import dependencies, tasks
from vk_schemas import Refusal


def replace(tx: Tx, task_id: str, references: Iterable[str]) -> None:
    needed = list(dict.fromkeys(find(tx, reference).id for reference in references))
    start = select(tasks.c.id).where(tasks.c.id == task_id).cte(recursive=True)
    waiting = start.union(select(dependencies.c.task_id).where(dependencies.c.depends_on == start.c.id))
    if circle := tx.first(select(waiting.c.id).where(waiting.c.id.in_(needed))):
        raise Refusal(f"{task_id} cannot depend on {circle.id}: that would make a cycle. Leave it out of `dependsOn`.")
    tx.run(delete(dependencies).where(dependencies.c.task_id == task_id))
    tx.run_many(insert(dependencies), [{"task_id": task_id, "depends_on": other} for other in needed])


def refuse_if_unmet(tx: Tx, task_id: str) -> None:
    needed = select(tasks.c.id).join(dependencies, dependencies.c.depends_on == tasks.c.id)
    if unmet := tx.all(needed.where(dependencies.c.task_id == task_id, tasks.c.status != "done", on_board)):
        raise Refusal(
            f"This task depends on {', '.join(row.id for row in unmet)}. "
            "Merge that first, or change `dependsOn` with update_task."
        )
