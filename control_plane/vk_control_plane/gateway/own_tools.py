"""The tools that every run has besides its catalog. Each acts on the run's own task."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from vk_control_plane.board import comments
from vk_control_plane.board import tasks as board
from vk_control_plane.gateway.gateway import Gateway
from vk_control_plane.gateway.tools import Request
from vk_control_plane.operations.arguments import Arguments, Document, Name, has_text
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Caller, Role
from vk_control_plane.operations.registry import Reply, invoke
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import catalog
from vk_control_plane.upstreams import messages
from vk_control_plane.upstreams.session import Progress
from vk_schemas import Refusal, limits
from vk_schemas.values import present

Remark = Annotated[str, Field(max_length=limits.COMMENT_CHARS), AfterValidator(has_text)]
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


@_offered(read_only=True)
async def get_task(gateway: Gateway, args: Arguments, progress: Progress | None) -> Reply:
    """Read your task as it stands now, with its comments."""
    caller = Caller(Role.RUN, "/", {}, gateway.task_id)
    return await invoke(Call(gateway.plane, caller), "get_task", {"id": gateway.task_id})


class Comment(Arguments):
    text: Remark


@_offered(repeatable=False)
async def add_comment(gateway: Gateway, args: Comment, progress: Progress | None) -> Reply:
    """Leave a comment on your task, for the person and for later attempts."""
    text = gateway.redactor.text(args.text)
    comment_id = await gateway.ledger.write(lambda tx: comments.add(tx, gateway.task_id, gateway.agent, text))
    return Reply({"commentId": comment_id})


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
            board.change(tx, board.find(tx, gateway.task_id, archived_too=True), {"status": "blocked"})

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
