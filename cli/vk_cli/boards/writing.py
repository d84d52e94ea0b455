"""Lays records out as files."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path

from vk_cli.boards import taskfiles
from vk_cli.boards.reading import DATA, FOLDERS, LISTED
from vk_schemas.values import Json

_FOLDER_OF = {shelf: folder for folder, shelf in FOLDERS.items()} | {"deleted": "archive"}


def lay_out(records: Iterable[Json], root: Path) -> None:
    for folder in (root / DATA, *(root / "tasks" / name for name in FOLDERS)):
        folder.mkdir(parents=True)
    listed: dict[str, list[Json]] = {part: [] for part in LISTED}
    for record in records:
        part, value = record["part"], record["value"]
        if part == "tasks":
            path = root / "tasks" / _FOLDER_OF[value.get("shelf")] / taskfiles.name(value)
            with path.open("xb") as file:  # two ids may differ only in case, which some disks ignore
                file.write(taskfiles.render(value).encode())
        elif part == "files":
            (folder := root / "tasks/attachments" / value["taskId"]).mkdir(parents=True, exist_ok=True)
            (folder / value["id"]).write_bytes(base64.b64decode(value["data"]))
        else:
            listed[part].append(value)
    for part, values in listed.items():
        (root / DATA / f"{part}.json").write_text(json.dumps(values, indent=2, ensure_ascii=False) + "\n", "utf-8")
