import anyio
import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import column, create_engine, func, insert, select, table, text
from sqlalchemy.exc import IntegrityError

from vk_control_plane.store import journal, migrations, tables
from vk_control_plane.store.database import Store
from vk_control_plane.store.migrations import migrate


def upgrade(connection, revision):
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", migrations.__path__[0])
    command.upgrade(settings, revision)


def test_the_migrations_add_up_to_a_new_database():
    same = [
        "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE%INDEX%' OR name = 'search' ORDER BY name",
        "SELECT name, sql LIKE '%AUTOINCREMENT%' FROM sqlite_master WHERE type = 'table' ORDER BY name",
        *(f"SELECT * FROM {name}" for name in ("items", "search_config", "alembic_version")),
    ]
    with create_engine("sqlite://").connect() as migrated, create_engine("sqlite://").connect() as new:
        upgrade(migrated, "0001")
        for connection in (migrated, migrated, new, new):
            migrate(connection)
        portable = {"include_name": lambda name, kind, _: not (kind == "table" and name.startswith("search"))}
        assert compare_metadata(MigrationContext.configure(migrated, opts=portable), tables.metadata) == []
        for query in map(text, same):
            assert migrated.execute(query).all() == new.execute(query).all()


def test_a_database_of_the_first_schema_opens_whole():
    with create_engine("sqlite://").connect() as connection:
        upgrade(connection, "0001")
        run = {"id": "a", "task_id": "t", "agent": "x", "provider": "p", "status": "running", "started": "now"}
        counters = {"stop_requested": False, "handle_hash": "h", "last_sequence": 3, "spool_offset": 9}
        connection.execute(insert(tables.attempts), run | counters)
        migrate(connection)
        assert (run | counters).items() <= connection.execute(select(tables.attempts)).one()._asdict().items()
        assert connection.execute(select(tables.catalogs)).one().catalog["entries"] == []


def test_the_tasks_and_comments_of_schema_0003_open_whole(world):
    (world.state / "private").mkdir(parents=True)
    at, ids = "2027-01-01T00:00:00.000Z", [f"task_20270101_{letter * 6}" for letter in "abc"]
    with create_engine(f"sqlite:///{world.state}/private/veritas.db").begin() as connection:
        upgrade(connection, "0003")

        def add(name, **row):
            connection.execute(insert(table(name, *map(column, row))), row)

        for task, archived, deleted in zip(ids, (None, at, at), (None, None, at), strict=True):
            stamps = {"revision": 3, "created": at, "updated": at, "created_by": "agent", "updated_by": "operator"}
            facets = {
                "type": "code",
                "status": "todo",
                "priority": "high",
                "archived_at": archived,
                "deleted_at": deleted,
            }
            add("tasks", id=task, suffix=task[-6:], title="Old", description="Kept é", **facets, **stamps)
            add(
                "events", at=at, kind="task.created", actor="agent", task_id=task, redacted=0, payload='{"title":"Old"}'
            )
        add("tallies", status="todo", type="code", project="", sprint="", tasks=1)
        add("dependencies", task_id=ids[0], depends_on=ids[1])
        add("comments", id="comment_1", task_id=ids[0], author="codex", created=at, text="Jitter helps")
        add("events", at=at, kind="comment.added", actor="run", task_id=ids[0], redacted=0, payload='{"commentId":"1"}')

    live, archived, deleted = (world.vk_json("show", task, "--archived") for task in ids)
    assert (live["description"], live["revision"], live["dependencies"]["depends_on"]) == ("Kept é", 3, [ids[1]])
    assert live["comments"] == [{"id": "comment_1", "author": "codex", "text": "Jitter helps", "timestamp": at}]
    assert (archived["shelf"], archived["archivedAt"]) == ("archived", at)
    assert (deleted["shelf"], deleted["purgeAfter"]) == ("deleted", "2027-01-31T00:00:00.000Z")
    assert [row["id"] for row in world.mcp.json("search_tasks", query="jitter")] == [ids[0]]
    assert world.mcp.json("search_notes", query="jitter", kind="comment")[0]["id"] == "comment_1"
    assert world.mcp.text("add_comment", taskId=ids[0], text="More").endswith("comments: 2")
    world.vk("unarchive", *ids[1:])
    assert world.mcp.json("get_summary")["total"] == len(world.mcp.json("list_tasks")) == 3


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
