"""Whether a rule applies to an action. Pure.

In doubt, a rule that restricts applies and a rule that allows does not.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePosixPath
from typing import get_args

from vk_schemas.runner import Action, ActionKind
from vk_schemas.tools import Rule, qualified_name
from vk_schemas.values import compact

# What an agent does itself, and what rules call its argument, whatever the agent does.
OWN_ARGUMENTS: dict[ActionKind, str] = {"shell": "command", "edit": "path", "read": "path", "network": "url"}

_SHELL_SYNTAX = re.compile(r"[;&|<>`$()\n\r]")
_CLIMBING = re.compile(r"(?:^|[/\\\s=])\.\.(?:$|[/\\\s])|%2e", re.IGNORECASE)
_QUOTES = re.compile(r"""["'\\]""")
_UNCLEAR = re.compile(rf"{_SHELL_SYNTAX.pattern}|{_CLIMBING.pattern}|[{{]|(?:^|[/\s])\.[*?[]")
_WRAPPED = re.compile(r"(?:/usr)?(?:/bin/)?(?:ba|z|da)?sh -l?c ")


def is_for_project(rule: Rule, names: Sequence[str]) -> bool:
    """A project has several names, whose case is ignored."""
    return rule.project is None or any(fnmatchcase(name.casefold(), rule.project.casefold()) for name in names)


def concerns(rule: Rule, *, agent: str | None, project: Sequence[str], role: str | None) -> bool:
    """Whether it belongs in this run's policy."""
    scopes = ((rule.agent, agent), (rule.role, role))
    in_scope = all(glob is None or (name is not None and fnmatchcase(name, glob)) for glob, name in scopes)
    return in_scope and is_for_project(rule, project)


def bare(kind: ActionKind) -> Action:
    return Action(kind=kind, tool=kind, summary="", paths=[], input={})


def names(rule: Rule, action: Action) -> bool:
    """Whether it is about this tool, whatever the arguments."""
    if rule.read_only not in (None, action.get("readOnly")):
        return False
    if action["kind"] == "catalog":
        meant_for_agent = rule.decision == "allow" and rule.tool in get_args(ActionKind)
        return not meant_for_agent and selects(rule.tool, *action["tool"].split("/", 1))
    also = ["shell"] if action["kind"] == "verify" and rule.decision != "allow" else []
    return any(fnmatchcase(name, rule.tool) for name in (action["kind"], action["tool"], *also))


@lru_cache(maxsize=4096)
def selects(glob: str, server_id: str, tool: str) -> bool:
    """A glob is for the tool's own name, unless it has SERVER/ or SERVER__ in front."""
    prefixed = [f"{server_id}{joint}{tool}" for joint in ("/", "__") if joint in glob]
    listed = [qualified_name(server_id, tool)] if "__" in glob else []
    return any(fnmatchcase(name, glob) for name in (tool, *prefixed, *listed))


def applies(rule: Rule, action: Action, worktree: PurePosixPath, home: str) -> bool:
    if not names(rule, action):
        return False
    is_command = action["kind"] in ("shell", "verify")
    for name, written in rule.arguments.items():
        glob = written if is_command else _from_home(written, home)  # an agent's shell has a home of its own
        values = [value if is_command else _from_home(value, home) for value in _values(action, name, worktree, glob)]
        if rule.decision == "allow":
            outside = (
                action["paths"] and name == "path" and any(v.startswith("/") != glob.startswith("/") for v in values)
            )
            holds = bool(values) and not outside and all(_surely(v, glob, is_command=is_command) for v in values)
        else:
            globs = {written, _from_home(written, home)}
            holds = any(_possibly(value, glob, is_command=is_command) for value in values for glob in globs)
        if not holds:
            return False
    return True


def _from_home(text: str, home: str) -> str:
    return home + text[1:] if text.startswith("~/") else text


def _values(action: Action, name: str, worktree: PurePosixPath, glob: str) -> list[str]:
    match action["kind"], name:
        case "shell" | "verify", "command":
            return [_unwrapped(action["summary"])]
        case "read" | "edit", "path":
            prefix = "" if glob.startswith("/") else f"{worktree}/"
            return [path.removeprefix(prefix) for path in action["paths"]]
        case "network", "url":
            return [action["summary"]]
    return list(_leaves(action["input"], name.split(".")))


def _leaves(value: object, path: list[str]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    elif not path:
        yield value if isinstance(value, str) else compact(value)
    elif isinstance(value, dict) and path[0] in value:
        yield from _leaves(value[path[0]], path[1:])


def _unwrapped(command: str) -> str:
    """Codex shows each command inside `bash -lc`."""
    if wrapper := _WRAPPED.match(command):
        with suppress(ValueError):
            [line] = shlex.split(rest := command[wrapper.end() :])
            if not _SHELL_SYNTAX.search(rest) or rest == shlex.quote(line):
                return line
    return command


def _surely(value: str, glob: str, *, is_command: bool) -> bool:
    """A wildcard never stands for `..`, or for a second command."""
    escapes = _CLIMBING.search(value) or (is_command and _UNCLEAR.search(_QUOTES.sub("", value)))
    return value == glob or (not escapes and fnmatchcase(value, glob))


def _possibly(value: str, glob: str, *, is_command: bool) -> bool:
    readings = [value, re.sub("^//", "/", posixpath.normpath(value)), " ".join(value.split())]
    if is_command:
        parts = _SHELL_SYNTAX.split(f"{value};{_WRAPPED.sub(';', value)}")
        readings += [" ".join(words.split()) for part in parts for words in (part, _QUOTES.sub("", part))]
    return any(fnmatchcase(reading.casefold(), glob.casefold()) for reading in readings)
