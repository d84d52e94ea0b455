import json
import subprocess

import anyio
import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.kanban import TOOLS
from tests.support.mcp_client import LEGACY, MODERN
from tests.support.world import VK

BEYOND = ("search_tasks", "claim_next_task", "sync_task", "continue_task")
CORE = {
    *("list_tasks", "get_task", "create_task", "update_task", "list_agents", "start_agent", "stop_agent", "get_run"),
    *("get_run_events", "get_task_diff", "merge_task", "list_approvals", "review_approval"),
}


def tools(client):
    return {tool["name"]: tool for tool in client.request("tools/list")["result"]["tools"]}


@pytest.mark.parametrize("version", [*LEGACY, MODERN])
def test_every_revision_is_served(world, version):
    client = world.connect(version=version)
    about = client.request("server/discover")["result"] if version == MODERN else client.hello
    assert version == MODERN or about["protocolVersion"] == version
    assert "start_agent" in about["instructions"]
    assert tools(client).keys() == {*CORE, *TOOLS, *BEYOND}
    assert client.json("get_task", id=client.create("Hello"))["title"] == "Hello"


def test_these_are_all_the_revisions_that_the_sdk_serves():
    from mcp.types import version

    assert {*version.HANDSHAKE_PROTOCOL_VERSIONS, *version.MODERN_PROTOCOL_VERSIONS} == {*LEGACY, MODERN}


def test_tool_lists_are_flat_annotated_and_small(world):
    core = tools(world.connect("--toolsets", "core"))
    assert core.keys() == CORE
    assert len(json.dumps(list(core.values()), separators=(",", ":"))) <= 6500
    assert len(json.dumps(list(tools(world.connect()).values()), separators=(",", ":"))) <= 22_000
    assert tools(world.connect("--toolsets", "default,team")).keys() > {*CORE, "read_messages"}
    every = tools(world.connect("--toolsets=all"))
    assert "decide_approval" not in every
    assert "force" not in every["merge_task"]["inputSchema"]["properties"]
    for tool in every.values():
        assert tool["description"]
        assert "readOnlyHint" in tool["annotations"]
        assert all(isinstance(field["type"], str) for field in tool["inputSchema"]["properties"].values())
        assert not any(word in json.dumps(tool) for word in ("$ref", "anyOf"))


def test_one_request_piped_in_with_no_handshake(world):
    def piped(method, **params):
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, **({"params": params} if params else {})})
        pipeline = ["sh", "-c", 'echo "$1" | "$0" mcp 2>/dev/null | head -1', VK, request]
        return json.loads(subprocess.check_output(pipeline, env=world.env, cwd="/"))["result"]

    def text(tool, **arguments):
        return piped("tools/call", name=tool, arguments=arguments)["content"][0]["text"]

    assert len(piped("tools/list")["tools"]) == 53
    assert json.loads(text("list_tasks", status="todo")) == []
    task = text("create_task", title="Smoke test", type="automation", priority="low").split()[2]
    assert text("delete_task", id=task).startswith("Task deleted: ")


def test_requests_saved_on_windows(world):
    requests = [json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/list"}) for number in (1, 2)]
    answers = world.vk("mcp", input="\ufeff" + "\r\n\r\n".join(requests)).stdout.splitlines()
    assert sorted(answer["id"] for answer in map(json.loads, answers) if "result" in answer) == [1, 2]


def test_five_megabytes_in_either_direction(mcp):
    description = "\x01" * 900_000  # six bytes each in JSON
    assert mcp.json("get_task", id=mcp.create(description=description))["description"] == description


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_main_job_through_the_official_client(world, mode):
    task = world.task("ask('make test') == 'allow_once' and write('fixed.txt')")
    assert world.agent
    asked = []

    async def person(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"decision": "approve"})

    async def job():
        server = StdioServerParameters(command=VK, args=["mcp"], env=world.env, cwd=world.repo.path)
        async with Client(server, mode=mode, elicitation_callback=person) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, arguments)).content[0].text

            assert (client.protocol_version == MODERN) == (mode == "auto")
            await call("start_agent", id=task)
            waiting = json.loads(await call("get_run", id=task, waitSeconds=60))
            await call("review_approval", approvalId=waiting["pendingApprovals"][0]["id"])
            assert json.loads(await call("get_run", id=task, waitSeconds=60))["status"] == "complete"
            await call("merge_task", id=task)

    anyio.run(job)
    assert len(asked) == 1
    assert "make test" in asked[0]
    assert world.repo.read("fixed.txt") == "x\n"
