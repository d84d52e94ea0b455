"""Finding a task's attempts."""

from collections.abc import Iterable, Sequence

from sqlalchemy import bindparam, select, update

from vk_control_plane.board import tasks as board
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import attempts, launches
from vk_schemas import Refusal
from vk_schemas.envelope import TaskEnvelope
from vk_schemas.text import one_line
from vk_schemas.values import Json, now

_BY_ID = select(attempts).where(attempts.c.id == bindparam("attempt"))
_LATEST = select(attempts).where(attempts.c.task_id == bindparam("task")).order_by(attempts.c.number.desc()).limit(1)


def get(tx: Tx, attempt_id: str) -> AnyRow:
    return tx.one(_BY_ID, attempt=attempt_id)


def latest(tx: Tx, task_id: str) -> AnyRow | None:
    return tx.first(_LATEST, task=task_id)


def find(tx: Tx, task_reference: str, attempt_id: str | None = None) -> AnyRow:
    """The named attempt of a task, or else its latest, passing over compactions that have ended."""
    task = board.find(tx, task_reference, archived_too=True)
    attempt = latest(tx, task.id) if attempt_id is None else tx.first(_BY_ID, attempt=attempt_id)
    if attempt and attempt_id is None and attempt.ended and intent_of(attempt) == "compact":
        return on_the_work(tx, task.id)[0]
    if attempt and attempt.task_id == task.id:
        return attempt
    if attempt_id is None:
        raise Refusal(f"No agent has run on {task.id} yet. Start one with start_agent, or `vk start`.")
    raise Refusal(f"{task.id} has no attempt `{one_line(attempt_id)}`. get_task lists its attempts.")


def envelope_of(tx: Tx, attempt_id: str) -> TaskEnvelope:
    return TaskEnvelope.model_validate(
        tx.one(select(launches.c.envelope).where(launches.c.attempt_id == attempt_id))[0]
    )


def runtime_of(tx: Tx, attempt_id: str) -> Json | None:
    runtime: Json | None = tx.one(select(launches.c.runtime).where(launches.c.attempt_id == attempt_id))[0]
    return runtime


def newest_first(tx: Tx, task_id: str) -> Sequence[AnyRow]:
    return tx.all(select(attempts).where(attempts.c.task_id == task_id).order_by(attempts.c.number.desc()))


def intent_of(attempt: AnyRow) -> str:
    return str((attempt.conversation or {}).get("intent", "fresh"))


def on_the_work(tx: Tx, task_id: str) -> list[AnyRow]:
    """Newest first, without the compactions, which say nothing of the files."""
    return [attempt for attempt in newest_first(tx, task_id) if intent_of(attempt) != "compact"]


def last_with_agent(tx: Tx, task_id: str) -> AnyRow:
    return next(attempt for attempt in on_the_work(tx, task_id) if intent_of(attempt) != "verify")


def in_conversation(tx: Tx, attempt: AnyRow) -> list[AnyRow]:
    """The attempts that share its conversation, newest first."""

    def identity(row: AnyRow) -> object:
        record = row.conversation or {}
        resumed = record["parentConversationId"] if record.get("mode") == "resume" else None
        return record.get("conversationId") or resumed or row.id

    return [row for row in newest_first(tx, attempt.task_id) if identity(row) == identity(attempt)]


def end_of_conversation(tx: Tx, attempt: AnyRow) -> AnyRow:
    """The last of those that reached the agent, or is on its way there."""
    same = in_conversation(tx, attempt)
    return next((row for row in same if not row.ended or "conversationId" in (row.conversation or {})), attempt)


def started_by(tx: Tx, request_key: str) -> AnyRow | None:
    return tx.first(select(attempts).where(attempts.c.request_key == request_key))


def end_conversations(tx: Tx, which: Iterable[AnyRow], state: str) -> None:
    for attempt in which:
        if attempt.conversation and attempt.conversation["state"] not in ("archived", state):
            ended = {**attempt.conversation, "state": state, f"{state}At": (at := now()), "updatedAt": at}
            tx.run(update(attempts).where(attempts.c.id == attempt.id).values(conversation=ended))


def exists(tx: Tx, attempt_id: str) -> bool:
    return tx.first(_BY_ID, attempt=attempt_id) is not None
