"""The one gate: whether an action goes ahead, waits for a person, or is refused. Pure."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from vk_schemas.runner import Permission


@dataclass(frozen=True)
class Bounds:
    """What the policy knows about a run."""

    worktree: PurePosixPath
    private: PurePosixPath
    git_dir: PurePosixPath
    operator_checks: Collection[str]  # the action hashes of the `verify` lines that the operator set


@dataclass(frozen=True)
class Verdict:
    decision: Literal["allow", "ask", "deny"]
    reason: str
    risk: Literal["low", "medium", "high"] = "low"


def judge(request: Permission, bounds: Bounds, *, granted: bool) -> Verdict:
    """Deny beats ask, and ask beats allow. `granted` says that a person has already allowed this very thing."""
    verdict = _by_rule(request, bounds)
    return Verdict("allow", "A person has already allowed this.") if granted and verdict.decision == "ask" else verdict


def _by_rule(request: Permission, bounds: Bounds) -> Verdict:
    action = request["action"]
    paths = [PurePosixPath(path) for path in action["paths"]]
    inside = bool(paths) and all(path.is_relative_to(bounds.worktree) for path in paths)
    match action["kind"]:
        case _ if any(path.is_relative_to(bounds.private) for path in paths):
            return Verdict("deny", "Veritas's private state is closed to agents.")
        case "edit" if any(
            path.is_relative_to(bounds.git_dir) or ".git" in map(str.lower, path.parts) for path in paths
        ):
            return Verdict("deny", "Git's own files are read-only: Veritas makes the commits.")
        case "read" | "edit" if inside:
            return Verdict("allow", "Reads and edits inside the worktree are allowed.")
        case "read":
            return Verdict("ask", "It reads outside the worktree.", "medium")
        case "edit":
            return Verdict("ask", "It writes outside the worktree.", "high")
        case "verify" if request["actionHash"] in bounds.operator_checks:
            return Verdict("allow", "The operator set this verification.")
        case "verify":
            return Verdict(
                "ask", "An assistant set this verification. Approval is remembered for the repository.", "medium"
            )
        case "shell":
            return Verdict("ask", "Commands need approval.", "high")
        case _:
            return Verdict("ask", "Tools that are not known to stay inside the worktree need approval.", "medium")
