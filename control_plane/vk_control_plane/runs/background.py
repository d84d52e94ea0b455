"""The brief: what has happened on a task that its next agent has not been told."""

from itertools import takewhile

from sqlalchemy import select

from vk_control_plane.board import checkpoints, notes
from vk_control_plane.board.tasks import Task
from vk_control_plane.runs import attempts
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import orders
from vk_schemas.envelope import Subject, TaskEnvelope
from vk_schemas.text import clip

_ATTEMPTS, _OLDEST = 12, 100  # those told in full, and those of which only the request is told
_COMMENTS = 20
_OBSERVATIONS, _OBSERVATIONS_RANKED = 20, 1000
_MESSAGE_CHARS = 8000
_CHECKLISTS = (("subtasks", "Subtask", "title", "completed"), ("verificationSteps", "Check", "description", "checked"))


def subject_of(tx: Tx, task: Task) -> Subject:
    """What the task itself has to tell its agent."""
    details = task.details
    criteria = [
        f"[{'x' if item.get(flag) else ' '}] {label} {place}: {item.get(text, '')}"
        + "".join(f"\n  - {criterion}" for criterion in item.get("acceptanceCriteria", []))
        for field, label, text, flag in _CHECKLISTS
        for place, item in enumerate(details.get(field, []), 1)
    ]
    observed = notes.latest(tx, task.id, "observation", _OBSERVATIONS_RANKED)
    weightiest = sorted(observed, key=lambda note: (note.details.get("score", 0), note.number))[-_OBSERVATIONS:]
    saved = checkpoints.live(task)
    return Subject(
        id=task.id,
        title=task.title,
        objective=task.description,
        instructions={},
        acceptance_criteria=criteria,
        memory=[f"{note.details.get('type', 'context')}: {note.text}" for note in sorted(weightiest)],
        checkpoint=saved and {name: saved.get(name) for name in ("step", "state")},
        files=[item["originalName"] for item in details.get("attachments", []) if "originalName" in item],
    )


def for_opening(tx: Tx, task_id: str, opening: Opening) -> tuple[TaskEnvelope | None, str | None, str | None]:
    """What the agent knows, what has happened since, and all that has happened, in case it knows nothing after all."""
    continued = opening.parent_id if opening.continues else None
    while continued and attempts.intent_of(source := attempts.get(tx, continued)) == "compact":
        continued = source.parent_id  # since it was told nothing
    known = _understood(tx, continued) if continued else None
    history = _brief(tx, task_id, None) if opening.or_afresh else None
    return known, _brief(tx, task_id, continued), history


def _understood(tx: Tx, attempt_id: str) -> TaskEnvelope | None:
    """What an attempt's agent is sure to remember. Some forget a turn that was cut short, prompt and all."""
    attempt = attempts.get(tx, attempt_id)
    finished = attempt.status == "complete" or attempt.result["verification"]
    return attempts.envelope_of(tx, attempt_id) if finished else None


def _brief(tx: Tx, task_id: str, continued_id: str | None) -> str | None:
    """`continued_id` is the attempt whose conversation goes on."""
    if not (history := attempts.on_the_work(tx, task_id)):
        return "\n\n".join(_comments(tx, task_id, None)) or None
    unseen = list(takewhile(lambda attempt: attempt.id != continued_id, history))
    continued = history[len(unseen)] if continued_id else None
    if continued_id and not _understood(tx, continued_id):
        unseen.append(history[len(unseen)])
    parts = [f"{len(unseen) - _OLDEST} earlier attempts are left out."] * (len(unseen) > _OLDEST)
    asked = (attempts.envelope_of(tx, attempt.id).message for attempt in reversed(unseen[_ATTEMPTS:_OLDEST]))
    parts += [f"An earlier attempt was told:\n{clip(text, _MESSAGE_CHARS // 8)}" for text in asked if text]
    parts += [_recap(tx, attempt) for attempt in reversed(unseen[:_ATTEMPTS])]
    last = history[0]
    if not unseen and last.status != "complete":
        parts.append(f"Your last turn ended as {last.status}. {last.reason or ''}".strip())
    failed = [check for check in last.result["verification"] if not check["passed"]]
    parts += [f"Output of `{check['command']}`:\n{check['output']}" for check in failed]
    if unseen and last.result["changedFiles"]:
        parts.append(f"The worktree already has changes to: {', '.join(last.result['changedFiles'])}")
    return "\n\n".join(parts + _comments(tx, task_id, continued)) or None


def _comments(tx: Tx, task_id: str, continued: AnyRow | None) -> list[str]:
    """That attempt was told of those from before it began, and knows its own."""

    def is_known(note: notes.Note) -> bool:
        if not continued:
            return False
        return bool(
            note.created < continued.started or (note.author == continued.agent and note.created <= continued.ended)
        )

    recent = [note for note in notes.latest(tx, task_id, "comment", _COMMENTS) if not is_known(note)]
    return [f"Comment by {note.author}:\n{clip(note.text, _MESSAGE_CHARS)}" for note in recent]


def _recap(tx: Tx, attempt: AnyRow) -> str:
    checks_only = attempts.intent_of(attempt) == "verify"
    what = "Verification alone" if checks_only else f"An attempt by {attempt.agent}"
    parts = [f"### {what}", f"It ended as {attempt.status}. {attempt.reason or ''}".strip()]
    steered = select(orders.c.text).where(
        orders.c.attempt_id == attempt.id, orders.c.action == "steer", orders.c.delivered
    )
    said = [attempts.envelope_of(tx, attempt.id).message, *(row.text for row in tx.all(steered.order_by("number")))]
    parts += [f"It was told:\n{clip(text, _MESSAGE_CHARS)}" for text in said if text]
    if attempt.result["summary"] and not checks_only:
        parts.append(f"Its summary:\n{attempt.result['summary']}")
    return "\n\n".join(parts)
