"""Finds the secrets that people write straight into a server's configuration. Pure."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

from vk_providers.redaction import Redactor, is_secret_name, secrets_in
from vk_schemas.tools import PLACEHOLDER, Http, Stdio, Target

_SETTING = re.compile(r"(?i)true|false|yes|no|on|off|none|\d{1,5}|[/~].*/.*|(bearer|basic|token)?\s*")
_LABELLED = re.compile(r"([\w-]+)(?:=|: ?)(.+)", re.DOTALL)
_RANDOM = re.compile(r"(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])(?<![\w@+=-])(?:[A-Za-z0-9+=]{24,}|[0-9a-f-]{36})(?![\w.@-])")
_WELL_KNOWN = Redactor()


def secrets_of(transport: Stdio | Http) -> Iterator[Target]:
    for target, text in transport.templates():
        name = target.name
        if isinstance(transport, Stdio) and target.kind == "argument":
            before = transport.args[int(name) - 1] if int(name) else ""
            name = before if before.startswith("-") and "=" not in before and not text.startswith("-") else ""
        if is_secret(name, text):
            yield target


def is_secret(name: str, template: str) -> bool:
    """Going by what it is called and what it looks like."""
    text = PLACEHOLDER.sub("", template)
    if _WELL_KNOWN.text(text) != text or any(secrets_in(text)):
        return True
    if "://" in text:
        return any(is_secret_name(key) and value for key, value in parse_qsl(text.partition("?")[2]))
    if _SETTING.fullmatch(text):
        return False
    labelled = _LABELLED.fullmatch(text)
    return is_secret_name(name.replace("-", "_")) or bool(labelled and is_secret(labelled[1], labelled[2]))


def looks_random(text: str) -> bool:
    """It may be a secret under a name that does not say so, or in a URL's path."""
    return not text.startswith(("/", "~", ".")) and bool(_RANDOM.search(PLACEHOLDER.sub("", text)))
