"""One task as a Markdown file. Ours say `format`, and their text is exact; Veritas Kanban's text is HTML-escaped."""

import re
from xml.sax.saxutils import unescape

from vk_cli.boards import frontmatter
from vk_schemas.values import Json

FORMAT = "veritas-task/v1"
_REVIEWS = re.compile(r"^## Review Comments[ \t]*\n", re.MULTILINE)
_REVIEW = re.compile(r"^- \*\*(.+?):(\d{1,9})\*\* - ", re.MULTILINE)
_NEXT_SECTION = re.compile(r"\n\n(?=##? )")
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
    parts, reviews = ([body.removesuffix("\n")], []) if ours else _without_reviews(body)
    description = "\n\n".join(filter(None, [fields.get("description"), *parts]))
    return ({"reviewComments": reviews} if reviews else {}) | fields | {"description": description}


def _without_reviews(body: str) -> tuple[list[str], list[Json]]:
    """What comes before and after the section of review comments, and those. Files keep neither ids nor times."""
    heading = [None, *_REVIEWS.finditer(body)][-1]
    section, *after = _NEXT_SECTION.split(body[heading.end() :] if heading else "", maxsplit=1)
    lead, *pieces = _REVIEW.split(section)
    if not heading or lead.strip() or not pieces:
        return [body.strip()], []
    reviews = [
        {"id": f"review_{number}", "file": file, "line": int(line), "content": content.strip()}
        for number, (file, line, content) in enumerate(zip(*[iter(pieces)] * 3, strict=True), 1)
    ]
    return [part.strip() for part in (body[: heading.start()], *after)], reviews


def unescaped(task: Json) -> Json:
    def clean(item: Json, names: tuple[str, ...]) -> Json:
        return item | {name: unescape(item[name]) for name in names if name in item}

    lists = {field: [clean(note, names) for note in task[field]] for field, names in _ESCAPED.items() if field in task}
    return clean(task, ("title", "description")) | lists
