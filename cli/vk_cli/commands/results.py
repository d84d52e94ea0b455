"""vk diff and merge."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.output import AsJson, TaskId, print_json, print_patch, say, show
from vk_schemas.limits import PATCH_BYTES
from vk_schemas.values import Json


def fetch_diff(task_id: str, path: str | None = None) -> Json:
    return dict(call("get_task_diff", id=task_id, path=path, maxBytes=PATCH_BYTES))


def diff(
    task_id: TaskId,
    path: Annotated[str | None, typer.Argument(help="Only this file or directory.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what `vk merge` would merge. During a run, the work so far."""
    found = fetch_diff(task_id, path)
    if as_json:
        print_json(found)
    elif found["files"]:
        print_patch(found["patch"])
    else:
        say("No changes.", err=True)


def merge(
    task_id: TaskId,
    force: Annotated[bool, typer.Option("--force", help="Merge although verification did not pass.")] = False,
    as_json: AsJson = False,
) -> None:
    """Merge a task's work into its base branch, and mark it done. It never pushes."""
    merged = call("merge_task", id=task_id, force=force)
    show(merged, f"Merged into {merged['baseBranch']} as {merged['commit'][:12]}. {merged['taskId']} is done.", as_json)


def sync(task_id: TaskId, as_json: AsJson = False) -> None:
    """Merge the base branch's later commits into a task's worktree. Conflicts are left for `vk continue`."""
    synced = call("sync_task", id=task_id)
    show(synced, synced["note"], as_json)
