"""Time tracked on a task. Pure, but for the clock."""

import time

from vk_control_plane.board.tasks import Task
from vk_schemas.values import Json, now, present, random_id, seconds_until


def entries(task: Task) -> list[Json]:
    return list(task.details.get("timeTracking", {}).get("entries", []))


def running(task: Task) -> Json | None:
    return next((entry for entry in entries(task) if "endTime" not in entry), None)


def with_entries(task: Task, listed: list[Json]) -> Task:
    active = next((entry["id"] for entry in listed if "endTime" not in entry), None)
    total = sum(entry.get("duration", 0) for entry in listed)
    tracking = present(entries=listed, totalSeconds=total, isRunning=bool(active), activeEntryId=active)
    return task.having(timeTracking=tracking if listed else None)


def _entry(**fields: object) -> Json:
    return present(id=f"time_{time.time_ns() // 10**6}_{random_id(6).lower()}", startTime=now(), **fields)


def started(task: Task, description: str | None = None) -> Task:
    return task if running(task) else with_entries(task, [*entries(task), _entry(description=description)])


def stopped(task: Task) -> Task:
    if not (entry := running(task)):
        return task
    ended = {**entry, "endTime": now(), "duration": max(0, int(-seconds_until(entry["startTime"])))}
    return with_entries(task, [ended if other is entry else other for other in entries(task)])


def added(task: Task, seconds: int, description: str | None) -> Task:
    manual = _entry(endTime=now(), duration=seconds, description=description, manual=True)
    return with_entries(task, [*entries(task), manual])
