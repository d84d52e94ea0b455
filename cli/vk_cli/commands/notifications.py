"""vk notify and notify:*."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import local, table
from vk_cli.options import Limit
from vk_cli.output import AsJson, show

Recipient = Annotated[str | None, typer.Option("--agent", "-a", help="The agent that it is for.")]


def notify(
    message: str,
    kind: Annotated[
        str, typer.Option("--type", "-t", help="Such as info, error, milestone or high_priority.")
    ] = "info",
    title: str | None = None,
    task: Annotated[str | None, typer.Option(metavar="ID")] = None,
    agent: Recipient = None,
    as_json: AsJson = False,
) -> None:
    """Queue a notification."""
    title = title or (kind.capitalize() if kind in ("error", "milestone") else "Notification")
    made = call("create_notification", type=kind, title=title, message=message, taskId=task, agent=agent)
    show(made, f"Notification created: {made['id']}", as_json)


def notify_pending(
    mark_sent: Annotated[bool, typer.Option("--mark-sent", help="Count them as delivered.")] = False,
    agent: Recipient = None,
    as_json: AsJson = False,
) -> None:
    """Show the notifications that are waiting."""
    found = call("get_pending_notifications", agent=agent, peek=not mark_sent)
    text = "\n\n---\n\n".join(message["text"] for message in found["messages"])
    show(found, text or "No pending notifications", as_json)


def notify_check(as_json: AsJson = False) -> None:
    """Queue a notification for each task that is newly done, failed, ready for review or urgent."""
    done = call("check_notifications")
    show(done, f"Checked {done['checked']} tasks. Created {done['created']} new notifications.", as_json)


def notify_list(
    unsent: Annotated[bool, typer.Option("--unsent", "-u", help="Only those not yet delivered.")] = False,
    agent: Recipient = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List notifications, and whom they are for."""
    found = call("list_notifications", agent=agent, undelivered=unsent, limit=limit)
    rows = [
        (
            local(n["createdAt"]),
            n.get("type", ""),
            n.get("targetAgent", ""),
            "sent" if n["delivered"] else "pending",
            n["content"],
        )
        for n in found
    ]
    show(
        found,
        table(rows, "WHEN", "TYPE", "FOR", "STATE", "MESSAGE", shrink="MESSAGE") if rows else "There are none.",
        as_json,
    )
