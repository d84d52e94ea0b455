"""Approval of exact calls, and the Approvals rows of the fault list."""

import json
import os
import signal

from tests.support.tooling import Run, Server, give_up, running
from tests.support.world import await_exit, eventually, kill


def test_a_call_waits_for_its_own_approval_and_then_proceeds(world):
    run = Run(world, server := Server(world))
    agent = run.connect()
    call = agent.begin_call("lab__write", path="a\x1b[1A", token="ghp_" + "a1" * 18)
    shown = world.vk("approvals", "show", first := run.pending()).stdout
    assert "lab/write" in shown
    assert '"path": "a\\u001b[1A"' in shown
    assert '"token": "[REDACTED]"' in shown
    assert agent.text("lab__echo", text="meanwhile") == "meanwhile"
    world.vk("approvals", "approve", first)
    assert agent.finish_call(call) == ["write done"]
    assert server.heard("call")[-1]["arguments"]["token"].startswith("ghp_")

    call = agent.begin_call("lab__write", path="a\x1b[1A", token="ghp_" + "a1" * 18)
    second = run.pending()
    assert second != first
    world.vk("approvals", "reject", second, "--note", "Once is enough")
    assert "Once is enough" in agent.finish(call)["result"]["content"][0]["text"]
    assert server.calls == ["echo", "write"]


def test_approval_for_the_run_covers_those_arguments_only(world):
    run = Run(world, server := Server(world))
    agent = run.connect()
    call = agent.begin_call("lab__write", a=1, b=2)
    world.vk("approvals", "approve", run.pending(), "--for-run")
    agent.finish_call(call)
    assert agent.text("lab__write", b=2, a=1) == "write done"
    agent.begin_call("lab__write", a=1, b=3)
    assert '"b":3' in world.pending(run.task)["action"]
    assert server.calls == ["write"] * 2


def test_ask_restart_the_daemon_approve(world):
    run = Run(world, server := Server(world))
    agent = run.connect()
    call = agent.begin_call("lab__write")
    approval = run.pending()
    kill(world.daemon_pid)
    assert run.pending() == approval
    world.vk("daemon", "stop")
    world.vk("approvals", "approve", approval)
    assert agent.finish_call(call) == ["write done"]
    assert server.calls == ["write"]


def test_a_client_that_gave_up_joins_the_same_approval_when_it_tries_again(world):
    run = Run(world, server := Server(world))
    agent = run.connect()
    call = agent.begin_call("lab__write", n=1)
    approval = run.pending()
    give_up(agent, call)
    give_up(agent, agent.begin_call("lab__write", n=1))
    world.vk("approvals", "approve", approval)
    assert run.connect().text("lab__write", n=1) == "write done"
    assert [item["id"] for item in world.mcp.json("list_approvals", status="all")] == [approval]
    assert server.calls == ["write"]


def test_an_approved_call_is_finished_for_a_client_that_gave_up_during_it(world):
    run, gate = Run(world, server := Server(world)), world.gate()
    agent = run.connect()
    call = agent.begin_call("lab__write", wait=gate.path)
    world.vk("approvals", "approve", run.pending())
    server.await_calls(1)
    give_up(agent, call)
    gate.open()
    world.await_event(run.task, "tool.returned")
    assert agent.text("lab__write", wait=gate.path) == "write done"
    assert server.calls == ["write"]


def test_ask_stop_the_run_approve(world):
    run = Run(world, server := Server(world), then="say(tool('lab__write'))")
    approval = run.pending()
    run.stop()
    assert "already cancelled" in world.refusal("approvals", "approve", approval)
    assert "cancelled" in world.said(run.task)
    assert server.calls == []


def test_an_operation_id_returns_its_first_result_and_conflicts_with_other_arguments(world, mcp):
    run = Run(world, server := Server(world, "lab", "--allow", "write"))
    call = {"serverId": "lab", "tool": "write", "arguments": {"n": 1}, "operationId": "mine"}
    first = run.connect().json("call_run_tool", **call)
    assert (first["content"], first["isError"]) == ([{"type": "text", "text": "write done"}], False)
    assert first["eventId"] in [event["eventId"] for event in world.events(run.task, "tool.returned", full=True)]
    kill(world.daemon_pid)
    assert mcp.json("call_run_tool", **run.ids, **call) == first
    assert "Conflict" in mcp.refusal("call_run_tool", **run.ids, **{**call, "arguments": {"n": 2}})
    assert server.calls == ["write"]
    run.stop()
    assert "not active" in mcp.refusal("call_run_tool", **run.ids, **{**call, "operationId": "late"})


def test_an_assistant_is_given_the_approval_and_repeats_the_call(world, mcp):
    run = Run(world, server := Server(world))
    call = {**run.ids, "serverId": "lab", "tool": "write", "arguments": {}, "operationId": "mine"}
    waiting = json.loads("{" + mcp.refusal("call_run_tool", **call).partition("{")[2])
    assert (waiting["approvalId"], waiting["status"]) == (run.pending(), "pending")
    assert "must approve" in mcp.refusal("call_run_tool", **call, approvalId=waiting["approvalId"])
    world.vk("approvals", "approve", waiting["approvalId"])

    other = {**call, "arguments": {"n": 2}, "operationId": "other", "approvalId": waiting["approvalId"]}
    assert "for another call" in mcp.refusal("call_run_tool", **other)
    typed = ("tools", "call", run.task, run.attempt, "lab", "write", "--approval-id", waiting["approvalId"])
    assert world.vk(*typed, "--operation-id", "mine").stdout == "write done\n"
    assert "has been used" in world.refusal(*typed)
    assert server.calls == ["write"]


def test_a_call_cut_off_by_a_crash_is_unknown_and_never_sent_again(world):
    server, gate = Server(world, "lab", "--allow", "write"), world.gate()
    run = Run(world, server)
    agent = run.connect()
    calls = [agent.begin_call(f"lab__{name}", wait=gate.path) for name in ("destroy", "write", "look")]
    world.vk("approvals", "approve", run.pending())
    server.await_calls(3)
    kill(world.daemon_pid)
    for call in calls:  # no client is left to start a daemon: the runner does
        assert "outcome is unknown" in agent.finish(call)["result"]["content"][0]["text"]
    assert sorted(server.calls) == ["destroy", "look", "write"]
    recorded = {
        (event["payload"]["tool"], event["payload"]["status"]) for event in world.events(run.task, "tool.returned")
    }
    assert recorded - {("look", "unknown")} == {("destroy", "unknown"), ("write", "unknown")}
    assert not running(world, server.directory)
    assert agent.text("lab__echo", text="back") == "back"


def test_a_call_that_may_write_is_on_record_even_if_the_daemon_dies_the_moment_it_is_sent(world):
    world.vk("config", "set", "sandbox.backend", "landlock")  # where a tool server can signal the daemon
    run = Run(world, Server(world, "lab", "--allow", "write"))
    agent = run.connect()
    for number in range(300):  # enough to fill the file that is written ahead of the journal
        agent.text("lab__write", number=number, padding="x" * 900)
    assert agent.finish(agent.begin_call("lab__write", kill=world.daemon_pid))["result"]["isError"]
    sent, returned = (
        [event["payload"] for event in world.events(run.task, kind)] for kind in ("tool.dispatched", "tool.returned")
    )
    assert [json.loads(call["arguments"]).get("number") for call in sent] == [*range(300), None]
    assert [call["operationId"] for call in returned] == [call["operationId"] for call in sent]
    assert returned[-1]["status"] == "unknown"


def test_a_daemon_that_is_stopped_finishes_the_calls_that_it_has_sent(world):
    server, gate = Server(world, "lab", "--allow", "write"), world.gate()
    agent = Run(world, server).connect()
    call = agent.begin_call("lab__write", wait=gate.path)
    server.await_calls(1)
    os.kill(pid := world.daemon_pid, signal.SIGTERM)
    eventually(lambda: not (world.state / "private/daemon.sock").exists())
    gate.open()
    assert agent.finish_call(call) == ["write done"]
    later = agent.begin_call("lab__echo", text="later")
    await_exit(pid)
    world.vk("approvals")
    assert agent.finish_call(later) == ["later"]


def test_an_approval_expires_only_if_the_operator_says_so(world):
    world.vk("config", "set", "approvals.expirySeconds", "0.2")
    run = Run(world, server := Server(world), then="say(ask('make')); hang()")
    assert "expired" in run.connect().refusal("lab__write")
    eventually(lambda: "reject_once" in world.said(run.task))
    approvals = world.mcp.json("list_approvals", status="all")
    assert [approval["status"] for approval in approvals] == ["expired"] * 2
    assert "already expired" in world.refusal("approvals", "approve", approvals[1]["id"])
    assert server.calls == []
