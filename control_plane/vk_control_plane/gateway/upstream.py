"""One tool server, for one run: started when first called, started again if it fails, and gone with the run.

A session that holds a credential lives no longer than its lease: one call, unless the definition keeps it.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from sqlalchemy import select, update

from vk_control_plane.credentials import leases
from vk_control_plane.gateway.circuit import Circuit
from vk_control_plane.gateway.ledger import Ledger
from vk_control_plane.operations.context import Plane
from vk_control_plane.store import tables
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import discovery
from vk_control_plane.tools.connecting import Connection, Place
from vk_control_plane.upstreams.session import Progress, ServerError, ServerGone, Session
from vk_schemas import Refusal, limits
from vk_schemas.tools import ToolServer
from vk_schemas.values import Json, fingerprint, now, present, seconds_until

Ask = Callable[[str, Json, Progress], Awaitable[Json]]

log = logging.getLogger(__name__)

_LINES_KEPT = 20


@dataclass(eq=False)
class Live:
    """A session, and the calls that are using it."""

    upstream: "Upstream"
    connection: Connection
    leases: list[leases.Lease]
    session: Session = field(init=False)
    digests: dict[str, str] = field(default_factory=dict)  # of its tools as it lists them now
    users: int = 0
    retired: bool = False
    blamed: bool = False
    uses: int = 0
    problem: str | None = None
    started: anyio.Event = field(default_factory=anyio.Event)
    owner: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def heard(self, line: str) -> None:
        self.upstream.heard(self.connection.safe(line))

    async def answer(self, question: Json, progress: Progress) -> Json:
        if self.connection.secrets.found_in(question):
            return {"action": "decline"}
        return await self.upstream.ask(self.connection.server.id, question, progress)

    @property
    def seconds_left(self) -> float:
        return min((seconds_until(lease.expires) for lease in self.leases), default=math.inf)

    def retire(self) -> None:
        """No new call may use it, and it ends with the last that does."""
        self.retired = True
        if not self.users:
            self.owner.cancel()

    def served(self) -> None:
        self.uses += 1
        if any(self.uses >= lease.max_uses for lease in self.leases):
            self.retire()

    def release(self) -> None:
        self.users -= 1
        if self.retired:
            self.retire()


class Upstream:
    def __init__(self, plane: Plane, entry: Json, frozen: Json, ledger: Ledger, tasks: TaskGroup, ask: Ask) -> None:
        self.server = ToolServer.stored(frozen["definition"])
        self.ask = ask
        self.unavailable: str | None = None  # why it may not be called
        self._plane = plane
        self._entry = entry
        self._search_path: str = frozen["searchPath"]
        self._ledger = ledger
        self._tasks = tasks
        self._credentials = {
            binding["credentialReference"]: binding["credentialDefinitionDigest"]
            for binding in entry.get("credentialBindings", [])
        }
        self.one_shot = bool(self._credentials) and not self.server.keep_session
        self._kept: Live | None = None
        self._starting = anyio.Lock(fast_acquire=True)
        self._slots = anyio.Semaphore(limits.SESSIONS_AT_ONCE)
        self._circuit = Circuit()
        self._last_failure = ""
        self._lines = 0
        self._listed = {tool["name"]: tool["digest"] for tool in entry["tools"]}

    async def acquire(self, place: Place, action_hash: Callable[[], str], approval_id: str | None) -> Live:
        """A session for one call. Release it afterwards."""
        self.check_available()
        if self.one_shot:
            return await self._start(place, leases.Purpose(self.server.id, action_hash(), place.owner, approval_id))
        if live := self._share():
            return live
        async with self._starting:
            if self._kept and self._kept.session.tools_changed and not self._kept.retired:
                await self._list_again(self._kept)
            if live := self._share():
                return live
            if self._kept:
                self._kept.retire()
            session_hash = fingerprint(["session", self._entry["definitionDigest"]])
            self._kept = await self._start(place, leases.Purpose(self.server.id, session_hash, place.owner, once=False))
            return self._kept

    def _share(self) -> Live | None:
        live = self._kept
        if not live or live.retired or live.session.why_ended or live.session.tools_changed:
            return None
        live.users += 1
        return live

    def review(self, enabled: Collection[str], credentials: Mapping[str, str]) -> None:
        """Follow what the operator has done since the launch. `credentials` has each one's digest."""
        self.unavailable = None
        if self.server.id not in enabled:
            self.unavailable = f"The operator has disabled the tool server {self.server.id}."
        for name, digest in self._credentials.items():
            if credentials.get(name) != digest:
                self.unavailable = f"The credential {name} has been changed or removed since this run started."
        if self.unavailable and self._kept:
            self._kept.retire()

    def check_available(self) -> None:
        if self.unavailable:
            raise Refusal(self.unavailable)

    def heard(self, line: str) -> None:
        self._lines += 1
        if self._lines <= _LINES_KEPT:
            self._ledger.note("tool_server.output", {"serverId": self.server.id, "text": line})

    async def succeeded(self, attempt_id: str) -> None:
        if self._circuit.failures:
            await self._become(Circuit(), attempt_id, None)

    async def failed(self, attempt_id: str, why: str) -> None:
        self._last_failure = why
        await self._become(self._circuit.failed(anyio.current_time()), attempt_id, why)

    async def _become(self, circuit: Circuit, attempt_id: str, why: str | None) -> None:
        self._circuit = circuit
        retry_at = now(circuit.retry_at - anyio.current_time()) if why else None
        health = present(circuit=circuit.state, failures=circuit.failures, error=why, retryAt=retry_at)
        self._ledger.note("tool_server.state", {"serverId": self.server.id, **health})

        def write(tx: Tx) -> None:
            ours = tables.catalogs.c.attempt_id == attempt_id
            others = tx.one(select(tables.catalogs.c.health).where(ours)).health
            tx.run(update(tables.catalogs).where(ours).values(health={**others, self.server.id: health}))

        await self._ledger.write(write)

    def _check_circuit(self) -> None:
        if self._circuit.state == "open" and (rest := self._circuit.retry_at - anyio.current_time()) > 0:
            raise Refusal(
                f"The tool server {self.server.id} has failed {self._circuit.failures} times in a row, and will not "
                f"be tried for {math.ceil(rest)} seconds. {self._last_failure}"
            )

    async def _start(self, place: Place, purpose: leases.Purpose) -> Live:
        self._check_circuit()
        await anyio.sleep_until(self._circuit.retry_at)
        self.check_available()
        live = Live(self, Connection(self._plane, self.server, self._search_path, place), [], users=1)
        self._tasks.start_soon(self._own, live, purpose)
        try:
            await live.started.wait()
            if live.problem:
                raise Refusal(live.problem)
        except BaseException:
            live.release()
            live.retire()
            raise
        live.retired = live.retired or self.one_shot or bool(self.unavailable)
        return live

    async def _own(self, live: Live, purpose: leases.Purpose) -> None:
        def lease(tx: Tx) -> list[leases.Lease]:
            return [leases.issue(tx, name, purpose, digest) for name, digest in self._credentials.items()]

        try:
            with live.owner:
                async with self._slots:
                    self.check_available()
                    live.leases = await self._ledger.write(lease) if self._credentials else []
                    await self._hold(live)
        except Refusal as refusal:
            live.problem = str(refusal)
        except Exception as error:  # its text may quote a credential
            log.error(
                "a tool server's session failed", extra={"serverId": self.server.id, "type": type(error).__name__}
            )
        finally:
            live.retired = True
            if not live.started.is_set():
                live.problem = live.problem or f"The tool server {self.server.id} was stopped while it was starting."
                live.started.set()

    async def _hold(self, live: Live) -> None:
        attempt_id = live.connection.place.owner
        try:
            async with live.connection.open(live.leases, live) as live.session:
                await self._compare(live)
                live.started.set()
                with anyio.move_on_after(live.seconds_left) as lease:
                    await live.session.ended.wait()
                if lease.cancelled_caught:
                    live.retire()
                    await live.session.ended.wait()
        except Refusal as refusal:
            await self.failed(attempt_id, str(refusal))
            raise

    async def _list_again(self, live: Live) -> None:
        """No call shares the session meanwhile, and a change that is announced meanwhile is not forgotten."""
        self._kept, live.session.tools_changed, listed = None, False, False
        try:
            with suppress(ServerError, ServerGone), anyio.move_on_after(self.server.startup_timeout_ms / 1000):
                await live.connection.list_tools(live.session)
                await self._compare(live)
                listed = True
        finally:
            self._kept = live
            if not listed or self.unavailable:
                live.retire()

    async def _compare(self, live: Live) -> None:
        """A server can be upgraded under an unchanged definition. Later launches must then see it as it is."""
        live.digests = {tool["name"]: tool["digest"] for tool in live.connection.tools}
        if live.digests != self._listed:
            self._listed = live.digests
            record = discovery.of_session(self._entry["definitionDigest"], live.connection, live.session)
            await self._ledger.write(lambda tx: discovery.remember(tx, record))
