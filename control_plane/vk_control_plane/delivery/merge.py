"""Merging a task's work, if it has earned that."""

from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import update

from vk_control_plane.board import changing
from vk_control_plane.board import tasks as board
from vk_control_plane.delivery.work import TaskWork
from vk_control_plane.operations.arguments import OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation, require
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import workspaces
from vk_control_plane.workspaces import bases, changes, merging
from vk_control_plane.workspaces.git import Git, listed
from vk_control_plane.workspaces.locks import exclusive
from vk_schemas import Refusal
from vk_schemas.text import one_line


class MergeTask(OnTask):
    force: SkipJsonSchema[bool] = False  # the operator's alone, so assistants are not shown it


@operation("core", Role.AGENT, "idempotent")
async def merge_task(call: Call, args: MergeTask) -> Reply:
    """Merge a task's work into its base branch and mark it done. Local only: it never pushes.
    Refused during a run, after failed verification, or on a conflict."""
    if args.force:
        await require(call, Role.OPERATOR, "`force`")
    work = await call.read(lambda tx: _idle_work(tx, args.id))
    task = work.task
    async with call.plane.lock(task.id), exclusive(call.plane, work.repo) as locked:
        work = await call.read(lambda tx: _idle_work(tx, task.id))
        tip, base = await work.tip(), await bases.resolve(work.repo, work.task.base_branch)
        if tip == work.workspace.base_commit:
            raise Refusal("This task has changed nothing, so there is nothing to merge. Close it with update_task.")
        fork = await changes.fork_point(work.repo, base.branch, tip, work.workspace.base_commit)
        doubt = _why_unverified(work, tip)
        earlier = await merging.merged_as(work.repo, base, tip)
        if doubt and not (earlier or args.force):
            raise Refusal(
                f"{doubt} Continue or verify the task. A person can override with `vk merge {task.id} --force`."
            )
        notes = await work.notes(tip)
        if not earlier or work.task.status != "done":
            notes += await call.read(lambda tx: changing.check(tx, work.task._replace(status="done")))
        commit = earlier or await _merge(locked, work, base, tip)

        def write(tx: Tx) -> None:
            current = board.find(tx, task.id, archived_too=True)
            if not earlier or current.status != "done":
                tx.run(update(workspaces).where(workspaces.c.task_id == task.id).values(base_commit=fork))
                told = {"commit": commit, "into": base.branch, "verified": bool(work.gates) and not doubt}
                journal.record(tx, "task.merged", told, task.id)
                changing.apply(tx, current, current._replace(status="done"))

        await call.write(write)
    return Reply({"taskId": task.id, "commit": commit, "baseBranch": base.branch, "status": "done"}, notes=notes)


def _idle_work(tx: Tx, reference: str) -> TaskWork:
    task = board.find(tx, reference, archived_too=True)
    if (task.status, task.shelf) != ("done", "archived"):  # as a hook may have left it after an earlier merge
        board.refuse_during_run(tx, board.find(tx, reference).id)
    work = TaskWork.load(tx, reference)
    if work.commit_forbidden or work.task.commit_policy == "forbidden":
        raise Refusal("The commit policy is `forbidden`. To merge this work, set it to `allowed` and start again.")
    return work


def _why_unverified(work: TaskWork, tip: str) -> str | None:
    result = work.attempt.result
    passed = {line for line, check in zip(work.gates, result["verification"], strict=False) if check["passed"]}
    ran = work.gates[: len(result["verification"])]
    required = [*work.gates, *(line["command"] for line in work.task.verify or [])]
    if missing := next((line for line in required if line not in passed), None):
        return f"Verification {'failed' if missing in ran else 'has not run'}: `{one_line(missing)}`."
    if result["commit"] is None or result["incomplete"]:
        return f"The branch is not the work that the run left. {work.attempt.reason}"
    if required and tip != result["commit"]:
        return "The branch has changed since its verification."
    return None


async def _merge(repo: Git, work: TaskWork, base: bases.Base, tip: str) -> str:
    message = f"Merge: {one_line(work.task.title)}\n\nVeritas-Task: {work.task.id}"
    try:
        return await merging.merge(repo, base, tip, message)
    except merging.Conflict as conflict:
        raise Refusal(
            f"The task conflicts with {base.branch} in: {listed(conflict.files)}. Nothing was changed. Bring that "
            f"into its worktree (sync_task, `vk sync {work.task.id}` or /sync), then have the agent resolve it."
        ) from None
