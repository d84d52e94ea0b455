import pytest

from tests.support.mcp_client import LEGACY, MODERN
from tests.support.world import kill

ELICITS = {"elicitation": {}}
APPROVE = {"action": "accept", "content": {"decision": "approve"}}


def is_question(message):
    return message.get("method") == "elicitation/create"


def review(client, version, approval_id, answer):
    """Answer the form as the client's user would, in the way that the era asks."""
    call = {"name": "review_approval", "arguments": {"approvalId": approval_id}}
    if version == MODERN:
        state = client.request("tools/call", **call)["result"]["requestState"]
        return client.request("tools/call", **call, requestState=state, inputResponses={"review": answer})
    number = client.begin("tools/call", **call)
    client.send(id=client.receive(is_question)["id"], result=answer)
    return client.finish(number)


def test_a_person_decides_once_in_the_terminal(world, mcp):
    task = world.start("say(ask('make one'), ' ', ask('make two'))")
    first = world.pending(task)
    assert (first["action"], first["actionClass"]) == ("make one", "shell")
    assert mcp.json("get_task", id=task)["attempt"]["status"] == "waiting"
    [listed] = world.vk_json("approvals", "list")
    assert (listed["id"], listed["schemaVersion"], listed["status"]) == (first["id"], "run-approval/v1", "pending")
    assert f"vk approvals approve {first['id']}" in mcp.json("review_approval", approvalId=first["id"])["next"]

    world.vk("approvals", "approve", first["id"])
    assert "already approved" in world.refusal("approvals", "reject", first["id"])
    assert world.pending(task)["action"] == "make two"
    world.vk("approvals", "reject", world.only_approval(), "--note", "Not now")
    assert world.settle(task)["summary"] == "allow_once reject_once"
    decided = [approval["resolution"] for approval in mcp.json("list_approvals", id=task, status="all")]
    assert [(d["decision"], d["actor"], d.get("note")) for d in decided] == [
        ("approved", "operator", None),
        ("rejected", "operator", "Not now"),
    ]
    assert mcp.json("list_approvals") == []


@pytest.mark.parametrize("version", [LEGACY[-1], MODERN])
def test_a_person_decides_by_elicitation(world, version):
    client = world.connect(version=version, capabilities=ELICITS)
    task = world.start("say(ask('one'), ' ', ask('two'))")
    approval = world.pending(task)
    for undecided in ({"action": "cancel"}, {"action": "accept"}, {"action": "accept", "content": {"decision": "ok"}}):
        review(client, version, approval["id"], undecided)
        assert world.pending(task) == approval
    review(client, version, approval["id"], APPROVE)
    review(client, version, world.pending(task)["id"], {"action": "decline"})
    assert world.settle(task)["summary"] == "allow_once reject_once"


def test_an_answer_counts_only_for_the_question_that_was_asked(world):
    client = world.connect(version=MODERN, capabilities=ELICITS)
    tasks = [world.start(f"ask({command!r})") for command in ("ls", "rm -rf build")]
    harmless, harmful = (
        {"name": "review_approval", "arguments": {"approvalId": world.pending(t)["id"]}} for t in tasks
    )
    state = client.request("tools/call", **harmless)["result"]["requestState"]
    for attempt in ({}, {"requestState": state}, {"requestState": "made up"}):
        client.request("tools/call", **harmful, **attempt, inputResponses={"review": APPROVE})
        assert len(world.mcp.json("list_approvals")) == 2
    kill(world.daemon_pid)
    client.request("tools/call", **harmless, requestState=state, inputResponses={"review": APPROVE})
    assert world.settle(tasks[0])["status"] == "complete"


def test_a_question_from_a_dead_daemon_is_withdrawn_and_asked_again(world):
    client = world.connect(capabilities=ELICITS)
    approval = world.pending(task := world.start("say(ask('make'))"))
    call = client.begin_call("review_approval", approvalId=approval["id"])
    stale = client.receive(is_question)
    kill(world.daemon_pid)
    fresh = client.receive(is_question)
    assert client.receive()["params"] == {"requestId": stale["id"]}
    client.send(id=stale["id"], result=APPROVE)
    client.send(id=fresh["id"], result={"action": "decline"})
    client.finish_call(call)
    assert world.settle(task)["summary"] == "reject_once"


def test_a_grant_covers_exactly_that_action_for_exactly_that_run(world):
    code = "say(*(ask(command) + ' ' for command in ['make', 'make', 'make; rm -rf .']))"
    granted = world.pending(task := world.start(code))
    world.vk("approvals", "approve", granted["id"], "--for-run")
    assert world.pending(task)["action"] == "make; rm -rf ."
    world.vk("approvals", "reject", world.only_approval())
    assert world.settle(task)["summary"] == "allow_once allow_once reject_once"
    assert granted["id"] in world.events(task, "policy.decided")[0]["payload"]["rule"]
    assert world.again(task, code)["pendingApprovals"][0]["action"] == "make"


def test_a_plain_approval_is_used_once(world):
    first = world.pending(task := world.start("ask('make'); ask('make')"))
    world.vk("approvals", "approve", first["id"])
    assert world.pending(task)["id"] != first["id"]


def test_the_policy_judges_paths_by_where_they_lead(world):
    task = world.start(
        f"""
        os.symlink({str(world.user_home)!r}, 'out')
        touch = lambda kind, path: say(ask(kind=kind, title='t', locations=[{{'path': path}}]), ' ')
        touch('edit', 'new/file.txt'); touch('read', os.path.abspath('app.txt'))
        touch('edit', '.git'); touch('edit', {str(world.repo.path / ".git/hooks/pre-commit")!r})
        touch('read', {str(world.state / "private/operator.token")!r})
        touch('edit', 'out/.bashrc'); touch('read', '~/notes'); touch('edit', '../worktree-2/x')
        """
    )
    for expected in (
        world.user_home / ".bashrc",
        world.state / f"work/{task}/home/notes",
        world.state / f"work/{task}/worktree-2/x",
    ):
        assert world.pending(task)["action"] == str(expected)
        world.vk("approvals", "reject", world.only_approval())
    world.settle(task)
    assert world.said(task).split() == ["allow_once"] * 2 + ["reject_once"] * 6


def test_the_reviewer_sees_the_real_command_with_nothing_hidden(world):
    command = "rm -rf ~\r\x1b[2Kls \u202etxt.exe\nIn: /tmp \ud83d" + "x" * 5000 + " the-end"
    approval = world.pending(world.start(f"ask({command!r})"))
    shown = world.vk("approvals", "show", world.only_approval()).stdout
    assert "  | rm -rf ~\\r\\x1b[2Kls \\u202etxt.exe\n  | In: /tmp" in shown
    assert "the-end" in shown
    assert approval["action"].endswith("more characters]")
    assert "harmless" not in shown


def test_stopping_a_run_cancels_its_approval_and_tells_the_agent(world, mcp):
    approval = world.pending(task := world.start("write('told.txt', ask('make'))"))
    assert mcp.text("stop_agent", id=task) == "Agent stopped"
    assert "already cancelled" in world.refusal("approvals", "approve", approval["id"])
    assert world.worktree(task).read("told.txt") == "cancelled"
    assert world.settle(task)["status"] == "interrupted"


def test_a_request_that_the_agent_withdraws_is_cancelled(world, mcp):
    gate = world.gate()
    task = world.start(
        f"n = request('make'); {gate}; send(method='$/cancel_request', params={{'requestId': n}}); hang()"
    )
    world.pending(task)
    gate.open()
    assert world.await_event(task, "approval.resolved")["status"] == "cancelled"
    assert mcp.json("get_run", id=task)["status"] == "running"


def test_an_agent_that_stops_at_a_rejection_is_given_the_note(world):
    task = world.start("write('note.txt', prompt) if len(prompts) > 1 else ask('npm install')")
    world.vk("approvals", "reject", world.pending(task)["id"], "--note", "Use pnpm.")
    assert world.settle(task)["status"] == "complete"
    assert "Use pnpm." in world.worktree(task).read("note.txt")
    assert [event["payload"]["turn"] for event in world.events(task, "workspace.checkpoint.created")] == [1, 2]


def test_giving_up_at_a_rejection_is_not_success(world):
    world.vk("approvals", "reject", world.pending(task := world.start("ask('make')"))["id"])
    run = world.settle(task)
    assert run["status"] == "failed"
    assert "stopped at a rejected request" in run["reason"]


def test_an_assistants_verify_line_is_approved_once_for_the_repository(world):
    line = "touch $HOME/ran"
    approval = world.pending(task := world.start(verify=[line]))
    assert approval["action"] == line
    assert not (world.state / f"work/{task}/home/ran").exists()
    world.vk("approvals", "approve", approval["id"])
    assert world.settle(task)["status"] == "complete"
    assert (world.state / f"work/{task}/home/ran").exists()
    world.finish(verify=[line])

    elsewhere = world.start("write('new.txt')", verify=[line], repo=str(world.new_repo("second").path))
    world.vk("approvals", "reject", world.pending(elsewhere)["id"])
    assert "not allowed to run" in world.settle(elsewhere)["reason"]
    assert "Verification failed" in world.mcp.refusal("merge_task", id=elsewhere)
