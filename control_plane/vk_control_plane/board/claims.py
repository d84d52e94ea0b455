"""A claim on a task: who holds it, and until when. Pure, but for the clock."""

from vk_control_plane.board.tasks import Task
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import now


def taken(task: Task, agent: str, seconds: float) -> Task:
    return task.having(claim={"agent": agent, "expires": now(seconds), "leaseSeconds": seconds})


def holder(task: Task) -> str | None:
    """Whoever took it last, even if the lease has run out."""
    return task.details["claim"]["agent"] if "claim" in task.details else None


def is_held_by(task: Task, agent: str) -> bool:
    return (holder(task) or "").casefold() == agent.casefold()


def renewed(task: Task, agent: str) -> Task:
    """With its lease started again, if this agent is the holder."""
    claim = task.details.get("claim", {})
    return taken(task, claim["agent"], claim["leaseSeconds"]) if is_held_by(task, agent) else task


def kept_alive(task: Task, agent: str) -> Task:
    """The same, unless it has run out: the task is then anyone's."""
    return renewed(task, agent) if _is_live(task) else task


def lapsed(task: Task) -> Task:
    """Back in the queue, wherever it stands on the board."""
    return task.having(claim={**task.details["claim"], "expires": now()}) if holder(task) else task


def refuse_if_anothers(task: Task, agent: str) -> None:
    if _is_live(task) and not is_held_by(task, agent):
        claim = task.details["claim"]
        raise Refusal(
            f"{task.id} is claimed by {one_line(claim['agent'])} until {claim['expires']}. "
            "If that is you, give your name as `agent`."
        )


def _is_live(task: Task) -> bool:
    return bool(task.details.get("claim", {}).get("expires", "") > now())
