"""Bad input gets a short error that names the cause and the fix, and changes nothing."""

import json
import sqlite3
from contextlib import closing

import pytest

from vk_schemas import limits


def everything(world):
    world.call("index_board")
    with closing(sqlite3.connect(world.state / "private/veritas.db")) as database:
        return list(database.iterdump()), world.repo.git("for-each-ref"), list((world.state / "work").iterdir())


def test_bad_arguments(world, mcp):
    plain = world.root / "plain"
    plain.mkdir()
    empty = world.root / "empty"
    world.repo.git("init", str(empty))
    task, research, unborn = mcp.create(), mcp.create(type="research"), mcp.create(repo=str(empty))
    no_branch, optionlike = mcp.create(baseBranch="nope"), mcp.create(baseBranch="--help")
    homeless = world.connect(cwd="/").create()
    world.vk("profiles", "show", world.agent)  # so that its probe is on record already
    before = everything(world)
    cases = [
        ("start_agent", {"id": task, "agent": "nobody"}, "Unknown agent `nobody`. Choose one of scripted, claude-code"),
        ("start_agent", {"id": task, "phase": "explore"}, "`phase` is unknown"),
        ("start_agent", {"id": task, "parentAttemptId": "attempt_x"}, "names no attempt"),
        ("start_agent", {"id": task, "requiredRuntimeCapabilities": ["x"]}, "lacks a required capability"),
        ("start_agent", {"id": research}, "Can only start agents on code tasks"),
        ("start_agent", {"id": homeless}, "Set `repo`"),
        ("start_agent", {"id": unborn}, "has no commits yet"),
        ("start_agent", {"id": no_branch}, "no local branch `nope`"),
        ("start_agent", {"id": optionlike}, "no local branch `--help`"),
        ("create_task", {"title": "A", "repo": str(plain)}, "is not in a git repository"),
        ("create_task", {"title": "A", "repo": "/no/such/place"}, "is not a directory"),
        ("create_task", {"title": "A", "repo": "a\0b"}, "NUL"),
        ("create_task", {"title": "A", "repo": "x" * 4000}, "is not a directory"),
        ("create_task", {}, "`title` is required"),
        ("create_task", {"title": 123}, "`title`: input should be a valid string"),
        ("create_task", {"title": " \n"}, "`title`: it is empty"),
        ("create_task", {"title": "x" * 201}, "at most 200 characters"),
        ("create_task", {"title": "A", "description": "x" * (limits.DESCRIPTION_CHARS + 1)}, "at most 1000000"),
        ("create_task", {"title": "A", "verify": "pytest"}, "`verify`: input should be a valid list"),
        ("create_task", {"title": "A", "verify": ["true"] * 51}, "at most 50"),
        ("create_task", {"title": "A", "priority": "urgent"}, "'low', 'medium' or 'high'"),
        ("create_task", {"title": "A", "dependsOn": ["task_nothing"]}, "Task not found"),
        ("update_task", {"id": task, "status": "finished"}, "todo, in-progress, blocked, done"),
        ("list_tasks", {"limit": 10**30}, "less than or equal to 1000"),
        ("list_tasks", {"cursor": "abc"}, "`cursor`"),
        ("get_task", {"id": "task_nothing"}, "Task not found"),
        ("get_run", {"id": task}, "Start one with start_agent"),
        ("get_run", {"id": task, "waitSeconds": -1}, "`waitSeconds`"),
        ("get_task_diff", {"id": task, "path": "../x"}, "outside the repository"),
        ("merge_task", {"id": task}, "No agent has run"),
        ("stop_agent", {"id": task}, "No active agent attempt"),
        ("review_approval", {"approvalId": "nothing"}, "Approval not found"),
        ("no_such_tool", {}, "Unknown tool: no_such_tool"),
    ]
    for tool, arguments, expected in cases:
        refusal = mcp.refusal(tool, **arguments)
        assert expected in refusal
        assert len(refusal) < 400, refusal
    assert everything(world) == before


def test_bad_commands(world):
    assert world.agent
    before = everything(world)
    cases = [
        (["run", "Do it", "--agent", "nobody"], "Unknown agent"),
        (["run", "Do it", "--repo", str(world.user_home)], "is not in a git repository"),
        (["run", "Do it", "--commit-policy", "maybe"], "'forbidden', 'allowed' or 'required'"),
        (["run", " "], "it is empty"),
        (["call", "get_tsk"], "Did you mean get_task?"),
        (["call", "get_task", "{id: 1}"], "not JSON"),
        (["call", "get_task", "[]"], "must be a JSON object"),
        (["call", "create_task", '{"title": "A", "description": "\\ud800"}'], "`description`"),
        (["profiles", "add", "x", "--provider", "magic"], "Unknown provider"),
        (["profiles", "add", "x", "--provider", "acp-stdio"], "needs the agent's command"),
        (["profiles", "add", "x", "--provider", "claude-code", "--env", "KEY=value"], "not its value"),
        (["profiles", "add", "x", "--provider", "claude-code", "--sandbox", "loose"], "'none'"),
        (["profiles", "remove", "codex"], "No profile named"),
        (["worktrees", "setup", "--copy", "../secrets"], "inside the repository"),
        (["approvals", "approve", "nothing"], "Approval not found"),
        (["mcp", "--toolsets", "magic"], "Unknown toolset `magic`"),
    ]
    for command, expected in cases:
        assert expected in world.refusal(*command)
    assert everything(world) == before


@pytest.mark.parametrize(
    ("line", "code", "request_id"),
    [
        (b"not json", -32700, None),
        (b'{"jsonrpc":"2.0","id":7,"method":"\xff"}', -32700, None),
        (b"[" * 100_000, -32700, None),
        (b"[]", -32600, None),
        (b'{"jsonrpc":"2.0","id":7}', -32600, 7),
        (b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', -32600, None),
        (b'{"id":7,"method":"ping"}', -32600, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":3}', -32600, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"\\ud800"}}', -32600, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":[]}}', -32602, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"nothing"}', -32601, 7),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_malformed_line_fails_alone(mcp, line, code, request_id):
    mcp.write(line + b"\n")
    answer = mcp.receive()
    assert (answer["id"], answer["error"]["code"]) == (request_id, code)
    assert mcp.json("list_tasks") == []


@pytest.mark.parametrize("id_first", [True, False])
def test_a_message_past_the_cap_fails_alone(mcp, id_first):
    params = {"name": "create_task", "arguments": {"id": "decoy", "description": "x" * limits.MESSAGE_BYTES}}
    request = [("id", 77), ("jsonrpc", "2.0"), ("method", "tools/call"), ("params", params)]
    mcp.write(json.dumps(dict(request if id_first else reversed(request))).encode() + b"\n")
    assert f"over {limits.MESSAGE_BYTES} bytes" in mcp.finish(77)["error"]["message"]
    assert mcp.json("list_tasks") == []


def test_a_state_directory_that_cannot_be_used(world):
    (world.root / "file").write_text("")
    assert "Set VK_HOME" in world.refusal("profiles", env={"VK_HOME": str(world.root / "file")})


def test_a_database_that_is_newer_or_damaged_is_left_alone(world):
    world.call("create_task", title="Kept")
    world.vk("daemon", "stop")
    path = world.state / "private/veritas.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer Veritas" in world.refusal("call", "list_tasks")
    path.write_bytes(b"not a database" * 1000)
    assert "not a database" in world.refusal("call", "list_tasks")
    assert path.read_bytes() == b"not a database" * 1000
