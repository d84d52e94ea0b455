"""Notes: a task's comments and observations, the squad's chat, and broadcasts."""

import json
import re
import uuid
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, insert, select, update

from vk_control_plane.board import claims, notifications
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.store import journal
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import notes
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json, compact, now, present

Kind = Literal["comment", "observation", "chat", "broadcast"]

# The prefix of each kind's ids, and what clients call its author, text and time.
_SHAPES = {
    "comment": ("comment", "author", "text", "timestamp"),
    "observation": ("obs", "agent", "content", "timestamp"),
    "chat": ("msg", "agent", "message", "timestamp"),
    "broadcast": ("broadcast", "from", "message", "createdAt"),
}
_MENTION = re.compile(r"(?<![\w@/.+-])@(\w(?:[\w.-]{0,98}\w)?)")
_MENTIONS = 20


class Note(NamedTuple):
    number: int
    id: str
    kind: str
    task_id: str | None
    author: str | None
    created: str
    details: Json
    text: str

    @classmethod
    def from_view(cls, kind: str, task_id: str | None, view: Json, undated: str) -> "Note":
        rest = dict(view)
        author, text, created = (rest.pop(name, None) for name in _SHAPES[kind][1:])
        return cls(0, rest.pop("id"), kind, task_id, author, created or undated, rest, text)

    @property
    def view(self) -> Json:
        shown = dict(zip(_SHAPES[self.kind][1:], (self.author, self.text, self.created), strict=True))
        return {**present(id=self.id, **shown), **self.details}

    @property
    def told(self) -> Json:
        """For the journal. Without its text, so that deleting a note leaves none of it."""
        return {"noteId": self.id, "number": self.number, "author": self.author}


_INSERT = Prepared(insert(notes).inline().returning(notes.c.number), *Note._fields[1:])
_LATEST = Prepared(
    select(notes)
    .where(notes.c.task_id == bindparam("task"), notes.c.kind == bindparam("of"))
    .order_by(notes.c.number.desc())
    .limit(bindparam("rows", 0))
)


def store(tx: Tx, note: Note) -> Note:
    [(number,)] = tx.send(_INSERT, {**note._asdict(), "details": compact(note.details)})
    return note._replace(number=number)


def latest(tx: Tx, task_id: str, kind: Kind, rows: int = 2**62) -> list[Note]:
    """Oldest first."""
    found = tx.send(_LATEST, {"task": task_id, "of": kind, "rows": rows}).fetchall()
    return [Note(*row)._replace(details=json.loads(row[-2])) for row in reversed(found)]


def matching(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, oldest: bool = False) -> list[Note]:
    """Oldest first. With a limit, the latest of them unless `oldest`."""
    query = select(notes).where(*conditions).order_by(notes.c.number if oldest else notes.c.number.desc())
    return sorted(Note(*row) for row in tx.all(query.limit(limit)))


def find(tx: Tx, task_id: str | None, note_id: str, kind: Kind | None = None) -> Note:
    found = matching(tx, notes.c.task_id == task_id, notes.c.id == note_id)
    if not found or kind not in (None, found[0].kind):
        where = f"on {task_id}" if task_id else "in the chat. A comment or observation needs its `taskId`"
        raise Refusal(f"{(kind or 'note').capitalize()} not found: there is no `{one_line(note_id)}` {where}.")
    return found[0]


def mentioned(text: str) -> list[str]:
    return list(dict.fromkeys(name.casefold() for name in _MENTION.findall(text)))[:_MENTIONS]


def _new(tx: Tx, kind: Kind, task_id: str | None, author: str, text: str, details: Json) -> Note:
    return store(tx, Note(0, f"{_SHAPES[kind][0]}_{uuid.uuid4()}", kind, task_id, author, now(), details, text))


def _notify(tx: Tx, note: Note, task: Task | None, named: list[str], following: list[str]) -> None:
    for agent in dict.fromkeys([*named, *following]):
        if agent != (note.author or "").casefold():
            kind = "mention" if agent in named else "reply"
            where = f"on {task.id}" if task else f"in the chat ({note.id})"
            message = f"{note.author} {where}: {note.text}"
            about = {"to": agent, "sender": note.author, "cause": f"{note.id}:{agent}"}
            notifications.send(tx, kind, kind.capitalize(), message, task, **about)


def add(tx: Tx, task: Task, kind: Kind, author: str, text: str, **details: object) -> tuple[Task, Note]:
    """Whoever it mentions is told, and follows the task from then on, as its assignees do."""
    stamps = {"revision": 1, "createdBy": tx.actor, "updatedBy": tx.actor} if kind == "comment" else {}
    note, named = _new(tx, kind, task.id, author, text, details | stamps), mentioned(text)
    following = task.details.get("subscribers", [])
    _notify(tx, note, task, named, [*following, *map(str.casefold, task.agents)] if kind == "comment" else [])
    after = claims.kept_alive(task, author)._replace(comments=task.comments + (kind == "comment"))
    if named:
        after = after.having(subscribers=list(dict.fromkeys([*following, *named]))[-limits.TASK_ITEMS :])
    return board.save(tx, task, after, f"{kind}.added", **note.told), note


def post(tx: Tx, kind: Kind, author: str, text: str, parent: Note | None = None, **details: object) -> Note:
    """A chat message or a broadcast."""
    named = mentioned(text)
    thread = {"replyToId": parent.id, "threadId": parent.details.get("threadId", parent.id)} if parent else {}
    mentions = [{"target": name} for name in named] or None
    note = _new(tx, kind, None, author, text, present(**details, **thread, mentions=mentions))
    _notify(tx, note, None, named, [parent.author.casefold()] if parent and parent.author else [])
    journal.record(tx, f"{kind}.added", note.told)
    return note


def change(tx: Tx, task: Task | None, before: Note, note: Note) -> None:
    tx.run(update(notes).where(notes.c.number == note.number).values(text=note.text, details=note.details))
    if note.text != before.text:  # its notifications quote the old words
        notifications.withdraw(tx, note.id)
        _notify(tx, note, task, mentioned(note.text), [])
    if task:
        board.save(tx, task, task, f"{note.kind}.edited", **note.told)
    else:
        journal.record(tx, f"{note.kind}.edited", note.told)


def remove(tx: Tx, task: Task | None, note: Note) -> None:
    tx.run(delete(notes).where(notes.c.number == note.number))
    notifications.withdraw(tx, note.id)
    if task:
        after = task._replace(comments=task.comments - (note.kind == "comment"))
        board.save(tx, task, after, f"{note.kind}.deleted", **note.told)
    else:
        journal.record(tx, f"{note.kind}.deleted", note.told)
