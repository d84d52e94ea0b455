"""Reports in words. A title stays on its line, so that it cannot pass for a heading or another entry. Pure."""

from vk_schemas.text import one_line
from vk_schemas.values import Json

_STANDUP = {"completed": "Completed", "inProgress": "In progress", "blocked": "Blocked", "upcoming": "Upcoming"}


def _project(task: Json) -> str:
    return f" ({task.get('projectLabel', task['project'])})" if "project" in task else ""


def _more(total: int, shown: int) -> list[str]:
    return [f"and {total - shown} more"] * (total > shown)


def _section(heading: str, entries: list[str]) -> list[str]:
    return ["\n".join([heading, "", *(f"- {one_line(entry)}" for entry in entries)])] if entries else []


def memory(digest: Json) -> str:
    completed = [f"✅ {task['title']}{_project(task)}" for task in digest["completed"]]
    urgent = [f"🔄 {task['title']}{_project(task)} [{task['status']}]" for task in digest["highPriority"]]
    progress = [
        f"**{project}**: {counts['done']}/{counts['total']} ({int(100 * counts['done'] / counts['total'] + 0.5)}%)"
        for project, counts in digest["byProject"].items()
        if project != "unassigned"
    ]
    sections = [
        *_section("### Veritas Kanban - Completed Tasks", completed + _more(digest["completedCount"], len(completed))),
        *_section("### Active High-Priority Tasks", urgent),
        *_section("### Project Progress", progress),
    ]
    return "\n\n".join(sections) or "No recent activity."


def _entry(task: Json) -> str:
    reason = task.get("blockedReason", {})
    why = f": {reason.get('note') or reason.get('category')}" if reason else ""
    who = f" [{', '.join(task['agents'])}]" if "agents" in task else ""
    return f"{task['title']}{_project(task)}{who}{why}"


def standup(report: Json, *, markdown: bool) -> str:
    first, second = ("# ", "## ") if markdown else ("", "")
    stats, sections = report["stats"], [f"{first}Standup for {report['date']}"]
    for name, heading in _STANDUP.items():
        more = [] if name == "upcoming" else _more(stats[name], len(report[name]))  # that is only the queue's front
        sections += _section(f"{second}{heading}", [*map(_entry, report[name]), *more])
    counts = ", ".join(f"{stats[name]} {heading.lower()}" for name, heading in _STANDUP.items())
    week = f"{stats['completedInSevenDays']} completed in seven days"
    return "\n\n".join([*sections, *_section(f"{second}Stats", [counts, week])])
