"""Transactions, off the event loop.

A unit of work is a plain function of a `Tx`, so that it costs one hop to a thread however many statements it sends.
One thread writes, and commits together whatever arrived while it was busy.
"""

import asyncio
import math
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from sqlalchemy import ClauseElement, Connection, Dialect, Engine, Executable, NullPool, Row, create_engine
from sqlalchemy.exc import DBAPIError, IntegrityError

from vk_control_plane.store.migrations import migrate
from vk_schemas import Refusal
from vk_schemas.values import Json, compact

T = TypeVar("T")
AnyRow = Row[*tuple[Any, ...]]

_READERS = 2
_GROUP = 32  # the most units of work in one commit
_PRAGMAS = (
    *("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "foreign_keys = ON"),
    "cache_size = -1000",  # KiB for each connection; the system's own cache serves the rest
    "wal_autocheckpoint = 400",  # a log that is still growing takes twice as long to sync as one that is reused
)


class Prepared:
    """A statement on a hot path, compiled once and sent straight to the driver. No value is converted."""

    def __init__(self, statement: ClauseElement, *columns: str) -> None:
        """`columns` are those that an insert is given."""
        self._statement, self._columns = statement, list(columns)
        self.for_dialect = cache(self._compile)

    def _compile(self, dialect: Dialect) -> tuple[str, Json]:
        compiled = self._statement.compile(dialect=dialect, column_keys=self._columns)
        return str(compiled), {name: value for name, value in (compiled.params or {}).items() if value is not None}


class Tx:
    def __init__(self, connection: Connection, driver: Any, actor: str) -> None:
        self._connection = connection
        self._driver = driver
        self.actor = actor
        self.topics: set[str] = set()  # whoever watches these is woken after the commit

    def first(self, statement: Executable, /, **parameters: object) -> AnyRow | None:
        return self._connection.execute(statement, parameters).first()

    def one(self, statement: Executable, /, **parameters: object) -> AnyRow:
        return self._connection.execute(statement, parameters).one()

    def all(self, statement: Executable, /, **parameters: object) -> Sequence[AnyRow]:
        return self._connection.execute(statement, parameters).all()

    def each(self, statement: Executable, /, **parameters: object) -> closing[Any]:
        """Rows one at a time, for a reader that may stop early."""
        return closing(self._connection.execute(statement, parameters))

    def run(self, statement: Executable, /, **parameters: object) -> int:
        """Returns how many rows it changed."""
        return self._connection.execute(statement, parameters).rowcount

    def run_many(self, statement: Executable, rows: Sequence[Json]) -> None:
        if rows:
            self._connection.execute(statement, rows)

    def send(self, prepared: Prepared, *rows: Json) -> Any:
        """Returns the driver's cursor."""
        sql, literals = prepared.for_dialect(self._connection.dialect)
        rows = tuple(literals | row for row in rows) if literals else rows
        return self._driver.execute(sql, rows[0]) if len(rows) == 1 else self._driver.executemany(sql, rows)


@dataclass
class _Job:
    work: Callable[[Tx], Any]
    actor: str
    done: asyncio.Future[Any]
    otherwise: Callable[[Tx], object] | None = None
    result: Any = None
    error: Exception | None = None
    topics: set[str] = field(default_factory=set)


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._writes: SimpleQueue[_Job | None] = SimpleQueue()
        self._reads: SimpleQueue[_Job | None] = SimpleQueue()
        self._watched: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator["Store"]:
        store = cls(path)
        engine = create_engine(
            "sqlite://",
            creator=store._connect,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            json_serializer=compact,
            paramstyle="named",
        )
        store._migrate(engine)
        lanes = [(store._writes, "BEGIN IMMEDIATE", _GROUP), *[(store._reads, "BEGIN", 1)] * _READERS]
        threads = [Thread(target=store._serve, args=(engine, *lane), daemon=True) for lane in lanes]
        for thread in threads:
            thread.start()
        try:
            yield store
        finally:
            for queue, _, _ in lanes:
                queue.put(None)
            for thread in threads:
                thread.join()

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self._submit(self._reads, work, "")

    async def write(
        self, work: Callable[[Tx], T], actor: str = "veritas", otherwise: Callable[[Tx], object] | None = None
    ) -> T:
        """Returns once the change is on disk. An exception undoes all of it, and `otherwise` is done in its place."""
        return await self._submit(self._writes, work, actor, otherwise)

    async def watch(
        self, topic: str, work: Callable[[Tx], T], until: Callable[[T], object] = bool, timeout: float = math.inf
    ) -> T:
        """Read again after each change to the topic, until the result will do or the time is up."""
        deadline = anyio.current_time() + timeout
        while True:
            changed = self._watched.setdefault(topic, asyncio.Event())
            if until(value := await self.read(work)) or anyio.current_time() >= deadline:
                return value
            with anyio.CancelScope(deadline=deadline):
                await changed.wait()

    def wake(self, topic: str) -> None:
        if changed := self._watched.pop(topic, None):
            changed.set()

    def _submit(
        self,
        queue: SimpleQueue[_Job | None],
        work: Callable[[Tx], T],
        actor: str,
        otherwise: Callable[[Tx], object] | None = None,
    ) -> asyncio.Future[T]:
        queue.put(job := _Job(work, actor, self._loop.create_future(), otherwise))
        return job.done

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _migrate(self, engine: Engine) -> None:
        try:
            with engine.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                migrate(connection)
                connection.connection.commit()
        except DBAPIError as error:
            raise self._explain(error) from error

    def _serve(self, engine: Engine, queue: SimpleQueue[_Job | None], begin: str, most: int) -> None:
        with engine.connect() as connection:
            while job := queue.get():
                jobs = [job]
                with suppress(Empty):
                    while len(jobs) < most and not queue.empty():
                        if (another := queue.get_nowait()) is None:
                            queue.put(None)
                            break
                        jobs.append(another)
                self._transact(connection, begin, jobs)
                self._loop.call_soon_threadsafe(self._finish, jobs)

    def _transact(self, connection: Connection, begin: str, jobs: list[_Job]) -> None:
        driver: Any = connection.connection.driver_connection  # transaction control gains nothing from SQLAlchemy
        try:
            driver.execute(begin)
            for job in jobs:
                if len(jobs) > 1:
                    driver.execute("SAVEPOINT job")
                try:
                    job.result = job.work(tx := Tx(connection, driver, job.actor))
                except Exception as error:
                    job.error, tx = self._explain(error), Tx(connection, driver, job.actor)
                    for undoing in ["ROLLBACK TO job"] if len(jobs) > 1 else ["ROLLBACK", begin]:
                        driver.execute(undoing)
                    if job.otherwise:
                        job.otherwise(tx)
                job.topics = tx.topics
            driver.commit()
        except Exception as error:
            with suppress(sqlite3.Error):
                driver.rollback()
            for job in jobs:
                job.error = job.error or self._explain(error)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, IntegrityError) or not isinstance(error, DBAPIError | sqlite3.Error):
            return error
        cause = getattr(error, "orig", error)
        return Refusal(f"The database {self._path} failed: {cause}. Nothing was changed. Check the file and its disk.")

    def _finish(self, jobs: Iterable[_Job]) -> None:
        for job in jobs:
            for topic in job.topics:
                self.wake(topic)
            if job.done.cancelled():
                continue
            if job.error:
                job.done.set_exception(job.error)
            else:
                job.done.set_result(job.result)
