"""Running a task's checks with no agent."""

from pydantic import Field

from vk_control_plane.board import writing
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, invoke, operation
from vk_control_plane.runs import attempts, launch, planning
from vk_control_plane.runs.continuing import policy_for
from vk_control_plane.runs.control import FromEditor
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.store.database import AnyRow, Tx
from vk_schemas import Refusal
from vk_schemas.envelope import CommitPolicy
from vk_schemas.text import one_line


class VerifyTask(FromEditor, OnTask):
    add: writing.VerifyLines = Field([], description="Shell lines to add to the task's own")
    remove: writing.VerifyLines = []


@operation("runs", Role.AGENT, "write")
async def verify_task(call: Call, args: VerifyTask) -> Reply:
    """Run a task's verification on its worktree as it stands, edits by hand included, without starting an agent.
    It is a run like any other: follow it with get_run."""

    def read(tx: Tx) -> tuple[Task, AnyRow, CommitPolicy | None]:
        task = planning.startable(tx, args.id)
        if unknown := set(args.remove).difference(line["command"] for line in task.verify or []):
            raise Refusal(f"The task has no check `{one_line(min(unknown))}`. Give it exactly as it was added.")
        if not (task.verify or args.add):
            raise Refusal("This task has no `verify` lines. Give one, such as `make test`.")
        return task, attempts.find(tx, task.id), policy_for(tx, task)

    task, last, policy = await call.read(read)
    checked = await planning.survey(call, last.agent, task.repo, task.base_branch, task.project, checks_only=True)
    if checked.leaks:
        raise Refusal("\n".join(checked.leaks))
    if args.add or args.remove:
        lines = [*(line["command"] for line in task.verify or [] if line["command"] not in args.remove), *args.add]
        await invoke(call, "update_task", {"id": task.id, "verify": lines})
    opening = Opening("verify", parent_id=last.id, commit_policy=policy, request_key=args.request_key)
    return Reply(await launch.start(call, task.id, checked, opening))
