"""The squad's chat, and broadcasts. Each reader has one mark in each: all that follows it is unread."""

from operator import itemgetter
from typing import Literal

from pydantic import Field
from sqlalchemy import ColumnElement, func, select

from vk_control_plane.board import notes
from vk_control_plane.operations.arguments import Arguments, Cursor, Label, Name, PageSize, Remark, Seconds, given
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal
from vk_schemas.values import Json

_said = tables.notes.c


class InChannel(Arguments):
    channel: Literal["chat", "broadcast"] = "chat"
    agent: Label = "agent"

    @property
    def mark(self) -> str:
        return f"{self.channel}:{self.agent.casefold()}"


class PostMessage(InChannel):
    text: Remark
    reply_to: Name | None = Field(None, description="A message's id")
    priority: Literal["info", "action-required", "urgent"] | None = Field(None, description="Of a broadcast")
    model: Name | None = None
    display_name: Name | None = None


@operation("team", Role.AGENT, "write")
async def post_message(call: Call, args: PostMessage) -> Reply:
    """Say something in the squad's chat, or broadcast it. Any @agent that it names is notified."""
    priority = args.priority or ("info" if args.channel == "broadcast" else None)

    def write(tx: Tx) -> Json:
        parent = None if args.reply_to is None else notes.find(tx, None, args.reply_to)
        more = given(args, "model", "display_name")
        return notes.post(tx, args.channel, args.agent, args.text, parent, priority=priority, **more).view

    return Reply(await call.write(write))


class ReadMessages(InChannel):
    unread: bool = Field(False, description="Only those new to `agent`, oldest first. Follow it with mark_read")
    thread: Name | None = Field(None, description="Only this message's thread")
    pinned: bool = Field(False, description="Only those that are pinned, or marked as decisions")
    limit: PageSize = 50
    before: Cursor | None = Field(None, description="An `earlier` from a previous call")
    wait_seconds: Seconds = Field(0, description="With `unread`: wait so long for one")


def _in_channel(args: InChannel) -> list[ColumnElement[bool]]:
    return [_said.task_id.is_(None), _said.kind == args.channel]


def _unread(tx: Tx, args: InChannel) -> list[ColumnElement[bool]]:
    seen = documents.get(tx, tables.marks, args.mark) or 0
    return [*_in_channel(args), _said.number > seen, func.lower(_said.author).is_distinct_from(func.lower(args.agent))]


def _count_unread(tx: Tx, args: InChannel) -> int:
    return int(tx.one(select(func.count()).where(*_unread(tx, args)))[0])


def _history(tx: Tx, args: ReadMessages) -> Json:
    conditions = [*_in_channel(args), _said.number < int(args.before or 2**62)]
    if args.thread is not None:
        named = notes.matching(tx, _said.task_id.is_(None), _said.id == args.thread)  # it may have been deleted
        root = named[0].details.get("threadId", args.thread) if named else args.thread
        conditions.append((_said.id == root) | (_said.details["threadId"].as_string() == root))
    if args.pinned:
        conditions.append(_said.details["pinned"].as_boolean() | _said.details["decision"].as_boolean())
    found = notes.matching(tx, *conditions, limit=args.limit + 1)
    shown = found[-args.limit :]
    earlier = str(shown[0].number) if len(found) > len(shown) else None
    return {"messages": [note.view for note in shown], "unreadCount": _count_unread(tx, args), "earlier": earlier}


def _news(tx: Tx, args: ReadMessages) -> Json:
    found = notes.matching(tx, *_unread(tx, args), limit=args.limit, oldest=True)
    return {"messages": [note.view for note in found], "unreadCount": _count_unread(tx, args)}


@operation("team", Role.AGENT, "read")
async def read_messages(call: Call, args: ReadMessages) -> Reply:
    """Read the latest chat messages or broadcasts, with a count of those that `agent` has not read."""
    if not args.unread:
        return Reply(await call.read(lambda tx: _history(tx, args)))
    if args.thread or args.pinned or args.before:
        raise Refusal("`unread` takes every new message, so it goes without `thread`, `pinned` and `before`.")
    watching = call.plane.store.watch(
        journal.BOARD, lambda tx: _news(tx, args), itemgetter("messages"), args.wait_seconds
    )
    return Reply(await watching)


class MarkRead(InChannel):
    message_id: Name = Field(description="The last one that was read")


@operation("team", Role.AGENT, "idempotent")
async def mark_read(call: Call, args: MarkRead) -> Reply:
    """Mark a chat message or broadcast, and all before it, as read by `agent`."""

    def write(tx: Tx) -> Json:
        seen = documents.get(tx, tables.marks, args.mark) or 0
        documents.put(
            tx, tables.marks, args.mark, max(seen, notes.find(tx, None, args.message_id, args.channel).number)
        )
        return {"unreadCount": _count_unread(tx, args)}

    return Reply(await call.write(write))
