"""Profiles as people keep them: YAML or JSON, one or a list."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import yaml

from vk_schemas import Refusal
from vk_schemas.limits import PROFILE_FILE_BYTES
from vk_schemas.values import Json


def _mapping(pairs: Sequence[tuple[Any, Any]]) -> Json:
    """A second `sandbox` further down must not quietly win."""
    found: Json = {}
    for key, value in pairs:
        if not isinstance(key, str) or key in found:
            raise ValueError(f"the key `{key}` is given twice, or is no name")
        found[key] = value
    return found


class _Loader(yaml.SafeLoader):
    """Every value of a profile is text, so `8080`, `3.10` and `no` stay as they were written."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them can stand for gigabytes
            raise ValueError("it uses an alias; write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _mapping(self.construct_pairs(node, deep=True))


def read(name: str) -> list[object]:
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb") as file:
            data = file.read(PROFILE_FILE_BYTES + 1)
        if len(data) > PROFILE_FILE_BYTES:
            raise ValueError(f"it is over {PROFILE_FILE_BYTES} bytes")
        is_json = name.lower().endswith(".json")
        documents = [json.loads(data, object_pairs_hook=_mapping)] if is_json else [*yaml.load_all(data, _Loader)]
        json.dumps(documents)
    except (OSError, ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise Refusal(f"{name} could not be read: {error}") from None
    found = [
        item for document in documents if document for item in (document if type(document) is list else [document])
    ]
    if not found or not all(isinstance(item, dict) for item in found):
        raise Refusal(f"{name} should hold a profile, or a list of them. `vk profiles export codex` shows the form.")
    return found


def as_yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
