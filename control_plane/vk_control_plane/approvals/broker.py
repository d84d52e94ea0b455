"""Takes a request to the policy, holds it for a person if need be, and settles it exactly once."""

import math
from collections.abc import Collection
from functools import partial
from operator import ne

from sqlalchemy import ColumnElement, bindparam, case, exists, func, insert, or_, select, update

from vk_control_plane import settings
from vk_control_plane.approvals.views import brief
from vk_control_plane.policy import gate
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Store, Tx
from vk_control_plane.store.tables import approvals, attempts
from vk_schemas.runner import Decision, Permission
from vk_schemas.values import Json, fingerprint, now, present, random_id, seconds_until

pending = approvals.c.status == "pending"
_WAITING = select(approvals).where(approvals.c.attempt_id == bindparam("attempt"), pending).order_by("number")


def request(
    tx: Tx, attempt_id: str, request_id: str, permission: Permission, bounds: gate.Bounds, repo: str
) -> Decision | None:
    """The decision, if there is one yet. Asking again finds the same approval."""
    if find(tx, attempt_id, request_id):
        return _decision(tx, attempt_id, request_id)
    attempt = tx.one(select(*attempts.c["task_id", "stop_requested", "ended"]).where(attempts.c.id == attempt_id))
    if attempt.stop_requested or attempt.ended:
        return {"outcome": "cancelled"}

    action = permission["action"]
    key = fingerprint([repo if action["kind"] == "verify" else attempt_id, permission["subjectHash"]])
    grant = tx.first(select(approvals.c.id).where(approvals.c.grant_key == key, approvals.c.grants.is_not(None)))
    verdict = gate.judge(action, bounds, action_hash=permission["actionHash"], granted=grant is not None)
    if verdict.decision != "approval":
        rule = f"{verdict.reason} ({grant.id})" if grant else verdict.reason
        return {"outcome": "approved" if verdict.decision == "allow" else "rejected", "rule": rule}

    patience = settings.get(tx, "approvals.expirySeconds")
    approval = tx.one(
        insert(approvals).returning(approvals),
        id=f"runapproval_{random_id(20)}",
        task_id=attempt.task_id,
        attempt_id=attempt_id,
        request_id=request_id,
        status="pending",
        action=action,
        action_hash=permission["actionHash"],
        grant_key=key,
        policy_reason=verdict.reason,
        risk=verdict.risk,
        directory=str(bounds.worktree),
        created=now(),
        expires=now(patience) if patience else None,
    )
    told = present(approvalId=approval.id, **brief(approval), toolCallId=action.get("toolCallId"))
    journal.record_in_run(tx, attempt_id, "approval.requested", told)
    _update_run_status(tx, attempt_id)
    return None


async def await_decision(store: Store, attempt_id: str, request_id: str) -> Decision:
    decision = await store.watch(journal.state_of(attempt_id), lambda tx: _decision(tx, attempt_id, request_id))
    assert decision
    return decision


def decide(
    tx: Tx,
    approval: AnyRow,
    *,
    approve: bool,
    for_run: bool = False,
    note: str | None = None,
    answer: Json | None = None,
) -> bool:
    """False if it had been settled already, or its time is up."""
    reach = {"verify": "repository", "question": None}.get(approval.action["kind"], "run" if for_run else None)
    in_time = (approvals.c.id == approval.id) & or_(approvals.c.expires.is_(None), approvals.c.expires > now())
    if approve:
        return _settle(tx, approval.attempt_id, in_time, "approved", note, reach, answer)
    return _settle(tx, approval.attempt_id, in_time, "rejected", note)


def cancel(tx: Tx, attempt_id: str, why: str, *, prefix: str = "", keep: Collection[str] = ()) -> None:
    """Cancel a run's pending approvals whose request ids start with `prefix`, but for those in `keep`."""
    which = approvals.c.request_id.startswith(prefix, autoescape=True) & approvals.c.request_id.not_in(keep)
    _settle(tx, attempt_id, which, "cancelled", why)


async def expire_when_due(store: Store, attempt_id: str) -> None:
    def next_due(tx: Tx) -> str | None:
        earliest = select(func.min(approvals.c.expires)).where(approvals.c.attempt_id == attempt_id, pending)
        return tx.one(earliest)[0]  # type: ignore[no-any-return]

    due = None
    while True:
        wait = seconds_until(due) if due else math.inf
        due = await store.watch(journal.state_of(attempt_id), next_due, partial(ne, due), wait)
        if due and seconds_until(due) <= 0:
            await store.write(lambda tx: _settle(tx, attempt_id, approvals.c.expires <= now(), "expired", None))


def _settle(
    tx: Tx,
    attempt_id: str,
    which: ColumnElement[bool],
    status: str,
    note: str | None,
    grants: str | None = None,
    answer: Json | None = None,
) -> bool:
    settled = tx.all(
        update(approvals)
        .where(approvals.c.attempt_id == attempt_id, pending, which)
        .values(status=status, note=note, grants=grants, answer=answer, decided=now(), decided_by=tx.actor)
        .returning(approvals.c.id, approvals.c.action)
    )
    for row in settled:
        told = present(approvalId=row.id, status=status, actor=tx.actor, note=note, grants=grants, answer=answer)
        journal.record_in_run(
            tx, attempt_id, "approval.resolved", told | present(toolCallId=row.action.get("toolCallId"))
        )
    if settled:
        _update_run_status(tx, attempt_id)
    return bool(settled)


def _update_run_status(tx: Tx, attempt_id: str) -> None:
    status = case((exists().where(approvals.c.attempt_id == attempt_id, pending), "waiting"), else_="running")
    tx.run(update(attempts).where(attempts.c.id == attempt_id, attempts.c.ended.is_(None)).values(status=status))


def waiting(tx: Tx, attempt_id: str) -> list[AnyRow]:
    return list(tx.all(_WAITING, attempt=attempt_id))


def find(tx: Tx, attempt_id: str, request_id: str) -> AnyRow | None:
    asked = approvals.c.attempt_id == attempt_id, approvals.c.request_id == request_id
    return tx.first(select(*approvals.c["id", "status", "note", "answer", "action_hash"]).where(*asked))


def _decision(tx: Tx, attempt_id: str, request_id: str) -> Decision | None:
    approval = find(tx, attempt_id, request_id)
    return decision_of(approval) if approval else None


def decision_of(approval: AnyRow) -> Decision | None:
    if approval.status == "pending":
        return None
    if approval.status == "expired":
        return {"outcome": "rejected", "rule": "Nobody decided in time, so the request expired."}
    return {"outcome": approval.status, "note": approval.note} if approval.note else {"outcome": approval.status}
