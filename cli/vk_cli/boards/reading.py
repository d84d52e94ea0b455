"""Reads a board's files or database as records. Nothing there is changed, and whatever is broken is named."""

import base64
import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vk_cli.boards import frontmatter, taskfiles
from vk_providers.files import read_text
from vk_schemas import Refusal, limits
from vk_schemas.board import PARTS, checker
from vk_schemas.text import one_line
from vk_schemas.values import Json

DATA = ".veritas-kanban"
FOLDERS = {"active": None, "backlog": "backlog", "archive": "archived"}
LISTED = [part for part in PARTS if part not in ("tasks", "files")]  # each is one JSON array
_DATABASE = "veritas.db"
_TABLES = {
    "templates": "SELECT template_json FROM task_templates",
    "notifications": "SELECT notification_json FROM notifications ORDER BY created_at",
    "chat": "SELECT message_json FROM squad_messages ORDER BY timestamp",
    **{
        part: f"SELECT item_json FROM managed_list_items WHERE list_name = '{part}'"
        for part in ("projects", "sprints", "task-types")
    },
}

Reader = Callable[[], list[Json]]  # of one file or row; raises `Refusal`


def _checked(part: str, value: Any, where: str, document: frontmatter.Document | None = None) -> Json:
    if part == "templates" and isinstance(value, dict):
        value = {"label": value.get("name"), **value}
    try:
        checker(part).validate_python(value)
    except ValidationError as error:
        for problem in error.errors(include_url=False):
            *holders, last = problem["loc"] or ("",)
            line, text = document.locate(problem["loc"]) if document else (None, None)
            if problem["loc"] and problem["type"] != "missing":
                holder = reduce(getitem, holders, value)
                if problem["input"] is None and isinstance(holder, dict):  # null is as good as absent
                    holder.pop(last, None)
                    continue
                if problem["type"] == "string_type" and text is not None:  # a title of 1.10 is text, and is not 1.1
                    holder[last] = text
                    continue
            what = (
                "is missing"
                if problem["type"] == "missing"
                else f"is wrong: {problem['msg'].removeprefix('Value error, ')}"
            )
            field = ".".join(map(str, problem["loc"])) or "it"
            raise Refusal(f"{where}{f', line {line}' if line else ''}: `{field}` {what}.") from None
        return _checked(part, value, where, document)
    return dict(value)


def _json(text: str, where: object) -> Any:
    try:
        value = json.loads(text, parse_constant=lambda name: None)
        # JavaScript cuts text in the middle of an emoji, and half of one cannot be stored.
        return json.loads(
            json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        )
    except json.JSONDecodeError as error:
        raise Refusal(f"{where}, line {error.lineno}: it is not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{where}: it is not valid JSON: {error}.") from None


def _markdown(path: Path) -> frontmatter.Document:
    try:
        return frontmatter.Document(read_text(path))
    except frontmatter.Broken as broken:
        raise Refusal(f"{path}, line {broken.line}: {broken.problem}.") from None


def _files_in(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder)) if folder.is_dir() else []
    except OSError as error:
        raise Refusal(f"{folder} could not be read: {error.strerror}.") from None
    return [folder / name for name in names if name.lower().endswith(".md") and name[0] != "." and name != "README.md"]


class Source:
    """`path` is the board's root, its `tasks` or data folder, its database, or one task's file."""

    def __init__(self, path: Path, scratch: Path, repo: str | None) -> None:
        if not path.exists():
            raise Refusal(f"{path} does not exist.")
        self._default_repo = repo
        self._repos: dict[str, str] = {}
        self._seen: dict[str, str] = {}
        self.left_out: list[str] = []
        self.readers: list[Reader] = []
        folder = path if path.is_dir() else path.parent
        inside = folder.name in (DATA, "tasks") and not any((folder / name).is_dir() for name in (DATA, "tasks"))
        self._root = folder.parent if inside else folder
        if path.is_file() and path.suffix.lower() == ".md":
            self._root = folder.parent.parent
            self.readers.append(partial(self._task_file, path, FOLDERS.get(folder.name)))
            return
        databases = [path] if path.is_file() else [self._root / DATA / _DATABASE, folder / _DATABASE]
        database = None if folder.name == "tasks" and inside else next(filter(Path.is_file, databases), None)
        files = [] if path.is_file() else list(self._task_files())
        if database and self._from_database(database, scratch) and files:
            raise Refusal(
                f"{path} has tasks in both a database and files. "
                f"Import the one that is in use: {database} or {self._root / 'tasks'}."
            )
        if files or not database:
            self.readers = self._from_folder() + files
        if not (self.readers or database):
            raise Refusal(f"{path} holds no board: there are no tasks/active/*.md and no {DATA}/{_DATABASE}.")

    def _task_files(self) -> Iterator[Reader]:
        for folder, shelf in FOLDERS.items():
            inner = {path.parent for path in (self._root / "tasks" / folder).glob("[!.]*/*.md")}
            self.left_out += [f"{path} was not read: Veritas Kanban keeps no tasks in subfolders." for path in inner]
            yield from (partial(self._task_file, path, shelf) for path in _files_in(self._root / "tasks" / folder))

    def _from_folder(self) -> list[Reader]:
        data = self._root / DATA
        readers: list[Reader] = [partial(self._template, path) for path in _files_in(data / "templates")]
        if (config := data / "config.json").exists():
            readers.append(lambda: self._configured(_json(read_text(config), config), str(config)))
        return readers + [
            partial(self._listed, part, path) for part in LISTED if (path := data / f"{part}.json").exists()
        ]

    def _from_database(self, path: Path, scratch: Path) -> int:
        """Reads a copy, since even opening it for reading would touch its log. Returns how many tasks it has."""
        originals = [original for original in (path, Path(f"{path}-wal")) if original.exists()]
        try:
            before = [original.stat().st_mtime_ns for original in originals]
            for original, name in zip(originals, ("copy", "copy-wal"), strict=False):
                shutil.copyfile(original, scratch / name)
            if before != [original.stat().st_mtime_ns for original in originals]:
                raise Refusal(f"{path} changed while it was being read. Stop Veritas Kanban, then import again.")
            with closing(sqlite3.connect(scratch / "copy")) as database:
                return self._from_tables(database, path)
        except (OSError, sqlite3.Error) as error:
            raise Refusal(
                f"{path} could not be read as Veritas Kanban's database: {error}. A copy needs its -wal file too. "
                "For a backup of Veritas, use `vk restore`."
            ) from None

    def _from_tables(self, database: sqlite3.Connection, path: Path) -> int:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        tasks = database.execute("SELECT id, storage_state, task_json FROM tasks").fetchall()
        for (text,) in database.execute("SELECT document_json FROM app_config_documents WHERE key = 'app_config'"):
            self.readers.append(partial(self._configured, _json(text, path), str(path)))
        for part, query in _TABLES.items():
            if query.split()[3] in tables:
                self.readers += [
                    partial(self._row, part, text, f"{path}, {part}") for (text,) in database.execute(query)
                ]
        self.readers += [partial(self._task_row, f"{path}, task {key}", state, text) for key, state, text in tasks]
        return len(tasks)

    def _configured(self, config: Any, where: str) -> list[Json]:
        columns = []
        with suppress(LookupError, TypeError):
            self._repos = {repo["name"]: os.path.expanduser(repo["path"]) for repo in config["repos"]}
        with suppress(LookupError, TypeError):
            listed = enumerate(config["features"]["board"]["columns"])
            columns = [{"id": column["id"], "label": column["title"], "order": order} for order, column in listed]
        return [{"part": "columns", "value": _checked("columns", column, where)} for column in columns]

    def _row(self, part: str, text: str, where: str) -> list[Json]:
        return [{"part": part, "value": _checked(part, _json(text, where), where)}]

    def _listed(self, part: str, path: Path) -> list[Json]:
        if not isinstance(values := _json(read_text(path), path), list):
            raise Refusal(f"{path}, line 1: it must hold a JSON array.")
        return [{"part": part, "value": _checked(part, v, f"{path}, entry {n}")} for n, v in enumerate(values, 1)]

    def _template(self, path: Path) -> list[Json]:
        document = _markdown(path)
        return [{"part": "templates", "value": _checked("templates", document.fields, str(path), document)}]

    def _task_row(self, where: str, state: str, text: str) -> list[Json]:
        task = taskfiles.unescaped(_checked("tasks", _json(text, where), where))
        return self._task(task, None if state == "active" else FOLDERS.get(state, "archived"), where)

    def _task_file(self, path: Path, shelf: str | None) -> list[Json]:
        document = _markdown(path)
        if (ours := document.fields.get("format")) not in (None, taskfiles.FORMAT):
            raise Refusal(f"{path}, line {document.locate(['format'])[0]}: its format is unknown. Upgrade Veritas.")
        fields = _checked("tasks", {k: v for k, v in document.fields.items() if k != "format"}, str(path), document)
        task = taskfiles.with_body(fields, document.body, ours=bool(ours))
        return self._task(task if ours else taskfiles.unescaped(task), shelf, str(path))

    def _task(self, task: Json, shelf: str | None, where: str) -> list[Json]:
        if (other := self._seen.setdefault(task["id"], where)) != where:
            raise Refusal(f"{where}: its id {task['id']} is also that of {other}. Remove the stale one.")
        shelf = "deleted" if shelf == "archived" and task.get("deletedAt") else shelf
        task = {name: value for name, value in (task | {"shelf": shelf}).items() if name != "shelf" or shelf}
        if len(task.get("description", "")) > limits.DESCRIPTION_CHARS:
            raise Refusal(f"{where}: its description is over {limits.DESCRIPTION_CHARS} characters.")
        named = task.pop("repoPath", None) or task.get("git", {}).get("repo", "")
        repo = self._repos.get(named) or (named if os.path.isabs(named) else None)
        if not repo and task.get("type", "code") == "code":
            repo = self._default_repo
        return [{"part": "tasks", "value": task, "repo": repo}, *self._attached(task)]

    def _attached(self, task: Json) -> Iterator[Json]:
        for item in {item["id"]: item for item in task.get("attachments", [])}.values():
            folders = [(self._root / "tasks" / name).resolve() for name in ("attachments", "archive-attachments")]
            places = [
                (folder, folder / task["id"] / name)
                for folder in folders
                for name in (item["id"], item.get("filename", ""))
            ]
            # Only what really is in those folders, whatever name or link the file holds.
            found = [path for folder, path in places if os.path.isfile(path) and path.resolve().is_relative_to(folder)]
            if not found or found[0].stat().st_size > 10 * limits.FILE_BYTES:
                name = one_line(item.get("originalName", item["id"]))
                self.left_out.append(f"{task['id']}: the file of its attachment {name} was not found, or is too large.")
                continue
            data = base64.b64encode(found[0].read_bytes()).decode()
            yield {"part": "files", "value": {"taskId": task["id"], "id": item["id"], "data": data}}
