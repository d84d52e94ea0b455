"""Any text goes in by any way, and comes out the same by every other."""

import itertools
import json

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from vk_cli.boards import frontmatter

AWKWARD = [
    *("List<String> & a<b", "123", "null", "1e3", "0o7", "09", "no", "~", "2027-01-02", "&amp;", "a: b", "# c", "- d"),
    *("---", "\n---\n", "## Review Comments\n\n- **a.py:3** - x", "\r\n", "\r", "\0", "\x85", "\u2028", "\ufeff", " "),
    *("'", '"', "\\", "\t", "\n", "\x1b[2J", "=cmd()", "%s {0}", "*a", "<<", "e\u0301", "🚀", "\uffff"),
]
PIECES = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=20), max_size=5).map("".join)
TEXT = PIECES.filter(str.strip)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | PIECES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(PIECES, inner, max_size=3),
)
SLOW = settings(max_examples=4, suppress_health_check=list(HealthCheck))
numbers = itertools.count()


@settings(max_examples=300)
@given(fields=st.dictionaries(PIECES, VALUES, max_size=4), body=PIECES)
def test_frontmatter_reads_what_it_writes(fields, body):
    document = frontmatter.Document(frontmatter.render(fields, body))
    assert (document.fields, document.body) == (fields, body)


@SLOW
@given(samples=st.lists(st.tuples(TEXT, PIECES, TEXT), min_size=25, max_size=25))
@example(samples=[(f"{text}.", text, f".{text}") for text in AWKWARD] + [(t, t, t) for t in AWKWARD if t.strip()])
def test_text_survives_every_surface_and_an_export(world, elsewhere, samples):
    mcp, expected = world.mcp, {}
    for title, description, remark in samples:
        task = mcp.create(title, description=description)
        mcp.text("add_comment", taskId=task, text=remark)
        mcp.text("add_observation", taskId=task, content=remark)
        mcp.text("set_subtask", id=task, title=remark)
        expected[task] = (title, description, remark, remark, remark)
        assert mcp.json("list_tasks", limit=1)[0]["title"] == title
        assert mcp.json("list_comments", taskId=task)[0]["content"] == remark
        assert (
            mcp.json("post_message", text=remark)["message"]
            == mcp.json("read_messages")["messages"][-1]["message"]
            == remark
        )
        mcp.text("create_notification", type="info", title=title, message=remark)
        assert mcp.text("get_pending_notifications") == remark
        hits = [row["id"] for row in mcp.json("search_tasks", query=title, limit=1000)]
        assert task in hits or not any(letter.isalnum() and letter.isascii() for letter in title)

    def texts(task):
        notes = task["comments"][0]["text"], task["observations"][0]["content"], task["subtasks"][0]["title"]
        return task["title"], task["description"], *notes

    world.vk("export", export := str(world.root / f"export-{next(numbers)}"))
    elsewhere.vk("import", export)
    resource = json.loads(mcp.request("resources/read", uri="kanban://tasks")["result"]["contents"][0]["text"])
    for listed in (resource, world.vk_json("list"), elsewhere.vk_json("list")):
        assert {task["id"]: texts(task) for task in listed if task["id"] in expected} == expected
    for command in (["list", "-v"], ["board"], ["chat"], ["activity"], ["summary", "standup"], ["notify:list"]):
        assert not {"\x1b", "\0", "\x85", "\u2028"} & set(world.vk(*command).stdout)


@SLOW
@given(
    title=TEXT.filter(lambda text: "\0" not in text), remark=TEXT.filter(lambda text: "\0" not in text and text != "-")
)
def test_text_survives_the_command_line(world, title, remark):
    task = world.vk_json(
        "show", json.loads(world.vk("create", "--json", f"--description={remark}", "--", title).stdout)["id"]
    )
    world.vk("comment", "--", task["id"], remark)
    assert (task["title"], task["description"]) == (title, remark)
    assert world.mcp.json("list_comments", taskId=task["id"])[0]["text"] == remark
