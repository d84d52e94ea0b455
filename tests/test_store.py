import anyio
import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, func, insert, select, text
from sqlalchemy.exc import IntegrityError

from vk_control_plane.store import journal, migrations, tables
from vk_control_plane.store.database import Store
from vk_control_plane.store.migrations import migrate


def test_the_migrations_add_up_to_the_schema():
    indexes = text("SELECT name, sql FROM sqlite_master WHERE type = 'index' ORDER BY name")
    with create_engine("sqlite://").connect() as migrated, create_engine("sqlite://").connect() as declared:
        migrate(migrated)
        migrate(migrated)
        tables.metadata.create_all(declared)
        portable = {"include_name": lambda name, kind, _: not (kind == "table" and name.startswith("search"))}
        assert compare_metadata(MigrationContext.configure(migrated, opts=portable), tables.metadata) == []
        assert [row for row in migrated.execute(indexes) if row.sql] == [
            row for row in declared.execute(indexes) if row.sql
        ]


def test_a_database_of_the_first_schema_opens_whole():
    with create_engine("sqlite://").connect() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(settings, "0001")
        run = {"id": "a", "task_id": "t", "agent": "x", "provider": "p", "status": "running", "started": "now"}
        counters = {"stop_requested": False, "handle_hash": "h", "last_sequence": 3, "spool_offset": 9}
        connection.execute(insert(tables.attempts), run | counters)
        migrate(connection)
        assert (run | counters).items() <= connection.execute(select(tables.attempts)).one()._asdict().items()
        assert connection.execute(select(tables.catalogs)).one().catalog["entries"] == []


def test_a_failed_write_takes_nothing_from_those_committed_with_it(tmp_path):
    async def write(store, number):
        def work(tx):
            journal.record(tx, "test", {"number": number})
            if number % 3 == 0:
                raise ValueError(number)

        if number % 3:
            await store.write(work)
        else:
            with pytest.raises(ValueError, match=str(number)):
                await store.write(work)

    async def scenario():
        async with Store.open(tmp_path / "db") as store:
            async with anyio.create_task_group() as writers:
                for number in range(90):
                    writers.start_soon(write, store, number)
            durability = await store.read(lambda tx: tx.one(text("PRAGMA synchronous"))[0])
            return durability, await store.read(lambda tx: tx.one(select(func.count()).select_from(tables.events))[0])

    assert anyio.run(scenario) == (2, 60)  # 2 is FULL


def test_the_database_itself_allows_one_active_run_per_task(world):
    world.start("hang()")
    with create_engine(f"sqlite:///{world.state}/private/veritas.db").connect() as database:
        twin = {**database.execute(select(tables.attempts)).one()._asdict(), "number": 2, "id": "x", "handle_hash": "x"}
        with pytest.raises(IntegrityError, match=r"attempts\.task_id"):
            database.execute(insert(tables.attempts), twin)
