"""Takes in a board that `vk import` has read: all of it in one transaction, or none."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import anyio
from pydantic import ValidationError
from sqlalchemy import bindparam, delete, insert, select

from vk_control_plane.board import lists, notes, notifications, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.sanitising import sanitised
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
from vk_schemas.values import Json, fingerprint, now, stamp

CHANNELS = {"chat": "chat", "broadcasts": "broadcast"}
_NOTES = {"comments": "comment", "observations": "observation"}
_COLUMNS = ("title", "description", "type", "status", "priority", "project", "sprint", "shelf", "revision")
_AUTHOR = "import"  # of whatever names none, and of `verify` lines, which then need approval like an assistant's
_LISTED = 20
_events, _links = tables.events.c, tables.dependencies.c
_LAST_IMPORT = (
    select(_events.payload)
    .where(journal.outside_runs, _events.task_id == bindparam("task"), _events.kind == "task.imported")
    .order_by(_events.number.desc())
    .limit(1)
)
_DELETIONS = select(_events.payload).where(
    journal.outside_runs, _events.task_id.is_(None), _events.kind.endswith(".deleted")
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
    if "state" in (saved := rest.get("checkpoint", {})):
        rest["checkpoint"] = saved | {"state": sanitised(saved["state"], Redactor())}
    return task._replace(project=task.project or None, sprint=task.sprint or None).having(
        executionPolicy=policy, git=git
    )


class _Import:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self.counts: Counter[str] = Counter()
        self.kept: list[str] = []  # made or changed here, or later, so left alone
        self.dangling: list[str] = []
        self._theirs: set[str] = set()  # the tasks that are as the source has them
        self._stored: set[str] = set()  # those of them that this import wrote
        self._deleted = {
            told.get("id") or told.get("noteId") for told in (json.loads(r[0]) for r in tx.all(_DELETIONS))
        }
        self._links: dict[tuple[str, str], bool | None] = {}  # whether each is unlisted
        self._known: set[tuple[str, str]] = set()

    def take(self, record: Json) -> None:
        match part := record["part"], value := record["value"]:
            case "tasks", _:
                self._take_task(record)
            case "files", _ if value["taskId"] in self._theirs:
                self._tx.run(delete(tables.files).filter_by(**(row := {"task_id": value["taskId"], "id": value["id"]})))
                self._tx.run(insert(tables.files), **row, content=base64.b64decode(value["data"]))
            case _ if value["id"] in self._deleted:
                pass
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
        item |= {name: ours[name] for name in ("isDefault", "savedBy") if ours and name in ours}
        item = managed.succeeding(ours, item) if ours else item
        if not ours or (ours != item and ours.get("updated", "") <= item.get("updated", "")):
            managed.put(self._tx, item | ({"savedBy": _AUTHOR} if "savedBy" in item else {}))
            self.counts[managed.name] += 1

    def _take_message(self, part: str, value: Json) -> None:
        if not notes.matching(self._tx, tables.notes.c.task_id.is_(None), tables.notes.c.id == value["id"]):
            note = notes.store(self._tx, notes.Note.from_view(CHANNELS[part], None, value, now()))
            journal.record(self._tx, f"{note.kind}.imported", note.told)
            self.counts[part] += 1

    def _take_task(self, record: Json) -> None:
        value, digest = record["value"], fingerprint(record["value"])
        ours = board.exactly(self._tx, value["id"])
        task = _task(value, record.get("repo") or (ours.repo if ours else None))
        fate = "tasks"
        if ours:
            last = json.loads(row.payload) if (row := self._tx.first(_LAST_IMPORT, task=task.id)) else {}
            untouched = last.get("updated") == ours.updated
            same = last.get("digest") == digest or views.whole(self._tx, ours, uncut=True) == value
            if not untouched or (not same and "updated" in value and task.updated < ours.updated):
                return self.counts.update(["unchanged"]) if same else self.kept.append(task.id)
            fate = "unchanged" if same and task.repo == ours.repo else "replaced"
        if fate != "unchanged":
            revision = max(task.revision, ours.revision + 1) if ours else task.revision
            self._store(ours, task._replace(revision=revision), value, digest)
            self._stored.add(task.id)
        # Even if it is unchanged, since the other end of a dependency or an attachment's file may be new.
        for needed in value.get("blockedBy", []):
            self._links.setdefault((task.id, needed), True)
        links = value.get("dependencies", {})
        self._links |= {(task.id, needed): None for needed in links.get("depends_on", [])}
        self._links |= {(waiting, task.id): None for waiting in links.get("blocks", [])}
        self._theirs.add(task.id)
        return self.counts.update([fate])

    def _store(self, ours: Task | None, task: Task, value: Json, digest: str) -> None:
        tx = self._tx
        if ours:
            for table in (tables.notes, tables.dependencies):
                tx.run(delete(table).where(table.c.task_id == task.id))
            listed = [item["id"] for item in value.get("attachments", [])]
            tx.run(delete(tables.files).where(tables.files.c.task_id == task.id, tables.files.c.id.not_in(listed)))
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

    def link(self) -> list[str]:
        """Last, when both ends of each dependency are there. Returns a cycle, if there is one."""
        stored, new = {tuple(row) for row in self._tx.all(select(_links.task_id, _links.depends_on))}, []
        for (waiting, needed), unlisted in self._links.items():
            if not all(end in self._theirs or board.exactly(self._tx, end) for end in (waiting, needed)):
                self.dangling.append(f"{waiting} on {needed}")
            elif (waiting in self._theirs or needed in self._stored) and (waiting, needed) not in stored:
                new.append({"task_id": waiting, "depends_on": needed, "unlisted": unlisted})
                stored.add((waiting, needed))
        self._tx.run_many(insert(tables.dependencies), new)
        order = TopologicalSorter[str]()
        for waiting, needed in stored:
            order.add(waiting, needed)
        try:
            order.prepare()
        except CycleError as cycle:
            return list(cycle.args[1][1:])
        return []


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
    """Take in a file of records. A later version of a task replaces ours, unless that was changed here."""
    starts = await anyio.to_thread.run_sync(_in_order, path := Path(args.path))

    def write(tx: Tx) -> Reply:
        taking = _Import(tx)
        for record in _records(path, starts):
            taking.take(record)
        cycle = taking.link()
        for managed in lists.BY_FACET.values():
            managed.adopt(tx)
        journal.record(tx, "board.imported", counts := {"tasks": 0, **taking.counts, "kept": len(taking.kept)})
        remarks = {
            "These were made or changed here, or are later, and were left as they are": taking.kept,
            "These depend on each other, so none can start until you change one": cycle,
            "These dependencies name a task that does not exist, and hold nothing up": taking.dangling,
        }
        return Reply(counts, notes=[f"{what}: {_some(names)}." for what, names in remarks.items() if names])

    return await call.write(write)


@operation("admin", Role.OPERATOR, "ask")
async def index_board(call: Call, args: Arguments) -> Reply:
    """Wait until search has taken in every change."""
    await index.catch_up(call.plane)
    return Reply({"indexed": True})
