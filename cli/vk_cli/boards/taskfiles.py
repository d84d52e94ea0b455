"""One task as a Markdown file. Ours say `format`, and their text is exact; Veritas Kanban's text is HTML-escaped."""

import re
from xml.sax.saxutils import unescape

from vk_cli.boards import frontmatter
from vk_schemas.values import Json

FORMAT = "veritas-task/v1"
_REVIEWS = re.compile(r"^## Review Comments[ \t]*\n", re.MULTILINE)
_REVIEW = re.compile(r"^- \*\*(.+?):(\d{1,9})\*\* - ", re.MULTILINE)
_ESCAPED = {"comments": ("text", "author"), "observations": ("content",)}
_UNSAFE_IN_A_BODY = re.compile("[\r\0]")  # editors and git change line ends, and a NUL makes a file binary


def render(task: Json) -> str:
    fields = {"format": FORMAT, **{name: value for name, value in task.items() if name != "shelf"}}
    body = "" if _UNSAFE_IN_A_BODY.search(task["description"]) else fields.pop("description")
    return frontmatter.render(fields, body and f"{body}\n")


def name(task: Json) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", task["title"].lower())[:50].strip("-")
    return f"{task['id']}-{slug or 'task'}.md"


def with_body(fields: Json, body: str, *, ours: bool) -> Json:
    if ours:
        return fields | {"description": "\n\n".join(filter(None, [fields.get("description"), body.removesuffix("\n")]))}
    heading = [None, *_REVIEWS.finditer(body)][-1]
    lead, *pieces = _REVIEW.split(body[heading.end() :] if heading else "")
    if not heading or lead.strip() or not pieces:
        return fields | {"description": body.strip() or fields.get("description", "")}
    reviews = [  # the file keeps neither their ids nor their times
        {"id": f"review_{number}", "file": file, "line": int(line), "content": content.strip()}
        for number, (file, line, content) in enumerate(zip(*[iter(pieces)] * 3, strict=True), 1)
    ]
    return {"reviewComments": reviews, **fields, "description": body[: heading.start()].strip()}


def unescaped(task: Json) -> Json:
    def clean(item: Json, names: tuple[str, ...]) -> Json:
        return item | {name: unescape(item[name]) for name in names if name in item}

    lists = {field: [clean(note, names) for note in task[field]] for field, names in _ESCAPED.items() if field in task}
    return clean(task, ("title", "description")) | lists
