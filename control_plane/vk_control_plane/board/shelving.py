"""Taking tasks off the board and bringing them back. Nothing is erased, and worktrees and branches are kept."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from vk_control_plane.board import changing, lists
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Name, OnItem
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_schemas import limits

Shelf = Literal["archived", "deleted", "backlog"]
TaskIds = Annotated[list[Name], Field(min_length=1, max_length=limits.BULK_TASKS)]


def shelve(tx: Tx, found: Iterable[Task], shelf: str | None) -> list[str]:
    """Returns their ids."""
    distinct = {task.id: task for task in found}
    for task in distinct.values():
        if task.shelf == shelf:
            continue
        board.refuse_during_run(tx, task.id)
        after = changing.shelved(task, shelf, tx.actor)
        if not (shelf or lists.COLUMNS.maybe(tx, task.status)):  # its column has gone since
            after = after._replace(status="todo")
        changing.apply(tx, task, after, f"task.{shelf or 'restored'}")
    return list(distinct)


async def _put_away(call: Call, reference: str, shelf: Shelf) -> Reply:
    [task_id] = await call.write(lambda tx: shelve(tx, [board.find(tx, reference)], shelf))
    return Reply({"id": task_id, shelf: True}, f"Task {shelf}: {task_id}")


@operation("board", Role.AGENT, "remove")
async def archive_task(call: Call, args: OnItem) -> Reply:
    """Take a task off the board. Its worktree and branch are kept."""
    return await _put_away(call, args.id, "archived")


@operation("board", Role.AGENT, "remove")
async def delete_task(call: Call, args: OnItem) -> Reply:
    """Delete a task. It can be restored for 30 days."""
    return await _put_away(call, args.id, "deleted")


class RestoreTasks(Arguments):
    ids: TaskIds


class ShelveTasks(RestoreTasks):
    shelf: Shelf


async def _move(call: Call, references: list[str], shelf: Shelf | None) -> Reply:
    ids = await call.write(lambda tx: shelve(tx, [board.find(tx, r, archived_too=True) for r in references], shelf))
    return Reply({shelf or "restored": True, "taskIds": ids})


@operation("planning", Role.AGENT, "remove")
async def shelve_tasks(call: Call, args: ShelveTasks) -> Reply:
    """Archive tasks, delete them or put them in the backlog: all of them, or none."""
    return await _move(call, args.ids, args.shelf)


@operation("planning", Role.AGENT, "idempotent")
async def restore_tasks(call: Call, args: RestoreTasks) -> Reply:
    """Bring archived, deleted or backlog tasks back to the board."""
    return await _move(call, args.ids, None)
