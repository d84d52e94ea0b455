"""Looking tasks up by more than their facets, and reading how they are related."""

from collections import defaultdict
from typing import Literal

from pydantic import ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import ColumnElement, or_, select

from vk_control_plane.board import dependencies, lists, readiness, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.reading import ListTasks, page_of
from vk_control_plane.operations.arguments import Arguments, Name, OnTask, PageSize
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.planning import editing
from vk_control_plane.store import tables
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import tags, tasks
from vk_schemas import limits
from vk_schemas.board import Priority
from vk_schemas.values import Json, compact


class FindTasks(ListTasks):
    model_config = ConfigDict(extra="forbid")

    priority: Priority | None = None
    agent: Name | None = Field(None, description="An assignee")
    parent_id: Name | None = None
    shelf: Literal["backlog", "archived", "deleted"] | None = Field(None, description="Default: on the board")
    active: bool = Field(False, description="Only those in progress or blocked")
    ready: bool = Field(False, description="Only those that claim_next_task could take, in its order")
    whole: bool = Field(False, description="Whole tasks, not brief rows")
    id_start: SkipJsonSchema[Name | None] = None  # or of its last six characters, for a shell to complete


def _conditions(tx: Tx, args: FindTasks) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = [tasks.c[facet].in_(names) for facet, names in args.facets(tx).items()]
    conditions.append(tasks.c.shelf == args.shelf)
    if args.priority:
        conditions.append(tasks.c.priority == args.priority)
    if args.agent:
        conditions.append(board.tagged("agent", tags.c.value == args.agent.strip().casefold()))
    if args.parent_id:
        conditions.append(board.tagged("parent", tags.c.value == board.find(tx, args.parent_id, archived_too=True).id))
    if args.active:
        conditions.append(tasks.c.status.in_(("in-progress", "blocked")))
    if start := args.id_start:
        conditions.append(or_(*(column.between(start, start + "~") for column in tasks.c["id", "suffix"])))
    return conditions


def _rows(tx: Tx, args: FindTasks) -> list[tuple[Json, int]]:
    """A page and one more, each with the cursor that follows it."""
    conditions = _conditions(tx, args)
    if args.ready:
        passed = min(int(args.cursor or 0), limits.QUEUE_SHOWN)
        front = readiness.most_urgent(tx, min(passed + args.limit + 1, limits.QUEUE_SHOWN), *conditions)
        return [(views.brief(task), place) for place, task in enumerate(front, 1)][passed:]
    query = select(*tasks.c[*views.BRIEF, "number"]).where(*conditions, tasks.c.number < int(args.cursor or 2**62))
    rows = tx.all(query.order_by(tasks.c.number.desc()).limit(args.limit + 1))
    return list(zip(views.briefs(rows), (row.number for row in rows), strict=True))


@operation("planning", Role.AGENT, "read")
async def find_tasks(call: Call, args: FindTasks) -> Reply:
    """List tasks, newest first, by more filters than list_tasks has: in the backlog or archive too."""

    def read(tx: Tx) -> Json:
        rows = _rows(tx, args)
        shown, room = [], limits.PAGE_BYTES * 4
        for brief, _ in rows[: args.limit]:
            shown.append(views.whole(tx, board.find(tx, brief["id"], archived_too=True)) if args.whole else brief)
            if args.whole and (room := room - len(compact(shown[-1]))) < 0:
                break
        return {"tasks": shown, "nextCursor": str(rows[len(shown) - 1][1]) if len(rows) > len(shown) else None}

    return Reply(await call.read(read))


class GetBoard(Arguments):
    project: Name | None = None
    sprint: Name | None = None
    limit: PageSize = Field(15, description="Tasks in each column")


@operation("planning", Role.AGENT, "read")
async def get_board(call: Call, args: GetBoard) -> Reply:
    """Each column, with its count and its newest tasks."""

    def filled(tx: Tx, column: Json) -> Json:
        rows, total, _ = page_of(tx, ListTasks.model_validate({"status": column["id"], **args.model_dump()}))
        return {"id": column["id"], "label": column["label"], "total": total, "tasks": rows}

    return Reply(await call.read(lambda tx: [filled(tx, column) for column in lists.COLUMNS.every(tx)]))


@operation("planning", Role.AGENT, "read")
async def get_task_graph(call: Call, args: OnTask) -> Reply:
    """All that a task waits for and all that wait for it, each with its own `dependsOn`; its ancestors and
    descendants."""
    links, most = tables.dependencies.c, limits.PAGE_ROWS

    def related(tx: Tx, condition: ColumnElement[bool]) -> list[Json]:
        query = select(*tasks.c[*views.BRIEF, "shelf"]).where(condition).order_by(tasks.c.number).limit(most)
        rows = tx.all(query)
        return [
            row | ({"shelf": raw.shelf} if raw.shelf else {}) for row, raw in zip(views.briefs(rows), rows, strict=True)
        ]

    def read(tx: Tx) -> Reply:
        task = board.find(tx, args.id, archived_too=True)
        sides = {
            name: related(
                tx, tasks.c.id.in_(select(dependencies.reach(task.id, upstream=up))) & (tasks.c.id != task.id)
            )
            for name, up in (("upstream", True), ("downstream", False))
        }
        nodes = {row["id"]: row for row in (views.brief(task), *sides["upstream"], *sides["downstream"])}
        for waiting, needed in tx.all(select(links.task_id, links.depends_on).where(links.task_id.in_(nodes))):
            nodes[waiting].setdefault("dependsOn", []).append(needed)
        children = select(tags.c.task_id, tags.c.value).where(tags.c.kind == "parent")
        family = children.where(tags.c.value == task.id).cte(recursive=True)
        parents = dict(
            map(tuple, tx.all(select(family.union(children.where(tags.c.value == family.c.task_id))).limit(most)))
        )
        graph = {
            "task": nodes[task.id],
            "waitingFor": [row.id for row in tx.all(dependencies.unmet(task.id))],
            **sides,
            "ancestors": list(map(views.brief, editing.ancestors(tx, task))),
            "descendants": [row | {"parentId": parents[row["id"]]} for row in related(tx, tasks.c.id.in_(parents))],
        }
        cut = [name for name, rows in graph.items() if len(rows) >= most]
        return Reply(graph, notes=[f"`{name}` has only the first {most}." for name in cut])

    return await call.read(read)


class GetCoverage(Arguments):
    project: Name | None = None
    requirement_ids: editing.Labels = Field([], description="All that there should be, so that gaps are shown")


@operation("planning", Role.AGENT, "read")
async def get_coverage(call: Call, args: GetCoverage) -> Reply:
    """For each requirement and risk, the tasks that are linked to it and how far they have got."""

    def read(tx: Tx) -> Json:
        disposition = tasks.c.details[("traceability", "riskDisposition")]
        query = select(tags.c.kind, tags.c.value, tasks.c.id, tasks.c.status, disposition).join(tasks)
        query = query.where(tags.c.kind.in_(("requirement", "risk")), tasks.c.shelf.is_distinct_from("deleted"))
        if args.project:
            query = query.where(tasks.c.project.in_(lists.PROJECTS.spellings(tx, args.project)))
        linked: dict[str, dict[str, list[Json]]] = {"requirement": defaultdict(list), "risk": defaultdict(list)}
        linked["requirement"] |= {name: [] for name in args.requirement_ids}
        for kind, name, task_id, status, states in tx.all(query.order_by(tasks.c.number)):
            state = {"disposition": (states or {}).get(name, "unknown")} if kind == "risk" else {}
            linked[kind][name].append({"id": task_id, "status": status, **state})
        return {
            "requirements": [
                {"id": name, "state": _progress(rows), "tasks": rows}
                for name, rows in sorted(linked["requirement"].items())
            ],
            "risks": [
                {"id": name, "state": _exposure(rows), "tasks": rows} for name, rows in sorted(linked["risk"].items())
            ],
        }

    return Reply(await call.read(read))


def _progress(rows: list[Json]) -> str:
    return "uncovered" if not rows else "done" if all(row["status"] == "done" for row in rows) else "open"


def _exposure(rows: list[Json]) -> str:
    """The least settled of what its tasks say."""
    said = {row["disposition"] for row in rows}
    return next((s for s in ("blocked", "gated", "unknown", "deferred", "accepted") if s in said), "mitigated")
