"""The operations that search."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import bindparam, select

from vk_control_plane.board import notes, views
from vk_control_plane.board.shelving import Shelf
from vk_control_plane.board.tasks import SUFFIX_CHARS
from vk_control_plane.operations.arguments import Arguments, PageSize
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.search import index
from vk_control_plane.search.words import words
from vk_control_plane.store import tables
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import tasks
from vk_schemas import limits
from vk_schemas.values import Json, present

_NOTES_RANKED = 200
_BY_ID = Prepared(
    select(tasks.c.number, tasks.c.id).where(
        tasks.c.suffix == bindparam("ending"), tasks.c.shelf.is_not_distinct_from(bindparam("place"))
    )
)


class Search(Arguments):
    query: Annotated[str, Field(max_length=limits.QUERY_CHARS)]
    limit: PageSize = 20


async def _search(call: Call, query: str, work: Callable[[Tx, list[str]], list[Json]]) -> Reply:
    if not (asked := words(query, asking=True)):
        return Reply([])
    if (found := await call.read(lambda tx: None if index.is_behind(tx) else work(tx, asked))) is None:
        await index.catch_up(call.plane)
        found = await call.read(lambda tx: work(tx, asked))
    return Reply(found)


def _tiers(tx: Tx, place: str | None, asked: list[str], rows: int) -> dict[int, int]:
    """At least so many of the best documents, if there are that many, each with its tier."""
    found: dict[int, int] = {}
    for tier, numbers in enumerate(index.matches(tx, place, asked, rows)):
        found = dict.fromkeys(numbers, tier) | found
        if len(found) >= rows:
            break
    return found


@cache
def _numbered(count: int) -> Prepared:
    numbers: list[Any] = [bindparam(f"n{place}") for place in range(count)]
    return Prepared(select(*tasks.c[*views.BRIEF, "number"]).where(tasks.c.number.in_(numbers)))


class SearchTasks(Search):
    shelf: SkipJsonSchema[Shelf | None] = None


@operation("board", Role.AGENT, "read")
async def search_tasks(call: Call, args: SearchTasks) -> Reply:
    """Find the tasks that have all these words in their title, description, comments or observations, best first."""
    phrase = (typed := args.query.strip()).casefold()

    def read(tx: Tx, asked: list[str]) -> list[Json]:
        tiers = _tiers(tx, args.shelf, asked, args.limit)
        if named := tx.send(_BY_ID, {"ending": typed[-SUFFIX_CHARS:], "place": args.shelf}).fetchone():
            tiers |= {named[0]: -1} if named[1].endswith(typed) else {}
        slots = 1 << len(tiers).bit_length()  # so that few statements are ever prepared
        numbers = {f"n{place}": number for place, number in enumerate([*tiers, *[0] * (slots - len(tiers))])}

        def rank(row: Any) -> tuple[int, ...]:
            title = row[1].casefold()
            shared = sum(word in title for word in asked)
            return tiers[row[-1]], phrase not in title, -shared, len(title) * (shared == len(asked)), -row[-1]

        return views.briefs(sorted(tx.send(_numbered(slots), numbers), key=rank)[: args.limit])

    return await _search(call, args.query, read)


class SearchNotes(Search):
    kind: Literal["observation", "comment", "chat", "broadcast"] = "observation"


@operation("team", Role.AGENT, "read")
async def search_notes(call: Call, args: SearchNotes) -> Reply:
    """Find observations or comments on any task, archived ones too, or chat messages. The best and most important
    come first."""
    said, phrase = tables.notes.c, args.query.strip().casefold()
    deleted = select(tasks.c.id).where(tasks.c.id == said.task_id, tasks.c.shelf == "deleted").exists()

    def read(tx: Tx, asked: list[str]) -> list[Json]:
        tiers = _tiers(tx, args.kind, asked, max(args.limit, _NOTES_RANKED))
        found = notes.matching(tx, said.number.in_(tiers), said.kind == args.kind, ~deleted)
        found.sort(
            key=lambda n: (phrase not in n.text.casefold(), -n.details.get("score", 0), tiers[n.number], -n.number)
        )
        return [
            note.view | present(taskId=note.task_id, importance=note.details.get("score"))
            for note in found[: args.limit]
        ]

    return await _search(call, args.query, read)
