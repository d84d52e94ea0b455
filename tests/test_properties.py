"""The pure parts, over generated input."""

import base64
import html
import json
import re
import unicodedata
from itertools import pairwise
from pathlib import PurePosixPath
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vk_control_plane.credentials.leaks import Secrets
from vk_control_plane.policy import gate
from vk_providers.redaction import MASK, Redactor, StreamRedactor, may_be_secret, secrets_in
from vk_schemas.lines import LineBuffer, Oversized
from vk_schemas.text import visible
from vk_schemas.tools import qualified_name

TOKENS = [
    "ghp_" + "a1" * 18,
    "sk-ant-" + "b2" * 20,
    "AKIA" + "C3" * 8,
    "BEGIN RSA PRIVATE KEY-----\n" + "  2\td4d4+/d4\n" * 8,
]
BOUNDS = gate.Bounds([], PurePosixPath("/w"), PurePosixPath("/private"), PurePosixPath("/repo/.git"), ["make test"])


def pieces(whole, cuts):
    points = [0, *sorted(cut % (len(whole) + 1) for cut in cuts), len(whole)]
    return [whole[start:end] for start, end in pairwise(points)]


@settings(max_examples=500)
@given(
    st.lists(st.text("abs k-", min_size=8, max_size=12), min_size=1, max_size=3),
    st.lists(st.integers(0, 999)),
    st.data(),
)
def test_redaction_does_not_depend_on_how_text_is_chunked(secrets, cuts, data):
    whole = "".join(data.draw(st.lists(st.sampled_from([*secrets, *TOKENS]) | st.text("abs k-\n", max_size=9))))
    redactor = Redactor(secrets)
    stream = StreamRedactor(redactor)
    streamed = "".join(map(stream.feed, pieces(whole, cuts))) + stream.feed("", final=True)
    assert streamed == redactor.text(whole)
    assert not any(secret in streamed for secret in secrets)


@pytest.mark.parametrize("token", TOKENS)
def test_well_known_tokens_are_masked_and_lookalikes_are_not(token):
    assert Redactor().text(f"key={token}") == f"key={MASK}"
    assert Redactor().text(ordinary := f"task-{'x' * 40} sk-learn-experiments-and-thesis-results-2026") == ordinary


def test_secrets_are_known_by_their_names():
    env = {"PATH": "/usr/bin", "KEY_FILE": "/a/path", "GIT_AUTHOR_NAME": "Ada", "API_KEY": "k"}
    env |= {"HTTPS_PROXY": "http://user:pw@proxy", "CONFIG": '{"options": {"apiKey": "nested", "name": "n"}}'}
    assert set(secrets_in(env)) == {"k", "pw", "nested"}
    assert list(filter(may_be_secret, ["production", "/usr/bin/new", "hunter2hunter2"])) == ["hunter2hunter2"]


@given(
    st.lists(st.binary(max_size=40).filter(lambda line: b"\n" not in line and line.strip())),
    st.lists(st.integers(0, 999)),
)
def test_lines_do_not_depend_on_how_bytes_are_chunked(lines, cuts):
    buffer = LineBuffer(limit=20)
    found = [line for chunk in pieces(b"".join(line + b"\n" for line in lines), cuts) for line in buffer.feed(chunk)]
    assert [None if isinstance(line, Oversized) else line for line in found] == [
        None if len(line) > 20 else line for line in lines
    ]


@given(st.text())
def test_visible_text_has_nothing_that_a_terminal_acts_on(text):
    shown = visible(text)
    assert not any(
        unicodedata.category(character) in ("Cc", "Cf") for character in set(shown) - set("\n\t\u200c\u200d")
    )
    assert visible("a\u200db 👩\u200d💻") == "a\\u200db 👩\u200d💻"
    assert shown == text or not text.isprintable()


@given(
    kind=st.sampled_from(["shell", "verify", "read", "edit", "network", "tool"]),
    summary=st.sampled_from(["make test", "make test; rm -rf /"]),
    paths=st.lists(
        st.sampled_from(["/w", "/w/a", "/w2/a", "/w/.git", "/w/x/.GIT/y", "/private/db", "/repo/.git/config"])
    ),
)
def test_the_policy_allows_little_and_no_grant_lifts_a_denial(kind, summary, paths):
    action = {"kind": kind, "tool": "t", "summary": summary, "paths": paths, "input": {}}
    plain, granted = (
        gate.judge(action, BOUNDS, action_hash=summary, granted=granted).decision for granted in (False, True)
    )
    assert granted == ("deny" if plain == "deny" else "allow")
    assert plain == "deny" or "/private/db" not in paths
    if plain == "allow" and kind == "verify":
        assert summary == "make test"
    elif plain == "allow":
        assert paths
        assert set(paths) <= {"read": {"/w", "/w/a", "/w/.git", "/w/x/.GIT/y"}, "edit": {"/w", "/w/a"}}[kind]


ENCODINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)).replace("/", "\\/"),
    lambda text: text.encode().hex(),
    lambda text: text.encode().hex(" ") if text.isascii() else text,
    lambda text: "".join(f"%{byte:02X}" for byte in text.encode()) if text.isascii() else text,
    lambda text: "".join(f"\\u{ord(character):04x}" for character in text),
    lambda text: base64.encodebytes(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
]
PROSE = st.text("ab 1%&\\;", max_size=70)


@settings(max_examples=500)
@given(
    st.text("xyzXYZ789/+=&<\"'é-", min_size=8, max_size=40) | st.text("xyzXYZ789", min_size=20, max_size=40),
    PROSE,
    PROSE,
    st.sampled_from(ENCODINGS),
    st.integers(0, 200),
)
def test_a_secret_is_found_in_any_common_encoding_and_the_sieve_never_lets_one_by(secret, before, after, encode, cut):
    text, secrets = encode(before + secret + after), Secrets([secret])
    whole = {"content": [{"type": "text", "text": text}]}
    assert secrets.found_in({"content": [{"type": "text", "text": part} for part in (text[:cut], text[cut:])]})
    assert secrets.found_in(whole)
    assert secrets.may_be_in(json.dumps(whole).encode())
    assert encode is not str or secrets.may_be_in(json.dumps([text[:cut], text[cut:]]).encode())
    assert not secrets.found_in(encode(before + after))


@given(
    st.lists(st.tuples(st.text("a_.", min_size=1, max_size=20), st.text("a_.é", min_size=1, max_size=60)), unique=True)
)
def test_tool_names_are_portable_and_never_collide(pairs):
    names = [qualified_name(*pair) for pair in pairs]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[\w-]{1,46}", name, re.ASCII) for name in names)
