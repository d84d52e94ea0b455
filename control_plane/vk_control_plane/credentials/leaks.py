"""Spots a secret in what a server sends back, plainly or in a common encoding. Pure."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from vk_providers.redaction import is_secret_name, may_be_secret, secrets_in

_SHORTEST = 4  # anything shorter would be found in every result
_SHORTEST_PART = 8
_LONG_LINE = 24
_PIECE = re.compile(rb"[A-Za-z0-9]{6}")
_SPACING = str.maketrans("", "", " \t\r\n")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))")


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._secrets: set[str] = set()  # the values, and their parts
        self._forms: set[str] = set()
        self._sieve: Callable[[bytes], object] | None = None
        self.learn(values)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def learn(self, values: Iterable[str]) -> None:
        for value in set(values) - self._values:
            self._values.add(value)
            parts = [part for part in _parts(value) if len(part) >= _SHORTEST_PART and may_be_secret(part)]
            for secret in [value, *parts] if len(value) >= _SHORTEST else []:
                self._forms.update(filter(None, _encodings(secret)))
                self._secrets.add(secret)
                self._sieve = None

    def may_be_in(self, data: bytes) -> bool:
        """A quick look at long JSON text, for two pieces of each form. No escaping touches them, nor one break both."""
        if self._sieve is None:
            from ahocorasick_rs import BytesAhoCorasick, MatchKind

            pieces = [_PIECE.findall(form.encode(errors="replace"))[-2:] for form in self._forms]
            spelt = {form.encode() for secret in self._secrets for form in _spelt_out(secret[-3:])}
            sieve = BytesAhoCorasick(spelt.union(*pieces), MatchKind.LeftmostFirst)
            self._sieve = sieve.find_matches_as_indexes if all(len(pair) == 2 for pair in pieces) else bool
        return bool(self._sieve(data))

    def found_in(self, value: object) -> bool:
        """In any JSON value. Its strings are joined and unspaced, so that wrapping or splitting hides nothing."""
        if not self._forms:
            return False
        names: list[str] = []
        text = "".join([*_strings(value, names), *names])
        readings = {text}
        if "\\" in text:
            readings.add(_ESCAPE.sub(_unescape, text))
        if "%" in text:
            readings.add(unquote(text))
        if "&" in text:
            readings.add(html.unescape(text))
        return any(form in bare for bare in map(_unspaced, readings) for form in self._forms)


def _parts(value: str) -> Iterator[str]:
    """What is secret by itself inside a connection string, an option, a header, or a key file."""
    for password in secrets_in(value):
        yield from (password, unquote(password))
    yield from (item for name, item in parse_qsl(value.partition("?")[2]) if is_secret_name(name))
    if labelled := re.fullmatch(r"(?:[\w-]+: ?)?(?:\w+ |[\w-]+=)?(\S+)", value):
        yield labelled[1]
    yield from (line for line in value.split() if len(line) >= _LONG_LINE and "://" not in line)


def _encodings(secret: str) -> Iterator[str]:
    data = secret.encode(errors="replace")
    yield from map(_unspaced, (secret, secret[::-1], secret.replace(" ", "+"), json.dumps(secret)[1:-1]))
    yield from (data.hex(), data.hex().upper())
    for offset in range(3):  # inside longer text, only the characters that depend on no neighbour are known
        encoded = base64.b64encode(bytes(offset) + data).decode()[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        yield from (encoded, encoded.replace("+", "-").replace("/", "_"))
    if len(data) >= _SHORTEST_PART:
        yield base64.b32encode(data).decode()[: len(data) * 8 // 5]


def _spelt_out(text: str) -> Iterator[str]:
    """With every character escaped or spaced, as JSON would carry that."""
    for template in ("%{:02x}", "\\u{:04x}", "\\\\u{:04x}", "\\\\x{:02x}", "{:02x} ", "&#{};", "&#x{:x};", "{:c} "):
        for cased in {template, template.replace("x}", "X}")}:
            yield "".join(map(cased.format, map(ord, text))).rstrip()


def _strings(value: object, names: list[str]) -> Iterator[str]:
    pending = [value]
    while pending:
        match item := pending.pop():
            case dict():
                names += [*item, str(item.get("type", ""))]
                pending += [inner for name, inner in reversed(item.items()) if name != "type"]
            case list():
                pending += reversed(item)
            case _:
                yield str(item)


def _unspaced(text: str) -> str:
    return text.translate(_SPACING)


def _unescape(match: re.Match[str]) -> str:
    with suppress(TypeError):
        return chr(int(match[1] or match[2], 16))
    return "" if match[3] in "nrt" else match[3]
