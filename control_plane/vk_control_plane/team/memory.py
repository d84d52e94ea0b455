"""The operations on what a task remembers: its observations and its checkpoint."""

from typing import Annotated, Literal

from pydantic import AliasChoices, Field

from vk_control_plane.board import checkpoints, notes
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Count, Document, Label, Name, OnTask, Remark
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_providers.redaction import Redactor, secrets_in
from vk_schemas.values import Json


class Observation(Arguments):
    content: Remark
    type: Literal["decision", "blocker", "insight", "context"] = "context"
    importance: Annotated[int, Field(ge=1, le=10, validation_alias=AliasChoices("importance", "score"))] = 5


class AddObservation(Observation):
    task_id: Name
    agent: Label = "agent"


@operation("team", Role.AGENT, "write")
async def add_observation(call: Call, args: AddObservation) -> Reply:
    """Record something worth remembering about a task. Its agents are told, and search_notes finds it later."""

    def write(tx: Tx) -> Json:
        task = board.find(tx, args.task_id)
        _, note = notes.add(tx, task, "observation", args.agent, args.content, type=args.type, score=args.importance)
        return {"taskId": task.id, **note.view, "importance": args.importance}

    return Reply(await call.write(write))


class Checkpoint(Arguments):
    state: Document = Field(description="What the next attempt needs to know. An empty object clears the checkpoint")
    step: Count | None = None


class SaveCheckpoint(Checkpoint, OnTask):
    pass


@operation("team", Role.AGENT, "write")
async def save_checkpoint(call: Call, args: SaveCheckpoint) -> Reply:
    """Save state for a task's next attempt within 24 hours. Secrets in it are masked first."""
    redactor = Redactor(secrets_in(dict(call.caller.env)))
    return Reply(
        await call.write(lambda tx: checkpoints.save(tx, board.find(tx, args.id), args.state, args.step, redactor))
    )


@operation("team", Role.AGENT, "read")
async def get_checkpoint(call: Call, args: OnTask) -> Reply:
    """Read a task's checkpoint, or get null."""
    return Reply(await call.read(lambda tx: checkpoints.live(board.find(tx, args.id))))
