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
        if not (worktree := work.worktree):
            raise Refusal("The task's worktree has been cleaned up. Start an agent on it to make one again.")
        tip, base, conflicts = await work.tip(), await bases.resolve(work.repo, work.task.base_branch), list[str]()
        if (fork := await work.repo.maybe("merge-base", tip, base.commit)) != base.commit:
            conflicts = await syncing.take_in(worktree, tip, base, fork)
            await call.write(lambda tx: syncing.record(tx, work.task.id, base, conflicts))
    text = f"The worktree has all of {base.branch}."
    if conflicts:
        text = f"{base.branch} conflicts in: {listed(conflicts)}. Continue the task to have its agent resolve that."
    return Reply({"taskId": work.task.id, "baseBranch": base.branch, "conflicts": conflicts, "note": text}, text)
