"""The tools that every run has besides its catalog. Each acts on the run's own task."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from vk_control_plane.board import changing, checkpoints, notes
from vk_control_plane.board import tasks as board
from vk_control_plane.gateway.gateway import Gateway
from vk_control_plane.gateway.tools import Request
from vk_control_plane.operations.arguments import Arguments, Document, Name, Remark, has_text
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Caller, Role
from vk_control_plane.operations.registry import Reply, invoke
from vk_control_plane.planning import parts
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.team.memory import Checkpoint, Observation
from vk_control_plane.tools import catalog
from vk_control_plane.upstreams import messages
from vk_control_plane.upstreams.session import Progress
from vk_schemas import Refusal
from vk_schemas.values import present

Handler = Callable[[Gateway, Any, Progress | None], Awaitable[Reply]]


@dataclass(frozen=True)
class OwnTool:
    description: str
    arguments: type[Arguments]
    handler: Handler
    read_only: bool
    repeatable: bool


OWN_TOOLS: dict[str, OwnTool] = {}


def _offered(*, read_only: bool = False, repeatable: bool = True) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        description = " ".join((inspect.getdoc(handler) or "").split())
        arguments = handler.__annotations__["args"]
        OWN_TOOLS[handler.__name__] = OwnTool(description, arguments, handler, read_only, repeatable)
        return handler

    return register


async def _as_the_run(gateway: Gateway, name: str, **arguments: object) -> Reply:
    caller = Caller(Role.RUN, "/", {}, gateway.task_id)
    return await invoke(Call(gateway.plane, caller), name, {"id": gateway.task_id, **arguments})


async def _note(gateway: Gateway, kind: notes.Kind, text: str, **details: object) -> str:
    def write(tx: Tx) -> str:
        task = board.find(tx, gateway.task_id)
        return notes.add(tx, task, kind, gateway.agent, gateway.redactor.text(text), **details)[1].id

    return await gateway.ledger.write(write)


@_offered(read_only=True)
async def get_task(gateway: Gateway, args: Arguments, progress: Progress | None) -> Reply:
    """Read your task as it stands now, with its comments."""
    return await _as_the_run(gateway, "get_task")


class Attachment(Arguments):
    name: Name


@_offered(read_only=True)
async def get_attachment(gateway: Gateway, args: Attachment, progress: Progress | None) -> Reply:
    """Read a file that is attached to your task."""
    return await _as_the_run(gateway, "get_attachment", attachment=args.name)


class Comment(Arguments):
    text: Remark


@_offered(repeatable=False)
async def add_comment(gateway: Gateway, args: Comment, progress: Progress | None) -> Reply:
    """Leave a comment on your task, for the person and for later attempts."""
    return Reply({"commentId": await _note(gateway, "comment", args.text)})


@_offered(repeatable=False)
async def add_observation(gateway: Gateway, args: Observation, progress: Progress | None) -> Reply:
    """Record a decision, blocker, insight or context that later agents should know, with its importance up to 10."""
    return Reply({"id": await _note(gateway, "observation", args.content, type=args.type, score=args.importance)})


@_offered(repeatable=False)
async def save_checkpoint(gateway: Gateway, args: Checkpoint, progress: Progress | None) -> Reply:
    """Save where you have got to. If this run is cut short, the next attempt starts from it."""

    def write(tx: Tx) -> None:
        checkpoints.save(tx, board.find(tx, gateway.task_id), args.state, args.step, gateway.redactor)

    await gateway.ledger.write(write)
    return Reply({"saved": True})


class Subtask(Arguments):
    number: int = Field(description="From 1, as in your prompt")


@_offered()
async def complete_subtask(gateway: Gateway, args: Subtask, progress: Progress | None) -> Reply:
    """Tick off one of your task's subtasks."""
    ticked = parts.SetSubtask.model_validate({"id": gateway.task_id, "itemId": str(args.number), "completed": True})
    return await gateway.ledger.write(lambda tx: parts.edit(tx, parts.SUBTASKS, ticked))


class Question(Arguments):
    question: Remark


@_offered()
async def ask_person(gateway: Gateway, args: Question, progress: Progress | None) -> Reply:
    """Ask the person a question and wait for the answer, which may take hours. Use it only if you cannot go on."""
    approval = await gateway.people.ask(args.question, progress)
    if approval.status != "approved":
        raise Refusal(f"The question was not answered. {approval.note or f'It was {approval.status}.'}")
    return Reply(approval.answer, approval.answer["answer"])


class Blocker(Arguments):
    reason: Remark = Field(description="What is in the way, and what would clear it")


@_offered()
async def report_blocker(gateway: Gateway, args: Blocker, progress: Progress | None) -> Reply:
    """Say that you cannot finish. The task is marked blocked, and the run will not count as complete."""
    reason = gateway.redactor.text(args.reason)

    def write(tx: Tx) -> None:
        if board.fail_run(tx, gateway.attempt_id, f"The agent is blocked: {reason}"):
            journal.record_in_run(tx, gateway.attempt_id, "run.blocked", {"reason": reason})
            task = board.find(tx, gateway.task_id)
            changing.apply(tx, task, changing.blocked(task, reason), "task.run_blocked")

    await gateway.ledger.write(write)
    return Reply({"blocked": True}, "Recorded. Finish now, with a summary of what you did.")


@_offered(read_only=True)
async def get_run_tool_catalog(gateway: Gateway, args: Arguments, progress: Progress | None) -> Reply:
    """List this run's tool servers and tools, and which of them need a person's approval."""
    return Reply(catalog.for_agent(gateway.catalog))


class NamedCall(Arguments):
    server_id: Name
    tool: Name
    arguments: Document
    operation_id: Annotated[Name, AfterValidator(has_text)] = Field(
        description="Yours to choose. Repeating it returns the first result"
    )
    approval_id: Name | None = None


async def call_by_name(gateway: Gateway, args: NamedCall, progress: Progress | None, patience: float | None) -> Reply:
    tool = gateway.find(args.server_id, args.tool)
    request = Request(tool, args.arguments, args.operation_id, True, False, progress, args.approval_id, patience)
    outcome = await gateway.call(request)
    result = messages.parsed(outcome.result)
    reply = present(
        **request.about,
        content=result.get("content", []),
        structuredContent=result.get("structuredContent"),
        isError=bool(result.get("isError")),
        eventId=outcome.sequence and journal.event_id(gateway.attempt_id, outcome.sequence),
    )
    return Reply(reply, failed=reply["isError"])


@_offered()
async def call_run_tool(gateway: Gateway, args: NamedCall, progress: Progress | None) -> Reply:
    """Call a catalog tool at most once for an operationId. Otherwise the same as calling it by its own name."""
    return await call_by_name(gateway, args, progress, None)
