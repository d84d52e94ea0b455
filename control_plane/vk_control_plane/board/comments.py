"""Comments on a task."""

import uuid

from sqlalchemy import insert, select

from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import comments
from vk_schemas.values import Json, now

_SHOWN = 100


def add(tx: Tx, task_id: str, author: str, text: str) -> str:
    comment_id = f"comment_{uuid.uuid4()}"
    tx.run(insert(comments), id=comment_id, task_id=task_id, author=author, created=now(), text=text)
    journal.record(tx, "comment.added", {"commentId": comment_id, "author": author}, task_id)
    return comment_id


def latest(tx: Tx, task_id: str) -> list[Json]:
    rows = tx.all(
        select(comments).where(comments.c.task_id == task_id).order_by(comments.c.number.desc()).limit(_SHOWN)
    )
    return [{"id": row.id, "author": row.author, "text": row.text, "timestamp": row.created} for row in reversed(rows)]
