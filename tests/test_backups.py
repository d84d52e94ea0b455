import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path


def titles(world):
    return {row["title"] for row in world.mcp.json("list_tasks", limit=1000)}


def test_a_backup_is_one_moment_of_a_busy_board_and_clients_outlive_a_restore(world, mcp):
    writer, backup = world.connect(), world.root / "a b?.db"
    mcp.create("0")
    with ThreadPoolExecutor() as pool:
        copying, count = pool.submit(world.vk, "backup", str(backup)), 1
        while not copying.done() and count < 900:
            writer.create(str(count))
            count += 1
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "already exists" in world.refusal("backup", str(backup))
    mcp.create("After")
    before, cursor = backup.read_bytes(), mcp.json("get_changes")["cursor"]
    replaced = world.vk_json("restore", str(backup))["replaced"]
    assert (restored := titles(world)) == set(map(str, range(len(restored))))
    assert mcp.json("get_summary")["total"] == len(restored) > 0
    assert mcp.json("search_tasks", query="after") == []
    assert backup.read_bytes() == before
    for _ in range(count + 2):
        mcp.create()
    assert "before a restore" in mcp.refusal("get_changes", cursor=cursor)
    world.vk("restore", replaced)
    assert len(titles(world)) == count + 1


def test_a_restore_waits_for_runs_and_leaves_later_work_alone(world, mcp):
    task = world.start("write('first.txt'); hang()")
    world.await_event(task, "message.delta")
    backup = world.vk_json("backup")["path"]
    assert task in world.refusal("restore", backup)
    mcp.text("stop_agent", id=task)
    world.again(task, "write('second.txt')")
    world.worktree(task).write("mine.txt", "Uncommitted")
    world.vk("restore", backup)
    assert mcp.json("get_run", id=task)["status"] == "interrupted"
    assert world.again(task, "write('third.txt')")["status"] == "complete"
    assert len(mcp.json("get_task_diff", id=task)["files"]) == 4


def test_only_a_sound_backup_is_restored_and_it_mends_a_damaged_board(world, mcp):
    mcp.create("Kept")
    backup = Path(world.vk_json("backup", str(world.root))["path"])
    (cut := world.root / "cut.db").write_bytes(backup.read_bytes()[:20_000])
    (newer := world.root / "newer.db").write_bytes(backup.read_bytes())
    for path, change in (
        (newer, "UPDATE alembic_version SET version_num = '9999'"),
        (world.root / "other.db", "CREATE TABLE t (c)"),
    ):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(change)
    for path, problem in (
        (cut, "damaged"),
        (newer, "newer Veritas"),
        ("../other.db", "not a Veritas"),
        ("app.txt", "not a backup"),
        ("abc123", "vk unarchive"),
    ):
        assert problem in world.refusal("restore", str(path))
    assert titles(world) == {"Kept"}
    world.vk("daemon", "stop")
    (world.state / "private/veritas.db").write_bytes(b"ruined" * 1000)
    (world.state / "private/veritas.db-wal").unlink(missing_ok=True)
    world.vk("restore", str(backup))
    assert titles(world) == {"Kept"}
