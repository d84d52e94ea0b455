"""vk template."""

from pathlib import Path
from typing import Annotated

import typer

from vk_cli import card
from vk_cli.client import call
from vk_cli.commands.browsing import task_table
from vk_cli.layout import table
from vk_cli.options import Project, Sprint, default_command, pairs
from vk_cli.output import AsJson, show
from vk_providers.files import read_document
from vk_schemas.text import one_line

app = typer.Typer()

Template = Annotated[str, typer.Argument(metavar="NAME")]


@default_command(app, "Templates for a task, and blueprints for several.")
def list_(as_json: AsJson = False) -> None:
    """List them."""
    found = call("list_templates")
    rows = [
        (t["label"], t.get("category") or "", len(t.get("blueprint") or [t]), t.get("description") or "") for t in found
    ]
    nothing = "There are none. Add one with `vk template save FILE`."
    show(
        found,
        table(rows, "NAME", "CATEGORY", "TASKS", "DESCRIPTION", shrink="DESCRIPTION") if rows else nothing,
        as_json,
    )


@app.command()
def save(file: Annotated[Path, typer.Argument(help="YAML, JSON or TOML.")], as_json: AsJson = False) -> None:
    """Add a template, or replace the one of its name."""
    saved = call("save_template", template=read_document(file))
    show(saved, f"Template saved: {one_line(saved['label'])}", as_json)


@app.command()
def apply(
    template: Template,
    title: Annotated[str | None, typer.Argument()] = None,
    values: Annotated[list[str] | None, typer.Option("--set", metavar="VARIABLE=VALUE", help="Repeatable.")] = None,
    project: Project = None,
    sprint: Sprint = None,
    to: Annotated[str | None, typer.Option(metavar="ID", help="Add it to this task, and file none.")] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Show the tasks, and change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """File its task, or all those of a blueprint."""
    where = {"title": title, "project": project, "sprint": sprint, "id": to}
    made = call("apply_template", template=template, variables=pairs(values, "--set"), preview=preview, **where)
    show(made, "\n\n\n".join(map(card.render, made)) if preview else task_table(made), as_json)


@app.command()
def delete(template: Template, as_json: AsJson = False) -> None:
    """Delete one."""
    show(call("delete_template", template=template), "Deleted.", as_json)
