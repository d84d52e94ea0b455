"""How the board stands: a summary, a digest for an agent's memory, and a day's standup."""

import json
from datetime import date, datetime, time, timedelta, timezone
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from sqlalchemy import bindparam, func, select

from vk_control_plane.board import lists, readiness, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Lenient, Name
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.reports import wording
from vk_control_plane.store import journal
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import events, tallies, tasks
from vk_schemas.values import Json, now, present, stamp

_SHOWN = 50
_UPCOMING = 5
_WEEK = timedelta(days=7)
_URGENT = ("id", "title", "status", "project")
_COUNTS = Prepared(
    select(tallies.c.project, tallies.c.status, func.sum(tallies.c.tasks))
    .where(tallies.c.tasks > 0)
    .group_by(tallies.c.status, tallies.c.project)
)
_OF_PRIORITY = Prepared(
    select(*tasks.c[_URGENT])
    .where(board.unfinished, tasks.c.priority == bindparam("level"))
    .order_by(tasks.c.number.desc())
    .limit(_SHOWN + 1)
)


def _summary(tx: Tx) -> Json:
    """`highPriority` has one more than is shown, if there are more."""
    by_status = {column["id"]: 0 for column in lists.COLUMNS.every(tx)}
    by_project: dict[str, dict[str, int]] = {}
    owner = lists.PROJECTS.owners(tx)
    for project, status, count in tx.send(_COUNTS, {}):
        by_status[status] = by_status.get(status, 0) + count
        counts = by_project.setdefault(owner(project) or "unassigned", {"total": 0, "done": 0, "inProgress": 0})
        counts["total"] += count
        if name := {"done": "done", "in-progress": "inProgress"}.get(status):
            counts[name] += count
    rows = [row for level in ("critical", "high") for row in tx.send(_OF_PRIORITY, {"level": level})]
    urgent = [{name: value for name, value in zip(_URGENT, row, strict=True) if value is not None} for row in rows]
    return {"total": sum(by_status.values()), "byStatus": by_status, "byProject": by_project, "highPriority": urgent}


@operation("board", Role.AGENT, "read")
async def get_summary(call: Call, args: Lenient) -> Reply:
    """Count the tasks by status and project, and list the unfinished ones of high priority."""
    summary = await call.read(_summary)
    more = [f"`highPriority` has the newest {_SHOWN}; there are more."] * (len(summary["highPriority"]) > _SHOWN)
    del summary["highPriority"][_SHOWN:]
    return Reply(summary, notes=more)


def _finished(tx: Tx, start: str, end: str = "9") -> dict[str, str]:
    """When each task that became done in this time, and still is, did so. An import says when for itself."""
    moves = select(events.c.task_id, events.c.at, events.c.payload).join(tasks, tasks.c.id == events.c.task_id)
    moves = moves.where(journal.outside_runs, events.c.number > journal.last_before(tx, start))
    moves = moves.where(
        events.c.payload.contains('"status":"done"'), tasks.c.status == "done", tasks.c.updated >= start
    )
    rows = tx.all(moves.where(tasks.c.shelf.is_distinct_from("deleted")).order_by(events.c.number))
    last = {row.task_id: json.loads(row.payload).get("updated", row.at) for row in rows}
    return {task_id: at for task_id, at in last.items() if start <= at < end}


def _latest(tx: Tx, finished: dict[str, str]) -> list[Task]:
    newest = sorted(finished, key=finished.__getitem__)[-_SHOWN:]
    return sorted(board.matching(tx, tasks.c.id.in_(newest)), key=lambda task: finished[task.id], reverse=True)


def _labels(tx: Tx) -> dict[str, str]:
    return {project["id"]: project["label"] for project in lists.PROJECTS.every(tx)}


class GetMemorySummary(Lenient):
    hours: Annotated[float, Field(gt=0, le=10**6)] = 24


@operation("board", Role.AGENT, "read")
async def get_memory_summary(call: Call, args: GetMemorySummary) -> Reply:
    """Markdown for an agent's memory: what was lately completed, what is urgent, and each project's progress."""

    def read(tx: Tx) -> Reply:
        finished, summary = _finished(tx, now(-3600 * args.hours)), _summary(tx)
        active = tasks.c.status.in_(("in-progress", "blocked")), tasks.c.priority.in_(("high", "critical"))
        digest = {
            "completed": list(map(views.brief, _latest(tx, finished))),
            "completedCount": len(finished),
            "highPriority": list(map(views.brief, board.matching(tx, board.unfinished, *active, limit=_SHOWN))),
            "byProject": summary["byProject"],
        }
        markdown = wording.memory(digest)
        return Reply({**digest, "markdown": markdown}, markdown)

    return await call.read(read)


def _is_a_day(day: str) -> str:
    if not 1970 < date.fromisoformat(day).year < 9999:
        raise ValueError("the year is out of range")
    return day


class GetStandup(Arguments):
    date: Annotated[Name, AfterValidator(_is_a_day)] | None = Field(None, description="YYYY-MM-DD. Default: today")
    utc_offset_minutes: Annotated[int, Field(gt=-1440, lt=1440)] | None = Field(None, description="Default: local")
    format: Literal["markdown", "text", "json"] = "markdown"


@operation("reports", Role.AGENT, "read")
async def get_standup(call: Call, args: GetStandup) -> Reply:
    """What was completed on a day, and what is now in progress, blocked and next."""
    zone = None if args.utc_offset_minutes is None else timezone(timedelta(minutes=args.utc_offset_minutes))
    day = date.fromisoformat(args.date) if args.date else datetime.now(zone).date()
    start, end = (datetime.combine(day + timedelta(days), time(), zone) for days in (0, 1))

    def read(tx: Tx) -> Json:
        week, labels = _finished(tx, stamp(end - _WEEK), stamp(end)), _labels(tx)
        today = {task_id: at for task_id, at in week.items() if at >= stamp(start)}
        counts = _summary(tx)["byStatus"]

        def rows(found: list[Task]) -> list[Json]:
            return [
                views.brief(task)
                | present(
                    projectLabel=labels.get(task.project or ""),
                    agents=task.agents or None,
                    blockedReason=task.details.get("blockedReason"),
                )
                for task in found
            ]

        def in_column(status: str) -> list[Json]:
            return rows(board.matching(tx, board.on_board, tasks.c.status == status, limit=_SHOWN))

        return {
            "date": day.isoformat(),
            "completed": rows(_latest(tx, today)),
            "inProgress": in_column("in-progress"),
            "blocked": in_column("blocked"),
            "upcoming": rows(readiness.most_urgent(tx, _UPCOMING)),
            "stats": {
                "completed": len(today),
                "inProgress": counts["in-progress"],
                "blocked": counts["blocked"],
                "upcoming": counts["todo"],
                "completedInSevenDays": len(week),
            },
        }

    report = await call.read(read)
    if args.format == "json":
        return Reply(report)
    written = wording.standup(report, markdown=args.format == "markdown")
    return Reply({**report, "text": written}, written)
