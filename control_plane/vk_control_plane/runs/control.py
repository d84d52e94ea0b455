"""The operations that start and stop runs."""

import binascii
from typing import Annotated

from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema

from vk_control_plane.board import changing, writing
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Name, OnTask, PathText, has_text
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.runs import attempts, launch, orders, planning
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal, limits
from vk_schemas.envelope import CommitPolicy
from vk_schemas.runner import Attachment
from vk_schemas.text import headline
from vk_schemas.values import Json

Message = Annotated[writing.Description, AfterValidator(has_text)]


def _is_base64(data: str) -> str:
    if not binascii.a2b_base64(data, strict_mode=True):
        raise ValueError("it is empty")
    return data


class File(Arguments):
    name: PathText
    mime_type: Name
    data: Annotated[str, AfterValidator(_is_base64)]


class FromEditor(Arguments):
    """What only the bridge for editors sends, so assistants are not shown it."""

    attachments: SkipJsonSchema[Annotated[list[File], Field(max_length=limits.ATTACHMENTS)]] = []
    request_key: SkipJsonSchema[Name | None] = None

    @property
    def files(self) -> list[Attachment]:
        return [Attachment(name=file.name, mimeType=file.mime_type, data=file.data) for file in self.attachments]


class StartAgent(OnTask):
    agent: Name | None = Field(None, description="A name from list_agents. Default: the first that is ready")
    commit_policy: CommitPolicy | None = None
    parent_attempt_id: Name | None = None
    required_runtime_capabilities: Annotated[list[Name], Field(max_length=100)] = []


def started(run: Json) -> Reply:
    return Reply(
        run, f"Agent started: {run['agent']}\nAttempt ID: {run['attemptId']}\nWorking in: {run['worktreePath']}"
    )


@operation("core", Role.AGENT, "write")
async def start_agent(call: Call, args: StartAgent) -> Reply:
    """Start a coding agent on a task, in the task's own git worktree. Returns at once: follow it with get_run."""

    def read(tx: Tx) -> Task:
        if args.parent_attempt_id is not None and not attempts.exists(tx, args.parent_attempt_id):
            raise Refusal("`parentAttemptId` names no attempt. get_task lists a task's attempts.")
        return planning.startable(tx, args.id)

    task = await call.read(read)
    checked = await planning.plan(call, args.agent, task, args.required_runtime_capabilities)
    opening = Opening(parent_id=args.parent_attempt_id, commit_policy=args.commit_policy)
    return started(await launch.start(call, task.id, checked, opening))


class RunPrompt(FromEditor):
    prompt: Message
    task_id: SkipJsonSchema[Annotated[str, Field(pattern=board.ID_PATTERN)] | None] = None
    agent: Name | None = None
    repo: PathText = "."
    base_branch: Name | None = None
    verify: writing.VerifyLines | None = None
    commit_policy: CommitPolicy | None = None


@operation("runs", Role.AGENT, "write")
async def run_prompt(call: Call, args: RunPrompt) -> Reply:
    """File a task and start an agent on it. The agent and repository are checked before the task is filed."""
    repo = writing.repository_at(call.caller, args.repo)
    checked = planning.approved(await planning.survey(call, args.agent, repo, args.base_branch, None))
    fields = args.model_dump(by_alias=True, include={"repo", "base_branch", "verify", "commit_policy"})
    new = writing.CreateTask.model_validate({**fields, "title": headline(args.prompt), "description": args.prompt})

    def write(tx: Tx) -> Task:
        if args.task_id and board.exactly(tx, args.task_id):
            raise Refusal(f"{args.task_id} has just been filed by another prompt. Send this one again.")
        task = writing.create(tx, call.caller, new, args.task_id)
        changing.check(tx, task._replace(status="in-progress"), checked.profile.name)
        return task

    task = await call.write(write)
    opening = Opening(attachments=args.files, request_key=args.request_key)
    return started(await launch.start(call, task.id, checked, opening))


@operation("core", Role.AGENT, "write")
async def stop_agent(call: Call, args: OnTask) -> Reply:
    """Stop a task's run. Its work so far is kept."""

    def write(tx: Tx) -> str:
        if not (attempt_id := board.active_attempt(tx, board.find(tx, args.id).id)):
            raise Refusal("No active agent attempt is available to stop. get_run says how the last one ended.")
        orders.request_stop(tx, attempt_id)
        return attempt_id

    attempt_id = await call.write(write)
    attempt = await orders.await_end(call, attempt_id)
    text = "Agent stopped" if attempt.ended else "Agent stopping. get_run says when its work has been saved."
    return Reply({"taskId": attempt.task_id, "attemptId": attempt_id, "status": attempt.status}, text)


class CancelRecovery(OnTask):
    attempt_id: Name


@operation("board", Role.AGENT, "idempotent")
async def cancel_agent_recovery(call: Call, args: CancelRecovery) -> Reply:
    """Cancel the retry that is waiting to follow a failed attempt."""
    attempt = await call.read(lambda tx: attempts.find(tx, args.id, args.attempt_id))
    raise Refusal(f"Recovery is not pending cancellation: no retry is waiting to follow {attempt.id}.")
