"""Removes secrets from text: the values that we know, and anything shaped like a well-known token."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

MASK = "[REDACTED]"
_SHORTEST = 8  # masking shorter values would garble ordinary words
_SECRET_NAME = re.compile(
    "key|token|secret|pass|_pat$|credential|auth|cookie|bridge_handle|custom_headers|^access$|^refresh$", re.IGNORECASE
)
_NOT_SECRET_NAME = re.compile("(_|[a-z])(file|path|dir|sock|mode|url)$|^env_key$|author(?!iz)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")

_LONGEST = 8192
# A prefix, the characters that follow it, and how few of them make a token.
_TOKENS = [
    *((f"sk-{kind}-", r"[\w-]", 32) for kind in ("ant", "or", "proj", "svcacct")),
    ("sk-", "[A-Za-z0-9]", 32),
    *((f"gh{kind}_", r"\w", 30) for kind in "pousr"),
    ("github_pat_", r"\w", 30),
    ("glpat-", r"[\w-]", 20),
    *((f"xox{kind}-", r"[\w-]", 20) for kind in "abp"),
    ("npm_", "[A-Za-z0-9]", 36),
    ("AKIA", "[A-Z0-9]", 16),
    ("AIza", r"[\w-]", 35),
    ("eyJhbGciOi", r"[\w.-]", 30),
]
# The body may have line numbers or escaped newlines in it, as a tool's output does.
_KEY_BLOCKS = [
    (f"BEGIN {kind}PRIVATE KEY-----", r"[\w\s+/=\\:|→]", 64) for kind in ("", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED ")
]
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?([\w.-]+)[ \t]*[=:][ \t]*["']?([^\s"']+)""", re.MULTILINE)
_FILE_CHARS = 256 * 1024
_WORD_START = "(?<![A-Za-z0-9])"


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The secrets in an environment or a login file, going by the names that they are kept under."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, name if name.endswith("Tokens") else key)  # kept by account
    elif isinstance(value, str):
        yield from _URL_PASSWORD.findall(value)
        if is_secret_name(name):
            yield value.strip()
        if value.lstrip().startswith("{"):
            with suppress(ValueError):
                yield from secrets_in(json.loads(value))


def may_be_secret(value: str) -> bool:
    """For a value whose name says nothing. Masking a plain word such as `production` would hide it from a reviewer."""
    is_path = value.count("/") > 1 and os.path.isdir(os.path.dirname(value))
    return not (is_path or re.fullmatch(r"[A-Za-z][a-z _-]*", value))


def secrets_in_file(path: Path) -> Iterator[str]:
    """The secrets in a JSON file, or in one of `NAME=value` lines."""
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from secrets_in(text := file.read(_FILE_CHARS))
        for name, value in _ASSIGNMENT.findall(text):
            yield from secrets_in(value, name)


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), *, key_blocks: bool = True) -> None:
        """`key_blocks=False` is for what a reviewer reads: a mask over several lines could hide a command."""
        self._shapes = _TOKENS + _KEY_BLOCKS if key_blocks else _TOKENS
        begun = [f"{re.escape(prefix)}{body}{{0,{_LONGEST}}}" for prefix, body, _ in self._shapes]
        begun += {re.escape(prefix[:end]) for prefix, _, _ in self._shapes for end in range(1, len(prefix))}
        self._unfinished = re.compile(rf"{_WORD_START}(?:{'|'.join(begun)})\Z", re.ASCII)
        self._known: set[str] = set()
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        self._known |= {secret for secret in secrets if len(secret) >= _SHORTEST}
        shapes = "|".join(f"{re.escape(prefix)}{body}{{{least},{_LONGEST}}}" for prefix, body, least in self._shapes)
        known = [re.escape(secret) for secret in sorted(self._known, key=len, reverse=True)]
        self._secret = re.compile("|".join([*known, f"{_WORD_START}(?:{shapes})"]), re.ASCII)

    def text(self, text: str) -> str:
        return self._secret.sub(MASK, text)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        return value

    def release(self, text: str, start: int, *, final: bool) -> tuple[str, int]:
        """Redact `text[start:]` up to where the next chunk could still complete a secret. Also says where that is."""
        end = len(text) if final else self._held_from(text, start)
        pieces = []
        for match in self._secret.finditer(text, start):
            if match.end() > end:
                end = min(end, match.start())
                break
            pieces += [text[start : match.start()], MASK]
            start = match.end()
        return "".join([*pieces, text[start:end]]), end

    def _held_from(self, text: str, start: int) -> int:
        unfinished = self._unfinished.search(text, max(start, len(text) - 2 * _LONGEST))
        held = unfinished.start() if unfinished else len(text)
        for secret in self._known:
            at = text.find(secret[0], max(start, len(text) - len(secret) + 1), held)
            while at >= 0 and not secret.startswith(text[at:]):
                at = text.find(secret[0], at + 1, held)
            held = at if at >= 0 else held
        return held


class StreamRedactor:
    """Redacts text that arrives in chunks, with the same result as if it had come whole."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._before = " "  # the last character released, which tells whether a word starts next
        self._held = ""

    def feed(self, chunk: str, *, final: bool = False) -> str:
        text = self._before + self._held + chunk
        released, end = self._redactor.release(text, 1, final=final)
        self._before, self._held = " " if final else text[end - 1], text[end:]
        return released
