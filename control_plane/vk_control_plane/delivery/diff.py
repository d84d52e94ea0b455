"""Showing a task's work."""

from typing import Annotated

from pydantic import Field

from vk_control_plane.delivery.work import TaskWork
from vk_control_plane.operations.arguments import OnTask, PathText
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.workspaces import changes
from vk_schemas import Refusal, limits

_FILE_BYTES = 100  # about what one file's entry costs in the reply


class GetTaskDiff(OnTask):
    path: PathText | None = Field(None, description="Only this file or directory")
    max_bytes: Annotated[int, Field(ge=1, le=limits.PATCH_BYTES)] = 48 * limits.KIB


@operation("core", Role.AGENT, "read")
async def get_task_diff(call: Call, args: GetTaskDiff) -> Reply:
    """The changed files and patch that merge_task would merge. During a run, the work so far."""
    if args.path and (args.path.startswith("/") or ".." in args.path.split("/")):
        raise Refusal("`path` leads outside the repository. Give it as `files` does, relative to the top.")
    work = await call.read(lambda tx: TaskWork.load(tx, args.id))
    tip = await work.tip()
    result = work.attempt.result or {}
    if not result.get("snapshot") and (worktree := work.worktree):
        shown, notes = await worktree.tree(), []
    else:
        shown = (work.commit_forbidden and result.get("snapshot")) or tip
        notes = await work.notes(shown)
    base = await changes.fork_point(work.repo, work.task.base_branch or "", tip, work.workspace.base_commit)
    files = await changes.files(work.repo, base, shown, args.path)
    patch, cut = await changes.patch(work.repo, base, shown, args.path, args.max_bytes)
    most = max(args.max_bytes // _FILE_BYTES, 100)
    truncated = cut or len(files) > most
    diff = {"base": base, "files": files[:most], "fileCount": len(files), "patch": patch, "truncated": truncated}
    return Reply(diff, notes=notes + ["This is not all of it. Ask for one `path`, or a larger `maxBytes`."] * truncated)
