"""Removing worktrees. It previews unless told otherwise, and saves what is uncommitted before it removes anything."""

import os
import shutil
import stat
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from sqlalchemy import update

from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Name
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.runs import attempts
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import tasks, workspaces
from vk_control_plane.workspaces import changes, submodules
from vk_control_plane.workspaces.git import Git, listed, printable
from vk_control_plane.workspaces.locks import exclusive
from vk_control_plane.workspaces.worktrees import Worktree, repository_of, workspace_of
from vk_providers.home import WorkFiles
from vk_schemas import Refusal
from vk_schemas.values import Json, present, random_id

_WITH_WORKTREES = board.WHOLE.join(workspaces).where(workspaces.c.path.is_not(None)).order_by(tasks.c.number)


@operation("runs", Role.AGENT, "read")
async def list_worktrees(call: Call, args: Arguments) -> Reply:
    """List the worktrees on disk."""
    rows = await call.read(lambda tx: tx.all(_WITH_WORKTREES.add_columns(workspaces.c.path, workspaces.c.branch)))
    shown = ("title", "status", "repo", "branch", "path")
    return Reply([{"taskId": row.id, **{name: getattr(row, name) for name in shown}} for row in rows])


class CleanWorktrees(Arguments):
    id: Name | None = None
    apply: bool = False


@operation("admin", Role.OPERATOR, "remove")
async def clean_worktrees(call: Call, args: CleanWorktrees) -> Reply:
    """Preview, or with `apply` remove, one task's worktree, or those of all done and archived tasks."""

    def read(tx: Tx) -> list[Task]:
        over = (tasks.c.status == "done") | tasks.c.shelf.in_(("archived", "deleted"))
        which = over if args.id is None else tasks.c.id == board.find(tx, args.id, archived_too=True).id
        return [Task(*row) for row in tx.all(_WITH_WORKTREES.where(which))]

    reports = []
    for task in await call.read(read):
        try:
            async with call.plane.lock(task.id):
                workspace = await call.read(partial(_idle_workspace, task.id))
                async with exclusive(call.plane, repository_of(task, workspace)) as repo:
                    reports.append({"taskId": task.id, **await _clean(call, repo, task, workspace, apply=args.apply)})
        except (Refusal, OSError) as why:
            if args.id:
                raise Refusal(str(why)) from None
            reports.append({"taskId": task.id, "removed": False, "refused": str(why)})
    return Reply(reports)


def _idle_workspace(task_id: str, tx: Tx) -> AnyRow:
    board.refuse_during_run(tx, task_id)
    if (workspace := workspace_of(tx, task_id)) and workspace.path:
        return workspace
    raise Refusal("Its worktree has just been removed.")


async def _clean(call: Call, repo: Git, task: Task, workspace: AnyRow, *, apply: bool) -> Json:
    tip = await repo.commit_at(f"refs/heads/{workspace.branch}")
    merged = tip and await repo.attempt("merge-base", "--is-ancestor", tip, f"refs/heads/{task.base_branch}")
    report: Json = {"path": workspace.path, "removed": apply, "uncommitted": [], "ignored": []}
    report["keptBranch"] = workspace.branch if merged and merged.code != 0 else None
    if worktree := Worktree.on_disk(repo, workspace):
        worktree = replace(worktree, leftovers={})  # they may have been the user's, so they are saved too
        report |= await _contents(worktree, tip or workspace.base_commit)
    if not apply:
        return present(**report)

    if worktree and (report["uncommitted"] or await worktree.git.commit_at("HEAD") != tip):
        report["savedTo"], _ = await worktree.snapshot(f"cleanup-{random_id(6)}")
    await anyio.to_thread.run_sync(_remove, call.plane.home.work(task.id))
    await anyio.Path(call.plane.home.start_up_record(task.id)).unlink(missing_ok=True)
    await repo.attempt("worktree", "remove", "--force", "--force", workspace.path)  # only git's record of it is left
    if tip and not report["keptBranch"]:
        await repo.attempt("branch", "--delete", "--force", workspace.branch)

    def write(tx: Tx) -> None:
        tx.run(update(workspaces).where(workspaces.c.task_id == task.id).values(path=None))
        attempts.end_conversations(tx, attempts.newest_first(tx, task.id), "closed")  # they were in the agent's home
        journal.record(tx, "workspace.removed", present(path=workspace.path, savedTo=report.get("savedTo")), task.id)

    await call.write(write)
    return present(**report)


async def _contents(worktree: Worktree, tip: str) -> Json:
    """What removal would take that the branch does not hold. Refuses if that could not be saved."""
    links = await submodules.links(worktree.git)
    cloned = [name for name in links if await anyio.Path(worktree.path, name, ".git").exists()]
    if stranded := cloned or await worktree.submodule_edits():
        raise Refusal(
            f"{worktree.path} has work inside a submodule, which cannot be saved to a ref: {listed(stranded)}. "
            "Move it or delete it yourself, then clean up again."
        )
    uncommitted = await changes.files(worktree.repo, tip, await worktree.tree())
    ignored = await worktree.git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    return {
        "uncommitted": [file["path"] for file in uncommitted],
        "ignored": sorted({*map(printable, ignored), *worktree.copied}),
    }


def _remove(work: WorkFiles) -> None:
    for directory in (work.worktree, work.agent_home, work.temporary, work.bridge):
        if directory.exists():
            directory.chmod(stat.S_IRWXU)
        for parent, children, _ in os.walk(directory):  # some package caches are made read-only
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                    child.chmod(stat.S_IRWXU)
        if directory.exists():
            shutil.rmtree(directory)
    if work.directory.exists() and not any(work.directory.iterdir()):
        work.directory.rmdir()
