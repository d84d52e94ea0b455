"""What a task must have before it may move. Every gate is off until the operator turns it on. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass

from vk_control_plane.board.tasks import Task
from vk_control_plane.settings import Settings
from vk_schemas.text import one_line

SUMMARY_CHARS = 20
_REVIEWED_MODES = ("strategy", "eng-review", "paranoid-review")


@dataclass(frozen=True)
class History:
    """What the gates ask about that is not in the task itself."""

    summarised: bool = False  # a comment is long enough to be its summary
    was_blocked: bool = False


@dataclass(frozen=True)
class Objection:
    gate: str  # its setting
    remedy: str
    blocks: bool = True

    def __str__(self) -> str:
        return f"{self.gate}: {self.remedy}"


def only_delegates(agent: str, rules: Settings) -> bool:
    return rules.orchestrator_delegation and agent.casefold() == rules.orchestrator.casefold()


def to_work(task: Task, agent: str | None, rules: Settings) -> Iterator[Objection]:
    """`agent` is whoever is taking it up."""
    if rules.assignee_required and not (agent or task.agents):
        yield Objection("hooks.assignee-required", "assign it first (`vk update --agent`).")
    workers = [agent] if agent else task.agents
    if task.type == "code" and workers and all(only_delegates(name, rules) for name in workers):
        remedy = f"{one_line(rules.orchestrator)} is the orchestrator, and must hand code tasks to another agent."
        yield Objection("enforcement.orchestratorDelegation", remedy)


def to_block(task: Task, rules: Settings) -> Iterator[Objection]:
    if rules.blocked_reason and not task.details.get("blockedReason"):
        yield Objection("hooks.blocked-reason", "say why (`vk block ID REASON`).")


def to_finish(task: Task, history: History, rules: Settings) -> Iterator[Objection]:
    details = task.details
    if rules.review_gate and task.type == "code" and details.get("reviewScores") != [10] * 4:
        yield Objection("enforcement.reviewGate", "all four review scores must be 10 (`vk update --scores`).")
    summaries = [review.get("content", "") for review in details.get("reviewComments", [])]
    summaries += [deliverable.get("description", "") for deliverable in details.get("deliverables", [])]
    summaries.append(details.get("automation", {}).get("result") or "")
    if rules.closing_comments and not (history.summarised or any(len(s.strip()) >= SUMMARY_CHARS for s in summaries)):
        remedy = f"comment on what was delivered, in at least {SUMMARY_CHARS} characters (`vk done ID SUMMARY`)."
        yield Objection("enforcement.closingComments", remedy)
    if rules.subtask_gate and (left := sum(not item.get("completed") for item in details.get("subtasks", []))):
        yield Objection("hooks.subtask-gate", f"{left} subtask(s) are open (`vk subtask done`).")
    steps = details.get("verificationSteps", [])
    if rules.done_checklist and (left := sum(not step.get("checked") for step in steps)):
        yield Objection("hooks.done-checklist", f"{left} verification step(s) are unchecked (`vk step done`).")

    held = {ceremony.get("kind") for ceremony in details.get("ceremonies", [])}
    risky = len(task.agents) > 1 or task.priority == "critical" or details.get("runMode") in _REVIEWED_MODES
    for gate, mode, kind, due in (
        ("enforcement.ceremonyDesignReview", rules.design_review, "design-review", risky),
        ("enforcement.ceremonyFailureRetrospective", rules.retrospective, "retrospective", history.was_blocked),
    ):
        if mode != "off" and due and kind not in held:
            yield Objection(gate, f"record its {kind} (`vk ceremony ID {kind} SUMMARY`).", mode == "block")
