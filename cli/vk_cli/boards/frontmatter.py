"""Markdown with YAML frontmatter. The YAML is 1.2, as Veritas Kanban's is, so `no` and a timestamp are text."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import yaml

from vk_schemas import limits
from vk_schemas.values import Json

_SPLIT = re.compile(r"\s*?^---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_PLAIN: list[tuple[re.Pattern[str], Callable[[str], object]]] = [
    (re.compile("null|Null|NULL|~|"), lambda text: None),
    (re.compile("true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile("[-+]?[0-9]{1,100}"), int),
    (
        re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"),
        lambda t: float(t) if math.isfinite(float(t)) else t,
    ),
]
_ALIASED = 1_000_000  # values, beyond which aliases are a bomb


class Broken(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


class _Dumper(yaml.CSafeDumper):
    """Also quotes what only 1.2 would take for a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"^(?:{_PLAIN[-1][0].pattern})$"), "-+.0123456789")


class Document:
    def __init__(self, text: str) -> None:
        if not (parts := _SPLIT.match(text)):
            opened = text.lstrip().startswith("---")
            raise Broken(1, "its frontmatter has no closing `---`" if opened else "it does not start with `---`")
        self.body, self._yaml = text[parts.end() :], parts[1]
        self._first_line = text.count("\n", 0, parts.start(1)) + 1
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._events = yaml.parse(self._yaml, yaml.CSafeLoader)
        try:
            start = next((event for event in self._events if isinstance(event, yaml.NodeEvent)), None)
            self.fields: Json = self._value(start, 0) if start else {}
            list(self._events)
        except yaml.MarkedYAMLError as error:
            unclosed = "end of stream" in str(error.problem) or "simple key" in str(error.context)
            mark = error.context_mark if unclosed else error.problem_mark
            raise Broken(self._line(mark), " ".join(filter(None, [error.problem, error.context]))) from None
        except yaml.reader.ReaderError as error:
            line = self._first_line + self._yaml.encode().count(b"\n", 0, error.position)
            raise Broken(line, "it holds a control character") from None
        if not isinstance(self.fields, dict):
            raise Broken(self._first_line, "its frontmatter must be keys and values")

    def _line(self, mark: Any) -> int:
        return int(self._first_line + mark.line)

    def _value(self, event: Any, depth: int) -> Any:
        """PyYAML's own loader reads 1.1, lets a repeated key win, and has no bound on nesting or aliases."""
        before = self._values
        self._values += 1
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Broken(self._line(event.start_mark), f"`*{event.anchor}` names no anchor; put it in quotes")
            value, size = self._anchors[event.anchor]
            self._values += size
            if self._values > _ALIASED:
                raise Broken(self._line(event.start_mark), "its aliases make it too large")
            return value
        if depth > 2 * limits.NESTING:
            raise Broken(self._line(event.start_mark), "it is nested too deeply")
        if isinstance(event, yaml.ScalarEvent):
            value = _plain(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1))
        else:
            value = {}
            while not isinstance(key := next(self._events), yaml.MappingEndEvent):
                if not isinstance(key, yaml.ScalarEvent) or key.value in value:
                    raise Broken(self._line(key.start_mark), "a key is repeated, or is not text")
                value[key.value] = self._value(next(self._events), depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    @cached_property
    def _tree(self) -> Any:
        return yaml.compose(self._yaml, yaml.CSafeLoader)

    def locate(self, path: Sequence[str | int]) -> tuple[int, str | None]:
        """The line of a value, or of the nearest thing that holds it, and its text if it is a scalar."""
        node = self._tree
        for step in path:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                node = node.value[step]
                continue
            inner = {key.value: item for key, item in node.value} if isinstance(node, yaml.MappingNode) else {}
            if step not in inner:
                return self._line(node.start_mark) if node else 1, None
            node = inner[step]
        return self._line(node.start_mark), node.value if isinstance(node, yaml.ScalarNode) else None


def _plain(text: str) -> object:
    return next((convert(text) for pattern, convert in _PLAIN if pattern.fullmatch(text)), text)


def render(fields: Json, body: str) -> str:
    return f"---\n{yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9)}---\n{body}"
