"""The one gate, for catalog calls and for what an agent asks about. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from vk_control_plane.policy import matching
from vk_schemas.runner import Action
from vk_schemas.tools import Rule, Ruling

Risk = Literal["low", "medium", "high"]

_NOWHERE = PurePosixPath("/dev/null")
_STRICTEST_FIRST: dict[Ruling, str] = {"deny": "denies it", "approval": "asks for approval", "allow": "allows it"}


@dataclass(frozen=True)
class Bounds:
    """What the policy knows about a run."""

    rules: Sequence[Rule] = ()
    worktree: PurePosixPath = _NOWHERE
    private: PurePosixPath = _NOWHERE
    git_dir: PurePosixPath = _NOWHERE
    operator_checks: Collection[str] = ()  # the action hashes of the `verify` lines that the operator set
    home: str = "~"


@dataclass(frozen=True)
class Verdict:
    decision: Ruling
    reason: str
    risk: Risk = "low"
    rule: str | None = None  # None where no rule decided it


def judge(action: Action, bounds: Bounds, *, action_hash: str = "", granted: bool = False) -> Verdict:
    """Deny beats approval, and approval beats allow. `granted` says that a person has already allowed this."""
    verdict = _fixed(action, bounds, action_hash)
    if verdict is None:
        verdict = _by_default(action, bounds)
        verdict = _by_rule(action, bounds, verdict.risk) or verdict
    if granted and verdict.decision == "approval":
        return Verdict("allow", "A person has already allowed this.")
    return verdict


def _fixed(action: Action, bounds: Bounds, action_hash: str) -> Verdict | None:
    """What no rule changes."""
    paths = [PurePosixPath(path) for path in action["paths"]]
    match action["kind"]:
        case _ if any(path.is_relative_to(bounds.private) for path in paths):
            return Verdict("deny", "Veritas's private state is closed to agents.")
        case "edit" if any(
            path.is_relative_to(bounds.git_dir) or ".git" in map(str.lower, path.parts) for path in paths
        ):
            return Verdict("deny", "Git's own files are read-only: Veritas makes the commits.")
        case "verify" if action_hash in bounds.operator_checks:
            return Verdict("allow", "The operator set this verification.")
        case "question":
            return Verdict("approval", "Only a person can answer.")
    return None


def _by_rule(action: Action, bounds: Bounds, risk: Risk) -> Verdict | None:
    applying = [rule for rule in bounds.rules if matching.applies(rule, action, bounds.worktree, bounds.home)]
    for decision, verb in _STRICTEST_FIRST.items():
        for rule in applying:
            if rule.decision == decision:
                return Verdict(decision, rule.reason or f"The rule {rule.id} {verb}.", risk, rule.id)
    return None


def _by_default(action: Action, bounds: Bounds) -> Verdict:
    inside = action["paths"] and all(PurePosixPath(path).is_relative_to(bounds.worktree) for path in action["paths"])
    match action["kind"]:
        case "catalog" if action.get("readOnly"):
            return Verdict("allow", "The tool is marked read-only.")
        case "catalog":
            return Verdict("approval", "The tool is not marked read-only.", "high")
        case "read" | "edit" if inside:
            return Verdict("allow", "Reads and edits inside the worktree are allowed.")
        case "read":
            return Verdict("approval", "It reads outside the worktree.", "medium")
        case "edit":
            return Verdict("approval", "It writes outside the worktree.", "high")
        case "verify":
            remembered = "An assistant set this verification. Approval is remembered for the repository."
            return Verdict("approval", remembered, "medium")
        case "shell":
            return Verdict("approval", "Commands need approval.", "high")
        case _:
            return Verdict("approval", "Tools that are not known to stay inside the worktree need approval.", "medium")
