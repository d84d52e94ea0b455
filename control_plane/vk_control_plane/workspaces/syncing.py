"""Brings a base branch's later commits into a task's worktree.

The merge is worked out in the user's checkout. `git merge` would run its drivers among the agent's files.
"""

import os

import anyio
from sqlalchemy import update

from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import workspaces
from vk_control_plane.workspaces.bases import Base
from vk_control_plane.workspaces.git import listed, nul_joined, printable
from vk_control_plane.workspaces.worktrees import Worktree
from vk_schemas import Refusal


async def take_in(worktree: Worktree, tip: str, base: Base, fork: str | None) -> list[str]:
    """Returns the files that conflict, which are left as `git merge` would leave them. A refusal changes nothing."""
    repo, stages = worktree.repo, list[str]()
    tree = await repo.tree_of(base.commit)
    if fork != tip:
        merged = await repo.attempt("merge-tree", "--write-tree", "-z", "--no-messages", tip, base.commit)
        if merged.code not in (0, 1) or not merged.stdout:
            raise repo.failure("merge-tree", merged)
        tree, *stages = filter(None, os.fsdecode(bytes(merged.stdout)).split("\0"))
    await _refuse_if_in_the_way(worktree, tip, tree)

    git = await worktree.git.filtering()
    await worktree.set_branch(tip)
    await git("read-tree", "-m", "-u", "--no-recurse-submodules", tip, tree)
    if conflicts := sorted({entry.partition("\t")[2] for entry in stages}):
        removals = [f"0 {'0' * len(tip)}\t{name}" for name in conflicts]
        await git("update-index", "-z", "--index-info", stdin=nul_joined([*removals, *stages]))
        await anyio.Path(worktree.git_dir, "MERGE_HEAD").write_text(f"{base.commit}\n")
    elif fork == tip:
        await worktree.set_branch(base.commit)
    else:
        await worktree.set_branch(await git.commit(tree, [tip, base.commit], f"Merge {base.branch}"))
    return list(map(printable, conflicts))


async def _refuse_if_in_the_way(worktree: Worktree, tip: str, tree: str) -> None:
    if await worktree.tree() != await worktree.repo.tree_of(tip) or await worktree.conflicts():
        raise Refusal("The worktree has edits or conflicts that are not committed. Continue or verify the task first.")
    raw = await worktree.repo.names("diff-tree", "-r", tip, tree)
    changes = dict(zip(raw[1::2], raw[::2], strict=True))
    if moved := [name for name, change in changes.items() if "160000" in change[1:14].split()]:
        raise Refusal(f"That would move a submodule: {listed(moved)}. Run `git merge` in {worktree.path} yourself.")
    # Git would overwrite an ignored file without a word.
    added = [name for name, change in changes.items() if change.endswith(" A")]
    if taken := await worktree.times(added):
        raise Refusal(f"These are in the way in {worktree.path}, and not in git: {listed(taken)}. Move them first.")


def record(tx: Tx, task_id: str, base: Base, conflicts: list[str]) -> AnyRow:
    journal.record(tx, "workspace.synced", {"baseCommit": base.commit, "conflicts": conflicts[:200]}, task_id)
    ours = update(workspaces).where(workspaces.c.task_id == task_id)
    return tx.one(ours.values(base_commit=workspaces.c.base_commit if conflicts else base.commit).returning(workspaces))
