"""Brings a base branch's later commits into a task's worktree.

The merge is worked out in the user's checkout: `git merge` would run its drivers among the agent's files. What is about
to be done is noted in the worktree's git directory, so that a sync which fails or is cut off can be finished or undone.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath

import anyio
from sqlalchemy import update

from vk_control_plane.operations.context import Call
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import workspaces
from vk_control_plane.workspaces.bases import Base
from vk_control_plane.workspaces.git import listed, nul_joined, printable
from vk_control_plane.workspaces.worktrees import Worktree
from vk_providers.home import write_private
from vk_schemas import Refusal
from vk_schemas.values import random_id

_NOTE = "veritas-sync.json"


class InTheWay(Refusal):
    """Nothing has been changed."""


@dataclass(frozen=True)
class _Sync:
    tip: str
    base_commit: str
    tree: str
    added: list[str]


async def take_in(call: Call, worktree: Worktree, tip: str, base: Base, *, fast_forward: bool) -> list[str]:
    """Returns the files that conflict, which are left as `git merge` would leave them."""
    repo, stages = worktree.repo, list[str]()
    tree = await repo.tree_of(base.commit)
    if not fast_forward:
        merged = await repo.attempt("merge-tree", "--write-tree", "-z", "--no-messages", tip, base.commit)
        if merged.code not in (0, 1) or not merged.stdout:
            raise repo.failure("merge-tree", merged)
        tree, *stages = filter(None, os.fsdecode(bytes(merged.stdout)).split("\0"))
        if merged.code and not stages:
            raise InTheWay(f"The conflict is about a directory. Run `git merge` in {worktree.path} yourself.")
    sync = _Sync(tip, base.commit, tree, await _added_unless_in_the_way(worktree, tip, tree))
    conflicts = sorted({entry.partition("\t")[2] for entry in stages})

    git = await worktree.git.filtering()
    await anyio.to_thread.run_sync(write_private, worktree.git_dir / _NOTE, json.dumps(asdict(sync)).encode())
    try:
        await worktree.set_branch(tip)
        await git("read-tree", "-m", "-u", "--no-recurse-submodules", tip, tree)
        if conflicts:
            removals = [f"0 {'0' * len(tip)}\t{name}" for name in conflicts]
            await git("update-index", "-z", "--index-info", stdin=nul_joined([*removals, *stages]))
            await anyio.Path(worktree.git_dir, "MERGE_HEAD").write_text(f"{base.commit}\n")
        else:
            merge = None if fast_forward else await git.commit(tree, [tip, base.commit], f"Merge {base.branch}")
            await worktree.set_branch(merge or base.commit)
    except Refusal:
        await recover(call, worktree)
        raise
    await _finish(call, worktree, sync, conflicts)
    return list(map(printable, conflicts))


async def recover(call: Call, worktree: Worktree) -> bool:
    """Finish a sync that had moved the branch, and undo any other. False if none was cut off."""
    try:
        sync = _Sync(**json.loads(await anyio.Path(worktree.git_dir, _NOTE).read_bytes()))
    except FileNotFoundError:
        return False
    if await worktree.repo.commit_at(worktree.ref) != sync.tip:
        await worktree.set_branch(await worktree.repo("rev-parse", worktree.ref))
        await _finish(call, worktree, sync, [])
        return True
    await worktree.set_branch(sync.tip)
    await worktree.snapshot(f"sync-{random_id(6)}")  # somebody may have edited the files since
    git = await worktree.git.filtering()
    await git("read-tree", "--reset", sync.tree)  # so that the next takes away what was added
    await git("read-tree", "--reset", "-u", "--no-recurse-submodules", sync.tip)
    for name in ("MERGE_HEAD", _NOTE):
        await anyio.Path(worktree.git_dir, name).unlink(missing_ok=True)
    return True


async def _finish(call: Call, worktree: Worktree, sync: _Sync, conflicts: list[str]) -> None:
    def write(tx: Tx) -> None:
        added = set(sync.added)
        copied = [name for name in worktree.copied if name not in added]  # git has those now, so edits are work
        moved = {} if conflicts else {"base_commit": sync.base_commit}
        tx.run(update(workspaces).where(workspaces.c.task_id == worktree.task_id).values(copied=copied, **moved))
        told = {"baseCommit": sync.base_commit, "conflicts": list(map(printable, conflicts[:200]))}
        journal.record(tx, "workspace.synced", told, worktree.task_id)

    await call.write(write)
    await anyio.Path(worktree.git_dir, _NOTE).unlink()


async def _added_unless_in_the_way(worktree: Worktree, tip: str, tree: str) -> list[str]:
    git, where = worktree.git, worktree.path
    if await git.maybe("symbolic-ref", "--quiet", "HEAD") != worktree.ref:
        raise InTheWay(f"{where} is not on the task's branch. Switch it back first.")
    staged = await git.maybe("diff-index", "--cached", "--quiet", tip) is None
    if staged or await worktree.tree() != await worktree.repo.tree_of(tip):
        raise InTheWay("The worktree has edits or conflicts that are not committed. Continue or verify the task first.")
    raw = await worktree.repo.names("diff-tree", "-r", tip, tree)
    changes = dict(zip(raw[1::2], raw[::2], strict=True))
    if moved := [name for name, change in changes.items() if "160000" in change[1:14].split()]:
        raise InTheWay(f"That would move a submodule: {listed(moved)}. Run `git merge` in {where} yourself.")

    # Git would overwrite an ignored file without a word, or take it away to make room for a directory.
    added = {PurePosixPath(name) for name, change in changes.items() if change.endswith(" A")}
    needed = added.union(*(path.parents for path in added))
    others = map(PurePosixPath, await git.names("ls-files", "--others") if added else [])
    if taken := [str(path) for path in others if path in needed or not added.isdisjoint(path.parents)]:
        raise InTheWay(f"These are in the way in {where}, and not in git: {listed(taken)}. Move them first.")
    return list(map(str, added))
