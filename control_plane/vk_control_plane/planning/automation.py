"""Automation tasks, which a client carries out by itself and reports on."""

from typing import Annotated

from pydantic import Field
from sqlalchemy import ColumnElement

from vk_control_plane.board import changing, claims, readiness, views
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Lenient, Name, OnItem
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import tags, tasks
from vk_schemas import Refusal, limits
from vk_schemas.text import clip
from vk_schemas.values import Json, now, present, random_id

_AGENT = "veritas"
_LISTED = 200


def _last_attempt(status: str) -> ColumnElement[bool]:
    return board.tagged("automation", tags.c.value == status)


async def _list(call: Call, *conditions: ColumnElement[bool]) -> Reply:
    def read(tx: Tx) -> list[Json]:
        return [views.whole(tx, task) for task in board.matching(tx, board.on_board, *conditions, limit=_LISTED + 1)]

    found = await call.read(read)
    more = [f"These are the newest {_LISTED}. list_tasks pages through them all."] * (len(found) > _LISTED)
    return Reply(found[:_LISTED], notes=more)


@operation("board", Role.AGENT, "read")
async def list_pending_automation(call: Call, args: Lenient) -> Reply:
    """List the automation tasks that are to do, or blocked after failing, and that nothing holds up."""
    failed = (tasks.c.status == "blocked") & _last_attempt("failed")
    return await _list(call, tasks.c.type == "automation", (tasks.c.status == "todo") | failed, *readiness.CLEAR)


@operation("board", Role.AGENT, "read")
async def list_running_automation(call: Call, args: Lenient) -> Reply:
    """List the automation tasks that have been started and not completed."""
    return await _list(call, _last_attempt("running"))


class StartAutomation(OnItem):
    session_key: Name | None = None
    agent: Name = Field("agent", description="Under which you claimed it, if you did")


@operation("board", Role.AGENT, "write")
async def start_automation(call: Call, args: StartAutomation) -> Reply:
    """Claim an automation task, to carry it out yourself. Only one caller gets it."""

    def write(tx: Tx) -> Reply:
        task = board.find(tx, args.id)
        if task.type != "automation":
            raise Refusal('Task must be of type "automation". Use start_agent for a code task.')
        if task.automation == "running":
            raise Refusal(
                f"This automation is already running ({task.details['attempt']['id']}). complete_automation ends it, "
                "and so does moving the task out of in-progress."
            )
        claims.refuse_if_anothers(task, args.agent)
        readiness.refuse_if_waiting(tx, task)
        attempt = {"id": f"attempt_{random_id(8)}", "agent": _AGENT, "status": "running", "started": (at := now())}
        begun = task.having(attempt=attempt, automation=present(sessionKey=args.session_key, spawnedAt=at), claim=None)
        changing.request(tx, task, begun._replace(status="in-progress"), "automation.started", _AGENT)
        data = {"taskId": task.id, "attemptId": attempt["id"], "title": task.title, "description": task.description}
        text = f"Automation started\nTask: {task.title}\nAttempt: {attempt['id']}\n\nDescription:\n{task.description}"
        return Reply(data, text)

    return await call.write(write)


class CompleteAutomation(OnItem):
    result: Annotated[str, Field(max_length=limits.DESCRIPTION_CHARS)] | None = None
    failed: bool = False


@operation("board", Role.AGENT, "write")
async def complete_automation(call: Call, args: CompleteAutomation) -> Reply:
    """Report on an automation that you started. The task is done, or if it failed, blocked."""

    def write(tx: Tx) -> Reply:
        task = board.find(tx, args.id)
        if task.automation != "running":
            raise Refusal("Task does not have an active veritas attempt. start_automation begins one.")
        outcome, at = "failed" if args.failed else "complete", now()
        ended = task._replace(status="done").having(
            attempt={**task.details["attempt"], "status": outcome, "ended": at},
            automation={**task.details.get("automation", {}), **present(completedAt=at, result=args.result)},
        )
        if args.failed:
            ended = changing.blocked(ended, clip(args.result or "Its automation failed.", limits.COMMENT_CHARS))
        task, warnings = changing.request(tx, task, ended, f"automation.{outcome}")
        text = f"Automation {'marked as failed' if args.failed else 'completed'}: {task.id}"
        return Reply(
            {"taskId": task.id, "status": task.status, "automation": task.details["automation"]}, text, warnings
        )

    return await call.write(write)
