"""The operations on notifications."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import func, select, update

from vk_control_plane.board import changing, notifications
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Label, Lenient, Name, PageSize, Title, has_text
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas import limits
from vk_schemas.values import Json, now

_KINDS: list[Any] = [
    "info",
    "error",
    "milestone",
    "high_priority",
    "agent_complete",
    "agent_failed",
    "needs_review",
    "task_done",
]
_AT_ONCE = 100
_EVENTS_AT_ONCE = 500
_NEWS_SECONDS = 7 * 24 * 3600
_MARK = "notifications"
_stored = tables.notifications.c


class CreateNotification(Lenient):
    type: Annotated[Label, Field(json_schema_extra={"enum": _KINDS})]
    title: Title
    message: Annotated[str, Field(max_length=5 * limits.NOTE_CHARS), AfterValidator(has_text)]
    task_id: Name | None = None
    agent: Label | None = Field(None, description="Whom it is for")


@operation("board", Role.AGENT, "write")
async def create_notification(call: Call, args: CreateNotification) -> Reply:
    """Queue a notification, which get_pending_notifications delivers."""

    def write(tx: Tx) -> Json:
        task = board.find(tx, args.task_id, archived_too=True) if args.task_id else None
        return notifications.create(tx, args.type, args.title, args.message, task, to=args.agent)

    made = await call.write(write)
    return Reply(made, f"Notification created: {made['id']}")


class GetPending(Lenient):
    agent: Label = Field(notifications.ANYONE, description="For its mentions and assignments")
    peek: SkipJsonSchema[bool] = False


@operation("board", Role.AGENT, "write")
async def get_pending_notifications(call: Call, args: GetPending) -> Reply:
    """Take the notifications that are waiting, newest first. Each is delivered once."""
    pending = _stored.recipient == args.agent.casefold(), _stored.delivered.is_(False)

    def write(tx: Tx) -> Reply:
        rows = tx.all(select(tables.notifications).where(*pending).order_by(_stored.number.desc()).limit(_AT_ONCE))
        left = tx.one(select(func.count()).where(*pending))[0] - len(rows)
        if rows and not args.peek:
            tx.run(
                update(tables.notifications).where(*pending, _stored.number >= rows[-1].number).values(delivered=True)
            )
        shown = [row.document for row in rows]
        messages = [{**item, "text": item["content"], "timestamp": item["createdAt"]} for item in shown]
        text = "\n\n---\n\n".join(item["content"] for item in shown) or "No pending notifications"
        return Reply({"count": len(rows), "messages": messages}, text, [f"{left} more are waiting."] * bool(left))

    return await call.write(write)


class ListNotifications(Arguments):
    agent: Label | None = None
    undelivered: bool = False
    limit: PageSize = 50


@operation("team", Role.AGENT, "read")
async def list_notifications(call: Call, args: ListNotifications) -> Reply:
    """List notifications, newest first, with whom each is for and whether it was delivered. It delivers none."""
    query = select(tables.notifications).order_by(_stored.number.desc()).limit(args.limit)
    if args.agent:
        query = query.where(_stored.recipient == args.agent.casefold())
    if args.undelivered:
        query = query.where(_stored.delivered.is_(False))
    return Reply([{**row.document, "delivered": row.delivered} for row in await call.read(lambda tx: tx.all(query))])


def _announce(tx: Tx, task: Task, happened: Json) -> bool:
    """`happened` is an event that may since have been overtaken."""
    if "outcome" in happened:
        return changing.announce_run(tx, task, happened["attemptId"], happened["outcome"])
    if task.status == "done" == happened.get("status"):
        return notifications.announce(tx, "task_done", task)
    if task.automation == "failed" and task.status == "blocked":
        return notifications.announce(tx, "agent_failed", task, task.details["attempt"].get("id"))
    urgent = task.status == "todo" and task.priority in ("high", "critical")
    return urgent and notifications.announce(tx, "high_priority", task)


def _scan(tx: Tx) -> int | None:
    """How many notifications the next events of the journal gave, or None if there are none."""
    if not (events := journal.after(tx, documents.get(tx, tables.marks, _MARK) or 0, _EVENTS_AT_ONCE)):
        return None
    documents.put(tx, tables.marks, _MARK, events[-1].number)
    created, recently = 0, now(-_NEWS_SECONDS)
    for event in events:
        happened = json.loads(event.payload)
        is_news = happened.keys() & {"status", "priority", "outcome"} and happened.get("updated", event.at) > recently
        if is_news and event.task_id and (task := board.exactly(tx, event.task_id)) and task.shelf != "deleted":
            created += (not task.shelf or task.status == "done") and _announce(tx, task, happened)
    return created


@operation("board", Role.AGENT, "idempotent")
async def check_notifications(call: Call, args: Lenient) -> Reply:
    """Queue a notification for each task that is newly done, failed, ready for review, or urgent and not started."""
    created = 0
    while (more := await call.write(_scan)) is not None:
        created += more
    checked = await call.read(lambda tx: tx.one(select(func.sum(tables.tallies.c.tasks)))[0] or 0)
    return Reply(
        {"checked": checked, "created": created}, f"Checked {checked} tasks. Created {created} new notifications."
    )
