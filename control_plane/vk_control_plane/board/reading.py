"""The operations that read the board."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from sqlalchemy import Select, bindparam, exists, func, select

from vk_control_plane.board import comments
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Name, PageSize
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import tables
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import FACETS, attempts, dependencies, tallies, tasks, workspaces
from vk_schemas.values import Json, present

TaskType = Literal["code", "research", "content", "automation"]
Status = Literal["todo", "in-progress", "blocked", "done"]

_ATTEMPTS_SHOWN = 8
_BRIEF = ("id", "title", "status", "type", "priority", "project", "sprint")


class BoardArguments(Arguments):
    """Veritas Kanban's clients may send more than a tool takes. They are told, not refused."""

    model_config = ConfigDict(extra="allow")


class OnBoardTask(BoardArguments):
    id: Name


def _linked(ours: Any, theirs: Any) -> Any:
    return select(func.aggregate_strings(theirs, " ")).where(ours == tasks.c.id).scalar_subquery()


_WHOLE = board.BY_SUFFIX.outerjoin(workspaces).add_columns(
    workspaces.c.branch,
    workspaces.c.path,
    _linked(dependencies.c.task_id, dependencies.c.depends_on).label("depends_on"),
    _linked(dependencies.c.depends_on, dependencies.c.task_id).label("blocks"),
    exists().where(tables.comments.c.task_id == tasks.c.id).label("commented"),
)
_ATTEMPTS = (
    select(
        *attempts.c["id", "agent", "provider", "status", "started", "ended"],
        attempts.c.conversation["intent"].as_string().label("intent"),
    )
    .where(attempts.c.task_id == bindparam("task"))
    .order_by(attempts.c.number.desc())
    .limit(_ATTEMPTS_SHOWN)
)


def view(task: Json) -> Json:
    """A task as clients see it, from its columns."""
    git = present(
        repo=task["repo"], baseBranch=task["base_branch"], branch=task.get("branch"), worktreePath=task.get("path")
    )
    links = {name: (task.get(name) or "").split() for name in ("depends_on", "blocks")}
    return present(
        **{name: task[name] for name in (*_BRIEF, "description", "created", "updated", "revision")},
        createdBy=task["created_by"],
        updatedBy=task["updated_by"],
        executionPolicy=task["commit_policy"] and {"commitPolicy": task["commit_policy"]},
        git=git or None,
        verify=[line["command"] for line in task["verify"]] if task["verify"] else None,
        dependencies=links if any(links.values()) else None,
    )


@operation("core", Role.RUN, "read")
async def get_task(call: Call, args: OnBoardTask) -> Reply:
    """Read a task, with its latest attempts and comments."""

    def read(tx: Tx) -> Json:
        task = board.find(tx, args.id, query=_WHOLE)
        shown = view(task._asdict())
        if task.branch and (rows := tx.all(_ATTEMPTS, task=task.id)):
            history = [present(**row._asdict()) for row in reversed(rows)]
            work = [attempt for attempt in history if attempt.get("intent") != "compact" or "ended" not in attempt]
            shown |= {"attempt": (work or history)[-1], "attempts": history}
        if task.commented:
            shown["comments"] = comments.latest(tx, task.id)
        return shown

    return Reply(await call.read(read))


class ListTasks(BoardArguments):
    status: Status | None = None
    type: TaskType | None = None
    project: Name | None = None
    sprint: Name | None = None
    limit: PageSize = 50
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}$")] | None = None


@cache
def _listing(filters: tuple[str, ...]) -> tuple[Select[*tuple[Any, ...]], Select[int]]:
    """A page of the tasks that match these facets, and their count."""
    matching = [board.on_board, tasks.c.number < bindparam("before"), *(tasks.c[f] == bindparam(f) for f in filters)]
    page = select(*tasks.c[*_BRIEF, "number"]).where(*matching).order_by(tasks.c.number.desc()).limit(bindparam("rows"))
    return page, select(func.sum(tallies.c.tasks)).where(*(tallies.c[f] == bindparam(f) for f in filters))


@operation("core", Role.AGENT, "read")
async def list_tasks(call: Call, args: ListTasks) -> Reply:
    """List tasks, newest first."""
    filters = {facet: value for facet in FACETS if (value := getattr(args, facet))}
    page, count = _listing(tuple(filters))

    def read(tx: Tx) -> Reply:
        total = tx.one(count, **filters)[0] or 0
        rows = tx.all(page, before=int(args.cursor or 2**62), rows=min(args.limit + 1, total), **filters)
        shown = rows[: args.limit]
        reply = Reply([{key: value for key, value in zip(_BRIEF, row, strict=False) if value} for row in shown])
        if len(rows) > args.limit:
            reply.notes.append(f'{total} tasks match. For the next page, pass cursor "{shown[-1].number}".')
        return reply

    return await call.read(read)
