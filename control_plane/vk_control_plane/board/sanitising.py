"""Masks what looks like a secret in a checkpoint, going by names as well as shapes.

`redaction.is_secret_name` is for variables. On an agent's own state it would mask `key` and `tests_passed`.
"""

import re
from typing import Any

from vk_providers.redaction import MASK, Redactor, may_be_secret
from vk_schemas import Refusal, limits
from vk_schemas.values import Json

_SURE = (
    r"passw(?:or)?d|passphrase|secret|token|credential|authorization|cookie|connection_?string"
    r"|(?:api|access|private|secret|ssh|signing|encryption|master|license|service|app|client)_?key"
)
_DOUBTFUL = "pass|passcode|pwd|auth|bearer|jwt|dsn|otp|pin|signature|session_id"  # also ordinary words
_SECRET = re.compile(rf"(?:(?P<sure>{_SURE})|(?<![a-z])(?:{_DOUBTFUL}))s?(?![a-z])")
_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_SHAPED = re.compile(
    r"(://[^/:@\s]{0,200}:)[^/\s]{1,500}(?=@)"
    r"|(\b[Bb]earer )(?![A-Za-z]{1,15}\b(?![._~+/=-]\w))[\w.~+/=-]{8,}"
    r"|(\bBasic )(?![A-Z]?[a-z]{1,40}\b)[A-Za-z0-9+/]{8,}=*"
    r"|(\bsk[-_]|\b[rp]k_live_)(?=[\w-]{0,40}\d)[\w-]{4,}"
)
_NAMED = re.compile(r"""(?<![\w-])([\w-]{1,100})["']?[ \t]{0,20}([=:])[ \t]{0,20}""")
_VALUE = re.compile(r""""[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s&;,]{1,4096}""")


def _is_secret(name: str, value: Any) -> bool:
    """`tokens_used: 9`, `secret_scan: "clean"` and `auth: "done"` are progress, not secrets."""
    key = _BREAK.sub("_", name[-100:]).lower()
    *_, last = None, *_SECRET.finditer(key)
    if not last or value is None or isinstance(value, bool):
        return False
    is_its_name = last.end() == len(key)
    if isinstance(value, int | float):
        return is_its_name and not key.endswith(("tokens", "pass"))
    if is_its_name and (last["sure"] or name.isupper()):
        return True
    return isinstance(value, str) and bool(value) and may_be_secret(value[:200])


def _in_text(text: str) -> str:
    text, pieces, done = _SHAPED.sub(lambda match: match[match.lastindex or 0] + MASK, text), [], 0
    for name in _NAMED.finditer(text):
        if name.start() >= done and _is_secret(name[1], "0") and (value := _VALUE.match(text, name.end())):
            word = value[0].rstrip(".")
            is_prose = name[2] == ":" and not may_be_secret(word) and "passw" not in name[1].lower()
            if not is_prose and _is_secret(name[1], 0 if word.isdecimal() else word):
                pieces += [text[done : value.start()], MASK]
                done = value.end()
    return "".join([*pieces, text[done:]])


def sanitised(value: Any, redactor: Redactor, name: str = "", depth: int = 0) -> Any:
    if depth > limits.NESTING:
        raise Refusal(f"A checkpoint's state is nested more than {limits.NESTING} deep.")
    if _is_secret(name, value):
        return MASK
    if isinstance(value, dict):
        called: Json = {"value": str(value.get("name") or value.get("key") or "")}  # as in a list of variables
        return {
            redactor.text(key): sanitised(item, redactor, called.get(key) or key, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [sanitised(item, redactor, "", depth + 1) for item in value]
    return _in_text(redactor.text(value)) if isinstance(value, str) else value
