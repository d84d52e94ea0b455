"""An agent's saved state, for its next attempt. It is cleaned of secrets before it is stored."""

from vk_control_plane.board import tasks as board
from vk_control_plane.board.sanitising import sanitised
from vk_control_plane.board.tasks import Task
from vk_control_plane.store.database import Tx
from vk_providers.redaction import Redactor
from vk_schemas import Refusal, limits
from vk_schemas.values import Json, compact, now

_LIFE_SECONDS = 24 * 3600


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
