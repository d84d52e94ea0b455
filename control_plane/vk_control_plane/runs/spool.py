"""Copies a runner's spool into the journal. The cursor moves in the same transaction, so each event lands once."""

import json
from pathlib import Path

from sqlalchemy import bindparam, select, update

from vk_control_plane.operations.context import Plane
from vk_control_plane.profiles import probing
from vk_control_plane.runs import conversations, orders
from vk_control_plane.runs.attempts import runtime_of
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import attempts, workspaces
from vk_schemas.limits import KIB
from vk_schemas.values import Json, now

_BATCH_BYTES = 256 * KIB  # far more than any one record, and little enough not to keep other writes waiting
_CURSOR = select(*attempts.c["spool_offset", "task_id", "conversation"]).where(attempts.c.id == bindparam("attempt"))
_UPDATE = update(attempts).where(attempts.c.id == bindparam("attempt"))


async def catch_up(plane: Plane, attempt_id: str) -> None:
    while await plane.store.write(lambda tx: _copy_batch(tx, attempt_id, plane.home.run(attempt_id).spool), "run"):
        pass


def _copy_batch(tx: Tx, attempt_id: str, spool: Path) -> bool:
    """Whether there may be more."""
    offset, task_id, before = tx.one(_CURSOR, attempt=attempt_id)
    try:
        with spool.open("rb") as file:
            file.seek(offset)
            data = file.read(_BATCH_BYTES)
    except FileNotFoundError:
        return False
    if not (whole := data[: data.rfind(b"\n") + 1]):  # the runner may be in the middle of a line
        return False
    records = [_parse(line) for line in whole.split(b"\n")[:-1]]
    journal.append_to_run(tx, attempt_id, records)
    changes: Json = {"spool_offset": offset + len(whole)}
    conversation = before
    for record in records:
        conversation = conversation and conversations.after(conversation, record)
        match record:
            case {"kind": "usage.updated", "payload": usage}:
                changes["usage"] = {name: count for name, count in usage.items() if name not in ("context", "totals")}
            case {"kind": "order.settled", "payload": {"orderId": order_id, "delivered": delivered}}:
                orders.settle(tx, attempt_id, order_id, delivered)
            case {"kind": "command.completed", "payload": {"purpose": "setup", "exitCode": 0}}:
                tx.run(update(workspaces).where(workspaces.c.task_id == task_id).values(prepared=True))
            case {"payload": {"providerVersion": version}}:
                if version != (probed := (runtime_of(tx, attempt_id) or {}).get("providerVersion", version)):
                    probing.forget(tx, probed)
    tx.run(_UPDATE, attempt=attempt_id, **changes, **({} if conversation is before else {"conversation": conversation}))
    return len(data) == _BATCH_BYTES


def _parse(line: bytes) -> Json:
    try:
        record: Json = json.loads(line)
    except ValueError:  # a power cut can leave a hole in the file
        return {"at": now(), "kind": "run.error", "payload": {"error": "A damaged part of the spool was skipped."}}
    return record
