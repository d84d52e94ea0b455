import json
from datetime import UTC, datetime

from tests.support.kanban import task_file


def test_activity_is_paged_and_leaves_out_the_operators_business(world, mcp):
    task = mcp.create("Login")
    mcp.text("update_task", id=task, status="blocked")
    world.vk("config", "set", "sandbox.hide", '["/secret/place"]')
    mcp.text("add_comment", taskId=task, text="Private words")
    mcp.text("create_sprint", label="One")
    first = mcp.json("get_activity", limit=3)
    rest = mcp.json("get_activity", cursor=first["nextCursor"])
    kinds = [event["type"] for event in first["activity"] + rest["activity"]]
    assert (kinds, rest["nextCursor"]) == (["sprint.created", "comment.added", "task.updated", "task.created"], None)
    assert first["activity"][2]["details"] == {"status": "blocked", "from": "todo"}
    assert "Private" not in json.dumps(first)
    assert mcp.json("get_activity", since="2999-01-01")["activity"] == []
    assert "must be a time" in mcp.refusal("get_activity", since="yesterday")


def test_the_change_feed_misses_nothing_and_can_wait(world, mcp):
    old, cursor = mcp.create(), mcp.json("get_changes")["cursor"]
    assert mcp.json("get_changes", cursor=cursor) == {"changes": [], "cursor": cursor, "hasMore": False}
    reader = world.connect("--toolsets", "reports")
    waiting = reader.begin_call("get_changes", cursor=cursor, waitSeconds=60)
    mcp.text("create_project", label="Not a task")
    mcp.text("delete_task", id=old)
    feed = json.loads(reader.finish_call(waiting)[0])
    assert [(change["id"], change["shelf"]) for change in feed["changes"]] == [(old, "deleted")]
    made, seen = {mcp.create() for _ in range(1100)}, set()
    for more in (True, False):
        feed = mcp.json("get_changes", cursor=feed["cursor"])
        seen |= {change["id"] for change in feed["changes"]}
        assert feed["hasMore"] == more
    assert seen == made
    assert mcp.json("get_changes", since="2000-01-01T00:00:00+02:00")["changes"]
    assert "not this board's" in mcp.refusal("get_changes", cursor="999999")


def test_a_standup_counts_a_task_on_the_day_that_it_became_done(world, mcp):
    task_file(world.root / "old", title="Late", status="done", updated="2026-03-01T23:30:00.000Z")
    world.vk("import", str(world.root / "old"))
    mcp.text("add_comment", taskId="abc123", text="Touched today, but done long ago")
    done, reopened = mcp.create("Shipped\n## Not a heading"), mcp.create()
    mcp.text("update_tasks", ids=[done, reopened], status="done")
    mcp.text("update_tasks", ids=[reopened], blockedNote="Vendor")
    mcp.create("Next", priority="high")

    def completed(**day):
        return [task["title"][:7] for task in mcp.json("get_standup", format="json", **day)["completed"]]

    assert (
        completed(date="2026-03-01", utcOffsetMinutes=0)
        == completed(date="2026-03-02", utcOffsetMinutes=60)
        == ["Late"]
    )
    assert completed(date="2026-03-01", utcOffsetMinutes=60) == []
    today = mcp.json("get_task", id=done)["updated"][:10]
    assert completed(date=today, utcOffsetMinutes=0) == ["Shipped"]
    markdown = mcp.text("get_standup", date=today, utcOffsetMinutes=0)
    headings = [line for line in markdown.split("\n") if line.startswith("## ")]
    assert headings == ["## Completed", "## Blocked", "## Upcoming", "## Stats"]
    assert "- A task: Vendor" in markdown
    assert "Late" not in mcp.text("get_memory_summary")
    hours = (datetime.now(UTC) - datetime(2026, 3, 1, tzinfo=UTC)).total_seconds() / 3600
    assert "✅ Late" in mcp.text("get_memory_summary", hours=hours)


def test_a_summary_is_bounded_and_says_so(mcp):
    tasks = [mcp.create(priority="high") for _ in range(52)]
    mcp.text("update_task", id=tasks.pop(), status="done")
    summary, note = mcp.texts("get_summary")
    assert [row["id"] for row in json.loads(summary)["highPriority"]] == tasks[:0:-1]
    assert json.loads(summary)["byProject"] == {"unassigned": {"total": 52, "done": 1, "inProgress": 0}}
    assert "there are more" in note
