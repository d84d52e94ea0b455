"""vk worktrees."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.options import default_command
from vk_cli.output import AsJson, show
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json

app = typer.Typer()


@default_command(app, "List, prepare and clean up the tasks' worktrees.")
def list_(as_json: AsJson = False) -> None:
    """List the worktrees on disk."""
    found = call("list_worktrees")
    rows = [(w["taskId"], w["status"], clip(w["title"], 72), w["path"]) for w in found]
    show(found, table(rows, "TASK", "STATUS", "TITLE", "PATH") if rows else "No worktrees.", as_json)


@app.command()
def setup(
    copy: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Untracked files to copy in. Repeatable.")
    ] = None,
    command: Annotated[str | None, typer.Option("--run", help="A shell line to run before the agent starts.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Copy and run nothing.")] = False,
    repo: Annotated[str | None, typer.Option(help="Default: the repository that you are in.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show or change how this repository's new worktrees are prepared."""
    current = call("get_worktree_setup", repo=repo)
    if copy or command or clear:
        kept = {} if clear else current
        current = call(
            "set_worktree_setup", repo=repo, files=copy or kept.get("files"), command=command or kept.get("command")
        )
    lines = [f"Copy: {', '.join(current['files']) or 'nothing'}", f"Run: {current['command'] or 'nothing'}"]
    show(current, "\n".join([f"New worktrees of {current['repo']}", *lines]), as_json)


@app.command()
def clean(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: every done or archived task.")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Remove them. Without this, only preview.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove worktrees, after a preview. Uncommitted work is saved to a ref first."""
    reports = call("clean_worktrees", id=task_id, apply=apply)
    lines = [line for report in reports for line in _describe(report)] or ["Nothing to clean up."]
    if reports and not apply:
        lines.append("\nThis was a preview. Add --apply to do it.")
    show(reports, "\n".join(lines), as_json)


def _describe(report: Json) -> list[str]:
    if "refused" in report:
        return [f"Kept {report['taskId']}: {report['refused']}"]
    details = {
        f"uncommitted, saved to {report.get('savedTo', 'a ref first')}": ", ".join(report["uncommitted"]),
        "ignored or copied, not saved": ", ".join(report["ignored"]),
        "unmerged branch, kept": report.get("keptBranch", ""),
    }
    heading = f"{'Removed' if report['removed'] else 'Would remove'} {report['path']}"
    return [heading, *(f"  {label}: {one_line(clip(names, 2000))}" for label, names in details.items() if names)]
