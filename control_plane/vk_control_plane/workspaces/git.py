"""Runs git so that nothing an agent could have planted runs with it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from vk_providers import processes
from vk_providers.background import own_environment
from vk_schemas import Refusal, limits
from vk_schemas.text import clip, visible

# Hooks often live in the tree (`core.hooksPath = .husky`), where an agent can edit them.
_SAFE = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "submodule.recurse=false", "maintenance.auto=false")
_IN_CHECKOUT = 'cd "$VERITAS_CHECKOUT" || exit; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; '
_LISTING_BYTES = 512 * limits.MIB


@dataclass(frozen=True)
class Git:
    checkout: Path  # the user's
    search_path: str  # the PATH of the client that started the task, where git and its filters are found
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    held: tuple[int, ...] = ()  # locks that last as long as the command does

    @classmethod
    def of(cls, checkout: str, search_path: str) -> "Git":
        return cls(Path(checkout), search_path, Path(checkout))

    def at(self, checkout: Path) -> "Git":
        """Git in another directory that no agent has written to."""
        return replace(self, checkout=checkout, cwd=checkout, env={})

    def explicit(self, git_dir: str | Path, work_tree: Path) -> "Git":
        """Git for an agent's files. Their `.git` pointer is the agent's to rewrite, so it is never read."""
        return replace(self, cwd=work_tree, env={"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(work_tree)})

    def with_index(self, index: Path) -> "Git":
        return replace(self, env={**self.env, "GIT_INDEX_FILE": str(index)})

    async def filtering(self) -> "Git":
        """Git for commands that read or write files, and so run the user's filters.

        A filter such as `python -m strip` would load an agent's code if it started in the worktree, so it starts
        in the user's checkout. LFS loads none, and needs to find the file itself.
        """
        found = await self.maybe("config", "-z", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$") or ""
        filters = dict(entry.partition("\n")[::2] for entry in found.split("\0")[:-1])
        moved = [(key, command) for key, command in filters.items() if command and not key.startswith("filter.lfs.")]
        env = {**self.env, "VERITAS_CHECKOUT": str(self.checkout), "GIT_CONFIG_COUNT": str(len(moved))}
        for number, (key, command) in enumerate(moved):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": _IN_CHECKOUT + command}
        return replace(self, env=env)

    async def attempt(self, *args: str, stdin: bytes = b"", limit: int = _LISTING_BYTES) -> processes.Finished:
        """Run it, whatever its exit code."""
        env = {**own_environment(), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **self.env}
        env["PATH"] = f"{self.search_path}{os.pathsep}{os.defpath}"
        argv = ["git", *(word for setting in _SAFE for word in ("-c", setting)), *args]
        try:
            return await processes.run(
                argv, cwd=self.cwd, env=env, timeout=limits.GIT_SECONDS, stdin=stdin, limit=limit, pass_fds=self.held
            )
        except OSError as error:
            fix = "Install git 2.38 or later." if error.filename == "git" else "Put it back, then try again."
            raise Refusal(f"Could not run git: {error.filename}: {error.strerror}. {fix}") from None

    async def __call__(self, *args: str, stdin: bytes = b"") -> str:
        finished = await self.attempt(*args, stdin=stdin)
        if finished.code != 0:
            raise self.failure(args[0], finished)
        return os.fsdecode(bytes(finished.stdout)).removesuffix("\n")

    async def maybe(self, *args: str) -> str | None:
        """For a question to which git answers "no" with exit code 1."""
        finished = await self.attempt(*args)
        if finished.code not in (0, 1):
            raise self.failure(args[0], finished)
        return None if finished.code else os.fsdecode(bytes(finished.stdout)).removesuffix("\n")

    def failure(self, command: str, finished: processes.Finished) -> Refusal:
        said = finished.stderr.decode(errors="replace").strip() or "it did not finish"
        return Refusal(f"git {command} failed in {self.cwd}: {visible(clip(said, 1000))}")

    async def names(self, command: str, *args: str) -> list[str]:
        return (await self(command, "-z", *args)).split("\0")[:-1]

    async def commit_at(self, ref: str) -> str | None:
        return await self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    async def tree_of(self, commit: str) -> str:
        return await self("rev-parse", f"{commit}^{{tree}}")

    async def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        """Make a commit in the user's name, or in ours if git does not know theirs."""
        git = self
        if not (await self.maybe("config", "user.name") and await self.maybe("config", "user.email")):
            us = {"NAME": "Veritas", "EMAIL": "veritas@localhost"}
            identity = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in us.items()}
            git = replace(self, env={**self.env, **identity})
        flags = [word for parent in parents for word in ("-p", parent)]
        return await git("commit-tree", *flags, tree, stdin=message.encode() + b"\n")


def pinned_environment(git_dir: str, work_tree: str) -> dict[str, str]:
    """For another program that may run git on an agent's files: it too is told the git directory, and runs no hook."""
    env = {"GIT_DIR": git_dir, "GIT_WORK_TREE": work_tree, "GIT_CONFIG_COUNT": str(len(_SAFE))}
    for number, (key, _, value) in enumerate(setting.partition("=") for setting in _SAFE):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def nul_joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def printable(name: str) -> str:
    """A file name that can be stored and sent, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def listed(names: Iterable[str], most: int = 20) -> str:
    shown = [visible(printable(name)) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")
