"""Files that may hold secrets. No error quotes their content."""

import io
import json
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

from vk_schemas import Refusal
from vk_schemas.limits import CONFIG_FILE_BYTES
from vk_schemas.values import Json


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise Refusal(f"{path} is not a file.")
        if path.stat().st_size > CONFIG_FILE_BYTES:
            raise Refusal(f"{path} is over {CONFIG_FILE_BYTES} bytes.")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise Refusal(f"{path} could not be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        text = "\n" * error.object.count(b"\n", 0, error.start) + "\0"
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Refusal(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.")
    return text


def read_document(path: Path) -> Json:
    return parse_document(read_text(path), str(path))


def parse_document(text: str, name: str) -> Json:
    """TOML or YAML if its name says so, and otherwise JSON."""
    readers: dict[str, tuple[str, Callable[[str], object]]] = {
        ".toml": ("TOML", tomllib.loads),
        ".yaml": ("YAML", _yaml),
    }
    kind, load = readers.get(Path(name).suffix.lower(), ("JSON", _json))
    try:
        document = load(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{name} is not valid {kind}: {error}.") from None
    if not isinstance(document, dict):
        raise Refusal(f"{name} must hold {'a JSON object' if kind == 'JSON' else 'keys and values'}.")
    return document


def _json(text: str) -> object:
    """Editors allow comments and trailing commas. The strict reader's error is the one that names a line."""
    import pyjson5

    with suppress(pyjson5.Json5Exception):
        return pyjson5.decode(text)
    return json.loads(text)


def _yaml(text: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"see line {mark.line + 1}" if mark else "it holds a control character") from None


def read_variables(path: Path) -> dict[str, str]:
    """From a `.env` file."""
    import dotenv

    found = dotenv.dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name: value for name, value in found.items() if value}


def text_at(path: Path, key: Sequence[str | int]) -> str:
    try:
        found: object = reduce(getitem, key, read_document(path))  # type: ignore[arg-type]
    except (LookupError, TypeError):
        found = None
    if not isinstance(found, str):
        raise Refusal(f"{path} has no text at {'.'.join(map(str, key))}. Define the credential again.")
    return found
