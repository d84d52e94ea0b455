import itertools
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest


def test_a_task_through_its_life(world, mcp):
    created = mcp.text("create_task", title="Fix it", priority="high", project="web", commitPolicy="required")
    task = re.fullmatch(r"Task created: (task_\d{8}_\w{6})\nStatus: todo\nPriority: high\nComments: 0", created)[1]
    shown = mcp.json("get_task", id=task[-6:])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", shown.pop("created"))
    assert shown.pop("updated")
    assert shown == {
        "id": task,
        "title": "Fix it",
        "description": "",
        "type": "code",
        "status": "todo",
        "priority": "high",
        "project": "web",
        "revision": 1,
        "createdBy": "agent",
        "updatedBy": "agent",
        "executionPolicy": {"commitPolicy": "required"},
        "git": {"repo": str(world.repo.path)},
    }
    assert mcp.text("update_task", id=task) == f"Task updated: {task}; fields: none; comments: 0"
    updated = mcp.text("update_task", id=task, project="", status="blocked", title="Fix that")
    assert updated == f"Task updated: {task}; fields: title, status, project; comments: 0"
    assert mcp.json("get_task", id=task)["revision"] == 2
    brief = {"id": task, "title": "Fix that", "status": "blocked", "type": "code", "priority": "high"}
    assert mcp.json("list_tasks") == [brief]

    assert mcp.text("archive_task", id=task) == f"Task archived: {task}"
    assert mcp.text("delete_task", id=(other := mcp.create())) == f"Task deleted: {other}"
    assert mcp.json("list_tasks") == []
    assert f"Task not found: {task}. It was archived" in mcp.refusal("get_task", id=task)
    assert "It was deleted" in mcp.refusal("update_task", id=other, title="x")


@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_short_id_is_refused_with_its_candidates(mcp, length):
    task = mcp.create()
    refusal = mcp.refusal("delete_task", id=task[len(task) - length :])
    assert "too short" in refusal
    assert task in refusal
    assert all("too short" in mcp.refusal("delete_task", id=short) for short in "%p")
    assert len(mcp.json("list_tasks")) == 1


def test_lists_are_filtered_and_paged(mcp):
    tasks = [mcp.create(f"Task {n}", sprint="odd" if n % 2 else "even") for n in range(120)]
    rows, more = mcp.texts("list_tasks")
    assert len(json.loads(rows)) == 50
    assert more.startswith("120 tasks match")
    seen, cursor = [], None
    for _ in range(3):
        rows, *more = mcp.texts("list_tasks", sprint="odd", limit=20, cursor=cursor)
        seen += [row["id"] for row in json.loads(rows)]
        cursor = more and re.search(r'"(\d+)"', more[0])[1]
    assert (seen, more) == (tasks[1::2][::-1], [])


def test_counts_follow_every_change(mcp):
    rng, board = random.Random(1), {}
    for _ in range(150):
        task, project = rng.choice([None, *board]), rng.choice(["", "a", "b"])
        if task is None or rng.random() < 0.4:
            board[mcp.create(project=project)] = ("todo", project)
        elif rng.random() < 0.2:
            mcp.text(rng.choice(["archive_task", "delete_task"]), id=task)
            del board[task]
        else:
            board[task] = (rng.choice(["todo", "done"]), project)
            mcp.text("update_task", id=task, status=board[task][0], project=project)
    for status, project in itertools.product(["todo", "done", None], ["a", "b", None]):
        expected = [task for task, (s, p) in board.items() if status in (s, None) and project in (p, None)][::-1]
        assert [row["id"] for row in mcp.json("list_tasks", status=status, project=project, limit=999)] == expected
        assert mcp.texts("list_tasks", status=status, project=project, limit=1)[1].startswith(f"{len(expected)} tasks")


def test_eight_processes_write_at_once_and_every_write_is_kept(world):
    shared = world.mcp.create("Shared")

    def work(client):
        for _ in range(25):
            client.text("update_task", id=client.create(), status="done")
            client.text("update_task", id=shared, priority="low")
            client.text("add_comment", taskId=shared, text="Seen")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [world.connect() for _ in range(8)]))
    assert len({row["id"] for row in world.mcp.json("list_tasks", status="done", limit=1000)}) == 200
    assert world.mcp.json("get_task", id=shared)["revision"] == 401
    assert len({comment["id"] for comment in world.mcp.json("list_comments", taskId=shared)}) == 200
    assert world.mcp.text("update_task", id=shared).endswith("comments: 200")


def test_four_callers_start_one_task_and_one_wins(world):
    task, agent = world.task("hang()"), world.agent
    answers = world.race("start_agent", id=task, agent=agent)
    assert sum(answer.startswith("Agent started") for answer in answers) == 1
    assert sum("already running or starting" in answer for answer in answers) == 3
    assert len(world.mcp.json("get_task", id=task)["attempts"]) == 1
    assert "already running" in world.mcp.refusal("delete_task", id=task)


def test_a_dependency_holds_a_task_back_until_it_is_merged(world, mcp):
    first = world.finish("write('first.txt')")
    second = world.task("assert os.path.exists('first.txt')", dependsOn=[first[-6:]])
    assert mcp.json("get_task", id=first)["dependencies"] == {"depends_on": [], "blocks": [second]}
    assert "cycle" in mcp.refusal("update_task", id=first, dependsOn=[second], title="Changed")
    assert mcp.json("get_task", id=first)["title"] == "A task"
    assert f"depends on {first}" in mcp.refusal("start_agent", id=second)
    mcp.text("merge_task", id=first)
    mcp.text("start_agent", id=second)
    assert world.settle(second)["status"] == "complete"


def test_an_unknown_argument_to_a_board_tool_is_dropped_aloud(mcp):
    created, note = mcp.texts("create_task", title="A", verfy=["true"])
    assert created.startswith("Task created")
    assert note.startswith("Ignored unknown arguments: verfy.")
