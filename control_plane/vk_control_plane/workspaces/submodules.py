"""Submodules appear in a worktree as plain files, taken from the user's checkout with no network.

They get no git directory there, so an agent has no configuration of theirs to plant anything in.
"""

from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from vk_control_plane.workspaces.git import Git
from vk_schemas.values import fingerprint


async def links(git: Git) -> dict[str, str]:
    """The commit of each submodule in the index, by path."""
    entries = [entry.split("\t", 1) for entry in await git.names("ls-files", "--stage") if entry.startswith("160000")]
    return {path: head.split()[1] for head, path in entries}


async def _each(git: Git, checkout: Path, indexes: Path) -> AsyncIterator[tuple[Git, str, Path]]:
    """Git for each submodule that the user has initialised, its commit, and its index. Parents come first."""
    if not await anyio.Path(git.cwd, ".gitmodules").exists():
        return
    for path, commit in (await links(git)).items():
        theirs, ours = checkout / path, git.cwd / path
        present = await anyio.Path(ours).is_dir() and not await anyio.Path(ours).is_symlink()
        if present and await anyio.Path(theirs, ".git").exists():
            index = indexes / f"veritas-submodule-{fingerprint(str(ours))[:16]}"
            submodule = Git.explicit(await Git(theirs)("rev-parse", "--absolute-git-dir"), ours).with_index(index)
            yield submodule, commit, index
            async for nested in _each(submodule, theirs, indexes):
                yield nested


async def populate(worktree: Git, checkout: Path, git_dir: Path) -> None:
    async for submodule, commit, _ in _each(worktree, checkout, git_dir):
        if await submodule.commit_at(commit):
            await submodule("read-tree", "--reset", "-u", commit)


async def edited(worktree: Git, checkout: Path, git_dir: Path) -> list[str]:
    """Files changed inside submodules. No commit of the repository itself can hold them."""
    found = []
    async for submodule, _, index in _each(worktree, checkout, git_dir):
        if await anyio.Path(index).exists():
            names = await submodule.names("ls-files", "--modified", "--others", "--exclude-standard")
            found += [str(submodule.cwd.relative_to(worktree.cwd) / name) for name in names]
    return found
