"""A session's id is its task's, so no store is needed to find one from the other."""

import base64
import re
from contextlib import suppress

from vk_control_plane.board import tasks as board
from vk_control_plane.store.database import Tx
from vk_schemas.values import fingerprint

_PREFIX = "vkacp_"


def session_of(task_id: str) -> str:
    return _PREFIX + base64.urlsafe_b64encode(task_id.encode()).decode().rstrip("=")


def task_of(session_id: str) -> str | None:
    with suppress(ValueError):
        task_id = base64.urlsafe_b64decode(session_id.removeprefix(_PREFIX) + "==").decode()
        if session_of(task_id) == session_id and task_id.isprintable():
            return task_id
    return None


def reserve(tx: Tx) -> str:
    """The id of a task that a first prompt will file. Nothing is written."""
    while not may_be_reserved(task_id := board.new_id(tx)):
        pass
    return task_id


def may_be_reserved(task_id: str) -> bool:
    """A check digit, in effect. It tells a session that has had no prompt yet from a mistaken id."""
    return bool(re.fullmatch(board.ID_PATTERN, task_id)) and fingerprint(task_id).startswith("00")
