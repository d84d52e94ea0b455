"""vk summary, memory, activity and changes."""

from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import local, table
from vk_cli.options import Limit
from vk_cli.output import AsJson, show
from vk_schemas import Refusal
from vk_schemas.values import Json, stamp

Since = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2027-01-31 or 2027-01-31T09:00Z.")]

summary = typer.Typer()


@summary.callback(invoke_without_command=True)
def _summary(context: typer.Context, as_json: AsJson = False) -> None:
    """Count the tasks by status and project, and list the urgent ones. `vk summary standup` reports on a day."""
    if context.invoked_subcommand:
        context.obj = as_json
        return
    found = call("get_summary")
    labels = {project["id"]: project["label"] for project in call("list_projects", includeHidden=True)}
    projects = [
        (labels.get(name, name), f"{counts['done']}/{counts['total']}", counts["inProgress"])
        for name, counts in found["byProject"].items()
    ]
    urgent = [(task["id"], task["status"], task["title"]) for task in found["highPriority"]]
    tables = [table([*found["byStatus"].items(), ("total", found["total"])], "STATUS", "TASKS")]
    tables += [table(projects, "PROJECT", "DONE", "IN PROGRESS")] * bool(projects)
    tables += [table(urgent, "HIGH PRIORITY", "STATUS", "TITLE", shrink="TITLE")] * bool(urgent)
    show(found, "\n\n".join(tables), as_json)


@summary.command()
def standup(
    context: typer.Context,
    yesterday: Annotated[bool, typer.Option("--yesterday")] = False,
    day: Annotated[datetime | None, typer.Option("--date", "-d", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD")] = None,
    text: Annotated[bool, typer.Option("--text", help="Plain text, not Markdown.")] = False,
    as_json: AsJson = False,
) -> None:
    """What was completed today, and what is in progress, blocked and next."""
    chosen, as_json = day.date() if day else date.today() - timedelta(days=yesterday), as_json or context.obj
    noon = datetime.combine(chosen if 1970 < chosen.year < 9999 else date.today(), time(12)).astimezone()
    offset = int((noon.utcoffset() or timedelta()).total_seconds() // 60)
    shape = "json" if as_json else "text" if text else "markdown"
    report = call("get_standup", date=chosen.isoformat(), utcOffsetMinutes=offset, format=shape)
    show(report, report.get("text", ""), as_json)


def memory(
    hours: Annotated[float, typer.Option("--hours", "-h", help="How far back to look.")] = 24,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Append to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """A digest in Markdown, for an agent's memory file."""
    digest = call("get_memory_summary", hours=hours)
    if output:
        try:
            with output.expanduser().open("a", encoding="utf-8") as file:
                file.write(f"\n{digest['markdown']}\n")
        except OSError as error:
            raise Refusal(f"{output} could not be written: {error.strerror}.") from None
    show(digest, f"Appended to {output}." if output else digest["markdown"], as_json)


def _moment(given: str | None) -> str | None:
    """One with no zone is in yours, which may not be the daemon's."""
    try:
        return given and stamp(datetime.fromisoformat(given))
    except (ValueError, OverflowError):
        return given  # the operation says what is wrong with it


def _what(event: Json) -> str:
    details = event["details"]
    moved = [f"{details['from']} → {details['status']}"] if "from" in details else []
    named = [str(details[name]) for name in ("agent", "author", "label", "state", "outcome") if details.get(name)]
    changed = [name for name in ("title", "priority", "type", "project", "sprint") if name in details]
    fields = changed + details.get("fields", []) if event["type"].endswith(".updated") else []
    return ", ".join([*moved, *named, *fields])


def activity(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this task's.")] = None,
    kind: Annotated[str | None, typer.Option(help="Such as comment, or task.archived.")] = None,
    since: Since = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """What has happened on the board, newest first."""
    found = call("get_activity", taskId=task_id, kind=kind, since=_moment(since), limit=limit)["activity"]
    rows = [
        (local(e["timestamp"]), e["actor"], e["type"], _what(e), f"{e.get('taskId', '')[-6:]} {e.get('taskTitle', '')}")
        for e in found
    ]
    show(found, table(rows, "WHEN", "BY", "EVENT", "WHAT", "TASK", shrink="TASK") if rows else "Nothing yet.", as_json)


def changes(
    since: Since = None,
    cursor: Annotated[str | None, typer.Option(help="From the last call.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="Wait so long for a change.")] = 0,
    as_json: AsJson = False,
) -> None:
    """The tasks that have changed, and a cursor to ask from next time."""
    feed = call("get_changes", since=_moment(since), cursor=cursor, waitSeconds=wait)
    rows = [(c["id"], c.get("shelf", c["status"]), c["revision"], local(c["updated"])) for c in feed["changes"]]
    listed = table(rows, "ID", "STATUS", "REVISION", "UPDATED") if rows else "No changes."
    show(feed, f"{listed}\n{'There are more' if feed['hasMore'] else 'Next'}: --cursor {feed['cursor']}", as_json)
