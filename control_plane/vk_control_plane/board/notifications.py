"""Notifications: each waits for one recipient, until it has been delivered."""

import time

from sqlalchemy import delete, insert, select

from vk_control_plane import settings
from vk_control_plane.board.tasks import Task
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import notifications
from vk_schemas.values import Json, now, present, random_id

ANYONE = "system"  # the recipient of those addressed to no agent

_NEWS = {
    "task_done": "Task done",
    "agent_failed": "Agent failed",
    "needs_review": "Ready for review",
    "high_priority": "High priority, and not started",
    "error": "Blocked",
}


def store(tx: Tx, document: Json) -> None:
    cause = None if exists(tx, "cause", key := document.get("dedupeKey", "")) else key or None
    kept = {name: value for name, value in document.items() if name != "delivered"}
    state = {"recipient": kept.get("targetAgent", ANYONE).casefold(), "delivered": document.get("delivered", False)}
    tx.run(insert(notifications), id=kept["id"], cause=cause, document=kept, **state)


def exists(tx: Tx, column: str, value: str) -> bool:
    return tx.first(select(notifications.c.number).where(notifications.c[column] == value)) is not None


def create(
    tx: Tx,
    kind: str,
    title: str,
    message: str,
    task: Task | None = None,
    *,
    to: str | None = None,
    sender: str | None = None,
    cause: str | None = None,
    **more: object,
) -> Json:
    while exists(tx, "id", notification_id := f"notif_{time.time_ns() // 10**6}_{random_id(4).lower()}"):
        pass
    about = {"taskId": task.id, "taskTitle": task.title, "project": task.project} if task else {}
    people = {"targetAgent": to or ANYONE, "fromAgent": sender or ANYONE}
    document = present(
        id=notification_id, type=kind, title=title, content=message, dedupeKey=cause, **about, **people, **more
    )
    store(tx, document := {**document, "createdAt": now(), "delivered": False})
    journal.record(tx, "notification.created", {"id": notification_id, "type": kind, **people})
    return document


def send(
    tx: Tx, kind: str, title: str, message: str, task: Task | None, *, cause: str | None = None, **more: str | None
) -> bool:
    """One that Veritas makes by itself, unless its kind is muted or its cause has been told."""
    if kind in settings.current(tx).muted or (cause and exists(tx, "cause", cause)):
        return False
    return bool(create(tx, kind, title, message, task, cause=cause, **more))


def withdraw(tx: Tx, start: str) -> None:
    """Those whose cause starts with this and a colon."""
    tx.run(delete(notifications).where(notifications.c.cause.between(f"{start}:", f"{start};")))


def announce(tx: Tx, kind: str, task: Task, occasion: object = "") -> bool:
    """Tell what has become of a task, once for each occasion."""
    why = task.details.get("blockedReason", {}).get("note")
    message = f"{_NEWS[kind]}: {task.title} ({task.id})" + (f"\n{why}" if why else "")
    return send(tx, kind, _NEWS[kind], message, task, cause=f"{kind}:{task.id}:{occasion}")
