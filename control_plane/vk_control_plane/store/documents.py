"""Tables that hold one JSON document for each id."""

from typing import Any

from sqlalchemy import Table, delete, insert, select

from vk_control_plane.store.database import Tx


def get(tx: Tx, table: Table, key: str) -> Any:
    row = tx.first(select(table.c.document).where(table.c.id == key))
    return row.document if row else None


def every(tx: Tx, table: Table) -> list[Any]:
    return [row.document for row in tx.all(select(table.c.document).order_by(table.c.id))]


def put(tx: Tx, table: Table, key: str, document: object) -> None:
    remove(tx, table, key)
    tx.run(insert(table), id=key, document=document)


def remove(tx: Tx, table: Table, key: str) -> bool:
    return bool(tx.run(delete(table).where(table.c.id == key)))
