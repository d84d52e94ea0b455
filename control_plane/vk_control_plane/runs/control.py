"""The operations that start and stop runs."""

from typing import Annotated

from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import update

from vk_control_plane.approvals import broker
from vk_control_plane.board import tasks as board
from vk_control_plane.board import writing
from vk_control_plane.operations.arguments import Arguments, Name, OnTask, PathText, has_text
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.runs import attempts, launch, planning
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_schemas import Refusal
from vk_schemas.envelope import CommitPolicy
from vk_schemas.values import Json

_STOP_WAIT_SECONDS = 20
_TITLE_CHARS = 72


class StartAgent(OnTask):
    agent: Name | None = Field(None, description="A name from list_agents. Default: the first that is ready")
    commit_policy: CommitPolicy | None = None
    parent_attempt_id: Name | None = None
    required_runtime_capabilities: SkipJsonSchema[list[Name]] = []  # Veritas Kanban's clients may send it


def _started(run: Json) -> Reply:
    return Reply(
        run, f"Agent started: {run['agent']}\nAttempt ID: {run['attemptId']}\nWorking in: {run['worktreePath']}"
    )


@operation("core", Role.AGENT, "write")
async def start_agent(call: Call, args: StartAgent) -> Reply:
    """Start a coding agent on a task, in the task's own git worktree. Returns at once: follow it with get_run."""
    if args.required_runtime_capabilities:
        raise Refusal("Veritas cannot yet check an agent's capabilities. Leave out `requiredRuntimeCapabilities`.")

    def read(tx: Tx) -> AnyRow:
        if args.parent_attempt_id is not None and not attempts.exists(tx, args.parent_attempt_id):
            raise Refusal("`parentAttemptId` names no attempt. get_task lists a task's attempts.")
        return planning.startable(tx, args.id)

    task = await call.read(read)
    checked = await planning.plan(call, args.agent, task.repo, task.base_branch, task.project)
    return _started(await launch.start(call, task.id, checked, args.commit_policy, args.parent_attempt_id))


class RunPrompt(Arguments):
    prompt: Annotated[writing.Description, AfterValidator(has_text)]
    agent: Name | None = None
    repo: PathText = "."
    base_branch: Name | None = None
    verify: writing.VerifyLines | None = None
    commit_policy: CommitPolicy | None = None


@operation("runs", Role.AGENT, "write")
async def run_prompt(call: Call, args: RunPrompt) -> Reply:
    """File a task and start an agent on it. The agent and repository are checked before the task is filed."""
    checked = await planning.plan(
        call, args.agent, writing.repository_at(call.caller, args.repo), args.base_branch, None
    )
    line = args.prompt.strip().splitlines()[0].strip()
    title = line if len(line) <= _TITLE_CHARS else f"{line[: _TITLE_CHARS - 1].rstrip()}…"
    fields = args.model_dump(by_alias=True, exclude={"prompt", "agent"})
    new = writing.CreateTask.model_validate({**fields, "title": title, "description": args.prompt})
    task = await call.write(lambda tx: writing.create(tx, call.caller, new))
    return _started(await launch.start(call, task["id"], checked))


@operation("core", Role.AGENT, "write")
async def stop_agent(call: Call, args: OnTask) -> Reply:
    """Stop a task's run. Its work so far is kept."""

    def write(tx: Tx) -> str:
        if not (attempt_id := board.active_attempt(tx, board.find(tx, args.id).id)):
            raise Refusal("No active agent attempt is available to stop. get_run says how the last one ended.")
        tx.run(update(tables.attempts).where(tables.attempts.c.id == attempt_id).values(stop_requested=True))
        journal.record_in_run(tx, attempt_id, "run.stopping", {"actor": tx.actor})
        broker.cancel(tx, attempt_id, "Its run was stopped.")
        return attempt_id

    attempt_id = await call.write(write)
    attempt = await call.plane.store.watch(
        journal.state_of(attempt_id), lambda tx: attempts.get(tx, attempt_id), lambda row: row.ended, _STOP_WAIT_SECONDS
    )
    text = "Agent stopped" if attempt.ended else "Agent stopping. get_run says when its work has been saved."
    return Reply({"taskId": attempt.task_id, "attemptId": attempt_id, "status": attempt.status}, text)
