"""The lists inside a task: subtasks, verification steps, deliverables and ceremonies."""

import uuid
from dataclasses import dataclass
from typing import Annotated, Literal, cast

from pydantic import Field

from vk_control_plane.board import changing
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Label, Name, OnTask, PathText, Remark, given
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json, now

Lines = Annotated[list[Remark], Field(max_length=100)]


@dataclass(frozen=True)
class Part:
    field: str  # of the task
    noun: str
    prefix: str  # of its ids
    required: str  # in a new one
    blank: Json

    def new(self, fields: Json) -> Json:
        if self.required not in fields:
            raise Refusal(f"Give the `{self.required}` of a new {self.noun}, or the `itemId` of one to change.")
        return {"id": f"{self.prefix}_{uuid.uuid4()}", **self.blank, **fields, "created": now()}

    def find(self, task: Task, reference: str) -> Json:
        """By its id, or its place in the list."""
        listed = task.details.get(self.field, [])
        places = {str(place): item for place, item in enumerate(listed, 1)}
        if found := next((item for item in listed if item.get("id") == reference), places.get(reference)):
            return cast(Json, found)
        raise Refusal(
            f"{task.id} has no {self.noun} `{one_line(reference)}`. It has {len(listed)}: give a number or id."
        )

    def replaced(self, task: Task, old: Json | None, new: Json | None) -> Task:
        listed = list(task.details.get(self.field, []))
        place = next((place for place, item in enumerate(listed) if item is old), len(listed))
        listed[place : place + 1] = [new] if new else []
        if not old and len(listed) > limits.TASK_ITEMS:
            raise Refusal(f"A task holds at most {limits.TASK_ITEMS} of these. Split it up.")
        return task.having(**{self.field: listed})


SUBTASKS = Part("subtasks", "subtask", "subtask", "title", {"completed": False})
STEPS = Part("verificationSteps", "step", "vstep", "description", {"checked": False})
DELIVERABLES = Part("deliverables", "deliverable", "deliverable", "title", {"type": "other", "status": "pending"})
CEREMONIES = Part("ceremonies", "ceremony", "ceremony", "summary", {})


class OnPart(OnTask):
    item_id: Name | None = Field(None, description="Its id, or its number from 1. Without it, one is added")
    remove: bool = False


def edit(tx: Tx, part: Part, args: OnPart) -> Reply:
    task, fields = (
        board.find(tx, args.id),
        given(args, *(n for n in type(args).model_fields if n not in OnPart.model_fields)),
    )
    old = None if args.item_id is None else part.find(task, args.item_id)
    if args.remove and not old:
        raise Refusal(f"Give the `itemId` of the {part.noun} to remove.")
    item = old | fields if old else part.new(fields)
    if criteria := item.get("acceptanceCriteria"):
        item["criteriaChecked"] = [*item.get("criteriaChecked", []), *[False] * len(criteria)][: len(criteria)]
    what = "removed" if args.remove else "changed" if old else "added"
    task = board.save(tx, task, part.replaced(task, old, None if args.remove else item), f"{part.noun}.{what}")
    return Reply(item, notes=_complete_if_due(tx, task) if part is SUBTASKS and fields.get("completed") else [])


def _complete_if_due(tx: Tx, task: Task) -> list[str]:
    """A run's work is done when it is merged, not when its agent says so."""
    due = task.details.get("autoCompleteOnSubtasks") and all(
        s.get("completed") for s in task.details.get("subtasks", [])
    )
    if not due or task.status == "done" or board.active_attempt(tx, task.id):
        return []
    try:
        return [
            f"All its subtasks are complete, so {task.id} is done.",
            *changing.request(tx, task, task._replace(status="done"))[1],
        ]
    except Refusal as why:
        return [str(why)]


class SetSubtask(OnPart):
    title: Remark | None = None
    completed: bool | None = None
    acceptance_criteria: Lines | None = None
    criteria_checked: Annotated[list[bool], Field(max_length=100)] | None = None


@operation("planning", Role.AGENT, "write")
async def set_subtask(call: Call, args: SetSubtask) -> Reply:
    """Add, change, complete or remove a subtask."""
    return await call.write(lambda tx: edit(tx, SUBTASKS, args))


class SetStep(OnPart):
    description: Remark | None = None
    checked: bool | None = None


@operation("planning", Role.AGENT, "write")
async def set_verification_step(call: Call, args: SetStep) -> Reply:
    """Add, change, check or remove a step of a task's checklist. For a command that must pass, use `verify`."""
    return await call.write(lambda tx: edit(tx, STEPS, args))


class SetDeliverable(OnPart):
    title: Label | None = None
    type: Label | None = Field(None, description="Such as code, documentation, report, data, config or test")
    status: Literal["pending", "in-progress", "complete", "rejected", "attached", "reviewed", "accepted"] | None = None
    description: Remark | None = None
    path: PathText | None = Field(None, description="A file or URL")


@operation("planning", Role.AGENT, "write")
async def set_deliverable(call: Call, args: SetDeliverable) -> Reply:
    """Add, change or remove one of a task's deliverables."""
    return await call.write(lambda tx: edit(tx, DELIVERABLES, args))


class SetCeremony(OnPart):
    kind: Literal["design-review", "retrospective"]
    summary: Remark | None = None
    participants: Lines | None = None
    action_items: Lines | None = None


@operation("planning", Role.AGENT, "write")
async def set_ceremony(call: Call, args: SetCeremony) -> Reply:
    """Record a task's design review or retrospective, which a gate may ask for."""
    return await call.write(lambda tx: edit(tx, CEREMONIES, args))
