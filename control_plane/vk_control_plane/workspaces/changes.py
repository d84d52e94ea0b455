"""What a task has changed. Git runs in the user's checkout, so an agent's .gitattributes cannot hide a file."""

from vk_control_plane.workspaces.git import Git, printable
from vk_schemas.values import Json

_STATUSES = {"A": "added", "D": "deleted"}


async def fork_point(repo: Git, base_branch: str, tip: str, recorded: str) -> str:
    """What to compare the task with. It moves if the base is merged into the task, and stays once the task is."""
    base = await repo.commit_at(f"refs/heads/{base_branch}")
    fork = base and await repo.maybe("merge-base", base, tip)
    return fork if fork and fork != tip else recorded


def _compare(old: str, new: str, path: str | None) -> list[str]:
    return ["-r", "--no-ext-diff", "--no-textconv", old, new, "--", *([f":(literal){path}"] if path else [])]


async def files(repo: Git, old: str, new: str, path: str | None = None) -> list[Json]:
    fields = await repo.names("diff-tree", "--raw", "--numstat", *_compare(old, new, path))
    count = len(fields) // 3  # two fields for each file in the raw format, then one for each in the other
    found = []
    for raw, counted in zip(fields[: 2 * count : 2], fields[2 * count :], strict=True):
        added, removed, name = counted.split("\t", 2)
        size = {"binary": True} if added == "-" else {"additions": int(added), "deletions": int(removed)}
        found.append({"path": printable(name), "status": _STATUSES.get(raw[-1], "modified"), **size})
    return found


async def patch(repo: Git, old: str, new: str, path: str | None, limit: int) -> tuple[str, bool]:
    """The patch, and whether it was cut short."""
    finished = await repo.attempt("diff-tree", "--patch", "--find-renames", *_compare(old, new, path), limit=limit)
    if finished.code != 0 and not finished.truncated:
        raise repo.failure("diff-tree", finished)
    return finished.stdout.decode(errors="replace"), finished.truncated
