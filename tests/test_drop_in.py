"""Veritas Kanban's 42 tools, called as its clients call them."""

import json
import re
import subprocess

from tests.support.kanban import SAMPLES, TOOLS, needs_samples
from tests.support.mcp_client import ToolError
from tests.support.tooling import Run, Server
from tests.support.world import INSTALLED, VK, unavailable

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")
ITEM = {"created": TIME, "updated": TIME}
NOT_FOUND = r"Error: Item not found.*"

# Each row is a tool, its arguments, and its result: a pattern for the text, part of the JSON, or a line of the one and
# then the other. A pattern's named groups, and a `$name` in the JSON, are kept for `{name}` in later rows.
# fmt: off
SCRIPT = [
    ("get_pending_notifications", {}, "No pending notifications"),
    ("get_archive_suggestions", {}, "No sprints ready to archive"),
    ("create_project", {"label": "Side Quest", "description": "Fun", "color": "#8B5CF6"},
        ("Project created: Side Quest", {"id": "$quest", "order": 0, "color": "#8B5CF6", **ITEM})),
    ("create_project", {"label": "Web", "color": "green-500"}, ("Project created: Web", {"id": "$web", "order": 1})),
    ("get_project", {"id": "{quest}"}, {"id": re.compile(r"side-quest-[\w-]{6}"), "description": "Fun"}),
    ("get_project", {"id": "nowhere"}, NOT_FOUND),
    ("update_project", {"id": "{quest}", "label": "Quest", "description": "", "color": "red-500", "isHidden": True},
        ("Project updated: Quest", {"id": "{quest}", "isHidden": True, "color": "red-500"})),
    ("list_projects", {}, [{"id": "{web}"}]),
    ("reorder_projects", {"orderedIds": ["unknown", "{web}", "{quest}"]},
        ("Projects reordered", [{"id": "{web}", "order": 0}, {"id": "{quest}", "order": 1}])),
    ("list_projects", {"includeHidden": True}, [{"id": "{web}"}, {"id": "{quest}"}]),
    ("create_sprint", {"label": "Sprint 1", "description": "Go"}, ("Sprint created: Sprint 1", {"id": "$one", **ITEM})),
    ("create_sprint", {"label": "Sprint 1"}, ("Sprint created: Sprint 1", {"id": "$two", "order": 1})),
    ("get_sprint", {"id": "Sprint 1"}, "Error: Several sprints .*: ({one}, {two}|{two}, {one})."),
    ("update_sprint", {"id": "{two}", "label": "Sprint 2", "description": "Next", "isHidden": True},
        ("Sprint updated: Sprint 2", {"id": "{two}", "description": "Next"})),
    ("get_sprint", {"id": "sprint 1"}, {"id": "{one}", "label": "Sprint 1"}),
    ("list_sprints", {}, [{"id": "{one}"}]),
    ("reorder_sprints", {"orderedIds": ["{two}"]}, ("Sprints reordered", [{"id": "{two}"}, {"id": "{one}"}])),
    ("list_sprints", {"includeHidden": True}, [{"id": "{two}", "order": 0}, {"id": "{one}", "order": 1}]),

    ("create_task", {"title": "Fix it", "description": "Soon", "type": "code", "priority": "high", "project": "Web",
        "sprint": "{one}", "commitPolicy": "required"},
        r"Task created: (?P<task>task_\d+_(?P<suffix>\w+))\nStatus: todo\nPriority: high\nComments: 0"),
    ("create_task", {"title": "Nightly", "description": "Export", "type": "automation", "project": "unlisted"},
        r"Task created: (?P<job>\w+)\nStatus: todo\nPriority: medium\nComments: 0"),
    ("get_task", {"id": "{suffix}"}, {"id": "{task}", "title": "Fix it", "description": "Soon", "type": "code",
        "status": "todo", "priority": "high", "project": "{web}", "sprint": "{one}", "revision": 1,
        "createdBy": "agent", "updatedBy": "agent", "executionPolicy": {"commitPolicy": "required"}, **ITEM}),
    ("get_task", {"id": "abc123"}, r"Task not found: abc123\b.*"),
    ("list_tasks", {"status": "todo", "type": "code", "project": "{web}", "sprint": "Sprint 1"}, [{"id": "{task}"}]),
    ("add_comment", {"taskId": "{task}", "text": "Looks good", "agent": "TARS"},
        r"Comment added to task {task}; comment: (?P<first>comment_[0-9a-f-]+); comments: 1"),
    ("add_comment", {"taskId": "{suffix}", "text": "Agreed"}, r"Comment added to task {task}; .*; comments: 2"),
    ("add_comment", {"taskId": "abc123", "text": "Hello"}, r"Error: Task not found.*"),
    ("list_comments", {"taskId": "{task}"}, [
        {"id": "{first}", "author": "TARS", "text": "Looks good", "timestamp": TIME, "revision": 1,
            "createdBy": "agent", "updatedBy": "agent", "content": "Looks good", "createdAt": TIME, "updatedAt": TIME},
        {"author": "agent"}]),
    ("delete_comment", {"taskId": "{task}", "commentId": "{first}"},
        "Comment deleted from task {task}; comment: {first}; comments: 1"),
    ("delete_comment", {"taskId": "{task}", "commentId": "{first}"}, "Error: Comment not found.*"),
    ("update_task", {"id": "{task}", "status": "x"}, 'Error: Invalid task status "x" for the configured board.*'),
    ("update_task", {"id": "{suffix}", "commitPolicy": "allowed", "sprint": "{one}", "project": "{web}",
        "priority": "high", "type": "code", "status": "in-progress", "description": "Now", "title": "Fix it"},
        "Task updated: {task}; fields: title, description, status, type, priority, project, sprint, commitPolicy; "
        "comments: 1"),

    ("start_agent", {"id": "{job}"}, "Can only start agents on code tasks.*"),
    ("start_automation", {"id": "{task}"}, 'Error: Task must be of type "automation".*'),
    ("complete_automation", {"id": "{job}"}, "Error: Task does not have an active veritas attempt.*"),
    ("list_pending_automation", {}, [{"id": "{job}", "description": "Export"}]),
    ("start_automation", {"id": "{job}", "sessionKey": "s1"},
        r"Automation started\nTask: Nightly\nAttempt: (?P<try>attempt_\w+)\n\nDescription:\nExport"),
    ("list_pending_automation", {}, []),
    ("list_running_automation", {}, [{"id": "{job}", "status": "in-progress",
        "attempt": {"id": "{try}", "agent": "veritas", "status": "running", "started": TIME},
        "automation": {"sessionKey": "s1", "spawnedAt": TIME}}]),
    ("complete_automation", {"id": "{job}", "result": "Timeout", "failed": True}, "Automation marked as failed: {job}"),
    ("list_pending_automation", {}, [{"status": "blocked", "attempt": {"status": "failed", "ended": TIME}}]),
    ("check_notifications", {}, r"Checked 2 tasks\. Created 1 new notifications\."),
    ("start_automation", {"id": "{job}"}, "Automation started.*"),
    ("complete_automation", {"id": "{job}", "result": "Exported"}, "Automation completed: {job}"),
    ("get_task", {"id": "{job}"}, {"status": "done", "automation": {"completedAt": TIME, "result": "Exported"}}),
    ("list_running_automation", {}, []),

    ("create_notification", {"type": "milestone", "title": "Hi", "message": "Shipped", "taskId": "{suffix}"},
        r"Notification created: notif_\d{13}_\w{4}"),
    ("get_pending_notifications", {}, r"Shipped\n\n---\n\nAgent failed: Nightly \({job}\)\nTimeout"),
    ("get_pending_notifications", {}, "No pending notifications"),
    ("get_summary", {}, {"total": 2, "byStatus": {"todo": 0, "in-progress": 1, "blocked": 0, "done": 1},
        "byProject": {"{web}": {"total": 1, "done": 0, "inProgress": 1}, "unlisted": {"total": 1, "done": 1}},
        "highPriority": [{"id": "{task}", "title": "Fix it", "status": "in-progress", "project": "{web}"}]}),
    ("get_memory_summary", {"hours": 48},
        r"### Veritas Kanban - Completed Tasks\n+- ✅ Nightly.*### Active High-Priority Tasks\n+"
        r"- 🔄 Fix it \({web}\) \[in-progress\].*### Project Progress\n.*- \*\*unlisted\*\*: 1/1 \(100%\).*"),
    ("get_project_stats", {"id": "Web"},
        {"projectId": "{web}", "id": "{web}", "label": "Web", "total": 1, "byStatus": {"in-progress": 1}}),
    ("get_project_stats", {"id": "nowhere"}, {"projectId": "nowhere", "total": 0}),

    ("can_delete_sprint", {"id": "{one}"},
        {"allowed": False, "canDelete": False, "referenceCount": 1, "isDefault": False}),
    ("can_delete_sprint", {"id": "nowhere"}, {"allowed": False}),
    ("delete_sprint", {"id": "{one}"}, "Error: Cannot delete item with references.*"),
    ("delete_sprint", {"id": "nowhere"}, "Error: Cannot delete default item or item not found.*"),
    ("close_sprint", {"id": "{one}"}, r"Error: Cannot archive sprint: 1 task\(s\) are not done.*"),
    ("update_task", {"id": "{task}", "status": "done"}, "Task updated: {task}; fields: status; comments: 1"),
    ("get_archive_suggestions", {}, [{"sprint": "{one}", "taskCount": 1, "tasks": [{"id": "{task}"}]}]),
    ("delete_project", {"id": "{web}"}, "Error: Cannot delete item with references.*"),
    ("delete_project", {"id": "{web}", "force": True}, "Project deleted: {web}"),
    ("get_task", {"id": "{task}"}, {"project": "{web}"}),
    ("close_sprint", {"id": "{one}"}, (r"Archived 1 task\(s\) from sprint", {"archived": 1, "taskIds": ["{task}"]})),
    ("can_delete_sprint", {"id": "{one}"}, {"allowed": True, "canDelete": True, "referenceCount": 0}),
    ("delete_sprint", {"id": "{one}", "force": False}, "Sprint deleted: {one}"),
    ("archive_task", {"id": "{job}"}, "Task archived: {job}"),
    ("list_tasks", {}, []),
]
WITH_A_RUN = [
    ("list_tool_servers", {}, [{"schemaVersion": "tool-server-definition/v1", "id": "lab"}]),
    ("discover_tool_server", {"serverId": "lab", "force": True}, {"serverId": "lab", "status": "ready"}),
    ("get_run_tool_catalog", {"taskId": "{task}", "attemptId": "{attempt}"},
        {"taskId": "{task}", "attemptId": "{attempt}", "entries": [{"serverId": "lab", "status": "ready"}]}),
    ("call_run_tool", {"taskId": "{task}", "attemptId": "{attempt}", "serverId": "lab", "tool": "echo",
        "arguments": {"text": "Hi"}, "operationId": "op"},
        {"serverId": "lab", "tool": "echo", "operationId": "op", "content": [{"text": "Hi"}], "isError": False}),
    ("start_agent", {"id": "{task}"}, "Error: An agent is already running or starting for this task.*"),
    ("stop_agent", {"id": "{task}"}, "Agent stopped"),
    ("stop_agent", {"id": "{task}"}, "No active agent attempt is available to stop.*"),
    ("cancel_agent_recovery", {"id": "{task}", "attemptId": "{attempt}"},
        "Error: Recovery is not pending cancellation.*"),
    ("start_agent", {"id": "{task}", "agent": "tooled", "requiredRuntimeCapabilities": ["tool.mcp"],
        "commitPolicy": "allowed", "parentAttemptId": "{attempt}"},
        r"Agent started: tooled\nAttempt ID: (?P<next>attempt_\w+)\nWorking in: /.*"),
    ("control_agent_conversation", {"id": "{task}", "action": "interrupt", "attemptId": "{next}"},
        {"action": "interrupt", "taskId": "{task}", "attemptId": "{next}", "delivered": True}),
    ("delete_task", {"id": "{task}"}, "Task deleted: {task}"),
]
# fmt: on


def filled(value, known):
    text = re.sub(r"\{([a-z]+)\}", lambda name: known[name[1]], json.dumps(value))
    return json.loads(text)


def holds(actual, expected, known):
    match expected:
        case dict():
            return all(holds(actual.get(filled(key, known)), item, known) for key, item in expected.items())
        case list():
            return len(actual) == len(expected) and all(
                holds(*pair, known) for pair in zip(actual, expected, strict=True)
            )
        case re.Pattern():
            return expected.fullmatch(actual)
        case str() if expected.startswith("$"):
            return known.setdefault(expected[1:], actual)
    return actual == filled(expected, known)


def play(client, script, known):
    for tool, arguments, expected in script:
        try:
            text, failed = client.text(tool, **filled(arguments, known)), False
        except ToolError as error:
            text, failed = str(error), True
        pattern, shape = (
            expected
            if isinstance(expected, tuple)
            else (expected, None)
            if isinstance(expected, str)
            else (None, expected)
        )
        assert failed == bool(pattern and re.match("Error|Task not found|Can only|No active", pattern)), (tool, text)
        if pattern:
            line, text = text.split("\n", 1) if shape else (text, None)
            found = re.fullmatch(filled(pattern, known), line, re.DOTALL)
            assert found, (tool, line)
            known |= found.groupdict()
        assert shape is None or holds(json.loads(text), shape, known), (tool, text)


def test_all_42_tools_answer_as_veritas_kanban_does(world):
    assert len(TOOLS) == 42
    assert {row[0] for row in SCRIPT + WITH_A_RUN} == set(TOOLS)
    play(client := world.connect(), SCRIPT, {})
    run = Run(world, Server(world), agent=["--resumes"])
    play(client, WITH_A_RUN, {"task": run.task, "attempt": run.attempt})


@needs_samples
def test_all_42_tools_take_veritas_kanbans_arguments(world):
    original = json.loads((SAMPLES / "tools.json").read_text())
    ours = {tool["name"]: tool["inputSchema"] for tool in world.connect().request("tools/list")["result"]["tools"]}
    assert original.keys() == set(TOOLS)
    del original["start_agent"]["arguments"]["agent"]["enum"]  # any profile will do here
    for name, tool in original.items():
        assert set(ours[name].get("required", [])) == set(tool["required"]), name
        for argument, shape in tool["arguments"].items():
            assert shape.items() <= ours[name]["properties"][argument].items(), (name, argument)
    for name, arguments, _ in SCRIPT + WITH_A_RUN:
        assert set(original[name]["required"]) <= arguments.keys() <= original[name]["arguments"].keys()


def test_the_inspectors_strict_check_finds_nothing_in_any_tool(world):
    node, inspector = INSTALLED / "node/bin/node", INSTALLED / "node_modules/.bin/mcp-inspector"
    if not inspector.exists():
        unavailable("the MCP Inspector is not installed: run `make agents`")
    server = {"command": VK, "args": ["mcp", "--toolsets", "all"], "env": world.env}
    (config := world.root / "servers.json").write_text(json.dumps({"mcpServers": {"veritas": server}}))
    command = [
        node,
        inspector,
        "--cli",
        "--config",
        config,
        "--server",
        "veritas",
        "--method",
        "tools/list",
        "--strict",
    ]
    env = {**world.env, "PATH": f"{node.parent}:{world.env['PATH']}", "MCP_INSPECTOR_SECRET_STORE": "file"}
    done = subprocess.run([*command, "--format", "json"], env=env, cwd=world.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if line and not line.startswith("[mcp-inspector]")] == []
    listed = json.loads(done.stdout)
    assert listed.keys() == {"result"}
    assert {tool["name"] for tool in listed["result"]["tools"]} > set(TOOLS)
