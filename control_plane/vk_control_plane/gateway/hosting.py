"""A gateway's life: from the moment a daemon takes up a run until the run, or the daemon, ends."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from operator import ne
from pathlib import Path

import anyio
from anyio.abc import TaskStatus
from sqlalchemy import select

from vk_control_plane.approvals import broker
from vk_control_plane.credentials import definitions, leases
from vk_control_plane.gateway import calls, intents
from vk_control_plane.gateway.gateway import Gateway
from vk_control_plane.gateway.people import FROM_SERVER
from vk_control_plane.operations.context import Plane
from vk_control_plane.policy.gate import Bounds
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.tools import servers
from vk_providers import reaping, sockets
from vk_schemas import Refusal
from vk_schemas.limits import CALLS_AT_ONCE

log = logging.getLogger(__name__)

_RUN = select(*tables.attempts.c["id", "task_id", "agent", "handle_hash"], tables.catalogs).join(tables.catalogs)


def load(tx: Tx, attempt_id: str) -> AnyRow:
    return tx.one(_RUN.where(tables.attempts.c.id == attempt_id))


@asynccontextmanager
async def open_gateway(plane: Plane, run: AnyRow, bounds: Bounds, git_dir: str) -> AsyncIterator[Gateway]:
    path = plane.home.work(run.task_id).bridge_socket
    await anyio.Path(path.parent).mkdir(mode=0o700, parents=True, exist_ok=True)
    async with anyio.create_task_group() as tasks:
        gateway = Gateway(plane, run, bounds, git_dir, tasks)
        if gateway.upstreams:
            await tasks.start(_follow_withdrawals, gateway)
        await tasks.start(_listen, gateway, path)
        tasks.start_soon(gateway.ledger.keep_flushing)
        tasks.start_soon(broker.expire_when_due, plane.store, run.id)
        plane.gateways[run.id] = gateway
        plane.store.wake(journal.state_of(run.id))
        try:
            yield gateway
        finally:
            gateway.stop()
            del plane.gateways[run.id]
            tasks.cancel_scope.cancel()
    await gateway.drain()
    await anyio.Path(path).unlink(missing_ok=True)  # which tells a relay that the run is over, and not only the daemon


async def let_go(plane: Plane, run: AnyRow, why: str, *, after_crash: bool) -> None:
    """Leave nothing of an earlier gateway, which may have been killed: no process, lease, question or open call."""

    def write(tx: Tx) -> None:
        if after_crash:
            calls.settle_cut_off(tx, run.id, intents.read(plane.home.run(run.id).intents))
        leases.revoke(tx, why, tables.leases.c.attempt_id == run.id)
        broker.cancel(tx, run.id, why, prefix=FROM_SERVER)

    if run.definitions:
        await anyio.to_thread.run_sync(reaping.reap, f"{run.id}/")
        await plane.store.write(write)


async def find_gateway(plane: Plane, attempt_id: str) -> Gateway:
    """A run that has only just started, or been taken up again, has none for a moment."""

    def is_over(tx: Tx) -> bool:
        attempt = tx.one(select(tables.attempts).where(tables.attempts.c.id == attempt_id))
        return bool(attempt.ended or attempt.stop_requested)

    over = await plane.store.watch(
        journal.state_of(attempt_id), is_over, lambda over: over or attempt_id in plane.gateways
    )
    if over or attempt_id not in plane.gateways:
        raise Refusal(f"The attempt {attempt_id} is not active. Tools can be called only while their run lasts.")
    gateway: Gateway = plane.gateways[attempt_id]
    return gateway


async def _listen(gateway: Gateway, path: Path, task_status: TaskStatus[None]) -> None:
    slots = anyio.Semaphore(2 * CALLS_AT_ONCE)  # so that no agent can use up the daemon's file descriptors

    async def serve(connection: socket.socket) -> None:
        try:
            await gateway.plane.bridge.serve(gateway, connection)
        except Exception:  # one connection must not end the run
            log.exception("a bridge connection failed", extra={"attemptId": gateway.attempt_id})
        finally:
            slots.release()

    with sockets.listen(path) as listener:
        listener.setblocking(False)
        task_status.started()
        async with anyio.create_task_group() as connections:
            while True:
                await slots.acquire()
                connections.start_soon(serve, (await asyncio.get_running_loop().sock_accept(listener))[0])


async def _follow_withdrawals(gateway: Gateway, task_status: TaskStatus[None]) -> None:
    def read(tx: Tx) -> tuple[set[str], dict[str, str]]:
        return servers.enabled(tx), {name: item.sealed()["digest"] for name, item in definitions.every(tx).items()}

    store = gateway.plane.store
    defined = await store.read(read)
    task_status.started()
    while not gateway.stopping:
        for upstream in gateway.upstreams.values():
            upstream.review(*defined)
        defined = await store.watch(journal.DEFINITIONS, read, partial(ne, defined))
