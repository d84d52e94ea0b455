"""Defining, listing and removing credentials."""

import os
import re

from sqlalchemy import select

from vk_control_plane.credentials import definitions, leases, oauth, sources
from vk_control_plane.operations.arguments import Arguments, Document, Name, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_providers.redaction import Redactor
from vk_schemas import Refusal
from vk_schemas.tools import Credential
from vk_schemas.values import Json, present

_LEASES_LISTED = 200


def _view(tx: Tx, call: Call, credential: Credential) -> Json:
    problem = sources.problem(credential, call.caller.env)
    return present(**credential.sealed(), usedBy=definitions.users(tx, credential.id), problem=problem)


@operation("admin", Role.OPERATOR, "read")
async def list_credentials(call: Call, args: Arguments) -> Reply:
    """List credential definitions. Values are never shown."""
    return Reply(await call.read(lambda tx: [_view(tx, call, item) for item in definitions.every(tx).values()]))


class AddCredential(Arguments):
    definition: Document


@operation("admin", Role.OPERATOR, "idempotent")
async def add_credential(call: Call, args: AddCredential) -> Reply:
    """Define a credential, replacing any of the same id. A change ends its use by runs in progress."""
    credential = parse(Credential, "the credential", args.definition)
    source = credential.source
    if Redactor().text(source.reference) != source.reference:
        raise Refusal("The source holds a token, which would be stored. Name where the token is kept instead.")
    if source.kind == "environment" and not re.fullmatch(r"[A-Za-z_]\w*", source.reference):
        raise Refusal("--from-env takes the name of a variable, not its value. The value is read at each launch.")
    if source.kind == "file":
        if not os.path.isabs(source.reference):
            raise Refusal("A credential's file must be given by its absolute path.")
        await sources.read(credential, {}, call.plane.home)

    def write(tx: Tx) -> Json:
        definitions.save(tx, credential)
        outdated = tables.leases.c.definition_digest != credential.sealed()["digest"]
        leases.revoke(tx, "The credential was changed.", tables.leases.c.credential_id == credential.id, outdated)
        return _view(tx, call, credential)

    return Reply(await call.write(write))


class OnCredential(Arguments):
    credential_id: Name


@operation("admin", Role.OPERATOR, "remove")
async def remove_credential(call: Call, args: OnCredential) -> Reply:
    """Remove a credential, and revoke its leases. An OAuth login is revoked too."""

    def write(tx: Tx) -> Json:
        shown = _view(tx, call, definitions.find(tx, args.credential_id))
        documents.remove(tx, tables.credentials, args.credential_id)
        leases.revoke(tx, "The credential was removed.", tables.leases.c.credential_id == args.credential_id)
        journal.record(tx, "credential.removed", {"id": args.credential_id})
        tx.topics.add(journal.DEFINITIONS)
        return shown

    removed = await call.write(write)
    if removed["source"]["kind"] == "oauth":
        removed["revoked"] = await oauth.forget(call.plane.home, removed["source"]["reference"])
    return Reply({**removed, "removed": True})


class ListLeases(Arguments):
    attempt_id: Name | None = None


@operation("admin", Role.OPERATOR, "read")
async def list_credential_leases(call: Call, args: ListLeases) -> Reply:
    """List the latest leases on credentials."""
    query = select(tables.leases).order_by(tables.leases.c.number.desc()).limit(_LEASES_LISTED)
    if args.attempt_id:
        query = query.where(tables.leases.c.attempt_id == args.attempt_id)
    return Reply([leases.record(row) for row in reversed(await call.read(lambda tx: tx.all(query)))])
