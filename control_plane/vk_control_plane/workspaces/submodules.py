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


async def _each(git: Git, indexes: Path) -> AsyncIterator[tuple[Path, str, Git | None]]:
    """Each submodule's directory and commit, with git for it if the user has it. Parents come first."""
    for path, commit in (await links(git)).items():
        theirs, ours = git.at(git.checkout / path), git.cwd / path
        if not await anyio.Path(ours).is_dir() or await anyio.Path(ours).resolve() != ours:
            continue
        if not await anyio.Path(theirs.cwd, ".git").exists():
            yield ours, commit, None
            continue
        git_dir = await theirs("rev-parse", "--absolute-git-dir")
        submodule = await theirs.explicit(git_dir, ours).with_index(_index(ours, indexes)).filtering()
        yield ours, commit, submodule
        async for nested in _each(submodule, indexes):
            yield nested


def _index(directory: Path, indexes: Path) -> Path:
    return indexes / f"veritas-submodule-{fingerprint(str(directory))[:16]}"


async def directories(worktree: Git, git_dir: Path) -> list[Path]:
    """Where each submodule belongs, whether or not it is there."""
    if not (outermost := [worktree.cwd / path for path in await links(worktree)]):
        return []
    return sorted({*outermost, *[directory async for directory, _, _ in _each(worktree, git_dir)]})


async def populate(worktree: Git, git_dir: Path) -> None:
    if await anyio.Path(worktree.cwd, ".gitmodules").exists():
        async for _, commit, submodule in _each(worktree, git_dir):
            if submodule and await submodule.commit_at(commit):
                await submodule("read-tree", "--reset", "-u", commit)


async def edited(worktree: Git, git_dir: Path) -> list[str]:
    """Files changed inside submodules. No commit of the repository itself can hold them."""
    found = []
    async for directory, _, submodule in _each(worktree, git_dir):
        if submodule and await anyio.Path(_index(directory, git_dir)).exists():
            names = await submodule.names("ls-files", "--modified", "--others", "--exclude-standard")
        else:  # we left it empty. If it has been cloned since, that is a repository which we do not enter.
            names = [entry.name async for entry in anyio.Path(directory).iterdir()]
            names = [] if ".git" in names else names
        found += [str(directory.relative_to(worktree.cwd) / name) for name in names]
    return found
