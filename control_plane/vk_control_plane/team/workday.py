"""Beginning, finishing, blocking and unblocking a task by hand: each is several changes made as one."""

from typing import Literal

from pydantic import Field

from vk_control_plane.board import changing, claims, notes, readiness, timers, views
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Label, OnTask, Remark
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_control_plane.team import roster
from vk_schemas import Refusal
from vk_schemas.board import BlockedCategory


class AdvanceTask(OnTask):
    step: Literal["begin", "done", "block", "unblock"]
    note: Remark | None = Field(None, description="A summary, or why it is blocked. It becomes a comment")
    category: BlockedCategory = "other"
    agent: Label | None = None


@operation("team", Role.AGENT, "write")
async def advance_task(call: Call, args: AdvanceTask) -> Reply:
    """Move a task on, with its timer, a comment and the agent's status, all at once."""
    agent = args.agent or "veritas"

    def write(tx: Tx) -> Reply:
        task = board.find(tx, args.id)
        if args.agent or call.caller.role < Role.OPERATOR:
            claims.refuse_if_anothers(task, args.agent or tx.actor)
        if args.note:
            task, _ = notes.add(tx, task, "comment", args.agent or tx.actor, args.note)
        if args.step == "done":
            board.refuse_during_run(tx, task.id)
            after = timers.stopped(task)._replace(status="done")
        elif args.step != "block":
            readiness.refuse_if_held(task)
            after = timers.started(task)._replace(status="in-progress")
        elif args.note:
            after = changing.blocked(timers.stopped(task), args.note, args.category)
        else:
            raise Refusal("Say in `note` why it is blocked.")
        task, warnings = changing.request(tx, task, after, agent=args.agent)
        doing = {"status": "working", "taskId": task.id} if task.status == "in-progress" else {"status": "idle"}
        roster.beat(tx, roster.Heartbeat.model_validate({"agent": agent, **doing}))
        return Reply(views.whole(tx, task), notes=warnings)

    return await call.write(write)
