"""Seatbelt, through macOS's `sandbox-exec`. Of the rules that match, the last decides."""

import json
import os
from collections.abc import Iterator, Sequence

from vk_providers.sandbox.presets import CLOSED, ancestors
from vk_schemas import Refusal
from vk_schemas.sandbox import Confinement

_PROGRAM = "/usr/bin/sandbox-exec"
_ALWAYS = """(version 1)
(allow default)
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny mach-priv-task-port)"""
# Each of the first three would have something started outside the sandbox.
_WORKSPACE = """(deny appleevent-send lsopen job-creation)
(deny mach-lookup (global-name "com.apple.coreservices.launchservicesd") (global-name "com.apple.pasteboard.1"))
(deny user-preference-write)
(deny signal)
(allow signal (target same-sandbox))
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|ttys[0-9]+|fd/[0-9]+)$"))"""


def probe(search_path: str) -> str:
    if not os.access(_PROGRAM, os.X_OK):
        raise Refusal(f"{_PROGRAM} is missing.")
    return _PROGRAM


def wrap(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    rules = [_ALWAYS, *_rules(confinement), *([_WORKSPACE] if confinement["preset"] == "workspace" else [])]
    return [confinement["program"], "-p", "\n".join(rules), "--", *argv]


def _rules(confinement: Confinement) -> Iterator[str]:
    paths = confinement["paths"]
    for path, access in sorted(paths.items()):  # parents first
        beneath = f"(subpath {_quoted(path)})"
        yield f"({'deny' if access in CLOSED else 'allow'} file-read-data {beneath})"
        yield f"({'allow' if access == 'write' else 'deny'} file-write* {beneath})"
        connects = "allow" if access in ("write", "connect") else "deny"
        yield f"({connects} network-outbound (remote unix-socket {beneath}))"
    # Programs list their directory's parents.
    for parent in sorted({parent for path in paths if paths[path] == "write" for parent in ancestors(path)}):
        yield f"(allow file-read-data (literal {_quoted(parent)}))"
    # Rules go by name, so nothing that one names, or that is above it, may be renamed.
    for fixed in sorted({name for path in paths for name in (path, *ancestors(path))}):
        yield f"(deny file-write-unlink (literal {_quoted(fixed)}))"


def _quoted(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)


def gaps() -> list[str]:
    return [
        "The Seatbelt profile has not been tested on a Mac.",
        "An agent can see the names of hidden files and use your terminals, and Claude Code can reach your keychain.",
    ]
