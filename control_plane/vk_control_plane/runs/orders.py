"""Orders to a run in progress. Each is stored before its runner hears of it, and is carried out at most once."""

from sqlalchemy import bindparam, insert, select, update

from vk_control_plane.approvals import broker
from vk_control_plane.operations.context import Call
from vk_control_plane.runs import attempts
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import orders
from vk_schemas.runner import Order
from vk_schemas.values import random_id

_WAIT_SECONDS = 20
_OPEN = (
    select(*orders.c["id", "action", "text"])
    .where(orders.c.attempt_id == bindparam("attempt"), orders.c.delivered.is_(None))
    .order_by(orders.c.number)
)


def unsettled(tx: Tx, attempt_id: str) -> list[Order]:
    return [Order(id=row.id, action=row.action, text=row.text) for row in tx.all(_OPEN, attempt=attempt_id)]


def find(tx: Tx, order_id: str) -> AnyRow | None:
    return tx.first(select(*orders.c["attempt_id", "delivered", "text"]).where(orders.c.id == order_id))


def settle(tx: Tx, attempt_id: str, order_id: str, delivered: bool) -> None:
    tx.run(update(orders).where(orders.c.id == order_id).values(delivered=delivered))
    tx.topics.add(journal.state_of(attempt_id))


def note_delivered(tx: Tx, attempt_id: str, order_id: str) -> None:
    """For an answer to a question, which reaches the agent through its approval."""
    tx.run(insert(orders), id=order_id, attempt_id=attempt_id, action="answer", text="", delivered=True)


def hold(tx: Tx, attempt_id: str, key: str, text: str) -> None:
    """Keep the words of a prompt that has to wait for this run, in case its editor goes first."""
    if not find(tx, held := f"{key}:held") and not attempts.get(tx, attempt_id).ended:
        tx.run(insert(orders), id=held, attempt_id=attempt_id, action="hold", text=text, delivered=False)
        journal.record_in_run(tx, attempt_id, "order.held", {"orderId": held})


async def give(call: Call, attempt_id: str, action: str, text: str = "", key: str | None = None) -> bool | None:
    """Whether it reached the agent. None if the runner has yet to say: the agent may still be starting."""
    order_id = key or f"order_{random_id(16)}"

    def write(tx: Tx) -> None:
        if not find(tx, order_id) and not attempts.get(tx, attempt_id).ended:
            tx.run(insert(orders), id=order_id, attempt_id=attempt_id, action=action, text=text)
            journal.record_in_run(tx, attempt_id, "order.given", {"orderId": order_id, "action": action})

    await call.write(write)
    return await fate(call, attempt_id, order_id, _WAIT_SECONDS)


async def fate(call: Call, attempt_id: str, order_id: str, timeout: float) -> bool | None:
    def read(tx: Tx) -> bool | None:
        delivered = order.delivered if (order := find(tx, order_id)) else False
        return False if delivered is None and attempts.get(tx, attempt_id).ended else delivered

    return await call.plane.store.watch(journal.state_of(attempt_id), read, lambda said: said is not None, timeout)


def request_stop(tx: Tx, attempt_id: str) -> None:
    running = update(tables.attempts).where(tables.attempts.c.id == attempt_id, tables.attempts.c.ended.is_(None))
    if tx.run(running.values(stop_requested=True)):
        journal.record_in_run(tx, attempt_id, "run.stopping", {"actor": tx.actor})
        broker.cancel(tx, attempt_id, "Its run was stopped.")


async def await_end(call: Call, attempt_id: str, timeout: float = _WAIT_SECONDS) -> AnyRow:
    topic = journal.state_of(attempt_id)
    return await call.plane.store.watch(topic, lambda tx: attempts.get(tx, attempt_id), lambda row: row.ended, timeout)
