"""Asks servers what they offer, and remembers the answer for as long as the definition stands."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from vk_control_plane.credentials import leases
from vk_control_plane.operations.context import Plane
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import servers
from vk_control_plane.tools.connecting import Connection, Place
from vk_control_plane.tools.servers import Stored
from vk_control_plane.upstreams.session import Progress, Session
from vk_control_plane.workspaces.git import Git
from vk_schemas import Refusal, limits
from vk_schemas.values import Json, digest, fingerprint, now, present, seal

log = logging.getLogger(__name__)

_LINES_LOGGED = 5
_NO_LEASE = " If it cannot start without its credential, add it again with --discover-with-credentials."


@dataclass
class _Logger:
    connection: Connection
    lines: int = 0

    def heard(self, line: str) -> None:
        self.lines += 1
        if self.lines <= _LINES_LOGGED:
            about = {"serverId": self.connection.server.id, "line": self.connection.safe(line)}
            log.info("skipped a tool server's output", extra=about)

    async def answer(self, question: Json, progress: Progress) -> Json:
        return {"action": "cancel"}


async def discover(
    plane: Plane, wanted: Sequence[Stored], client: Mapping[str, str], *, force: bool = False
) -> list[Stored]:
    """The same servers, each with a discovery. A failure is one too, but is never reused."""
    found, slots = list(wanted), anyio.CapacityLimiter(2 * limits.SESSIONS_AT_ONCE)

    async def one(index: int, stored: Stored) -> None:
        async with slots:
            record = await _ask(plane, stored, client)
        await plane.store.write(lambda tx: remember(tx, record))
        found[index] = replace(stored, discovery=record)

    async with anyio.create_task_group() as tasks:
        for index, stored in enumerate(wanted):
            if force or not stored.discovery or stored.discovery["status"] != "ready":
                tasks.start_soon(one, index, stored)
    return found


async def _ask(plane: Plane, stored: Stored, client: Mapping[str, str]) -> Json:
    server = stored.server
    purpose = leases.Purpose(server.id, fingerprint(["discovery", stored.record["digest"]]))
    wanted = server.credential_ids if server.discover_with_credentials else []
    try:
        held = await plane.store.write(lambda tx: [leases.issue(tx, name, purpose) for name in wanted])
        with tempfile.TemporaryDirectory(prefix="veritas-", ignore_cleanup_errors=True) as scratch:
            stand_in = str(await anyio.Path(scratch).resolve())  # for {worktree}
            if any("{worktree}" in text for _, text in server.transport.templates()):
                await Git.of(stand_in, stored.search_path)("init", "--quiet", "--template=")
            place = Place("discovery", client, stand_in, str(Path(stand_in, ".git")))
            connection = Connection(plane, server, stored.search_path, place)
            async with connection.open(held, _Logger(connection)) as session:
                return of_session(stored.record["digest"], connection, session)
    except Refusal as why:
        error = f"{why}{_NO_LEASE if server.credential_ids and not wanted else ''}"
    except Exception as unexpected:  # its text may quote a credential
        error = f"The tool server {server.id} could not be discovered ({type(unexpected).__name__})."
    return _record(server.id, stored.record["digest"], status="failed", error=error, tools=[])


def of_session(definition_digest: str, connection: Connection, session: Session) -> Json:
    return _record(
        connection.server.id,
        definition_digest,
        status="ready",
        serverVersion=session.server_version,
        protocolVersion=session.protocol_version,
        tools=connection.tools,
        skipped=connection.skipped or None,
    )


def _record(server_id: str, definition_digest: str, **fields: object) -> Json:
    head = {"schemaVersion": "tool-server-discovery/v1", "serverId": server_id, "definitionDigest": definition_digest}
    return seal(present(**head, **fields, discoveredAt=now()))


def remember(tx: Tx, record: Json) -> None:
    server_id = record["serverId"]
    if servers.exists(tx, server_id) and servers.find(tx, server_id).record["digest"] == record["definitionDigest"]:
        servers.change(tx, server_id, discovery=record)
        told = present(serverId=server_id, status=record["status"], error=record.get("error"))
        journal.record(tx, "tool_server.discovered", {**told, "toolsDigest": digest(record["tools"])})
