"""Merging a task's branch. The result is built aside, and the base branch moves in one step or not at all."""

import os
from pathlib import Path

import anyio

from vk_control_plane.workspaces.bases import Base
from vk_control_plane.workspaces.git import Git, listed
from vk_schemas import Refusal


class Conflict(Exception):
    def __init__(self, files: list[str]) -> None:
        self.files = files


async def merged_as(repo: Git, base: Base, tip: str) -> str | None:
    """The commit that brought `tip` into the base, if one has."""
    if await repo.maybe("merge-base", "--is-ancestor", tip, base.commit) is None:
        return None
    # Along the base's own line: the commit itself if it was fast-forwarded, or else the first that contains it.
    line = (await repo("rev-list", "--first-parent", "--parents", f"{tip}..{base.commit}")).splitlines()
    for commit, *parents in map(str.split, reversed(line)):
        if tip in parents[1:]:
            return commit
    return tip


async def merge(repo: Git, base: Base, tip: str, message: str) -> str:
    result = tip
    if await repo.maybe("merge-base", "--is-ancestor", base.commit, tip) is None:
        built = await repo.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", base.commit, tip)
        tree, *conflicted = os.fsdecode(bytes(built.stdout)).split("\0")
        if built.code == 1 and tree:
            raise Conflict(list(dict.fromkeys(filter(None, conflicted))))
        if built.code != 0:
            raise repo.failure("merge-tree", built)
        result = await repo.commit(tree, [base.commit, tip], message)

    if checkout := await checked_out_at(repo, base.branch):
        await _fast_forward(repo.at(checkout), result)
        if await repo.maybe("merge-base", "--is-ancestor", result, f"refs/heads/{base.branch}") is None:
            raise Refusal(f"{checkout} left {base.branch} during the merge. Check it, then merge again.")
    else:
        await _refuse_during_rebase(repo, base.branch)
        await repo("update-ref", "-m", "veritas: merge", f"refs/heads/{base.branch}", result, base.commit)
    return result


async def checked_out_at(repo: Git, branch: str) -> Path | None:
    path = ""
    for line in (await repo("worktree", "list", "--porcelain", "-z")).split("\0"):
        if line.startswith("worktree "):
            path = line.removeprefix("worktree ")
        elif line == f"branch refs/heads/{branch}" and await anyio.Path(path).is_dir():
            return Path(path)
    return None


async def _fast_forward(checkout: Git, commit: str) -> None:
    """Git keeps unrelated edits, and changes nothing if any would be overwritten: ignored files included."""
    flags = ("--ff-only", "--quiet", "--no-squash", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
    moved = await checkout.attempt("merge", *flags, commit)
    if moved.code == 0:
        return
    if overlap := [line.strip() for line in moved.stderr.decode(errors="replace").splitlines() if line[:1] == "\t"]:
        raise Refusal(
            f"The merge would overwrite uncommitted changes in {checkout.cwd}: {listed(overlap)}. "
            "Nothing was changed. Commit, stash or move them, then merge again."
        )
    raise checkout.failure("merge", moved)


async def _refuse_during_rebase(repo: Git, branch: str) -> None:
    """A branch being rebased is checked out nowhere, and the rebase could not finish if it moved."""
    common = anyio.Path(await repo("rev-parse", "--path-format=absolute", "--git-common-dir"))
    for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
        async for marker in common.glob(pattern):
            if (await marker.read_text()).strip() == f"refs/heads/{branch}":
                raise Refusal(f"{branch} is being rebased. Finish or abort that, then merge again.")
