"""vk doctor."""

import textwrap

import typer

from vk_cli.client import call
from vk_cli.output import AsJson, show


def doctor(as_json: AsJson = False) -> None:
    """Check this installation, and say what the sandbox does and does not enforce."""
    report = call("doctor")
    lines = [
        textwrap.fill(
            f"{check['status'].upper()}  {check['label']}: {check['message']}",
            width=100,
            subsequent_indent=" " * 6,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for check in report["checks"]
    ]
    show(report, "\n".join(lines), as_json)
    if not report["ok"]:
        raise typer.Exit(1)
