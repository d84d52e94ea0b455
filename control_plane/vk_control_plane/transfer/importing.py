"""Takes in a board that `vk import` has read: all of it in one transaction, or none."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import anyio
from pydantic import ValidationError
from sqlalchemy import bindparam, delete, insert, select

from vk_control_plane.board import checkpoints, lists, notes, notifications, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, PathText
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.search import index
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import Tx
from vk_providers.redaction import Redactor
from vk_schemas import Refusal
from vk_schemas.board import PARTS, checker
from vk_schemas.values import Json, fingerprint, now, present, stamp

CHANNELS = {"chat": "chat", "broadcasts": "broadcast"}
_NOTES = {"comments": "comment", "observations": "observation"}
_COLUMNS = ("title", "description", "type", "status", "priority", "project", "sprint", "shelf", "revision")
_AUTHOR = "import"  # of whatever names none, and of `verify` lines, which then need approval like an assistant's
_LISTED = 20
_LINK = insert(tables.dependencies)
_LAST_EVENT = (
    select(*tables.events.c["kind", "payload"])
    .where(journal.outside_runs, tables.events.c.task_id == bindparam("task"))
    .order_by(tables.events.c.number.desc())
    .limit(1)
)


def _task(value: Json, repo: str | None) -> Task:
    rest = {name: item for name, item in value.items() if name not in (*_NOTES, "dependencies")}
    created = stamp(datetime.fromisoformat(rest.pop("created", None) or rest.get("updated") or now()))
    updated = stamp(datetime.fromisoformat(rest.pop("updated", created)))
    columns = {name: rest.pop(name) for name in _COLUMNS if name in rest}
    people = rest.pop("createdBy", _AUTHOR), rest.pop("updatedBy", _AUTHOR)
    policy, git = dict(rest.pop("executionPolicy", {})), dict(rest.pop("git", {}))
    task = Task(rest.pop("id"), "", created, updated, *people, rest)._replace(
        **columns,
        commit_policy=policy.pop("commitPolicy", None),
        repo=repo,
        base_branch=git.pop("baseBranch", None),
        verify=[{"command": line, "setBy": _AUTHOR} for line in rest.pop("verify", [])] or None,
        comments=len(value.get("comments", [])),
    )
    if git.get("repo") == repo:
        git.pop("repo", None)
    if "checkpoint" in rest:
        rest["checkpoint"] = checkpoints.sanitised(rest["checkpoint"], Redactor())
    return task._replace(project=task.project or None, sprint=task.sprint or None).having(
        executionPolicy=policy, git=git
    )


class _Import:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self.counts: Counter[str] = Counter()
        self.kept: list[str] = []  # changed here, so left alone
        self.dangling: list[str] = []
        self._written: set[str] = set()
        self._links: dict[tuple[str, str], bool | None] = {}  # whether each is unlisted
        self._known: set[tuple[str, str]] = set()

    def take(self, record: Json) -> None:
        match part := record["part"], value := record["value"]:
            case "tasks", _:
                self._take_task(record)
            case "files", _ if value["taskId"] in self._written:
                row = {"task_id": value["taskId"], "id": value["id"], "content": base64.b64decode(value["data"])}
                self._tx.run(insert(tables.files), **row)
            case "notifications", _ if not notifications.exists(self._tx, "id", value["id"]):
                notifications.store(self._tx, value)
                self.counts[part] += 1
            case "chat" | "broadcasts", _:
                self._take_message(part, value)
            case _ if part in lists.BY_NAME:
                self._take_item(lists.BY_NAME[part], value)

    def _take_item(self, managed: lists.Managed, item: Json) -> None:
        """The later of the two wins."""
        ours = managed.exactly(self._tx, item["id"])
        item = {"order": ours["order"] if ours else managed.next_order(self._tx), **item}
        item |= present(isDefault=(ours or {}).get("isDefault"), savedBy=_AUTHOR if "savedBy" in item else None)
        if not ours or (ours != item and ("updated" not in ours or ours["updated"] < item.get("updated", ""))):
            managed.put(self._tx, item)
            self.counts[managed.name] += 1

    def _take_message(self, part: str, value: Json) -> None:
        if not notes.matching(self._tx, tables.notes.c.task_id.is_(None), tables.notes.c.id == value["id"]):
            note = notes.store(self._tx, notes.Note.from_view(CHANNELS[part], None, value, now()))
            journal.record(self._tx, f"{note.kind}.imported", note.told)
            self.counts[part] += 1

    def _take_task(self, record: Json) -> None:
        tx, value, digest = self._tx, record["value"], fingerprint(record)
        task = _task(value, record.get("repo"))
        if ours := board.exactly(tx, task.id):
            last = tx.first(_LAST_EVENT, task=task.id)
            untouched = last and last.kind == "task.imported" and json.loads(last.payload)["digest"]
            if untouched == digest or views.whole(tx, ours, uncut=True) == value:
                return self.counts.update(["unchanged"])
            if not untouched:
                return self.kept.append(task.id)
            for table in (tables.notes, tables.files, tables.dependencies):
                tx.run(delete(table).where(table.c.task_id == task.id))
        for managed, name in ((lists.COLUMNS, task.status), (lists.TYPES, task.type)):
            if (managed.name, name) not in self._known and not managed.exactly(tx, name):
                self._take_item(managed, {"id": name, "label": name})
            self._known.add((managed.name, name))
        board.store(tx, ours, task)
        for field, kind in _NOTES.items():
            for view in value.get(field, []):
                notes.store(tx, notes.Note.from_view(kind, task.id, view, task.updated))
        told = {"title": task.title, "status": task.status, "updated": task.updated, "digest": digest}
        journal.record(tx, "task.imported", told, task.id)
        for needed in value.get("blockedBy", []):
            self._links.setdefault((task.id, needed), True)
        links = value.get("dependencies", {})
        self._links |= {(task.id, needed): None for needed in links.get("depends_on", [])}
        self._links |= {(waiting, task.id): None for waiting in links.get("blocks", [])}
        self._written.add(task.id)
        return self.counts.update(["replaced" if ours else "tasks"])

    def link(self) -> None:
        """Last, when both ends of each dependency are there."""
        links, kept = tables.dependencies, set(self.kept)
        for (waiting, needed), unlisted in self._links.items():
            if not all(end in self._written or board.exactly(self._tx, end) for end in (waiting, needed)):
                self.dangling.append(f"{waiting} on {needed}")
            elif waiting in self._written or not (
                waiting in kept
                or self._tx.first(select(links).where(links.c.task_id == waiting, links.c.depends_on == needed))
            ):
                self._tx.run(_LINK, task_id=waiting, depends_on=needed, unlisted=unlisted)


def _in_order(path: Path) -> list[int]:
    """Where each record starts: lists before the tasks that name them, and tasks oldest first. Each is checked."""
    places, start, rank = [], 0, list(PARTS).index
    try:
        with path.open("rb") as file:
            for line in file:
                record = json.loads(line)
                checker(record["part"]).validate_python(record["value"])
                places.append(
                    (rank(record["part"]), record["value"].get("created", "") * (record["part"] == "tasks"), start)
                )
                start += len(line)
    except (OSError, ValueError, LookupError, TypeError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else repr(error)
        raise Refusal(f"Record {len(places) + 1} of {path} cannot be imported: {why}. Use `vk import`.") from None
    return [start for _, _, start in sorted(places)]


def _records(path: Path, starts: list[int]) -> Iterator[Json]:
    with path.open("rb") as file:
        for start in starts:
            file.seek(start)
            yield json.loads(file.readline())


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")


class OnRecords(Arguments):
    path: PathText


@operation("admin", Role.OPERATOR, "idempotent")
async def import_board(call: Call, args: OnRecords) -> Reply:
    """Take in a file of records. A task that is already here is replaced only if it has not been changed here."""
    starts = await anyio.to_thread.run_sync(_in_order, path := Path(args.path))

    def write(tx: Tx) -> Reply:
        taking = _Import(tx)
        for record in _records(path, starts):
            taking.take(record)
        taking.link()
        journal.record(tx, "board.imported", counts := {"tasks": 0, **taking.counts, "kept": len(taking.kept)})
        remarks = {
            "These were made or changed here, and were left as they are": taking.kept,
            "These dependencies name a task that does not exist, and hold nothing up": taking.dangling,
        }
        return Reply(counts, notes=[f"{what}: {_some(names)}." for what, names in remarks.items() if names])

    return await call.write(write)


@operation("admin", Role.OPERATOR, "ask")
async def index_board(call: Call, args: Arguments) -> Reply:
    """Wait until search has taken in every change."""
    await index.catch_up(call.plane)
    return Reply({"indexed": True})
