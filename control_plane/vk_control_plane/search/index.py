"""The full-text index. It is derived from the journal, in batches, so that a write does not pay for it.

Ranking every match would take time in proportion to the board. Instead a word is filed again for each tier that it
earns, and a search takes the newest matches of the best tier, then of the next, until it has enough.

A term is two digits and a word: where its document is, and the tier. A query is made only of such terms, so nothing
that a person types is syntax.
"""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import anyio
from sqlalchemy import Text, cast, select, text

from vk_control_plane.operations.context import Plane
from vk_control_plane.search.words import stems, words
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import notes, tasks

log = logging.getLogger(__name__)

PLACES = {None: 0, "backlog": 1, "archived": 2, "deleted": 3, "comment": 4, "observation": 5, "chat": 6, "broadcast": 7}
WHOLE_TITLE, TITLE, PROMINENT, ANYWHERE = range(4)

_REPEATS = 3  # of a word outside the title, to be prominent
_COMMON = 200  # documents that have a word, beyond which it is not also taken as the start of others
_EVENTS_AT_ONCE = 100
_LULL_SECONDS = 1
_MARK = "search"
_REWORDING = {"title", "shelf", "number"}  # in an event's payload
_INDEXED = Prepared(select(cast(tables.marks.c.document, Text)).where(tables.marks.c.id == _MARK))
# Rows are stored negated, since reading the index forwards is three times as fast.
_MATCH = Prepared(text("SELECT -rowid / 2 FROM search WHERE search MATCH :terms ORDER BY rowid LIMIT :rows"))
_NTH = Prepared(text(f"SELECT 1 FROM search WHERE search MATCH :terms LIMIT 1 OFFSET {_COMMON}"))
_FORGET = Prepared(text("DELETE FROM search WHERE rowid = -:row"))
_FILE = Prepared(text("INSERT INTO search (rowid, terms) VALUES (-:row, :terms)"))


def _digest(title: Sequence[str]) -> str:
    return str(zlib.crc32(" ".join(title).encode()))


def _terms(place: str | None, title: str, body: str) -> str:
    heading, rest = words(title), words(body)
    spelled = {*heading, *rest}
    stem = dict(zip(spelled, stems(spelled), strict=True))
    titled, counts = set(map(stem.__getitem__, heading)), Counter(map(stem.__getitem__, rest))
    tiers = {
        WHOLE_TITLE: [_digest(words(title, asking=True))] * bool(title),
        TITLE: titled,
        PROMINENT: {*titled, *(word for word, count in counts.items() if count >= _REPEATS)},
        ANYWHERE: {*titled, *counts, *spelled},  # as spelled too, for the start of a word to find
    }
    return "".join(f" {PLACES[place]}{tier}".join(["", *filed]) for tier, filed in tiers.items())


def matches(tx: Tx, place: str | None, asked: list[str], rows: int) -> Iterator[list[int]]:
    """The numbers of the documents that have every word, newest first: a list for each tier, best first."""

    def term(tier: int, word: str) -> str:
        return f'"{PLACES[place]}{tier}{word}"'

    def having(*terms: str) -> list[int]:
        return [number for (number,) in tx.send(_MATCH, {"terms": " ".join(terms), "rows": rows})]

    distinct = list(dict.fromkeys(stems(asked)))
    if len(anywhere := having(*(term(ANYWHERE, word) for word in distinct))) >= min(2, rows):
        titled = having(*(term(TITLE, word) for word in distinct))
        if len(titled) == rows:
            yield having(term(WHOLE_TITLE, _digest(asked)))
        yield titled
        if len(titled) < len(anywhere):
            yield having(*(term(PROMINENT, word) for word in distinct))
    yield anywhere
    if len(last := asked[-1]) > 2 and not tx.send(_NTH, {"terms": term(ANYWHERE, *stems([last]))}).fetchall():
        yield having(*(term(ANYWHERE, word) for word in stems({*asked[:-1]})), f"{term(ANYWHERE, last)}*")


def indexed(tx: Tx) -> int:
    """The number of the last event that the index has taken in."""
    return int((tx.send(_INDEXED, {}).fetchone() or (0,))[0])


def is_behind(tx: Tx) -> bool:
    return indexed(tx) < journal.latest(tx)


def _next_batch(tx: Tx) -> tuple[int, dict[int, str | None]]:
    """How far the next events go, and the terms that they make for each row. Tasks are even rows, and notes odd."""
    events = journal.after(tx, indexed(tx), _EVENTS_AT_ONCE)
    reworded, arrived, rows = set(), set(), dict[int, str | None]()
    for event in events:
        told = json.loads(event.payload)
        if "noteId" in told:
            rows[2 * told["number"] + 1] = None
        if event.task_id and (told.keys() & _REWORDING or "description" in told.get("fields", ())):
            reworded.add(event.task_id)
        if event.kind in ("task.created", "task.imported"):
            arrived.add(event.task_id)
    said: dict[str | None, list[str]] = {}
    named = notes.c.number.in_([row // 2 for row in rows])
    for note in tx.all(
        select(*notes.c["number", "kind", "task_id", "text"]).where(named | notes.c.task_id.in_(reworded))
    ):
        said.setdefault(note.task_id, []).append(note.text)
        if note.task_id in arrived or 2 * note.number + 1 in rows:
            rows[2 * note.number + 1] = _terms(note.kind, "", note.text)
    for task in tx.all(
        select(*tasks.c["number", "id", "shelf", "title", "description"]).where(tasks.c.id.in_(reworded))
    ):
        rows[2 * task.number] = _terms(task.shelf, task.title, "\n".join([task.description, *said.get(task.id, [])]))
    return events[-1].number if events else indexed(tx), rows


def _file(upto: int, rows: dict[int, str | None], tx: Tx) -> None:
    for row, terms in sorted(rows.items(), reverse=True):
        tx.send(_FORGET, {"row": row})
        if terms:
            tx.send(_FILE, {"row": row, "terms": terms})
    documents.put(tx, tables.marks, _MARK, upto)


async def catch_up(plane: Plane) -> None:
    """Returns once the index has all that was written before the call."""
    goal = await plane.store.read(journal.latest)
    while await plane.store.read(indexed) < goal:
        async with plane.lock(_MARK):
            upto, rows = await plane.store.read(_next_batch)
            with anyio.CancelScope(shield=True):  # or the next batch could be read before this one is filed
                await plane.store.write(partial(_file, upto, rows))


async def keep_up(plane: Plane) -> None:
    """So that a search seldom has to wait for `catch_up`."""
    failed_at = 0

    def has_work(tx: Tx) -> bool:
        return journal.latest(tx) > max(indexed(tx), failed_at)

    while True:
        await plane.store.watch(journal.BOARD, has_work)
        await anyio.sleep(_LULL_SECONDS)
        try:
            await catch_up(plane)
        except Exception:  # such as a full disk, which must not end the daemon
            log.exception("the search index is behind")
            failed_at = await plane.store.read(journal.latest)
