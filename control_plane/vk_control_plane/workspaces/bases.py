"""Where a task starts from, and what the repository says there to its agents."""

import io
from dataclasses import dataclass

from vk_control_plane.workspaces.git import Git
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")


@dataclass(frozen=True)
class Base:
    branch: str
    commit: str


async def resolve(repo: Git, branch: str | None) -> Base:
    """The exact commit of a local branch; by default, the one checked out. Nothing is fetched."""
    if branch is None:
        if not (head := await repo.maybe("symbolic-ref", "--quiet", "HEAD")):
            raise Refusal(f"{repo.cwd} is on no branch. Check one out, or set the task's `baseBranch`.")
        branch = head.removeprefix("refs/heads/")
    found = await repo.attempt("show-ref", "--verify", "--hash", f"refs/heads/{branch}")
    if found.code == 0:
        return Base(branch, found.stdout.decode().strip())
    if branches := (await repo("for-each-ref", "--format=%(refname:short)", "refs/heads")).split():
        others = [name for name in branches if not name.startswith("veritas-task_")][:10]
        fix = f"Create it, or set the task's `baseBranch` to another, such as {', '.join(others)}."
        raise Refusal(f"{repo.cwd} has no local branch `{one_line(branch)}`. {fix}")
    raise Refusal(f"{repo.cwd} has no commits yet. Make a first commit, then try again.")


async def instructions(repo: Git, commit: str) -> dict[str, str]:
    """Read from the commit, not the disk, so that a symbolic link cannot lead out of the repository."""
    asked = "".join(f"{commit}:{name}\n" for name in _INSTRUCTION_FILES).encode()
    limit = len(_INSTRUCTION_FILES) * (limits.INSTRUCTIONS_BYTES + limits.KIB)
    answers = io.BytesIO(
        (await repo.attempt("cat-file", "--batch", "--follow-symlinks", stdin=asked, limit=limit)).stdout
    )
    found: dict[str, str] = {}
    for name in _INSTRUCTION_FILES:
        *_, kind, size = [b"", b"", *answers.readline().split()]
        if not size.isdigit():
            continue
        if int(size) > limits.INSTRUCTIONS_BYTES:
            raise Refusal(f"{name} in {repo.cwd} is over {limits.INSTRUCTIONS_BYTES} bytes. Shorten it and commit.")
        content = answers.read(int(size) + 1)[:-1]
        try:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read().strip() if kind == b"blob" else ""
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise Refusal(f"{name} in {repo.cwd} is not UTF-8 text. Save it as UTF-8 and commit.")
        if text and text not in found.values():
            found[name] = text
    return found
