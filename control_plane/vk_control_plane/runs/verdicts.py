"""How a run ended, from what its runner said and what git found. Pure."""

from dataclasses import dataclass, field

from vk_control_plane.workspaces.git import listed
from vk_schemas.envelope import CommitPolicy
from vk_schemas.runner import Ending, Outcome
from vk_schemas.values import Json

EVENTS: dict[Ending, str] = {"complete": "run.completed", "failed": "run.failed", "interrupted": "run.interrupted"}


@dataclass(frozen=True)
class Work:
    snapshot: str | None = None
    commit: str | None = None
    changed: list[str] = field(default_factory=list)
    submodule_edits: list[str] = field(default_factory=list)
    altered: list[str] = field(default_factory=list)  # changed during verification, so not what was snapshotted
    copied: list[str] = field(default_factory=list)  # set-up files that the agent committed by force
    leftovers: dict[str, int] = field(default_factory=dict)
    problem: str | None = None


def lost(reason: str) -> Outcome:
    return {"status": "failed", "reason": reason, "summary": "", "gaveUp": False, "snapshot": None, "verification": []}


def judge(
    outcome: Outcome, work: Work, policy: CommitPolicy, *, stop_requested: bool, fault: str | None
) -> tuple[Ending, str | None]:
    """The status and its reason. The first rule that applies decides. `fault` was found while it ran."""
    gave_up = "The agent stopped at a rejected request" if outcome["gaveUp"] else None
    if work.problem:
        return "failed", " ".join(filter(None, [outcome["reason"], work.problem]))
    if stop_requested and outcome["status"] != "complete":
        return "interrupted", "Stopped on request."
    if fault:
        return "failed", "\n".join(filter(None, [fault, outcome["reason"] if outcome["status"] == "failed" else None]))
    if outcome["status"] != "complete":
        return outcome["status"], outcome["reason"]
    if work.submodule_edits:
        return "failed", (
            f"The agent changed files inside a submodule, which this repository's commit cannot hold: "
            f"{listed(work.submodule_edits)}. They are still in the worktree."
        )
    if work.copied:
        return "failed", f"The agent committed {listed(work.copied)}, which set-up copied in. Take that off the branch."
    if work.altered:
        return "failed", (
            f"Files changed during verification, so the commit is not what passed: {listed(work.altered)}. "
            "Use checks that only read, or start the agent again to take the changes in."
        )
    if not work.changed and policy == "required":
        return "failed", "The commit policy is `required`, and the agent changed nothing."
    if not work.changed and gave_up:
        return "failed", f"{gave_up}, having changed nothing."
    return "complete", gave_up and f"{gave_up}, so its work may be unfinished."


def caveat(status: Ending, reason: str | None, result: Json) -> str | None:
    """For checks that have passed on their own, given how the agent's last run ended."""
    if status == "complete" or result["verification"]:
        return None
    return f"The checks pass, but the work may be unfinished. The agent's run was {status}: {reason}"
