"""The journal, as activity for people and as a change feed for programs."""

import json

from pydantic import Field
from sqlalchemy import or_, select

from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Cursor, Name, PageSize, Seconds
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import events, tasks
from vk_schemas import Refusal, limits
from vk_schemas.board import Time
from vk_schemas.values import Json, present

# The journal also has the operator's settings, rules and credentials, which are not an assistant's to read.
_PUBLIC = ("project", "sprint", "type", "column", "template", "chat", "broadcast", "agent", "board")


class GetActivity(Arguments):
    task_id: Name | None = None
    kind: Name | None = Field(None, description="Such as task.updated, or comment for all of its kinds")
    since: Time | None = None
    limit: PageSize = 50
    cursor: Cursor | None = None


@operation("reports", Role.AGENT, "read")
async def get_activity(call: Call, args: GetActivity) -> Reply:
    """What has happened on the board or to one task, newest first."""
    public = or_(events.c.task_id.is_not(None), *(events.c.kind.startswith(f"{subject}.") for subject in _PUBLIC))

    def read(tx: Tx) -> Json:
        query = select(events, tasks.c.title).outerjoin(tasks, tasks.c.id == events.c.task_id)
        query = query.where(journal.outside_runs, public, events.c.number < int(args.cursor or 2**62))
        if args.task_id is not None:
            query = query.where(events.c.task_id == board.find(tx, args.task_id, archived_too=True).id)
        if args.kind:
            query = query.where((events.c.kind + ".").startswith(f"{args.kind}.", autoescape=True))
        if args.since:
            query = query.where(events.c.number > journal.last_before(tx, args.since))
        rows = tx.all(query.order_by(events.c.number.desc()).limit(args.limit + 1))
        activity = [
            present(
                timestamp=r.at,
                type=r.kind,
                actor=r.actor,
                taskId=r.task_id,
                taskTitle=r.title,
                details=json.loads(r.payload),
            )
            for r in rows[: args.limit]
        ]
        return {"activity": activity, "nextCursor": str(rows[args.limit - 1].number) if rows[args.limit :] else None}

    return Reply(await call.read(read))


class GetChanges(Arguments):
    cursor: Cursor | None = Field(None, description="From the last call. With neither this nor `since`, it starts now")
    since: Time | None = None
    wait_seconds: Seconds = 0


@operation("reports", Role.AGENT, "read")
async def get_changes(call: Call, args: GetChanges) -> Reply:
    """The tasks that have changed, as they stand now, and a cursor that misses nothing. It can wait for a change."""
    if args.cursor:
        place = int(args.cursor)
    else:
        place = await call.read(lambda tx: journal.last_before(tx, args.since) if args.since else journal.latest(tx))

    def read(tx: Tx) -> Json:
        nonlocal place
        while True:
            page = journal.after(tx, place, limits.PAGE_ROWS)
            if args.cursor and (place > journal.latest(tx) or any(event.kind == "board.restored" for event in page)):
                raise Refusal("That cursor is not this board's, or is from before a restore. Read the board afresh.")
            if not page or any(event.task_id for event in page):
                break
            place = page[-1].number
        happened: dict[str, dict[str, None]] = {}
        for event in page:
            if event.task_id:
                told = json.loads(event.payload)
                moved = ["task.moved"] * bool(told.keys() & {"status", "shelf"})
                happened.setdefault(event.task_id, {}).update(dict.fromkeys([event.kind, *moved]))
        query = select(*tasks.c["id", "status", "shelf", "revision", "updated"]).where(tasks.c.id.in_(happened))
        changes = [present(**row._asdict(), events=list(happened[row.id])) for row in tx.all(query.order_by("updated"))]
        cursor = page[-1].number if page else place
        return {"changes": changes, "cursor": str(cursor), "hasMore": cursor < journal.latest(tx)}

    return Reply(await call.plane.store.watch(journal.BOARD, read, lambda feed: feed["changes"], args.wait_seconds))
