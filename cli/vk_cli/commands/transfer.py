"""vk import, export, backup and restore."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.commands.daemon import stop_daemon
from vk_cli.output import AsJson, plural, say, show
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.lines import encode
from vk_schemas.values import Json

_PROBLEMS = 20
_COUNTED = {
    "tasks": "task",
    **{name: name[:-1] for name in ("projects", "sprints", "templates", "notifications", "broadcasts")},
    "chat": "chat message",
}


@contextmanager
def _scratch() -> Iterator[Path]:
    """Where the daemon can reach, and nobody else."""
    try:
        (home := Home.from_environment()).create()
        with tempfile.TemporaryDirectory(prefix="transfer-", dir=home.private) as directory:
            yield Path(directory)
    except OSError as error:
        raise Refusal(f"{error.filename or 'A file'}: {error.strerror}.") from None


def _counted(counts: Json) -> str:
    return ", ".join(plural(counts[name], noun) for name, noun in _COUNTED.items() if name in counts)


def import_(
    path: Annotated[Path, typer.Argument(help="Veritas Kanban's folder or database, an export, or one task's file.")],
    repo: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The checkout for code tasks that name none.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Take in a board: all of it, or nothing. Its files are only read, and it is safe to do again."""
    from vk_cli.boards.reading import Source

    checkout = call("get_worktree_setup", repo=str(repo))["repo"] if repo else None
    with _scratch() as scratch:
        source, problems = Source(path.absolute(), scratch, checkout), []
        with (
            (records := scratch / "records").open("wb") as file,
            typer.progressbar(source.readers, label="Reading", file=sys.stderr, update_min_steps=20) as readers,
        ):
            for read in readers:
                try:
                    file.writelines(map(encode, read()))
                except Refusal as problem:
                    problems.append(str(problem))
        if problems:
            more = [f"and {len(problems) - _PROBLEMS} more."] * (len(problems) > _PROBLEMS)
            raise Refusal(
                "\n".join([*problems[:_PROBLEMS], *more, "Nothing was imported. Mend that, then import again."])
            )
        say(f"Storing {plural(len(source.readers), 'record')}", err=True)
        counts = call("import_board", path=str(records))
    say("Indexing for search", err=True)
    call("index_board")
    for remark in source.left_out:
        say(remark, err=True)
    others = {"replaced": "brought up to date", "unchanged": "already here", "kept": "left alone"}
    lines = [f"{plural(counts[name], 'task')} {fate}." for name, fate in others.items() if counts.get(name)]
    show(counts, "\n".join([f"Imported {_counted(counts)}.", *lines]), as_json)


def export(
    directory: Annotated[Path, typer.Argument(help="A new or empty folder.")] = Path("veritas-export"),
    as_json: AsJson = False,
) -> None:
    """Write the board as Markdown files, which `vk import` takes back."""
    from vk_cli.boards.writing import lay_out

    with _scratch() as scratch:
        if directory.exists() and any(entry.name != ".git" for entry in directory.iterdir()):
            raise Refusal(f"{directory} is not empty. Give a new folder, so that nothing is overwritten.")
        counts = call("export_board", path=str(records := scratch / "records"))
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as draft, records.open("rb") as file:
            with typer.progressbar(
                file, sum(counts.values()), "Writing", file=sys.stderr, update_min_steps=20
            ) as lines:
                lay_out(map(json.loads, lines), Path(draft))
            for made in sorted(Path(draft).iterdir()):
                made.rename(directory / made.name)
    show({"path": str(directory.absolute()), **counts}, f"Exported {_counted(counts)} to {directory}.", as_json)


def backup(
    path: Annotated[
        Path | None, typer.Argument(help="A new file, or a folder. Default: in the state directory.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy the database as it is at one moment, while work goes on."""
    from vk_control_plane.transfer import backups

    home = Home.from_environment()
    target = path or home.backups
    target = (target / backups.default_name("veritas") if target.is_dir() or not path else target).absolute()
    backups.back_up(home, target)
    show({"path": str(target), "bytes": target.stat().st_size}, f"Backed up to {target}", as_json)


def restore(path: Annotated[Path, typer.Argument(help="A file from `vk backup`.")], as_json: AsJson = False) -> None:
    """Put the database back as it was at a backup. The present one is kept, and clients reconnect."""
    from vk_control_plane.transfer import backups

    if not path.is_file():
        raise Refusal(f"{path} is not a file. Give one from `vk backup`. To bring a task back, use `vk unarchive`.")
    home = Home.from_environment()
    try:
        kept = backups.restore(home, path, lambda: stop_daemon(home))
    except OSError as error:
        raise Refusal(f"The restore failed: {error}.") from None
    text = f"Restored from {path}." + (f" What it replaced is in {kept}" if kept else "")
    show({"restored": True, "replaced": kept and str(kept)}, text, as_json)
