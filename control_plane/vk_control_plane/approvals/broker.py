"""Takes a request to the policy, holds it for a person if need be, and settles it exactly once."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, case, exists, insert, select, update

from vk_control_plane import policy
from vk_control_plane.approvals.views import brief
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Store, Tx
from vk_control_plane.store.tables import approvals, attempts
from vk_schemas.runner import Decision, Permission
from vk_schemas.values import fingerprint, now, present, random_id

pending = approvals.c.status == "pending"


def request(
    tx: Tx, attempt_id: str, request_id: str, permission: Permission, bounds: policy.Bounds, repo: str
) -> Decision | None:
    """The decision, if there is one yet. Asking again finds the same approval."""
    if tx.first(select(approvals.c.id).where(*_asked(attempt_id, request_id))):
        return _decision(tx, attempt_id, request_id)
    attempt = tx.one(select(attempts.c.task_id, attempts.c.stop_requested).where(attempts.c.id == attempt_id))
    if attempt.stop_requested:
        return {"outcome": "cancelled"}

    action = permission["action"]
    key = fingerprint([repo if action["kind"] == "verify" else attempt_id, permission["subjectHash"]])
    grant = tx.first(select(approvals.c.id).where(approvals.c.grant_key == key, approvals.c.grants.is_not(None)))
    verdict = policy.judge(permission, bounds, granted=grant is not None)
    if verdict.decision != "ask":
        rule = f"{verdict.reason} ({grant.id})" if grant else verdict.reason
        return {"outcome": "approved" if verdict.decision == "allow" else "rejected", "rule": rule}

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
    )
    journal.record_in_run(tx, attempt_id, "approval.requested", {"approvalId": approval.id, **brief(approval)})
    _update_run_status(tx, attempt_id)
    return None


async def await_decision(store: Store, attempt_id: str, request_id: str) -> Decision:
    decision = await store.watch(journal.state_of(attempt_id), lambda tx: _decision(tx, attempt_id, request_id))
    assert decision
    return decision


def decide(tx: Tx, approval: AnyRow, *, approve: bool, for_run: bool = False, note: str | None = None) -> bool:
    """False if it had been settled already."""
    grants = "repository" if approval.action["kind"] == "verify" else "run" if for_run else None
    status = "approved" if approve else "rejected"
    return _settle(tx, approval.attempt_id, approvals.c.id == approval.id, status, note, grants if approve else None)


def cancel(tx: Tx, attempt_id: str, why: str, keep: Collection[str] = ()) -> None:
    """Cancel a run's pending approvals, but for the requests in `keep`."""
    _settle(tx, attempt_id, approvals.c.request_id.not_in(keep), "cancelled", why, None)


def _settle(
    tx: Tx, attempt_id: str, which: ColumnElement[bool], status: str, note: str | None, grants: str | None
) -> bool:
    settled = tx.all(
        update(approvals)
        .where(approvals.c.attempt_id == attempt_id, pending, which)
        .values(status=status, note=note, grants=grants, decided=now(), decided_by=tx.actor)
        .returning(approvals.c.id)
    )
    for row in settled:
        told = present(approvalId=row.id, status=status, actor=tx.actor, note=note, grants=grants)
        journal.record_in_run(tx, attempt_id, "approval.resolved", told)
    if settled:
        _update_run_status(tx, attempt_id)
    return bool(settled)


def _update_run_status(tx: Tx, attempt_id: str) -> None:
    status = case((exists().where(approvals.c.attempt_id == attempt_id, pending), "waiting"), else_="running")
    tx.run(update(attempts).where(attempts.c.id == attempt_id, attempts.c.ended.is_(None)).values(status=status))


def _asked(attempt_id: str, request_id: str) -> tuple[ColumnElement[bool], ...]:
    return approvals.c.attempt_id == attempt_id, approvals.c.request_id == request_id


def _decision(tx: Tx, attempt_id: str, request_id: str) -> Decision | None:
    status, note = tx.one(select(approvals.c.status, approvals.c.note).where(*_asked(attempt_id, request_id)))
    if status == "pending":
        return None
    return {"outcome": status, "note": note} if note else {"outcome": status}
