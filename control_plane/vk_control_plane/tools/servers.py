"""Stored tool servers, and what a definition must satisfy to become one."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from sqlalchemy import insert, select, update

from vk_control_plane.credentials import definitions
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import tool_servers
from vk_control_plane.tools import inline
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.tools import LOOPBACK, PLACEHOLDER, Credential, Header, Http, Stdio, ToolServer
from vk_schemas.values import Json, now


@dataclass(frozen=True)
class Stored:
    server: ToolServer
    record: Json  # the definition, with its digest and times
    search_path: str
    accepted: Mapping[str, str]
    discovery: Json | None  # the last, if it was of this definition

    @classmethod
    def of(cls, row: AnyRow) -> "Stored":
        current = row.discovery and row.discovery["definitionDigest"] == row.definition["digest"]
        server = ToolServer.stored(row.definition)
        return cls(server, row.definition, row.search_path, row.accepted, row.discovery if current else None)


def every(tx: Tx) -> list[Stored]:
    return [Stored.of(row) for row in tx.all(select(tool_servers).order_by(tool_servers.c.id))]


def find(tx: Tx, server_id: str) -> Stored:
    if row := tx.first(select(tool_servers).where(tool_servers.c.id == server_id)):
        return Stored.of(row)
    raise Refusal(
        f"Tool server definition not found. None is named `{one_line(server_id)}`: "
        "list_tool_servers, or `vk tool-servers`, shows them."
    )


def exists(tx: Tx, server_id: str) -> bool:
    return tx.first(select(tool_servers.c.id).where(tool_servers.c.id == server_id)) is not None


def enabled(tx: Tx) -> set[str]:
    rows = tx.all(select(tool_servers.c.id, tool_servers.c.definition))
    return {row.id for row in rows if row.definition["enabled"]}


def change(tx: Tx, server_id: str, **columns: object) -> None:
    tx.run(update(tool_servers).where(tool_servers.c.id == server_id).values(**columns))


def save(tx: Tx, server: ToolServer, search_path: str) -> None:
    server = _bound(server, [definitions.find(tx, name) for name in _named(server)])
    _check(server)
    store(tx, server, search_path)


def store(tx: Tx, server: ToolServer, search_path: str) -> None:
    record = {**server.sealed(), "createdAt": now(), "updatedAt": now()}
    if exists(tx, server.id):
        record["createdAt"] = find(tx, server.id).record["createdAt"]
        change(tx, server.id, definition=record, search_path=search_path)
    else:
        tx.run(insert(tool_servers), id=server.id, definition=record, search_path=search_path, accepted={})
    journal.record(tx, "tool_server.defined", record)
    tx.topics.add(journal.DEFINITIONS)


def _named(server: ToolServer) -> list[str]:
    return sorted({*server.credential_ids, *server.transport.credential_references})


def _bound(server: ToolServer, credentials: list[Credential]) -> ToolServer:
    """Veritas Kanban ties a credential to the variable that it is read from. That becomes a placeholder."""
    slots = {c.source.reference: f"{{credential:{c.id}}}" for c in credentials if c.source.kind == "environment"}
    changes: Json = {"credential_references": [credential.id for credential in credentials]}
    if isinstance(transport := server.transport, Stdio):
        keys = transport.environment_keys
        changes["environment"] = {**{key: slots[key] for key in keys if key in slots}, **transport.environment}
        changes["environment_keys"] = [key for key in keys if key not in slots]
    else:
        changes["headers"] = [
            Header(name=header.name, value=slots[header.environment_key]) if header.environment_key in slots else header
            for header in transport.headers
        ]
    return server.model_copy(update={"transport": transport.model_copy(update=changes)})


def _check(server: ToolServer) -> None:
    transport = server.transport
    if unused := set(transport.credential_references) - set(server.credential_ids):
        raise Refusal(f"Nothing uses the credential {min(unused)}. Put `{{credential:{min(unused)}}}` where it goes.")
    if found := next(inline.secrets_of(transport), None):
        raise Refusal(
            f"The {found.kind} `{found.name}` seems to hold a secret, which would be stored. "
            "Define it with `vk credentials add NAME`, and write `{credential:NAME}` in its place."
        )
    if isinstance(transport, Http) and not PLACEHOLDER.fullmatch(transport.url):
        check_url(PLACEHOLDER.sub("0", transport.url), has_secrets=bool(server.credential_ids or server.variables))


def check_url(url: str, *, has_secrets: bool) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise Refusal("The URL must be like https://example.com/mcp.")
    if has_secrets and parts.scheme == "http" and parts.hostname not in LOOPBACK:
        raise Refusal("A credential is sent only over https, or to this machine. Change the URL.")
