"""Listing approvals, and the two ways for a person to decide one."""

from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import select

from vk_control_plane.approvals import broker, questions, views
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Document, Name, parse
from vk_control_plane.operations.context import Call, Form
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import approvals, attempts
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json

_LISTED = 200
_FORM_CHARS = 20_000
_FORM = {
    "type": "object",
    "properties": {
        "decision": {
            "type": "string",
            "title": "Decision",
            "description": "approve_for_run also allows exactly this again, until the run ends",
            "enum": ["approve", "approve_for_run", "reject"],
        },
        "note": {"type": "string", "title": "Note for the agent, if you reject", "maxLength": limits.NOTE_CHARS},
    },
    "required": ["decision"],
}
_WITH_AGENT = select(approvals, attempts.c.agent, attempts.c.provider).join(
    attempts, attempts.c.id == approvals.c.attempt_id
)


class ListApprovals(Arguments):
    id: Name | None = Field(None, description="Task id. Default: every task")
    status: Literal["pending", "approved", "rejected", "expired", "cancelled", "all"] = "pending"


class OnApproval(Arguments):
    approval_id: Name


class Choice(Arguments):
    decision: Literal["approve", "approve_for_run", "reject"]
    note: Annotated[str, Field(max_length=limits.NOTE_CHARS)] | None = None


class DecideApproval(OnApproval, Choice):
    answer: Document | None = Field(None, description="A question's fields")


def _find(tx: Tx, reference: str) -> AnyRow:
    if found := tx.first(_WITH_AGENT.where(approvals.c.id == reference)):
        return found
    raise Refusal(f"Approval not found: {one_line(reference)}. list_approvals, or `vk approvals`, shows the ids.")


@operation("core", Role.AGENT, "read")
async def list_approvals(call: Call, args: ListApprovals) -> Reply:
    """List what agents have asked a person to allow."""

    def read(tx: Tx) -> Reply:
        query = _WITH_AGENT.order_by(approvals.c.number.desc()).limit(_LISTED + 1)
        if args.status != "all":
            query = query.where(approvals.c.status == args.status)
        if args.id is not None:
            query = query.where(approvals.c.task_id == board.find(tx, args.id, archived_too=True).id)
        rows = tx.all(query)
        notes = [f"These are the latest {_LISTED}. Pass a task's `id` to see others."] * (len(rows) > _LISTED)
        return Reply([views.record(row) for row in reversed(rows[:_LISTED])], notes=notes)

    return await call.read(read)


@operation("runs", Role.AGENT, "read")
async def get_approval(call: Call, args: OnApproval) -> Reply:
    """Read one approval, with its whole action and arguments."""
    return Reply(views.whole(await call.read(lambda tx: _find(tx, args.approval_id))))


def _decide(tx: Tx, approval_id: str, choice: Choice, answer: Json | None = None) -> Json:
    approval, note = _find(tx, approval_id), (choice.note or "").strip() or None
    approve, for_run = choice.decision != "reject", choice.decision == "approve_for_run"
    if approval.action["kind"] == "question" and approve and approval.status == "pending":
        answer = questions.checked(approval.action["input"], answer, note)
    elif answer is not None and approval.status == "pending":
        raise Refusal(f"{approval.id} takes no answer. Approve or reject it.")
    if not broker.decide(tx, approval, approve=approve, for_run=for_run, note=note, answer=answer):
        why = f" {approval.note}" if approval.status == "cancelled" else ""
        status = "expired" if approval.status == "pending" else approval.status
        raise Refusal(f"{approval.id} is already {status}, and a decision is final.{why}")
    return views.record(_find(tx, approval_id))


@operation("admin", Role.OPERATOR, "write")
async def decide_approval(call: Call, args: DecideApproval) -> Reply:
    """Approve or reject a pending approval, or answer a question."""
    return Reply(await call.write(lambda tx: _decide(tx, args.approval_id, args, args.answer)))


@operation("core", Role.AGENT, "ask")
async def review_approval(call: Call, args: OnApproval) -> Reply:
    """Put a pending approval before the person, who decides it. You cannot decide it yourself."""
    approval = await call.read(lambda tx: _find(tx, args.approval_id))
    if approval.status != "pending":
        return Reply(views.record(approval))
    review = views.whole(approval)["review"]
    is_question = approval.action["kind"] == "question"
    if call.ask_person and len(review) <= _FORM_CHARS:
        form = Form(f"{approval.id}:{approval.action_hash}", review, approval.action["input"] if is_question else _FORM)
        if (filled := await call.ask_person(form)).action != "cancel":
            answer = filled.content if is_question and filled.action == "accept" else None
            given = {"decision": "reject"} if filled.action != "accept" else filled.content
            choice = parse(Choice, "the form", given if answer is None else {"decision": "approve"})
            return Reply(await call.plane.store.write(lambda tx: _decide(tx, approval.id, choice, answer), "person"))
    how = f"answer {approval.id} TEXT" if is_question else f"approve {approval.id}"
    where = (
        f"It is still pending. Ask the person to run `vk approvals {how}` or "
        f"`vk approvals reject {approval.id} --note TEXT` in a terminal. Do not run these yourself."
    )
    return Reply({**views.record(approval), "next": where})
