"""A task's worktree: making it, recording what is in it, and committing that."""

import os
import re
import shutil
import stat
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from sqlalchemy import select

from vk_control_plane.board.tasks import Task
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import workspaces
from vk_control_plane.workspaces import submodules
from vk_control_plane.workspaces.git import Git, listed, nul_joined, printable
from vk_schemas import Refusal
from vk_schemas.values import random_id

_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")


def branch_for(task_id: str) -> str:
    return f"veritas-{task_id}"  # no slash, which a branch named `veritas` would make impossible


def workspace_of(tx: Tx, task_id: str) -> AnyRow | None:
    return tx.first(select(workspaces).where(workspaces.c.task_id == task_id))


def repository_of(task: Task, workspace: AnyRow) -> Git:
    """A task may have been filed from a linked worktree that has since gone. Its git directory will then do."""
    assert task.repo
    assert task.search_path is not None
    common = os.path.dirname(os.path.dirname(workspace.git_dir))
    return Git.of(common if os.path.isdir(common) and not os.path.isdir(task.repo) else task.repo, task.search_path)


@dataclass(frozen=True)
class Worktree:
    task_id: str
    repo: Git
    path: Path
    git_dir: Path
    copied: list[str]  # the user's untracked files, which set-up brought in and no commit may take
    leftovers: dict[str, int]  # files that verification made, with their times: not work, unless changed since

    @classmethod
    def recorded(cls, repo: Git, workspace: AnyRow) -> "Worktree":
        return cls(
            workspace.task_id,
            repo,
            Path(workspace.path),
            Path(workspace.git_dir),
            workspace.copied,
            workspace.leftovers,
        )

    @classmethod
    def on_disk(cls, repo: Git, workspace: AnyRow | None) -> "Worktree | None":
        return cls.recorded(repo, workspace) if workspace and os.path.isdir(workspace.path or "") else None

    @classmethod
    async def create(cls, task_id: str, repo: Git, path: Path, start: str, to_copy: list[str]) -> "Worktree":
        """Check out the task's branch at `start`, which is its tip if it has one."""
        with suppress(FileNotFoundError):  # left by a crash, or by a database that was rolled back: not ours to delete
            await anyio.Path(path).rename(path.with_name(f"unrecorded-{random_id(6)}"))
        await repo("update-ref", f"refs/heads/{branch_for(task_id)}", start)
        filtering = await repo.filtering()
        await filtering("worktree", "add", "--quiet", "--force", "--force", str(path), branch_for(task_id))
        git_dir = Path(await repo.at(path)("rev-parse", "--absolute-git-dir"))
        await submodules.populate(repo.explicit(git_dir, path), git_dir)
        copied = await anyio.to_thread.run_sync(_copy, repo.cwd, path, to_copy) if to_copy else []
        return cls(task_id, repo, path, git_dir, copied, {})

    @property
    def git(self) -> Git:
        return self.repo.explicit(self.git_dir, self.path)

    @property
    def ref(self) -> str:
        return f"refs/heads/{branch_for(self.task_id)}"

    async def tree(self) -> str:
        """The files as they are now, less ignored ones. Neither they nor the index are touched."""
        await anyio.to_thread.run_sync(_remove_traps, self.path)
        with tempfile.TemporaryDirectory(prefix="veritas-", dir=self.git_dir) as scratch:
            index = Path(scratch, "index")
            # With its timestamp, which git needs in order to notice a change made in the same instant.
            await anyio.to_thread.run_sync(shutil.copy2, self.git_dir / "index", index)
            git = await self.git.with_index(index).filtering()
            untracked = await git.names("ls-files", "--others", "--exclude-standard")
            # `git add` would run git inside a nested repository, under settings that the agent wrote.
            nested = [name for name in untracked if name.endswith("/")]
            linked = [name for name in await submodules.links(git) if await anyio.Path(self.path, name).is_dir()]
            skipped = [*nested, *linked, *set(self.copied).intersection(untracked)]
            pathspecs = nul_joined([".", *(f":(exclude,literal){name}" for name in skipped)])
            await git("add", "--all", "--sparse", *_PATHS_ON_STDIN, stdin=pathspecs)
            for directory in nested:  # its files are the agent's work too; the list grows with those nested deeper
                inner = self.repo.explicit(self.git_dir, self.path / directory).with_index(Path(scratch, "empty"))
                names = [directory + name for name in await inner.names("ls-files", "--others", "--exclude-standard")]
                nested += [name for name in names if name.endswith("/")]
                files = nul_joined(name for name in names if not name.endswith("/"))
                await git("update-index", "--add", "-z", "--stdin", stdin=files)
            times = await self.times([name for name in untracked if name in self.leftovers])
            if litter := [name for name, time in times.items() if time == self.leftovers[name]]:
                # Not as pathspecs: there may be thousands, and git tries each one on every file.
                await git("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(litter))
            if self.copied and (staged := set(self.copied).intersection(await git.names("ls-files", "--cached"))):
                pathspecs = nul_joined(f":(literal){name}" for name in staged)
                await git("reset", "--quiet", "--no-refresh", *_PATHS_ON_STDIN, stdin=pathspecs)
            return await git("write-tree")

    async def times(self, names: list[str]) -> dict[str, int]:
        """When each of these files that exists was last written."""

        def look() -> dict[str, int]:
            return {name: os.lstat(path).st_mtime_ns for name in names if os.path.lexists(path := self.path / name)}

        return await anyio.to_thread.run_sync(look) if names else {}

    async def conflicts(self) -> list[str]:
        if not await anyio.Path(self.git_dir, "MERGE_HEAD").exists():
            return []
        unmerged = await self.git.names("ls-files", "--unmerged")
        return sorted({printable(entry.partition("\t")[2]) for entry in unmerged})

    async def snapshot(self, name: str) -> tuple[str, str]:
        """Save the files to a private ref. Returns the ref and its commit."""
        ref = f"refs/veritas/{self.task_id}/{name}"
        heads = dict.fromkeys([await self.git.commit_at(self.ref), await self.git.commit_at("HEAD")])
        commit = await self.git.commit(await self.tree(), filter(None, heads), f"Snapshot {name} of {self.task_id}")
        await self.git("update-ref", ref, commit)
        return ref, commit

    async def commit(self, snapshot: str, message: str) -> str:
        """Put a snapshot's files on the branch, unless they are there already. Returns the branch's tip."""
        git = self.git
        parents = (await git("rev-parse", f"{snapshot}^@")).split()
        tip, tree = await git.commit_at(self.ref) or parents[0], await git.tree_of(snapshot)
        merging = await git.commit_at("MERGE_HEAD")  # a merge that the user began, for the agent to resolve
        if tree != await git.tree_of(tip) or (merging and await git.maybe("merge-base", merging, tip) != merging):
            if tip not in parents:  # committing the older files would undo what came since
                raise Refusal(f"The branch moved after the agent had finished. Its work is in the commit {snapshot}.")
            if merging and (marked := await self._marked(snapshot, tip, merging)):
                raise Refusal(f"The merge in the worktree still has conflict markers in {listed(sorted(marked))}.")
            tip = await git.commit(tree, filter(None, [tip, merging]), message)
        await self.set_branch(tip)
        return tip

    async def _marked(self, merged: str, *sides: str) -> list[str]:
        """The files with more conflict markers than either side had."""

        async def counted(commit: str) -> Counter[str]:
            found = await self.repo.maybe("grep", "-z", "-c", "-E", "^(<<<<<<<|>>>>>>>) ", commit, "--") or ""
            return Counter({name: int(count) for name, count in re.findall(r"[^:]*:([^\0]*)\0(\d+)", found)})

        ours, theirs = [await counted(side) for side in sides]
        return list(await counted(merged) - (ours | theirs))

    async def set_branch(self, commit: str) -> None:
        """Move the branch, HEAD and the index, once the run's processes have gone. The files stay as they are."""
        for lock in ("index.lock", "HEAD.lock"):  # left by a git that was killed with the run
            await anyio.Path(self.git_dir, lock).unlink(missing_ok=True)
        git = await self.git.filtering()
        await git("update-ref", self.ref, commit)
        await git("symbolic-ref", "HEAD", self.ref)
        await git("reset", "--quiet")

    async def submodule_edits(self) -> list[str]:
        return await submodules.edited(self.git, self.git_dir)


def _remove_traps(worktree: Path) -> None:
    """Git would wait for ever at a FIFO in the place of `.gitignore`, say, or `.git/HEAD`. A FIFO holds no work."""
    for parent, _, names, directory in os.fwalk(worktree):
        in_git = ".git" in parent.removeprefix(str(worktree)).split(os.sep)
        for name in (name for name in names if in_git or name.startswith(".git")):
            with suppress(OSError):
                if stat.S_ISFIFO(os.lstat(name, dir_fd=directory).st_mode):
                    os.unlink(name, dir_fd=directory)


def _copy(repo: Path, worktree: Path, patterns: list[str]) -> list[str]:
    """Copy what matches, and everything beneath it. A file that the commit has is left alone."""
    copied = []
    for match in (match for pattern in patterns for match in repo.glob(pattern)):
        for source in [match] if match.is_file() else match.rglob("*"):
            target = worktree / (name := source.relative_to(repo))
            # A tracked symbolic link on the way would send the copy somewhere else.
            inside = target.parent.resolve().is_relative_to(worktree)
            if source.is_file() and inside and ".git" not in name.parts and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target)
                copied.append(str(name))
    return copied
