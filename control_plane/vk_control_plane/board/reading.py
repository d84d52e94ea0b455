"""The operations that read and list tasks."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import ColumnElement, bindparam, func, select

from vk_control_plane.board import lists, views
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Cursor, Lenient, Name, OnItem, PageSize
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.blank import BUILT_IN
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import tallies, tasks
from vk_schemas.values import Json

BUILT_IN_TYPES: list[Any] = list(BUILT_IN["task-types"])  # MCP clients are shown the board's own
TaskType = Annotated[Name, Field(json_schema_extra={"enum": BUILT_IN_TYPES})]


class GetTask(OnItem):
    archived_too: SkipJsonSchema[bool] = False


@operation("core", Role.RUN, "read")
async def get_task(call: Call, args: GetTask) -> Reply:
    """Read a task, with its latest attempts and comments."""
    return Reply(await call.read(lambda tx: views.whole(tx, board.find(tx, args.id, archived_too=args.archived_too))))


class ListTasks(Lenient):
    status: Name | None = None
    type: TaskType | None = None
    project: Name | None = None
    sprint: Name | None = None
    limit: PageSize = 50
    cursor: Cursor | None = None

    def facets(self, tx: Tx) -> dict[str, tuple[str, ...]]:
        """Each one that is given, and the values that match it."""
        named = {facet: getattr(self, facet) for facet in lists.BY_FACET}
        return {facet: lists.BY_FACET[facet].spellings(tx, given) for facet, given in named.items() if given}


Shape = tuple[tuple[str, int], ...]  # how many values of each facet are matched


def _among(column: ColumnElement[Any], facet: str, count: int) -> ColumnElement[bool]:
    return column.in_([bindparam(f"{facet}{n}") for n in range(count)])


@cache
def _count(shape: Shape) -> Prepared:
    return Prepared(select(func.sum(tallies.c.tasks)).where(*(_among(tallies.c[f], f, n) for f, n in shape)))


@cache
def _page(shape: Shape, rarest: str | None) -> Prepared:
    matching = (_among(tasks.c[f] if f == rarest else board.unindexed(tasks.c[f]), f, n) for f, n in shape)
    page = select(*tasks.c[*views.BRIEF, "number"]).where(board.on_board, tasks.c.number < bindparam("before"))
    return Prepared(page.where(*matching).order_by(tasks.c.number.desc()).limit(bindparam("rows", 0)))


def page_of(tx: Tx, args: ListTasks) -> tuple[list[Json], int, int | None]:
    """Brief rows, how many match in all, and the cursor if there are more."""
    facets = args.facets(tx)
    shape = tuple((facet, len(values)) for facet, values in facets.items())
    values = {f"{facet}{n}": value for facet, listed in facets.items() for n, value in enumerate(listed)}

    def count(*part: tuple[str, int]) -> int:
        return int(tx.send(_count(part), values).fetchone()[0] or 0)

    total, leading = count(*shape), [part for part in shape if part[0] != "type"] or shape
    rarest = min(leading, key=count) if leading[1:] else next(iter(leading), (None,))
    wanted = {"before": int(args.cursor or 2**62), "rows": min(args.limit + 1, total)}
    rows = tx.send(_page(shape, rarest[0]), values | wanted).fetchall()
    return views.briefs(rows[: args.limit]), total, rows[args.limit - 1][-1] if len(rows) > args.limit else None


@operation("core", Role.AGENT, "read")
async def list_tasks(call: Call, args: ListTasks) -> Reply:
    """List tasks, newest first."""
    rows, total, cursor = await call.read(lambda tx: page_of(tx, args))
    return Reply(rows, notes=[f'{total} tasks match. For the next page, pass cursor "{cursor}".'] if cursor else [])
