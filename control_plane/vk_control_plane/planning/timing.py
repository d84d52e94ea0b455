"""The operation that tracks time."""

from typing import Annotated, Literal

from pydantic import Field

from vk_control_plane.board import tasks as board
from vk_control_plane.board import timers
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Name, OnTask, Remark
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal
from vk_schemas.values import Json

_EVENTS = {"start": "time.started", "stop": "time.stopped", "add": "time.added", "remove": "time.removed"}


class TrackTime(OnTask):
    action: Literal["start", "stop", "add", "remove"]
    seconds: Annotated[int, Field(gt=0, le=10**8)] | None = Field(None, description="To add")
    description: Remark | None = None
    entry_id: Name | None = Field(None, description="To remove")


def _tracked(task: Task, args: TrackTime) -> Task:
    running, entries = timers.running(task), timers.entries(task)
    match args.action:
        case "start" if running:
            raise Refusal(f"Its timer has been running since {running['startTime']}.")
        case "start":
            return timers.started(task, args.description)
        case "stop" if not running:
            raise Refusal("Its timer is not running.")
        case "stop":
            return timers.stopped(task)
        case "add" if args.seconds:
            return timers.added(task, args.seconds, args.description)
        case "add":
            raise Refusal("Give the `seconds` to add.")
    if len(kept := [entry for entry in entries if entry["id"] != args.entry_id]) == len(entries):
        raise Refusal("Give the `entryId` of one of its entries. `vk time show` lists them.")
    return timers.with_entries(task, kept)


@operation("planning", Role.AGENT, "write")
async def track_time(call: Call, args: TrackTime) -> Reply:
    """Start or stop a task's timer, or add or remove an entry."""

    def write(tx: Tx) -> Json:
        task = board.find(tx, args.id)
        task = board.save(tx, task, _tracked(task, args), _EVENTS[args.action])
        return {"id": task.id, "title": task.title, "timeTracking": task.details.get("timeTracking")}

    return Reply(await call.write(write))
