"""An agent's saved state, for its next attempt. It is cleaned of secrets before it is stored."""

import re
from typing import Any

from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.store.database import Tx
from vk_providers.redaction import MASK, Redactor
from vk_schemas import Refusal, limits
from vk_schemas.values import Json, compact, now

_LIFE_SECONDS = 24 * 3600
# The last words of a name that holds a secret. `tests_passed` and `tokens_used` are progress, not secrets.
_SECRET_WORDS = (
    r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|credential|auth(?:orization)?|bearer|cookie|jwt|dsn|otp|pin"
    r"|signature|connection[_ -]?string|session[_ -]?id"
    r"|(?:api|access|private|secret|ssh|signing|encryption|master|license|service|app|client)[_ -]?key)"
)
_SECRET_KEY = re.compile(
    rf"(?:(?:^|[\W_]){_SECRET_WORDS}|password|secret|apikey|token)s?(?:[\W_]?(?:value|hash|\d+))?$"
)
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_IN_TEXT = re.compile(
    r"(://[^/:@\s]{0,200}:)[^/@\s]{1,500}(?=@)"
    r"|(\b(?:Bearer|Basic) )(?=[A-Za-z]{0,40}[\d._~+/=-])[\w.~+/=-]{8,}"
    r"|((?:password|passwd|secret|token|api[_-]?key|access[_-]?key)[\"']?(?: ?= ?[\"']?|: ?[\"']))[^\s\"'&;,]+"
    r"|(\bsk[-_]|\b[rp]k_live_)(?=[\w-]{0,40}\d)[\w-]{4,}",
    re.IGNORECASE,
)


def sanitised(value: Any, redactor: Redactor, name: str = "", depth: int = 0) -> Any:
    if depth > limits.NESTING:
        raise Refusal(f"The state is nested more than {limits.NESTING} deep.")
    key = _HUMP.sub("_", name[-100:]).lower()
    is_count = isinstance(value, int) and key.endswith(("tokens", "pass"))
    if _SECRET_KEY.search(key) and not (value is None or isinstance(value, bool) or is_count):
        return MASK
    if isinstance(value, dict):
        return {redactor.text(key): sanitised(item, redactor, key, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [sanitised(item, redactor, "", depth + 1) for item in value]
    if isinstance(value, str):
        return _IN_TEXT.sub(lambda match: match[match.lastindex or 0] + MASK, redactor.text(value))
    return value


def save(tx: Tx, task: Task, state: Json, step: int | None, redactor: Redactor) -> Json | None:
    """An empty state clears it."""
    if len(compact(state).encode()) > limits.CHECKPOINT_BYTES:
        raise Refusal(f"The state is over {limits.CHECKPOINT_BYTES} bytes. Keep bulky things in files.")
    if not (state := sanitised(state, redactor)):
        board.save(tx, task, task.having(checkpoint=None), "checkpoint.cleared")
        return None
    last = live(task) or {}
    saved = {"step": last.get("step", 0) + 1 if step is None else step, "state": state, "timestamp": now()}
    saved["resumeCount"] = last.get("resumeCount", 0)
    board.save(tx, task, task.having(checkpoint=saved), "checkpoint.saved")
    return saved


def live(task: Task) -> Json | None:
    saved: Json = task.details.get("checkpoint", {})
    return saved if saved.get("timestamp", "") > now(-_LIFE_SECONDS) else None


def resumed(task: Task) -> Task:
    """For an attempt that has been handed the checkpoint. One that has expired is dropped."""
    saved = live(task)
    return task.having(checkpoint=saved and {**saved, "resumeCount": saved.get("resumeCount", 0) + 1})
