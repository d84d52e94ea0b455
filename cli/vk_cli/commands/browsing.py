"""vk board, list, show, search, graph and coverage."""

from itertools import zip_longest
from typing import Annotated, Any

import typer

from vk_cli import card
from vk_cli.client import call
from vk_cli.layout import fit, screen_width, table
from vk_cli.options import Limit, Project, Sprint, Status, Type, words_in
from vk_cli.output import AsJson, TaskId, print_json, say, show
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json

Shelf = Annotated[str | None, typer.Option("--in", metavar="SHELF", help="Look in backlog, archived or deleted.")]
_ROOMY = 120  # columns; with fewer, a table of tasks has short ids and no type
_URGENT = {"high": "! ", "critical": "!! "}


def task_table(tasks: list[Json], nothing: str = "No tasks found.") -> str:
    if not tasks:
        return nothing
    labels: Json = {project["id"]: project["label"] for project in call("list_projects", includeHidden=True)}
    rows: list[list[Any]] = [
        [t["id"], t["status"], t["priority"], t["type"], labels.get(p := t.get("project", ""), p), t["title"]]
        for t in tasks
    ]
    headings = ["ID", "STATUS", "PRIORITY", "TYPE", "PROJECT", "TITLE"]
    if (screen_width() or _ROOMY) < _ROOMY:
        for row in [*rows, headings]:
            row[0] = row[0] if row[0][-6:].startswith("-") else row[0][-6:]
            del row[3]
    return table(rows, *headings, shrink="PROJECT TITLE")


def _every(limit: int | None, **filters: object) -> list[Json]:
    found: list[Json] = []
    cursor = None
    while not found or (cursor and len(found) != limit):
        rows = min(limit - len(found), limits.PAGE_ROWS) if limit else limits.PAGE_ROWS
        page = call("find_tasks", limit=rows, cursor=cursor, **filters)
        if not page["tasks"]:
            break
        found, cursor = found + page["tasks"], page["nextCursor"]
    return found


def list_(
    status: Status = None,
    type_: Type = None,
    project: Project = None,
    sprint: Sprint = None,
    priority: Annotated[str | None, typer.Option(help="low, medium, high or critical.")] = None,
    agent: Annotated[str | None, typer.Option("--agent", "-a", help="Assigned to this agent.")] = None,
    parent: Annotated[str | None, typer.Option(metavar="ID", help="The children of this task.")] = None,
    ready: Annotated[
        bool, typer.Option("--ready", "--next-safe", help="The front of the ready queue, in its order.")
    ] = False,
    shelf: Shelf = None,
    limit: Limit = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show each task in full.")] = False,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first. Also `vk ls`."""
    facets = {"status": status, "type": type_, "project": project, "sprint": sprint, "priority": priority}
    found = _every(limit, **facets, agent=agent, parentId=parent, ready=ready, shelf=shelf, whole=as_json or verbose)
    if as_json:
        print_json(found)
    else:
        say(f"\n\n{'─' * 40}\n\n".join(map(card.render, found)) if verbose and found else task_table(found))


def show_(
    task_id: TaskId,
    archived: Annotated[bool, typer.Option("--archived", help="Also if it is archived or deleted.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a task in full."""
    card.print_task(task_id, as_json, archived)


def board(project: Project = None, sprint: Sprint = None, limit: Limit = 15, as_json: AsJson = False) -> None:
    """Show the columns side by side, with the newest tasks of each."""
    columns = call("get_board", project=project, sprint=sprint, limit=limit)
    if as_json:
        print_json(columns)
        return
    screen = screen_width() or 160
    across = max(1, min(len(columns), screen // 20))
    wide = screen // across - 2
    cells = [
        [
            f"{column['label']} ({column['total']})",
            "─" * wide,
            *(f"{task['id'][-6:]} {_URGENT.get(task['priority'], '')}{task['title']}" for task in column["tasks"]),
            *[f"and {column['total'] - len(column['tasks'])} more"] * (column["total"] > len(column["tasks"])),
        ]
        for column in columns
    ]
    for start in range(0, len(cells), across):
        for row, line in enumerate(zip_longest(*cells[start : start + across], fillvalue="")):
            text = "  ".join(fit(one_line(cell).replace("\t", " "), wide) for cell in line).rstrip()
            say("\n" * bool(start and not row) + text, bold=row == 0 or None)


def search(
    query: Annotated[list[str], typer.Argument(metavar="WORDS...", help="Plain text: nothing in it is syntax.")],
    where: Annotated[
        str | None,
        typer.Option("--in", help="backlog, archived or deleted tasks; or observations, comments, chat or broadcasts."),
    ] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Find the tasks with all these words in their title, description, comments or observations, best first."""
    if where in (None, "backlog", "archived", "deleted"):
        found = call("search_tasks", query=" ".join(query), limit=limit, shelf=where)
        nothing = "Nothing matches." if where else "Nothing on the board matches. Try `--in archived`."
        show(found, task_table(found, nothing), as_json)
    elif (kind := str(where).removesuffix("s")) in ("observation", "comment", "chat", "broadcast"):
        found = call("search_notes", query=" ".join(query), limit=limit, kind=kind)
        show(found, "\n".join(map(card.said, found)) or "Nothing matches.", as_json)
    else:
        raise Refusal("--in takes backlog, archived, deleted, observations, comments, chat or broadcasts.")


def graph(task_id: TaskId, as_json: AsJson = False) -> None:
    """Show what a task waits for, what waits for it, and its ancestors and descendants."""
    found = call("get_task_graph", id=task_id)
    names = {
        "ancestors": "ancestor",
        "upstream": "comes before",
        "task": "this",
        "downstream": "comes after",
        "descendants": "descendant",
    }
    rows = [
        (
            relation,
            t["id"],
            t.get("shelf", t["status"]),
            " ".join(other[-6:] for other in t.get("dependsOn", [])),
            t["title"],
        )
        for name, relation in names.items()
        for t in ([found[name]] if name == "task" else found[name])
    ]
    show(found, table(rows, "RELATION", "ID", "STATUS", "DEPENDS ON", "TITLE", shrink="TITLE"), as_json)


def coverage(
    project: Project = None,
    requirements: Annotated[
        str | None, typer.Option(metavar="A,B", help="All that there should be, to show gaps.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each requirement and risk, with its tasks."""
    found = call("get_coverage", project=project, requirementIds=words_in(requirements))
    rows = [
        (kind[:-1], entry["id"], entry["state"], " ".join(task["id"][-6:] for task in entry["tasks"]))
        for kind, entries in found.items()
        for entry in entries
    ]
    nothing = "No task is linked to any. Use `vk update --requirements` or `--risks`."
    show(found, table(rows, "KIND", "ID", "STATE", "TASKS", shrink="TASKS") if rows else nothing, as_json)
