"""`credential-lease/v1`: leave to give a credential to one server, for one action, for a time and a number of uses."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, bindparam, case, func, insert, select, update

from vk_control_plane.credentials import definitions
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Prepared, Tx
from vk_control_plane.store.tables import attempts, launches, leases
from vk_schemas import Refusal
from vk_schemas.tools import Credential
from vk_schemas.values import Json, now, present, random_id, seconds_until

_active = leases.c.state == "active"
_SPEND = Prepared(
    update(leases)
    .where(leases.c.id == bindparam("lease"), _active, leases.c.expires > bindparam("now"))
    .values(uses=leases.c.uses + 1, state=case((leases.c.uses + 1 < leases.c.max_uses, "active"), else_="exhausted"))
)


@dataclass(frozen=True)
class Purpose:
    server_id: str
    action_hash: str  # of one call, of a session kept for the run, or of a discovery
    attempt_id: str | None = None
    approval_id: str | None = None
    once: bool = True


@dataclass(frozen=True)
class Lease:
    id: str
    credential: Credential
    expires: str
    max_uses: int


def issue(tx: Tx, credential_id: str, purpose: Purpose, expected_digest: str | None = None) -> Lease:
    """One for a single use is spent as it is issued."""
    credential = definitions.find(tx, credential_id)
    digest, terms = credential.sealed()["digest"], credential.lease
    if expected_digest not in (None, digest):
        raise Refusal(f"The credential {credential_id} has been changed since this run started.")
    expires, allowance, manifest_digest = now(terms.ttl_seconds), terms.max_uses, None
    if purpose.attempt_id:
        running = attempts.c.id == purpose.attempt_id, attempts.c.ended.is_(None), ~attempts.c.stop_requested
        if not (launch := tx.first(select(launches.c.manifest).join(attempts).where(*running))):
            raise Refusal("The run has ended.")
        manifest_digest = launch.manifest["digest"]
        if not terms.renewable:  # its terms then cover the whole run
            earlier = leases.c.attempt_id == purpose.attempt_id, leases.c.credential_id == credential_id
            revoke(tx, "A newer lease took what was left.", *earlier)
            first_expiry, used = tx.one(select(func.min(leases.c.expires), func.sum(leases.c.uses)).where(*earlier))
            expires, allowance = first_expiry or expires, allowance - (used or 0)
            if allowance <= 0 or seconds_until(expires) <= 0:
                raise Refusal(f"This run has used up its lease on the credential {credential_id}.")
    row = tx.one(
        insert(leases).returning(leases),
        id=f"lease_{random_id(20)}",
        credential_id=credential_id,
        definition_digest=digest,
        server_id=purpose.server_id,
        attempt_id=purpose.attempt_id,
        manifest_digest=manifest_digest,
        action_hash=purpose.action_hash,
        approval_id=purpose.approval_id,
        state="exhausted" if purpose.once else "active",
        issued=now(),
        expires=expires,
        uses=int(purpose.once),
        max_uses=1 if purpose.once else allowance,
    )
    if purpose.attempt_id:
        journal.record_in_run(tx, purpose.attempt_id, "credential.leased", record(row))
    else:
        journal.record(tx, "credential.leased", record(row))
    return Lease(row.id, credential, expires, row.max_uses)


def spend(tx: Tx, held: Sequence[Lease]) -> bool:
    """False if any has run out, expired or been revoked."""
    return all(tx.send(_SPEND, {"lease": lease.id, "now": now()}).rowcount for lease in held)


def revoke(tx: Tx, why: str, *which: ColumnElement[bool]) -> None:
    state = case((leases.c.expires > now(), "revoked"), else_="expired")
    tx.run(update(leases).where(_active, *which).values(state=state, reason=why))


def record(lease: AnyRow) -> Json:
    return present(
        schemaVersion="credential-lease/v1",
        id=lease.id,
        definitionId=lease.credential_id,
        definitionDigest=lease.definition_digest,
        serverId=lease.server_id,
        attemptId=lease.attempt_id,
        runLaunchManifestDigest=lease.manifest_digest,
        actionFingerprint=lease.action_hash,
        approvalId=lease.approval_id,
        state="expired" if lease.state == "active" and lease.expires <= now() else lease.state,
        issuedAt=lease.issued,
        expiresAt=lease.expires,
        uses=lease.uses,
        maxUses=lease.max_uses,
        terminalReason=lease.reason,
    )
