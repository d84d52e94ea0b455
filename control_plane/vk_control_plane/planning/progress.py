"""How far a project or sprint has got, and closing a sprint."""

from collections import Counter, defaultdict

from sqlalchemy import func, select

from vk_control_plane.board import shelving, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.lists import PROJECTS, SPRINTS, Managed
from vk_control_plane.operations.arguments import Lenient, OnItem
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import tallies, tasks
from vk_schemas import Refusal
from vk_schemas.values import Json, compact

_SUGGESTED_TASKS = 50


def _by_status(tx: Tx, managed: Managed, item: str) -> dict[str, int]:
    counts = select(tallies.c.status, func.sum(tallies.c.tasks)).where(managed.counted(tx, item))
    return {status: count for status, count in tx.all(counts.group_by(tallies.c.status)) if count}


@operation("board", Role.AGENT, "read")
async def get_project_stats(call: Call, args: OnItem) -> Reply:
    """Count a project's tasks by status."""

    def read(tx: Tx) -> Json:
        project, counts = PROJECTS.maybe(tx, args.id) or {"id": args.id}, _by_status(tx, PROJECTS, args.id)
        names = {"projectId": project["id"], "id": project["id"], "label": project.get("label", args.id)}
        return {**names, "total": sum(counts.values()), "byStatus": counts}

    return Reply(await call.read(read))


@operation("board", Role.AGENT, "read")
async def get_archive_suggestions(call: Call, args: Lenient) -> Reply:
    """List the sprints whose tasks are all done."""
    filed = select(*tallies.c["sprint", "status", "tasks"]).where(tallies.c.sprint != "", tallies.c.tasks > 0)

    def read(tx: Tx) -> list[Json]:
        counts, owner = defaultdict[str, Counter[str]](Counter), SPRINTS.owners(tx)
        for sprint, status, count in tx.all(filed):
            counts[owner(sprint)][status] += count
        return [
            {"sprint": sprint, "taskCount": statuses["done"], "tasks": list(map(views.brief, some(tx, sprint)))}
            for sprint, statuses in counts.items()
            if statuses.keys() == {"done"}
        ]

    def some(tx: Tx, sprint: str) -> list[board.Task]:
        in_sprint = tasks.c.sprint.in_(SPRINTS.spellings(tx, sprint))
        return board.matching(tx, board.on_board, in_sprint, limit=_SUGGESTED_TASKS)

    found = await call.read(read)
    return Reply(found, None if found else "No sprints ready to archive")


@operation("board", Role.AGENT, "remove")
async def close_sprint(call: Call, args: OnItem) -> Reply:
    """Archive a sprint's completed tasks. Any others stay on the board."""

    def write(tx: Tx) -> Reply:
        counts = _by_status(tx, SPRINTS, args.id)
        if not counts:
            SPRINTS.find(tx, args.id)
        left = sum(counts.values()) - counts.get("done", 0)
        if left and "done" not in counts:
            raise Refusal(f"Cannot archive sprint: {left} task(s) are not done, and none is.")
        in_sprint = tasks.c.sprint.in_(SPRINTS.spellings(tx, args.id))
        ids = shelving.shelve(tx, board.matching(tx, board.on_board, in_sprint, tasks.c.status == "done"), "archived")
        data = {"archived": len(ids), "taskIds": ids}
        notes = [f"{left} task(s) are not done, and stay on the board."] if left else []
        return Reply(data, f"Archived {len(ids)} task(s) from sprint\n{compact(data)}", notes)

    return await call.write(write)
