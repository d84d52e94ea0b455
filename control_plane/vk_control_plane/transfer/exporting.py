"""Writes the board, as it is at one moment, for `vk export` to lay out."""

import base64
from collections import Counter
from collections.abc import Iterator

from sqlalchemy import select

from vk_control_plane.board import lists, notes, views
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import tables
from vk_control_plane.store.database import Tx
from vk_control_plane.transfer.importing import CHANNELS, OnRecords
from vk_schemas import Refusal
from vk_schemas.lines import encode
from vk_schemas.values import Json


def _task(tx: Tx, task: board.Task) -> Json:
    view = views.whole(tx, task, uncut=True)
    return view | ({"repoPath": task.repo} if task.repo not in (None, view.get("git", {}).get("repo")) else {})


def _records(tx: Tx) -> Iterator[tuple[str, Json]]:
    for name, managed in lists.BY_NAME.items():
        yield from ((name, item) for item in managed.every(tx))
    with tx.each(board.WHOLE.order_by(tables.tasks.c.number)) as rows:
        yield from (("tasks", _task(tx, board.Task(*row))) for row in rows)
    with tx.each(select(tables.files)) as rows:
        for row in rows:
            yield "files", {"taskId": row.task_id, "id": row.id, "data": base64.b64encode(row.content).decode()}
    with tx.each(select(tables.notifications).order_by(tables.notifications.c.number)) as rows:
        yield from (("notifications", {**row.document, "delivered": row.delivered}) for row in rows)
    for part, kind in CHANNELS.items():
        said = notes.matching(tx, tables.notes.c.task_id.is_(None), tables.notes.c.kind == kind)
        yield from ((part, note.view) for note in said)


@operation("admin", Role.OPERATOR, "write")
async def export_board(call: Call, args: OnRecords) -> Reply:
    """Write the board to a new file of records, which import_board takes."""

    def read(tx: Tx) -> Counter[str]:
        counts = Counter(tasks=0)
        try:
            with open(args.path, "xb") as file:
                for part, value in _records(tx):
                    file.write(encode({"part": part, "value": value}))
                    counts[part] += 1
        except OSError as error:
            raise Refusal(f"{args.path} could not be written: {error.strerror}.") from None
        return counts

    return Reply(await call.read(read))
