"""Copies of the database. `vk` does this itself, since a restore is for when the daemon may not start."""

import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio
from sqlalchemy import select, update

from vk_control_plane.approvals import broker
from vk_control_plane.store import journal
from vk_control_plane.store.database import Store, Tx
from vk_control_plane.store.tables import attempts
from vk_providers import sockets
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.values import now

_CUT_SHORT = "It was in progress when the backup was made."
_NO_RESULT = {"summary": "", "verification": [], "changedFiles": [], "changedFileCount": 0}


def default_name(purpose: str) -> str:
    return f"{purpose}-{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z.db"


def _opened(path: Path, mode: str = "rw") -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, timeout=30))


def _sync(path: Path) -> None:
    os.fsync(descriptor := os.open(path, os.O_RDONLY))
    os.close(descriptor)


def _copy(source: sqlite3.Connection, target: Path) -> None:
    """One moment of it, in one file that only the user can read. The file is whole or absent."""
    with tempfile.TemporaryDirectory(prefix=".veritas-", dir=target.parent) as scratch:
        (draft := Path(scratch, "draft")).touch(0o600)
        with _opened(draft) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        _sync(draft)
        draft.replace(target)
    _sync(target.parent)


def back_up(home: Home, target: Path) -> None:
    if not home.database.exists():
        raise Refusal(f"There is no board in {home.root} yet.")
    if target.exists():
        raise Refusal(f"{target} already exists. Choose another name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _opened(home.database) as live:
            _copy(live, target)
    except (OSError, sqlite3.Error) as error:
        raise Refusal(f"The backup {target} could not be made: {error}.") from None


def _stage(backup: Path, staged: Path) -> None:
    try:
        with _opened(backup, "ro") as source:
            if not source.execute("SELECT 1 FROM sqlite_master WHERE name = 'launches'").fetchone():
                raise Refusal(f"{backup} is not a Veritas backup. For Veritas Kanban's data, use `vk import`.")
            if (problem := source.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(problem.splitlines()[-1])
            _copy(source, staged)
    except sqlite3.Error as error:
        raise Refusal(f"{backup} is damaged, or not a backup: {error}. Nothing was changed.") from None

    async def settle() -> None:
        async with Store.open(staged) as store:  # which migrates it, or refuses one from a newer version
            await store.write(_end_runs, "operator")

    anyio.run(settle)


def _end_runs(tx: Tx) -> None:
    """Their worktrees have moved on since, so nothing may close them as if they had just ended."""
    result = {**_NO_RESULT, "commit": None, "snapshot": None, "incomplete": True}
    for run in tx.all(select(attempts.c.id).where(attempts.c.ended.is_(None))):
        broker.cancel(tx, run.id, _CUT_SHORT)
        ending = update(attempts).where(attempts.c.id == run.id)
        tx.run(ending.values(status="interrupted", reason=_CUT_SHORT, ended=now(), result=result))
        journal.record_in_run(tx, run.id, "run.interrupted", {"status": "interrupted", "reason": _CUT_SHORT})
    journal.record(tx, "board.restored", {})


def _is_running(home: Home, attempt_id: str) -> bool:
    with suppress(OSError), sockets.connect(home.run(attempt_id).socket):
        return True
    return False


def _refuse_during_runs(home: Home) -> None:
    with suppress(sqlite3.Error), _opened(home.database) as live:
        begun = live.execute("SELECT id, task_id FROM attempts WHERE ended IS NULL").fetchall()
        if busy := [task_id for attempt_id, task_id in begun if _is_running(home, attempt_id)]:
            raise Refusal(f"Agents are running on {', '.join(busy)}. Wait for them, or `vk stop` them, then restore.")


def _outnumber(home: Home, settled: sqlite3.Connection) -> None:
    """Puts the restore's own event after every one that a client may hold as a cursor, so that each meets it."""
    with suppress(sqlite3.Error), _opened(home.database) as live:
        [(highest,)] = live.execute("SELECT max(number) FROM events")
        renumber = "UPDATE events SET number = number + ? WHERE number = (SELECT max(number) FROM events)"
        settled.execute(renumber, (highest or 0,))
        settled.commit()


def _set_aside(home: Home) -> Path | None:
    """Keeps the present database, even if it is damaged."""
    if not home.database.exists():
        return None
    home.backups.mkdir(mode=0o700, exist_ok=True)
    kept = home.backups / default_name("before-restore")
    try:
        with _opened(home.database) as live:
            live.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            _copy(live, kept)
    except sqlite3.DatabaseError:
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copy(f"{home.database}{suffix}", f"{kept}{suffix}")
    return kept


def restore(home: Home, backup: Path, stop_daemon: Callable[[], object]) -> Path | None:
    """Returns where the database that was replaced has been kept. Clients wait meanwhile, then reconnect."""
    home.create()
    with tempfile.TemporaryDirectory(dir=home.private) as scratch:
        _stage(backup, staged := Path(scratch, "restored.db"))
        with home.start_lock.open("w") as starting, home.daemon_lock.open("w") as serving:
            fcntl.flock(starting, fcntl.LOCK_EX)
            _refuse_during_runs(home)
            stop_daemon()
            fcntl.flock(serving, fcntl.LOCK_EX)
            _refuse_during_runs(home)
            kept = _set_aside(home)
            with _opened(staged) as settled:
                _outnumber(home, settled)
                for suffix in ("-wal", "-shm"):
                    Path(f"{home.database}{suffix}").unlink(missing_ok=True)
                _copy(settled, home.database)
    return kept
