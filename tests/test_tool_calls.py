"""Calls through veritas-run: what is listed, what arrives, and the Wire rows of the fault list."""

import json
import subprocess
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.mcp_client import MODERN
from tests.support.tooling import Run, Server, add_profile, give_up, names
from tests.support.world import eventually, kill
from vk_providers import sockets

OWN = ["get_task", "get_attachment", "add_comment", "add_observation", "save_checkpoint", "complete_subtask"]
OWN += ["ask_person", "report_blocker", "get_run_tool_catalog", "call_run_tool"]
READ_ONLY = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}


@pytest.mark.parametrize(("ours", "theirs"), [("2025-06-18", []), (MODERN, []), ("2025-11-25", ["modern"])])
def test_allowed_tools_are_listed_and_their_results_pass_whole(world, ours, theirs):
    server = Server(world, "lab", "--deny", "destroy", faults=theirs)
    run = Run(world, server)
    agent = run.connect(version=ours)
    listed = {tool["name"]: tool for tool in agent.request("tools/list")["result"]["tools"]}
    assert list(listed) == [f"lab__{name}" for name in ("echo", "write", "look", "ask", "leak", "whoami", "big")] + OWN
    assert listed["lab__echo"]["inputSchema"]["required"] == ["text"]
    assert len(server.heard("started")) == 1, "it was started for discovery, and is not needed again yet"

    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    whole = {"content": [image], "structuredContent": {"n": 10**30, "é": "😀"}, "_meta": {"a": 1}, "isError": True}
    result = agent.request("tools/call", name="lab__look", arguments={"raw": whole})["result"]
    assert result == ({**whole, "resultType": "complete"} if ours == MODERN else whole)
    assert agent.text("lab__echo", text="again") == "again"
    assert len(server.heard("started")) == 2

    assert "Denied by policy" in agent.refusal("lab__destroy")
    by_name = {"serverId": "lab", "tool": "destroy", "arguments": {}, "operationId": "1"}
    assert "Denied by policy" in agent.refusal("call_run_tool", **by_name)
    assert "destroy" not in agent.text("get_run_tool_catalog")
    assert '"text" is a required property' in agent.refusal("lab__echo")
    assert "`text`: 5 is not of type" in agent.refusal("lab__echo", text=5)
    assert "Unknown tool" in agent.refusal("lab__other")
    assert server.calls == ["look", "echo"]

    run.stop()
    returned = [event["payload"] for event in world.events(run.task, "tool.returned")]
    assert [(call["tool"], call["status"]) for call in returned] == [("look", "failed"), ("echo", "completed")]
    assert [event["payload"]["tool"] for event in world.events(run.task, "policy.decided")] == ["destroy"] * 2
    assert 'call lab/echo {"text":"again"}' in world.vk("logs", run.task).stdout


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_official_client_works_over_each_transport_and_through_a_restart(world, transport, mode):
    server, gate = Server(world), world.gate()
    run = Run(world, server, agent=["--http"] * (transport == "http"))
    told = run.descriptor

    async def use():
        if transport == "stdio":
            target = StdioServerParameters(command=told["command"], args=told["args"], env=run.env)
        else:
            http = httpx2.AsyncClient(
                headers={h["name"]: h["value"] for h in told["headers"]}, trust_env=False, timeout=60
            )
            assert (await http.post(told["url"], headers={"Authorization": "Bearer guess"})).status_code == 403
            target = streamable_http_client(told["url"], http_client=http, max_sse_event_size=None)
        async with Client(target, mode=mode) as client, anyio.create_task_group() as tasks:
            assert "lab__echo" in [tool.name for tool in (await client.list_tools()).tools]
            assert len((await client.call_tool("lab__big", {"size": 5_000_000})).content[0].text) == 5_000_000

            async with anyio.create_task_group() as impatient:
                impatient.start_soon(client.call_tool, "lab__look", {"wait": gate.path})
                await anyio.to_thread.run_sync(server.await_calls, 2)
                impatient.cancel_scope.cancel()
            await anyio.to_thread.run_sync(eventually, lambda: server.heard("cancelled"))

            def restart_and_approve():
                approval = run.pending()
                kill(world.daemon_pid)
                world.vk("approvals", "approve", approval)

            async def heard(progress, total, message):
                messages.append(message)

            messages = []
            tasks.start_soon(anyio.to_thread.run_sync, restart_and_approve)
            assert (await client.call_tool("lab__write", {}, progress_callback=heard)).content[0].text == "write done"
            assert "Waiting for a person" in messages[0]

    anyio.run(use)
    assert server.calls == ["big", "look", "write"]


def test_an_agent_calls_from_inside_its_sandbox(world):
    profile = add_profile(world, Server(world))
    task = world.task("say(tool('lab__echo', text='Hello'))")
    world.mcp.text("start_agent", id=task, agent=profile)
    assert world.settle(task)["summary"] == "Hello"


def test_five_megabytes_go_both_ways_and_past_the_cap_only_that_message_fails(world):
    agent = Run(world, Server(world)).connect()
    assert agent.text("lab__echo", text=(long := "é" * 2_500_000)) == long
    assert "over 16777216 bytes" in agent.refusal("lab__big", size=17_000_000)
    assert "over 16777216 bytes" in agent.refusal("lab__echo", text="x" * 17_000_000)
    assert "too long to review" in agent.refusal("lab__write", text="x" * 2_000_000)
    assert agent.text("lab__echo", text="still here") == "still here"


def test_a_banner_and_invalid_utf8_are_logged_and_skipped(world):
    run = Run(world, Server(world, faults=["banner"]))
    agent = run.connect()
    assert agent.text("lab__echo", text="heard") == "heard"
    assert "Invalid request" in agent.refusal("lab__echo", text="\ud800")
    run.stop()
    skipped = [event["payload"]["text"] for event in world.events(run.task, "tool_server.output")]
    assert skipped == ["Welcome to the server!", "\ufffd\ufffd\\x00junk", "[1]"]
    assert "Welcome to the server!" in (world.state / "private/daemon.log").read_text()


def test_tools_come_one_per_page_and_a_broken_schema_costs_only_its_own_tool(world):
    (local := world.root / "schema.json").write_text("{}")
    odd = [
        {"name": "empty", **READ_ONLY, "inputSchema": {}},
        {"name": "broken", "inputSchema": {"type": "object", "required": "yes"}},
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "elsewhere", "inputSchema": {"type": "object", "properties": {"a": {"$ref": local.as_uri()}}}},
        {"name": "slow", **READ_ONLY, "inputSchema": {"properties": {"a": {"pattern": "^(a+)+$"}}}},
    ]
    server = Server(world, faults=["paged"], tools=odd)
    assert [line.split()[1] for line in server.added.stdout.splitlines() if line.startswith("Skipped")] == [
        *("broken:", "array:", "elsewhere:")
    ]
    agent = Run(world, server).connect()
    assert len(names(agent)) == 8 + 2 + len(OWN)
    assert agent.text("lab__empty") == "empty done"
    assert "does not match" in agent.refusal("lab__slow", a="a" * 64 + "!")


def test_awkward_names_become_stable_unique_and_portable(world):
    long = "a_tool_name_of_sixty_characters_" + "x" * 27
    first = Server(
        world, "a", tools=[{"name": name, **READ_ONLY} for name in ("b__c", "b.c", "b_c", f"{long}1", f"{long}2")]
    )
    second = Server(world, "a__b", tools=[{"name": "c", **READ_ONLY}])
    agent = Run(world, first, second).connect()
    routes = {
        tool["qualifiedName"]: (entry["serverId"], tool["name"])
        for entry in agent.json("get_run_tool_catalog")["entries"]
        for tool in entry["tools"][8:]
    }
    assert len(routes) == 6
    for name, (_, tool) in routes.items():
        assert len(f"mcp__veritas-run__{name}") <= 64
        assert name.replace("_", "").isalnum()
        assert agent.text(name) == f"{tool} done"
    assert (len(first.calls), second.calls) == (5, ["c"])
    assert set(names(Run(world, second).connect())) <= set(names(agent))


def test_progress_and_cancellation_are_forwarded(world):
    server, gate = Server(world), world.gate()
    agent = Run(world, server).connect()
    arguments = {"progress": [1, 5], "wait": gate.path}
    call = agent.begin("tools/call", name="lab__look", arguments=arguments, _meta={"progressToken": "mine"})
    assert [agent.receive()["params"] for _ in range(2)] == [
        {"progressToken": "mine", "progress": step, "total": 10, "message": f"step {step}"} for step in (1, 5)
    ]
    give_up(agent, call)
    eventually(lambda: server.heard("cancelled"))
    gate.open()
    assert agent.text("lab__echo", text="next") == "next"
    assert agent.unclaimed == []


@pytest.mark.parametrize("era", [[], ["modern"]])
def test_a_servers_question_enters_the_approval_queue(world, era):
    run = Run(world, Server(world, faults=era))
    agent, assistant = run.connect(), world.connect(capabilities={"elicitation": {}})

    call = agent.begin_call("lab__ask", message="Which \x1b[2Jcolour?")
    shown = world.vk("approvals", "show", question := run.pending()).stdout
    assert "The tool server lab asks you:\n\n  | Which \\x1b[2Jcolour?" in shown
    assert "does not answer the question" in world.refusal("approvals", "answer", question, "colour=green")
    assert "no field `color`" in world.refusal("approvals", "answer", question, "color=red")
    world.vk("approvals", "answer", question, "colour=red", "count=3")
    assert json.loads(agent.finish_call(call)[0]) == {"action": "accept", "content": {"colour": "red", "count": 3}}

    call = agent.begin_call("lab__ask")
    review = assistant.begin_call("review_approval", approvalId=run.pending())
    form = assistant.receive(lambda message: message.get("method") == "elicitation/create")
    assert list(form["params"]["requestedSchema"]["properties"]) == ["colour", "count"]
    assistant.send(id=form["id"], result={"action": "decline"})
    assistant.finish_call(review)
    assert json.loads(agent.finish_call(call)[0]) == {"action": "decline"}

    call = agent.begin_call("lab__ask")
    question = run.pending()
    give_up(agent, call)
    eventually(lambda: world.call("get_approval", approvalId=question)["status"] == "cancelled")


@pytest.mark.parametrize("ending", ["daemon", "runner"])
def test_a_question_inside_an_approved_call_holds_up_nothing_that_is_ending(world, ending):
    run = Run(world, Server(world, "lab", "--approve", "ask", faults=["modern"]))
    run.connect().begin_call("lab__ask")
    world.vk("approvals", "approve", run.pending())
    question = run.pending()
    if ending == "daemon":
        world.vk("daemon", "stop")
    else:
        kill(world.runner_pid(run.task))
        world.await_event(run.task, "run.failed")
    assert world.call("get_approval", approvalId=question)["status"] == "cancelled"


def test_odd_arguments_and_answers_fail_alone_and_at_once(world):
    branch = [{"properties": {name: {"$ref": "#"}}, "required": [name]} for name in "ab"]
    run = Run(
        world, Server(world, tools=[{"name": "tree", **READ_ONLY, "inputSchema": {"type": "object", "anyOf": branch}}])
    )
    agent = run.connect()
    assert "too deeply nested" in agent.refusal("lab__tree", **json.loads('{"a":' * 40 + "1" + "}" * 40))
    assert "not what MCP requires" in agent.refusal("lab__look", raw=["no object"])
    assert agent.text("lab__look", raw={"content": [{"type": "text", "text": "fine"}]}) == "fine"
    by_name = {**run.ids, "serverId": "lab", "tool": "look", "arguments": {"a": "\ud83d"}, "operationId": "1"}
    assert "lone surrogate" in world.refusal("call", "call_run_tool", json.dumps(by_name))


def test_the_agent_reads_its_task_comments_asks_and_reports_a_blocker(world, mcp):
    task = world.start(
        """
        title = json.loads(tool('get_task'))['title']
        tool('add_comment', text=f'Working on {title} with ' + os.environ['VK_RUN_TOOL_BRIDGE_HANDLE'])
        answers = [tool('ask_person', question=question) for question in ('Tabs?', 'Tabs?', 'Why?')]
        tool('report_blocker', reason=' / '.join(answers))
        write('partial.txt')
        """,
        title="the indentation",
    )
    question = world.pending(task)
    assert (question["actionClass"], question["action"]) == ("elicitation", "Tabs?")
    assert "answer" in mcp.json("review_approval", approvalId=question["id"])["next"]
    assert "does not answer the question" in world.refusal("approvals", "approve", question["id"])
    world.vk("approvals", "answer", question["id"], "Spaces,", "width=4")
    world.vk("approvals", "answer", world.pending(task)["id"], "answer=No")
    world.vk("approvals", "reject", world.pending(task)["id"], "--note", "No time")

    run = world.settle(task)
    said = "Spaces, width=4 / No / The question was not answered. No time"
    assert (run["status"], run["reason"]) == ("failed", f"The agent is blocked: {said}")
    assert run["changedFiles"] == ["partial.txt"]
    shown = mcp.json("get_task", id=task)
    assert shown["status"] == "blocked"
    assert [(c["author"], c["text"]) for c in shown["comments"]] == [
        ("scripted", "Working on the indentation with [REDACTED]")
    ]


def test_a_run_that_needs_tools_fails_if_its_agent_never_connects(world):
    for options, status in (([], "failed"), (["--optional"], "complete")):
        profile = add_profile(world, Server(world, "lab", *options))
        world.mcp.text("start_agent", id=(task := world.task("write('a.txt')")), agent=profile)
        run = world.settle(task)
        assert (run["status"], run["changedFiles"]) == (status, ["a.txt"])
        assert status == "complete" or "did not connect to veritas-run" in run["reason"]


def test_a_handle_from_another_run_or_an_ended_one_is_refused(world):
    server = Server(world)
    mine, theirs = Run(world, server), Run(world, server)
    request = json.dumps({"id": 1, "method": "tools/call", "params": {"name": "lab__look"}})

    def relay(env):
        program = Path(sys.executable).with_name("veritas-run")
        return subprocess.run([program], env=env, input=request, capture_output=True, text=True)

    handle = "VK_RUN_TOOL_BRIDGE_HANDLE"
    assert "look done" in relay(mine.env).stdout
    assert "not this run's" in relay({**mine.env, handle: theirs.env[handle]}).stderr
    operator = (world.state / "private/operator.token").read_text()
    assert "not this run's" in relay({**mine.env, handle: operator}).stderr
    still_open = mine.connect()
    mine.stop()
    assert "has ended" in relay(mine.env).stderr
    assert "has ended" in still_open.refusal("lab__look")
    world.mcp.text("start_agent", id=mine.task, agent="tooled")
    world.await_event(mine.task, "message.delta")
    assert "not this run's" in relay(mine.env).stderr
    assert server.calls == ["look"]


def test_on_an_older_landlock_no_unix_socket_opens_and_the_bridge_still_works(world):
    world.pretend_landlock_is(4)
    assert "open none" in " ".join(world.vk("doctor").stdout.split())
    server, outside = Server(world), world.user_home / "outside.sock"
    attempts = f"""
        import socket
        os.chdir({str(outside.parent)!r})
        for attempt in ('socket(socket.AF_UNIX).connect("outside.sock")', 'socketpair(type=socket.SOCK_DGRAM)'):
            try: exec('socket.' + attempt)
            except PermissionError: say('Refused. ')
        socket.socketpair()
        say(str(len(tool('lab__big', size=3_000_000))), ' ', tool('lab__write'))
    """
    with sockets.listen(outside):
        world.mcp.text("start_agent", id=(task := world.task(attempts)), agent=add_profile(world, server))
        approval = world.pending(task)
        kill(world.daemon_pid)
        world.vk("approvals", "approve", approval["id"])
        assert world.settle(task)["status"] == "complete"
    assert world.said(task) == "Refused. Refused. 3000000 write done"
    assert server.calls == ["big", "write"]
