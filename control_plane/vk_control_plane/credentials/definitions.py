"""Stored credential definitions."""

from sqlalchemy import select

from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.tools import Credential, ToolServer


def every(tx: Tx) -> dict[str, Credential]:
    return {item["id"]: Credential.model_validate(item) for item in documents.every(tx, tables.credentials)}


def find(tx: Tx, credential_id: str) -> Credential:
    if found := documents.get(tx, tables.credentials, credential_id):
        return Credential.model_validate(found)
    raise Refusal(f"No credential is named `{one_line(credential_id)}`. Define it with `vk credentials add`.")


def save(tx: Tx, credential: Credential) -> None:
    documents.put(tx, tables.credentials, credential.id, credential.as_json())
    journal.record(tx, "credential.defined", credential.sealed())
    tx.topics.add(journal.DEFINITIONS)


def users(tx: Tx, credential_id: str) -> list[str]:
    servers = (ToolServer.stored(row.definition) for row in tx.all(select(tables.tool_servers.c.definition)))
    return [server.id for server in servers if credential_id in server.credential_ids]


def source_files(tx: Tx) -> list[str]:
    """What every sandbox must hide."""
    return sorted({item.source.reference for item in every(tx).values() if item.source.kind == "file"})
