"""vk project, sprint, column and type."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.options import default_command
from vk_cli.output import AsJson, show
from vk_schemas.text import one_line
from vk_schemas.values import Json

Item = Annotated[str, typer.Argument(metavar="NAME", help="Its label or id.")]
About = Annotated[str | None, typer.Option("--description", "-d")]
Label = Annotated[str | None, typer.Option("--label", "-l")]
Colour = Annotated[str | None, typer.Option("--color", "-c", help="Such as #8B5CF6 or green-500.")]
Hide = Annotated[bool | None, typer.Option("--hide/--show", help="Leave it out of lists.")]
Position = Annotated[int | None, typer.Option(help="From 1.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Accepted for scripts: nothing is asked.")]


def _show_items(found: list[Json], as_json: bool) -> None:
    rows = [(i["id"], i["label"] + " (hidden)" * bool(i.get("isHidden")), i.get("description", "")) for i in found]
    show(found, table(rows, "ID", "LABEL", "DESCRIPTION", shrink="DESCRIPTION") if rows else "There are none.", as_json)


def _change(verb: str, noun: str, as_json: bool, **arguments: object) -> None:
    item = call(f"{verb}_{noun}", **arguments)
    show(item, one_line(f"{noun.capitalize()} {verb}d: {item['label']} ({item['id']})"), as_json)


def _labels(noun: str) -> typer.Typer:
    group = typer.Typer()

    @default_command(group, f"List and change the {noun}s.")
    def list_(
        hidden: Annotated[bool, typer.Option("--hidden", help="The hidden ones too.")] = False, as_json: AsJson = False
    ) -> None:
        """List them."""
        _show_items(call(f"list_{noun}s", includeHidden=hidden), as_json)

    @group.command()
    def delete(
        item: Item,
        force: Annotated[bool, typer.Option("--force", "-f", help="Although tasks name it. They are kept.")] = False,
        yes: Yes = False,
        as_json: AsJson = False,
    ) -> None:
        """Delete one."""
        gone = call(f"delete_{noun}", id=item, force=force)
        show(gone, f"{noun.capitalize()} deleted: {gone['id']}", as_json)

    @group.command()
    def reorder(items: Annotated[list[str], typer.Argument(metavar="NAME...")], as_json: AsJson = False) -> None:
        """Put these first, in this order."""
        _show_items(call(f"reorder_{noun}s", orderedIds=items), as_json)

    group.command("ls", hidden=True)(list_)
    group.command("rm", hidden=True)(delete)
    return group


project, sprint = _labels("project"), _labels("sprint")


@project.command("create")
def create_project(label: str, about: About = None, colour: Colour = None, as_json: AsJson = False) -> None:
    """Add one."""
    _change("create", "project", as_json, label=label, description=about, color=colour)


@sprint.command("create")
def create_sprint(label: str, about: About = None, as_json: AsJson = False) -> None:
    """Add one."""
    _change("create", "sprint", as_json, label=label, description=about)


@project.command("update")
def update_project(
    item: Item,
    label: Label = None,
    about: About = None,
    colour: Colour = None,
    hide: Hide = None,
    as_json: AsJson = False,
) -> None:
    """Change or hide one."""
    _change("update", "project", as_json, id=item, label=label, description=about, color=colour, isHidden=hide)


@sprint.command("update")
def update_sprint(
    item: Item, label: Label = None, about: About = None, hide: Hide = None, as_json: AsJson = False
) -> None:
    """Change or hide one."""
    _change("update", "sprint", as_json, id=item, label=label, description=about, isHidden=hide)


@project.command()
def stats(item: Item, as_json: AsJson = False) -> None:
    """Count its tasks by status."""
    found = call("get_project_stats", id=item)
    show(found, table([*found["byStatus"].items(), ("total", found["total"])], "STATUS", "TASKS"), as_json)


@sprint.command()
def close(item: Item, yes: Yes = False, as_json: AsJson = False) -> None:
    """Archive its completed tasks."""
    closed = call("close_sprint", id=item)
    show(closed, f"Archived {closed['archived']} task(s) from sprint", as_json)


@sprint.command()
def suggestions(as_json: AsJson = False) -> None:
    """List those whose tasks are all done."""
    found = call("get_archive_suggestions")
    rows = [(entry["sprint"], entry["taskCount"]) for entry in found]
    show(found, table(rows, "SPRINT", "DONE") if rows else "No sprints ready to archive", as_json)


def _layout(name: str, about: str) -> typer.Typer:
    group = typer.Typer()

    @default_command(group, about)
    def list_(as_json: AsJson = False) -> None:
        """List them."""
        _show_items(call("list_layout", list=name), as_json)

    @group.command()
    def create(label: str, colour: Colour = None, position: Position = None, as_json: AsJson = False) -> None:
        """Add one. Its id is its label in lower case, with hyphens."""
        _show_items(call("set_layout", list=name, label=label, color=colour, position=position), as_json)

    @group.command()
    def update(
        item: Item, label: Label = None, colour: Colour = None, position: Position = None, as_json: AsJson = False
    ) -> None:
        """Rename or move one."""
        _show_items(call("set_layout", list=name, id=item, label=label, color=colour, position=position), as_json)

    @group.command()
    def delete(item: Item, as_json: AsJson = False) -> None:
        """Delete one that no task on the board uses."""
        _show_items(call("set_layout", list=name, id=item, remove=True), as_json)

    return group


column = _layout("columns", "List and change the board's columns, whose ids are the statuses.")
type_ = _layout("task-types", "List and change the types of task.")
