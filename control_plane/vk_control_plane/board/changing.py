"""Changing a task under the board's rules: the gates before a move, and the hooks after it."""

import json

from sqlalchemy import func, select

from vk_control_plane import settings
from vk_control_plane.board import claims, gates, notes, notifications, readiness, timers
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.settings import Settings
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal
from vk_schemas.text import clip
from vk_schemas.values import now, present

_RESTORABLE_SECONDS = 30 * 24 * 3600
_REASON_CHARS = 500
_TELEMETRY = {"in-progress": "run.started", "done": "run.completed"}
_NEWS = {"done": "task_done", "blocked": "error"}
# Success is for a person to review: only a merge means done.
_AFTER_RUN = {"complete": "in-progress", "failed": "blocked", "interrupted": "in-progress"}
_RUN_NEWS = {"complete": "needs_review", "failed": "agent_failed"}


def check(tx: Tx, task: Task, agent: str | None = None) -> list[str]:
    """Refuse unless the task may have the status that it has here. Returns the gates' warnings."""
    if task.status in ("in-progress", "done"):
        readiness.refuse_if_held(task)
    rules = settings.current(tx)
    match task.status:
        case "in-progress":
            objections = list(gates.to_work(task, agent, rules))
        case "blocked":
            objections = list(gates.to_block(task, rules))
        case "done":
            summarised = rules.closing_comments and _is_summarised(tx, task)
            history = gates.History(summarised, rules.retrospective != "off" and _was_blocked(tx, task))
            objections = list(gates.to_finish(task, history, rules))
        case _:
            objections = []
    if blocking := [str(objection) for objection in objections if objection.blocks]:
        raise Refusal("\n".join([f"{task.id} cannot be {task.status} yet.", *blocking]))
    return [f"Warning for {task.id}, from {objection}" for objection in objections]


def _is_summarised(tx: Tx, task: Task) -> bool:
    said = tables.notes.c
    long_enough = func.length(func.trim(said.text)) >= gates.SUMMARY_CHARS
    return bool(notes.matching(tx, said.task_id == task.id, said.kind == "comment", long_enough, limit=1))


def _was_blocked(tx: Tx, task: Task) -> bool:
    story = select(tables.events.c.payload).where(journal.outside_runs, tables.events.c.task_id == task.id)
    return any(json.loads(row.payload).get("status") == "blocked" for row in tx.all(story))


def request(
    tx: Tx, before: Task, after: Task, kind: str = "task.updated", agent: str | None = None
) -> tuple[Task, list[str]]:
    """A change that somebody asks for, which a gate may refuse or warn of."""
    warnings = check(tx, after, agent) if after.status != before.status else []
    for warning in warnings:
        journal.record(tx, "gate.warned", {"warning": warning}, after.id)
    return apply(tx, before, after, kind, **present(agent=agent)), warnings


def apply(tx: Tx, before: Task, after: Task, kind: str = "task.updated", **told: object) -> Task:
    """A change that no gate can refuse: it has passed them, or reports what has already happened."""
    rules, moved = settings.current(tx), after.status != before.status
    if moved:
        after = _moved(tx, after, rules)
    if (moved and after.status != "in-progress") or after.shelf != before.shelf:
        after = _let_go(after)
    after = board.save(tx, before, after, kind, **told)
    for agent in set(after.agents).difference(before.agents):
        message = f"{after.title} ({after.id}) is assigned to you."
        notifications.send(tx, "assignment", "Assignment", message, after, to=agent)
    if moved:
        _report(tx, after, rules, kind)
    return after


def _moved(tx: Tx, task: Task, rules: Settings) -> Task:
    if task.status != "blocked":
        task = task.having(blockedReason=None)
    if rules.auto_time_tracking or rules.time_tracking:
        task = timers.started(task) if task.status == "in-progress" else timers.stopped(task)
    if rules.auto_archive and task.status == "done" and not task.shelf and not board.active_attempt(tx, task.id):
        task = shelved(task, "archived", tx.actor)
    return task


def _let_go(task: Task) -> Task:
    """Whoever was working on it no longer is."""
    if task.automation == "running":
        task = task.having(attempt={**task.details["attempt"], "status": "failed", "ended": now()})
    return task.having(claim=None)


def _report(tx: Tx, task: Task, rules: Settings, kind: str) -> None:
    if rules.auto_telemetry and task.status in _TELEMETRY:
        seconds = task.details.get("timeTracking", {}).get("totalSeconds")
        journal.record(tx, f"telemetry.{_TELEMETRY[task.status]}", present(trackedSeconds=seconds), task.id)
    if kind.startswith("task.run_"):  # a run has its own words for it
        return
    if rules.squad_chat:
        _say(tx, task, "agent.status", f"is now {task.status}")
    if rules.notification and task.status in _NEWS:
        notifications.announce(tx, _NEWS[task.status], task, "" if task.status == "done" else task.revision)


def _say(tx: Tx, task: Task, event: str, what: str) -> None:
    notes.post(tx, "chat", "system", f"{task.id} {what}.", system=True, event=event, taskTitle=task.title)


def shelved(task: Task, shelf: str | None, actor: str) -> Task:
    task = task._replace(shelf=shelf).having(archivedAt=None, deletedAt=None, deletedBy=None, purgeAfter=None)
    if shelf == "deleted":
        task = task.having(deletedAt=now(), deletedBy=actor, purgeAfter=now(_RESTORABLE_SECONDS))
    elif shelf == "archived":
        task = task.having(archivedAt=now())
    return timers.stopped(task) if shelf else task


def blocked(task: Task, note: str, category: str = "technical-snag") -> Task:
    return task._replace(status="blocked").having(blockedReason={"category": category, "note": note})


def run_began(tx: Tx, before: Task, after: Task, agent: str, attempt_id: str) -> None:
    task = apply(
        tx, before, after._replace(status="in-progress"), "task.run_started", agent=agent, attemptId=attempt_id
    )
    if settings.current(tx).squad_chat:
        _say(tx, task, "agent.spawned", f"was taken up by {agent}")


def run_ended(tx: Tx, task: Task, agent: str, attempt_id: str, outcome: str, reason: str | None) -> None:
    """A claim ends with its run. If the run was stopped, the task can be claimed again."""
    after = (claims.lapsed(task) if outcome == "interrupted" else task.having(claim=None))._replace(
        status=_AFTER_RUN[outcome]
    )
    if after.status == "blocked":
        after = blocked(after, clip(reason or "Its run failed.", _REASON_CHARS))
    task, rules = (
        apply(tx, task, after, "task.run_ended", agent=agent, attemptId=attempt_id, outcome=outcome),
        settings.current(tx),
    )
    if rules.squad_chat:
        _say(tx, task, "agent.completed" if outcome == "complete" else "agent.failed", f"ended as {outcome} ({agent})")
    if rules.notification:
        announce_run(tx, task, attempt_id, outcome)


def announce_run(tx: Tx, task: Task, attempt_id: str, outcome: str) -> bool:
    """If the task still stands where that attempt left it."""
    current = outcome in _RUN_NEWS and task.status == _AFTER_RUN[outcome]
    return current and notifications.announce(tx, _RUN_NEWS[outcome], task, attempt_id)
