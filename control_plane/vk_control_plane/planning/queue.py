"""The ready queue: taking the most urgent task that nothing holds up, under a lease."""

from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, exists

from vk_control_plane import settings
from vk_control_plane.board import changing, claims, gates, lists, readiness, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Label, Name, OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import tags, tasks
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json


class ClaimNextTask(Arguments):
    agent: Label = "agent"
    project: Name | None = None
    lease_seconds: Annotated[float, Field(gt=0, le=limits.LEASE_SECONDS)] = 3600


def _next(tx: Tx, args: ClaimNextTask) -> Task | None:
    mine = exists().where(tags.c.task_id == tasks.c.id, tags.c.kind == "agent", tags.c.value == args.agent.casefold())
    fitting: list[ColumnElement[bool]] = [board.lacks("agent") | mine]
    if args.project:
        fitting.append(board.unindexed(tasks.c.project).in_(lists.PROJECTS.spellings(tx, args.project)))
    if gates.only_delegates(args.agent, settings.current(tx)):
        fitting.append(tasks.c.type != "code")
    return next(iter(readiness.most_urgent(tx, 1, *fitting)), None)


@operation("board", Role.AGENT, "write")
async def claim_next_task(call: Call, args: ClaimNextTask) -> Reply:
    """Take the most urgent task that nothing holds up, or get null. It is yours until it leaves in-progress, its run
    ends or the lease runs out. Commenting on it as `agent` renews the lease."""

    def write(tx: Tx) -> Json | None:
        if not (task := _next(tx, args)):
            return None
        taken = claims.taken(task, args.agent, args.lease_seconds)._replace(status="in-progress")
        return views.whole(tx, changing.request(tx, task, taken, "task.claimed", args.agent)[0])

    return Reply(await call.write(write))


class UpdateClaim(OnTask):
    agent: Label = "agent"
    action: Literal["renew", "release"]


@operation("planning", Role.AGENT, "write")
async def update_claim(call: Call, args: UpdateClaim) -> Reply:
    """Renew the lease on a task that you claimed, or put the task back in the queue."""

    def write(tx: Tx) -> Json:
        task = board.find(tx, args.id)
        if not claims.is_held_by(task, args.agent):
            holder = one_line(claims.holder(task) or "nobody")
            raise Refusal(f"{task.id} is claimed by {holder}, not by {one_line(args.agent)}. Use claim_next_task.")
        if args.action == "renew":
            board.store(tx, task, task := claims.renewed(task, args.agent))
        else:
            board.refuse_during_run(tx, task.id)
            task = changing.apply(tx, task, task._replace(status="todo"), "task.released", agent=args.agent)
        return {"id": task.id, "claim": task.details.get("claim")}

    return Reply(await call.write(write))
