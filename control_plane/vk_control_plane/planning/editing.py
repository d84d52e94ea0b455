"""Changing any field of any number of tasks."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from vk_control_plane.board import changing, dependencies, views, writing
from vk_control_plane.board import tasks as board
from vk_control_plane.board.shelving import TaskIds
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Label, Name, Remark, given
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Caller, Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal, limits
from vk_schemas.board import BlockedCategory, Priority
from vk_schemas.text import one_line

Labels = Annotated[list[Label], Field(max_length=limits.DEPENDENCIES)]
Disposition = Literal["mitigated", "gated", "accepted", "blocked", "deferred", "unknown"]
Level = Literal["initiative", "epic", "story", "task", "subtask", "child-task", ""]

_PLAIN = ("review_scores", "run_mode", "auto_complete_on_subtasks", "lessons_learned")
_TRACED = ("parent_id", "work_item_level", "requirement_ids", "risk_ids", "human_gates", "stop_conditions")


class UpdateTasks(writing.TaskFields):
    model_config = ConfigDict(extra="forbid")

    ids: TaskIds
    revision: writing.Revision = Field(None, description="Refuse if a task is no longer at this one")
    priority: Priority | None = None  # type: ignore[assignment]
    agents: Labels | None = Field(None, description="Its assignees")
    blocks: writing.References | None = Field(None, description="The tasks that depend on it")
    blocked_category: BlockedCategory | None = None
    blocked_note: Remark | None = None
    parent_id: Name | None = None
    work_item_level: Level | None = None
    requirement_ids: Labels | None = None
    risk_ids: Labels | None = None
    risk_disposition: Annotated[dict[Label, Disposition], Field(max_length=limits.DEPENDENCIES)] | None = Field(
        None, description="By risk id: mitigated, accepted, deferred, unknown, or gated or blocked, which hold it"
    )
    human_gates: Labels | None = Field(None, description="Each holds the task until the operator removes it")
    stop_conditions: Labels | None = Field(None, description="Each keeps it out of the ready queue until removed")
    review_scores: Annotated[list[Annotated[int, Field(ge=0, le=10)]], Field(min_length=4, max_length=4)] | None = None
    run_mode: Literal["strategy", "eng-review", "paranoid-review", "qa", ""] | None = None
    auto_complete_on_subtasks: bool | None = None
    lessons_learned: writing.Description | None = None


def _traced(tx: Tx, caller: Caller, task: Task, args: UpdateTasks) -> Task:
    trace = task.trace | given(args, *_TRACED)
    lifted = set(task.trace.get("humanGates", [])).difference(trace.get("humanGates", []))
    if lifted and caller.role < Role.OPERATOR:
        raise Refusal(f"Only a person may clear the gate `{one_line(min(lifted))}`, with `vk update --gates`.")
    if args.parent_id:
        trace["parentId"] = _parent(tx, task, args.parent_id)
    if args.risk_ids is not None or args.risk_disposition is not None:
        risks = list(dict.fromkeys([*trace.get("riskIds", []), *(args.risk_disposition or {})]))
        states = trace.get("riskDisposition", {}) | (args.risk_disposition or {})
        trace |= {"riskIds": risks, "riskDisposition": {risk: states[risk] for risk in risks if risk in states}}
    return task.having(traceability={name: value for name, value in trace.items() if value})


def ancestors(tx: Tx, task: Task) -> list[Task]:
    """Nearest first."""
    chain = {task.id: task}
    while (parent_id := task.trace.get("parentId")) and parent_id not in chain:
        if not (parent := board.exactly(tx, parent_id)):
            break
        chain[parent_id] = task = parent
    return list(chain.values())[1:]


def _parent(tx: Tx, task: Task, reference: str) -> str:
    parent = board.find(tx, reference)
    if task.id in (other.id for other in (parent, *ancestors(tx, parent))):
        raise Refusal(f"{parent.id} cannot be the parent of {task.id}: that would make a cycle.")
    return parent.id


def _set_dependents(tx: Tx, task: Task, wanted: set[str]) -> None:
    for waiting_id in sorted(wanted.symmetric_difference(dependencies.on(tx, task.id))):
        waiting, needs = board.find(tx, waiting_id, archived_too=True), set(dependencies.of(tx, waiting_id))
        board.save(tx, waiting, dependencies.replace(tx, waiting, needs ^ {task.id}))


def _edited(tx: Tx, caller: Caller, task: Task, args: UpdateTasks) -> Task:
    after = _traced(tx, caller, writing.edited(tx, caller, task, args), args)
    after = after.having(**{name: None if value == "" else value for name, value in given(args, *_PLAIN).items()})
    if args.agents is not None:
        after = after.having(agent=next(iter(args.agents), None), agents=list(dict.fromkeys(args.agents)))
    if args.blocked_category or args.blocked_note:
        if args.status is not None and after.status != "blocked":
            raise Refusal("A blocked reason makes the task `blocked`. Leave out `status`.")
        reason = {"category": "other", **task.details.get("blockedReason", {})}
        reason |= {name: new for name, new in (("category", args.blocked_category), ("note", args.blocked_note)) if new}
        after = after._replace(status="blocked").having(blockedReason=reason)
    if args.blocks is not None:
        _set_dependents(tx, task, {board.find(tx, reference, archived_too=True).id for reference in args.blocks})
    return after


@operation("planning", Role.AGENT, "write")
async def update_tasks(call: Call, args: UpdateTasks) -> Reply:
    """Change any field of one task or many: all of them, or none. Lists are replaced whole, and an empty string or
    list clears a field."""
    if not given(args, *UpdateTasks.model_fields.keys() - {"ids", "revision"}):
        raise Refusal("No updates specified. Name at least one field.")
    if args.blocks is not None and args.ids[1:]:
        raise Refusal("`blocks` is set for one task at a time. For several, set `dependsOn` of the tasks that wait.")

    def write(tx: Tx) -> Reply:
        reply = Reply([])
        for task_id in dict.fromkeys(board.find(tx, reference).id for reference in args.ids):
            task = writing.current(tx, task_id, args.revision)
            task, warnings = changing.request(tx, task, _edited(tx, call.caller, task, args))
            reply.data.append({**views.brief(task), "revision": task.revision})
            reply.notes += warnings
        return reply

    return await call.write(write)
