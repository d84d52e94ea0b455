"""vk claim, release, begin, done, block, unblock, time and agent: for whoever works on a task by hand."""

from typing import Annotated

import typer

from vk_cli import card
from vk_cli.client import call
from vk_cli.layout import duration, local, table
from vk_cli.options import Project, words_in
from vk_cli.output import AsJson, TaskId, show
from vk_schemas.text import one_line
from vk_schemas.values import Json

UNNAMED = "veritas"
Who = Annotated[str, typer.Option("--agent", "-a", envvar="VK_AGENT", help="Your name.")]
MaybeWho = Annotated[str | None, typer.Option("--agent", "-a", envvar="VK_AGENT", help="Your name.")]


def claim(
    who: Who = UNNAMED,
    project: Project = None,
    lease: Annotated[float | None, typer.Option(metavar="SECONDS", help="Default: an hour.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take the most urgent task that nothing holds up."""
    task = call("claim_next_task", agent=who, project=project, leaseSeconds=lease)
    show(task, card.render(task) if task else "No task is ready.", as_json)


def release(task_id: TaskId, who: Who = UNNAMED, as_json: AsJson = False) -> None:
    """Put a task that you claimed back in the queue."""
    released = call("update_claim", id=task_id, agent=who, action="release")
    show(released, f"Released: {released['id']}", as_json)


def _advance(step: str, said: str, task_id: str, as_json: bool, **arguments: object) -> None:
    task = call("advance_task", id=task_id, step=step, **arguments)
    tracked = task.get("timeTracking", {})
    timer = (
        "The timer is running." if tracked.get("isRunning") else f"Time: {duration(tracked.get('totalSeconds', 0))}."
    )
    show(task, f"{said}: {one_line(task['title'])} ({task['id']})" + f"\n{timer}" * bool(tracked), as_json)


def begin(task_id: TaskId, who: MaybeWho = None, as_json: AsJson = False) -> None:
    """Put a task in progress, start its timer, and show you as working."""
    _advance("begin", "Begun", task_id, as_json, agent=who)


def done(
    task_id: TaskId,
    summary: Annotated[str | None, typer.Argument()] = None,
    who: MaybeWho = None,
    as_json: AsJson = False,
) -> None:
    """Stop a task's timer, mark it done, comment with a summary, and show you as idle."""
    _advance("done", "Done", task_id, as_json, note=summary or None, agent=who)


def block(
    task_id: TaskId,
    reason: str,
    category: Annotated[
        str | None, typer.Option(help="waiting-on-feedback, technical-snag, prerequisite or other.")
    ] = None,
    who: MaybeWho = None,
    as_json: AsJson = False,
) -> None:
    """Mark a task blocked, stop its timer, and comment with the reason."""
    _advance("block", "Blocked", task_id, as_json, note=reason, category=category, agent=who)


def unblock(task_id: TaskId, who: MaybeWho = None, as_json: AsJson = False) -> None:
    """Put a blocked task back in progress, and start its timer."""
    _advance("unblock", "Unblocked", task_id, as_json, agent=who)


time = typer.Typer(no_args_is_help=True, help="Track the time spent on a task.")


def _show_time(task: Json, as_json: bool) -> None:
    tracked = {"entries": [], "totalSeconds": 0, "isRunning": False, **(task.get("timeTracking") or {})}
    rows = [
        (
            local(e["startTime"]),
            duration(e.get("duration", 0)) if "endTime" in e else "running",
            e["id"],
            e.get("description", ""),
        )
        for e in tracked["entries"]
    ]
    total = f"{one_line(task['title'])}: {duration(tracked['totalSeconds'])}{', and running' * tracked['isRunning']}"
    text = f"{total}\n{table(rows, 'STARTED', 'TIME', 'ID', 'DESCRIPTION')}" if rows else total
    show(
        {"id": task["id"], "taskId": task["id"], "title": task["title"], **tracked, "timeTracking": tracked},
        text,
        as_json,
    )


@time.command()
def start(task_id: TaskId, as_json: AsJson = False) -> None:
    """Start its timer."""
    _show_time(call("track_time", id=task_id, action="start"), as_json)


@time.command()
def stop(task_id: TaskId, as_json: AsJson = False) -> None:
    """Stop its timer."""
    _show_time(call("track_time", id=task_id, action="stop"), as_json)


@time.command()
def entry(
    task_id: TaskId, seconds: int, description: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False
) -> None:
    """Add time by hand."""
    _show_time(call("track_time", id=task_id, action="add", seconds=seconds, description=description or None), as_json)


@time.command()
def remove(task_id: TaskId, entry_id: str, as_json: AsJson = False) -> None:
    """Remove an entry."""
    _show_time(call("track_time", id=task_id, action="remove", entryId=entry_id), as_json)


@time.command("show")
def show_time(task_id: TaskId, as_json: AsJson = False) -> None:
    """Show the total and the entries."""
    _show_time(call("get_task", id=task_id), as_json)


agent = typer.Typer(no_args_is_help=True, help="Say what you are doing, and see who else is at work.")


def _doing(found: Json) -> str:
    task = f" on {found.get('taskTitle', '')} ({found['taskId']})" if "taskId" in found else ""
    helpers = f" ({found['subAgentCount']})" if "subAgentCount" in found else ""
    return f"{found['status']}{helpers}{task}"


def _beat(who: str, as_json: bool, **arguments: object) -> None:
    found = call("heartbeat", agent=who, **arguments)
    show(found, one_line(f"{who}: {_doing(found)}"), as_json)


@agent.command()
def status(who: Who = UNNAMED, as_json: AsJson = False) -> None:
    """Show what you last said."""
    found = next((a for a in call("list_registered_agents")["agents"] if a["id"] == who.casefold()), {"status": "idle"})
    found |= {"status": found.get("lastStatus", found["status"])}
    show(found, one_line(f"{who}: {_doing(found)}"), as_json)


@agent.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the registered agents."""
    found = call("list_registered_agents")["agents"]
    rows = [
        (a["name"], a.get("model", ""), ",".join(a.get("capabilities", [])), local(a["lastHeartbeat"]), _doing(a))
        for a in found
    ]
    show(found, table(rows, "AGENT", "MODEL", "CAN DO", "HEARD", "STATUS") if rows else "None has registered.", as_json)


@agent.command()
def working(task_id: TaskId, who: Who = UNNAMED, as_json: AsJson = False) -> None:
    """Say that you are working on a task."""
    _beat(who, as_json, status="working", taskId=task_id)


@agent.command()
def idle(who: Who = UNNAMED, as_json: AsJson = False) -> None:
    """Say that you are idle."""
    _beat(who, as_json, status="idle")


@agent.command()
def sub_agent(count: int, who: Who = UNNAMED, as_json: AsJson = False) -> None:
    """Say that you are running so many sub-agents."""
    _beat(who, as_json, status="sub-agent", subAgentCount=count)


@agent.command()
def heartbeat(
    who: Who = UNNAMED,
    model: str | None = None,
    role: str | None = None,
    capabilities: Annotated[str | None, typer.Option(metavar="A,B")] = None,
    as_json: AsJson = False,
) -> None:
    """Register, or say that you are still there. This renews your claims."""
    _beat(who, as_json, model=model, role=role, capabilities=words_in(capabilities))


@agent.command("remove")
def deregister(name: str, as_json: AsJson = False) -> None:
    """Take an agent off the registry."""
    gone = call("heartbeat", agent=name, remove=True)
    show(gone, "Removed." if gone["removed"] else "It was not registered.", as_json)
