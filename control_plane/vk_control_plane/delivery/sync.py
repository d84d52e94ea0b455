"""Bringing a task up to date with its base branch."""

from vk_control_plane.board import tasks as board
from vk_control_plane.delivery.work import TaskWork
from vk_control_plane.operations.arguments import OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_control_plane.workspaces import bases, syncing
from vk_control_plane.workspaces.git import listed
from vk_schemas import Refusal


@operation("board", Role.AGENT, "write")
async def sync_task(call: Call, args: OnTask) -> Reply:
    """Merge the base branch's later commits into a task's worktree. Conflicts are left there for continue_task."""

    def read(tx: Tx) -> TaskWork:
        board.refuse_during_run(tx, board.find(tx, args.id).id)
        return TaskWork.load(tx, args.id)

    async with call.plane.lock((await call.read(read)).task.id):
        work = await call.read(read)
        if (worktree := work.worktree) and await syncing.recover(call, worktree):
            work = await call.read(read)
        base = await bases.resolve(work.repo, work.task.base_branch)
        conflicts = await _sync(call, work, base)
    text = f"The worktree has all of {base.branch}."
    if conflicts:
        text = f"{base.branch} conflicts in: {listed(conflicts)}. Continue the task to have its agent resolve that."
    return Reply({"taskId": work.task.id, "baseBranch": base.branch, "conflicts": conflicts, "note": text}, text)


async def _sync(call: Call, work: TaskWork, base: bases.Base) -> list[str]:
    if not (worktree := work.worktree):
        raise Refusal("The task's worktree has been cleaned up. Start an agent on it to make one again.")
    if work.commit_forbidden or work.task.commit_policy == "forbidden":
        raise Refusal("The commit policy is `forbidden`, so the task's branch stays where it is.")
    tip, began = await work.tip(), work.workspace.base_commit
    if (fork := await work.repo.maybe("merge-base", tip, base.commit)) == base.commit:
        return []
    if work.task.status == "done" and fork == tip:
        raise Refusal(f"The task is merged. Its next run starts from all of {base.branch} by itself.")
    if await work.repo.maybe("merge-base", "--is-ancestor", began, base.commit) is None:
        raise Refusal(
            f"{base.branch} has been rewritten, and a merge would bring back what was dropped from it. "
            f"Run `git rebase --onto {base.branch} {began[:12]}` in {worktree.path}."
        )
    return await syncing.take_in(call, worktree, tip, base, fast_forward=fork == tip)
