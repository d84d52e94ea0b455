"""`vk show`: one task, in full. Standard library only, so that it starts faster than Typer loads."""

import json
from collections.abc import Iterator

from vk_cli.client import call
from vk_cli.layout import duration, local
from vk_schemas.text import one_line, visible
from vk_schemas.values import Json

_TRACED = {
    "parentId": "Parent",
    "workItemLevel": "Level",
    "requirementIds": "Requirements",
    "humanGates": "Human gates",
    "stopConditions": "Stop conditions",
}


def _facts(task: Json) -> dict[str, object]:
    trace, links, git = task.get("traceability", {}), task.get("dependencies", {}), task.get("git", {})
    reason, tracked, claim, attempt = (task.get(name) for name in ("blockedReason", "timeTracking", "claim", "attempt"))
    states = trace.get("riskDisposition", {})
    return {
        "ID": task["id"],
        "Status": task["status"] + (f" ({task['shelf']})" if "shelf" in task else ""),
        "Blocked": reason and ": ".join(filter(None, (reason.get("category"), reason.get("note")))),
        "Type": task["type"],
        "Priority": task["priority"],
        "Project": task.get("project"),
        "Sprint": task.get("sprint"),
        "Assigned": task.get("agents") or task.get("agent"),
        "Claimed": claim and f"by {claim['agent']}, until {local(claim['expires'])}",
        "Depends on": list(dict.fromkeys([*links.get("depends_on", []), *task.get("blockedBy", [])])),
        "Blocks": links.get("blocks"),
        **{label: trace.get(name) for name, label in _TRACED.items()},
        "Risks": [f"{risk} ({states.get(risk, 'unknown')})" for risk in trace.get("riskIds", [])],
        "Repository": git.get("repo"),
        "Branch": git.get("branch"),
        "Verify": task.get("verify"),
        "Last attempt": attempt and f"{attempt.get('status')}, by {attempt.get('agent')} ({attempt.get('id')})",
        "Result": task.get("automation", {}).get("result"),
        "Time": tracked
        and duration(tracked.get("totalSeconds", 0)) + (", running" if tracked.get("isRunning") else ""),
        "Checkpoint": "checkpoint" in task and f"step {task['checkpoint'].get('step')}",
        "Created": f"{local(task['created'])} by {task['createdBy']}",
        "Updated": f"{local(task['updated'])} by {task['updatedBy']}, revision {task['revision']}",
    }


def _tick(done: object) -> str:
    return "[x]" if done else "[ ]"


def entries(task: Json, field: str) -> Iterator[str]:
    """One of its lists, numbered as the commands that change it expect."""
    for place, item in enumerate(task.get(field, []), 1):
        get = item.get
        text = {
            "subtasks": f"{_tick(get('completed'))} {get('title')}",
            "verificationSteps": f"{_tick(get('checked'))} {get('description')}",
            "deliverables": f"{get('title')} ({get('type')}, {get('status')}) {get('path', '')}",
            "attachments": f"{get('originalName')} ({get('size')} bytes)",
            "ceremonies": f"{get('kind')}: {get('summary')}",
            "reviewComments": f"{get('file')}:{get('line')}: {get('content')}",
        }[field]
        yield f"{place}. {one_line(text.rstrip())}"
        yield from (f"     - {one_line(criterion)}" for criterion in get("acceptanceCriteria", []))


def indented(text: str) -> str:
    """So that what somebody wrote cannot pass for a line of ours."""
    return "\n".join(f"    {line}" for line in visible(text.replace("\r\n", "\n")).split("\n"))


def said(note: Json) -> str:
    """A comment, observation or message."""
    who = note.get("displayName") or note.get("author") or note.get("agent") or note.get("from")
    marks = [name for name in ("pinned", "decision") if note.get(name)] + [
        r.get("reaction") for r in note.get("reactions", [])
    ]
    weight = f"importance {note['score']}" if "score" in note else None
    reply = f"in reply to {note['replyToId']}" if "replyToId" in note else None
    when = local(note.get("timestamp") or note["createdAt"])
    about = [when, who, note.get("type"), weight, note.get("priority"), *marks, note.get("taskId"), note["id"], reply]
    text = next(note[name] for name in ("text", "content", "message") if name in note)
    return f"{one_line('  '.join(map(str, filter(None, about))))}\n{indented(text)}"


def render(task: Json) -> str:
    facts = {name: ", ".join(v) if isinstance(v, list) else str(v) for name, v in _facts(task).items() if v}
    widest = max(map(len, facts))
    blocks = [
        one_line(task["title"]),
        "\n".join(f"{name:{widest}}  {one_line(value)}" for name, value in facts.items()),
    ]
    if task["description"]:
        blocks.append(visible(task["description"].replace("\r\n", "\n")))
    for field in ("subtasks", "verificationSteps", "deliverables", "attachments", "ceremonies", "reviewComments"):
        heading = {"verificationSteps": "Verification steps", "reviewComments": "Review comments"}.get(field)
        blocks += ["\n".join([f"{heading or field.capitalize()}:", *entries(task, field)])] * bool(task.get(field))
    for field in ("observations", "comments"):
        blocks += ["\n".join([f"{field.capitalize()}:", *map(said, task.get(field, []))])] * bool(task.get(field))
    return "\n\n".join(blocks)


def print_task(task_id: str, as_json: bool = False, archived_too: bool = False) -> None:
    task = call("get_task", id=task_id, archivedToo=archived_too)
    print(json.dumps(task, indent=2) if as_json else render(task), flush=True)
