"""vk approvals."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.following import answer_question
from vk_cli.layout import table
from vk_cli.options import default_command
from vk_cli.output import AsJson, show
from vk_schemas.text import clip

app = typer.Typer()

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="From `vk approvals`.")]


@default_command(app, "See and decide what agents ask to do.")
def list_(
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="Only this task's.")] = None,
    status: Annotated[str, typer.Option(help="pending, approved, rejected, expired, cancelled or all.")] = "pending",
    as_json: AsJson = False,
) -> None:
    """List approvals: by default, the pending ones."""
    found = call("list_approvals", id=task, status=status)
    rows = [(a["id"], a["taskId"], a["status"], a["actionClass"], clip(a["action"], 100)) for a in found]
    show(
        found, table(rows, "ID", "TASK", "STATUS", "CLASS", "ACTION") if rows else f"No approvals ({status}).", as_json
    )


@app.command("show")
def show_(approval_id: ApprovalId, as_json: AsJson = False) -> None:
    """Show exactly what an approval would allow."""
    approval = call("get_approval", approvalId=approval_id)
    show(approval, f"{approval['review']}\nStatus: {approval['status']} ({approval['id']})", as_json)


@app.command()
def approve(
    approval_id: ApprovalId,
    for_run: Annotated[bool, typer.Option("--for-run", help="Also allow exactly this until the run ends.")] = False,
    note: Annotated[str | None, typer.Option(help="For the record.")] = None,
    as_json: AsJson = False,
) -> None:
    """Let the agent go ahead."""
    _decide(approval_id, "approve_for_run" if for_run else "approve", note, as_json)


@app.command()
def reject(
    approval_id: ApprovalId,
    note: Annotated[str | None, typer.Option(help="Tell the agent why, or what to do instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Refuse the request. The run goes on."""
    _decide(approval_id, "reject", note, as_json)


@app.command()
def answer(
    approval_id: ApprovalId,
    words: Annotated[list[str], typer.Argument(metavar="TEXT | FIELD=VALUE...")],
    as_json: AsJson = False,
) -> None:
    """Answer a question from an agent or a tool server."""
    show(answer_question(approval_id, words), "Answered.", as_json)


def _decide(approval_id: str, decision: str, note: str | None, as_json: bool) -> None:
    approval = call("decide_approval", approvalId=approval_id, decision=decision, note=note)
    show(approval, f"{approval['status'].capitalize()}: {approval['action']}", as_json)
