"""vk automation:*."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.commands.browsing import task_table
from vk_cli.commands.workday import UNNAMED, Who
from vk_cli.output import AsJson, TaskId, show
from vk_schemas.text import one_line


def automation_pending(as_json: AsJson = False) -> None:
    """List the automation tasks that are waiting. Also `vk ap`."""
    found = call("list_pending_automation")
    show(found, task_table(found, "No pending automation tasks."), as_json)


def automation_running(as_json: AsJson = False) -> None:
    """List the automation tasks that have been started. Also `vk ar`."""
    found = call("list_running_automation")
    show(found, task_table(found, "No running automation tasks."), as_json)


def automation_start(
    task_id: TaskId,
    session: Annotated[str | None, typer.Option("--session", "-s", help="Your own key for this attempt.")] = None,
    who: Who = UNNAMED,
    as_json: AsJson = False,
) -> None:
    """Claim an automation task. Also `vk as`."""
    begun = call("start_automation", id=task_id, sessionKey=session, agent=who)
    heading = f"Automation started\nTask: {one_line(begun['title'])}\nAttempt: {begun['attemptId']}"
    show(begun, f"{heading}\n\n{begun['description']}".rstrip(), as_json)


def automation_complete(
    task_id: TaskId,
    result: Annotated[str | None, typer.Option("--result", "-r", help="What came of it.")] = None,
    failed: Annotated[bool, typer.Option("--failed", "-f", help="It failed, and the task is blocked.")] = False,
    as_json: AsJson = False,
) -> None:
    """Report on an automation task that you started. Also `vk ac`."""
    ended = call("complete_automation", id=task_id, result=result, failed=failed)
    show(ended, f"Automation {'marked as failed' if failed else 'completed'}: {ended['taskId']}", as_json)
