"""vk comment, note, observe, checkpoint, chat and broadcast."""

import json
from typing import Annotated

import typer

from vk_cli import card
from vk_cli.client import call
from vk_cli.options import Limit, json_object, text_or_input
from vk_cli.output import AsJson, TaskId, say, show
from vk_schemas import Refusal, limits

Author = Annotated[str, typer.Option("--author", "--agent", "-a", envvar="VK_AGENT", help="Your name.")]
Said = Annotated[
    str | None, typer.Argument(metavar="[TEXT]", help="`-` reads it from standard input. Without it, read.")
]
Unread = Annotated[bool, typer.Option("--unread", "-u", help="Only those new to you, which are then marked read.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep showing new ones.")]
_PERSON = "operator"


def _show_notes(found: list[dict[str, object]], as_json: bool) -> None:
    show(found, "\n".join(map(card.said, found)) or "There are none.", as_json)


def comment(task_id: TaskId, text: Said = None, author: Author = _PERSON, as_json: AsJson = False) -> None:
    """Comment on a task, or read its comments. @name notifies an agent."""
    if text is None:
        _show_notes(call("list_comments", taskId=task_id), as_json)
    else:
        added = call("add_comment", taskId=task_id, text=text_or_input(text), agent=author)
        show(added, f"Comment added to {added['taskId']}: {added['id']}", as_json)


def observe(
    task_id: TaskId,
    text: Said = None,
    kind: Annotated[str | None, typer.Option("--type", "-t", help="decision, blocker, insight or context.")] = None,
    importance: Annotated[int | None, typer.Option("--importance", "-i", help="From 1 to 10. Default: 5.")] = None,
    author: Author = _PERSON,
    as_json: AsJson = False,
) -> None:
    """Record something that a task's agents should remember, or read what has been."""
    if text is None:
        _show_notes(call("get_task", id=task_id, archivedToo=True).get("observations", []), as_json)
    else:
        fields = {"content": text_or_input(text), "type": kind, "importance": importance, "agent": author}
        added = call("add_observation", taskId=task_id, **fields)
        show(added, f"Observation added to {added['taskId']}: {added['id']}", as_json)


def note(
    note_id: Annotated[str, typer.Argument(metavar="NOTE", help="The id of a comment, observation or message.")],
    task: Annotated[str | None, typer.Option(metavar="ID", help="The task of a comment or observation.")] = None,
    text: Annotated[str | None, typer.Option(help="New words for it.")] = None,
    pin: Annotated[bool | None, typer.Option("--pin/--unpin")] = None,
    decision: Annotated[bool | None, typer.Option(help="Mark it as a decision.")] = None,
    react: Annotated[str | None, typer.Option(metavar="WORD", help="Such as `ack`.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete it for good.")] = False,
    author: Author = _PERSON,
    as_json: AsJson = False,
) -> None:
    """Reword, pin, react to or delete a comment, observation or message."""
    changes = {"text": text_or_input(text), "pinned": pin, "decision": decision, "reaction": react, "remove": delete}
    changed = call("edit_note", noteId=note_id, taskId=task, agent=author, **changes)
    show(changed, "Deleted." if delete else card.said(changed), as_json)


def checkpoint(
    task_id: TaskId,
    state: Annotated[
        str | None, typer.Argument(metavar="[JSON]", help="An object to save; `-` reads standard input.")
    ] = None,
    step: int | None = None,
    clear: Annotated[bool, typer.Option("--clear")] = False,
    as_json: AsJson = False,
) -> None:
    """Show, save or clear the state that a task's next attempt starts from."""
    if state is None and not clear:
        saved = call("get_checkpoint", id=task_id)
    else:
        given = {} if clear else json_object(text_or_input(state, limits.MESSAGE_BYTES) or "", "The state")
        saved = call("save_checkpoint", id=task_id, state=given, step=step)
    show(saved, json.dumps(saved, indent=2, ensure_ascii=False) if saved else "It has no checkpoint.", as_json)


def _read(channel: str, author: str, follow: bool, as_json: bool, **filters: object) -> None:
    if follow and as_json:
        raise Refusal("--follow never ends, so it cannot print JSON. Call read_messages with `waitSeconds`.")
    if follow and (filters.get("thread") or filters.get("pinned")):
        raise Refusal("--follow shows every new message, so it goes without --thread and --pinned.")
    where = {"channel": channel, "agent": author}
    while True:
        page = call("read_messages", **where, **({"unread": True, "waitSeconds": 600} if follow else filters))
        if page["messages"] or not follow:
            _show_notes(page["messages"], as_json)
        if page["messages"] and (follow or filters["unread"]):
            page |= call("mark_read", **where, messageId=page["messages"][-1]["id"])
        if not follow:
            break
    if page["unreadCount"]:
        say(f"{page['unreadCount']} unread. --unread shows them, and marks them read.", err=True)


def chat(
    text: Said = None,
    reply_to: Annotated[str | None, typer.Option(metavar="NOTE")] = None,
    thread: Annotated[str | None, typer.Option(metavar="NOTE", help="Read this message's thread.")] = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="Read the pins and decisions.")] = False,
    unread: Unread = False,
    follow: Follow = False,
    limit: Limit = None,
    author: Author = _PERSON,
    as_json: AsJson = False,
) -> None:
    """Say something to the squad, or read its chat. `vk note` pins a message."""
    if text is None:
        _read("chat", author, follow, as_json, thread=thread, pinned=pinned, unread=unread, limit=limit)
    else:
        posted = call("post_message", text=text_or_input(text), agent=author, replyTo=reply_to)
        show(posted, f"Posted: {posted['id']}", as_json)


def broadcast(
    text: Said = None,
    priority: Annotated[str | None, typer.Option(help="info, action-required or urgent.")] = None,
    unread: Unread = False,
    follow: Follow = False,
    limit: Limit = None,
    author: Author = _PERSON,
    as_json: AsJson = False,
) -> None:
    """Tell every agent something, or read what they have been told."""
    if text is None:
        _read("broadcast", author, follow, as_json, unread=unread, limit=limit)
    else:
        posted = call("post_message", channel="broadcast", text=text_or_input(text), agent=author, priority=priority)
        show(posted, f"Broadcast: {posted['id']}", as_json)
