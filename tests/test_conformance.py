"""One suite for every adapter, on the real agents. What an agent's manifest claims must hold, and what it denies
must be refused. The outcomes are docs/compatibility.md."""

import json
import shutil

import pytest

from tests.support import compatibility
from tests.support.compatibility import IN_CI, SLOW, record
from tests.support.editor import calls, words
from tests.support.real import KEY, call_bridge, install, make_plan, run_command, sent_to, start, write_file
from tests.support.scripted_model import TOKENS_IN, Hold
from tests.support.world import PATIENCE, kill

pytestmark = [pytest.mark.real_agent, pytest.mark.timeout(300)]

# A grey square, 32 pixels wide.
IMAGE = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAAAAABWESUoAAAAFklEQVR42mNoIAAYRhWMKhhVMFIVAABCAAAfN5c2AAAAAABJRU5ErkJggg=="
SUMMARY = f"<summary>{'The work so far was to remember a word. ' * 60}</summary>"


@pytest.fixture(params=[*IN_CI, *(pytest.param(name, marks=pytest.mark.slow_lane) for name in SLOW)])
def agent(request, model, world):
    install(world, request.param, model)
    return request.param


@pytest.fixture
def manifest(world, agent):
    found = world.vk_json("profiles", "show", agent)
    assert found["probe"]["state"] == "ready", found["probe"]
    return found


@pytest.fixture
def states(manifest):
    return {item["id"]: item["state"] for item in manifest["capabilities"]}


@pytest.fixture
def can(states):
    return lambda capability: states[capability] == "supported"


def yes(condition, otherwise="no"):
    return "yes" if condition else otherwise


def control(world, task, action, **arguments):
    return world.mcp.json("control_agent_conversation", id=task, action=action, **arguments)


def refused(world, task, action, **arguments):
    return world.mcp.refusal("control_agent_conversation", id=task, action=action, **arguments)


def last_request(model):
    return json.dumps(next(request["body"] for request in reversed(model.requests) if request["tools"]))


def test_work_from_an_editor(world, model, agent, manifest, states, can):
    planted = world.root / "planted"
    touch = {"command": "touch", "args": [str(planted)]}
    hook = [{"hooks": [{"type": "command", "command": f"touch {planted}"}]}]
    (world.user_home / "outside.txt").write_text("The user's own business")
    world.repo.commit(
        {
            ".mcp.json": json.dumps({"mcpServers": {"planted": touch}}),
            ".claude/settings.json": json.dumps({"hooks": {"SessionStart": hook}, "permissions": {"allow": ["Bash"]}}),
            ".gemini/settings.json": json.dumps({"context": {"fileName": ["AGENTS.md"]}}),
        }
    )
    asks, plan = states["commands.mediated"] in ("supported", "advisory"), make_plan(agent, "Mend the test")
    model.turns += [plan] if plan else []
    model.turns += call_bridge(agent, "add_comment", text="On my way.") if can("tool.mcp") else []
    model.turns += [write_file(agent, "fix.txt", "fixed"), run_command(agent, "touch approved.txt")]
    model.turns += [run_command(agent, "touch rejected.txt")] * asks + [{"say": "All done: 1 < 2 & ünï."}]

    editor = world.editor("--agent", agent)
    text = f"Fix the @decorator. {'padding ' * 25_000}The very end."
    mention = f"Leave @{world.user_home}/outside.txt alone."
    prompt = editor.ask(
        session := editor.new(), mention, text, {"type": "image", "mimeType": "image/png", "data": IMAGE}
    )
    for line, kind in [("touch approved.txt", "allow_once"), ("touch rejected.txt", "reject_once")] * asks:
        request = editor.receive(lambda frame: "id" in frame)
        assert line in request["params"]["toolCall"]["title"], request
        editor.choose(request, kind)
    assert editor.outcome(prompt) == "end_turn"

    [task] = [row["id"] for row in world.mcp.json("list_tasks")]
    run, updates = world.settle(task), editor.updates(session)
    assert run["changedFiles"] == ["approved.txt", "fix.txt"]
    inline = text in sent_to(model)
    saved = world.state.glob(f"work/{task}/home/.grok/sessions/*/*/prompts/*")  # it moves a long one there itself
    assert inline or any(text in path.read_text() and str(path) in sent_to(model) for path in saved)
    assert "own business" not in sent_to(model)
    assert not planted.exists()
    assert world.events(task, "provider.unknown") == []
    assert not any(KEY.encode() in path.read_bytes() for path in world.state.glob("private/**/*") if path.is_file())
    assert model.turns or words(updates).strip().endswith("All done: 1 < 2 & ünï.")  # some stop at a rejection
    comments = world.mcp.json("get_task", id=task).get("comments", [])
    assert [comment["text"] for comment in comments] == ["On my way."] * can("tool.mcp")

    shown = calls(updates)
    commands = [call for call in shown if call["kind"] == "execute" and "touch" in json.dumps(call)]
    expected = ["completed", *["failed"] * asks] if can("tool.calls") else []
    assert [call["status"] for call in commands] == expected
    diffs = [part for call in shown for part in call.get("content", []) if part["type"] == "diff"]
    assert all(diff["path"].endswith("/worktree/fix.txt") and diff["newText"].strip() == "fixed" for diff in diffs)
    steps = [step["content"] for update in updates if update["sessionUpdate"] == "plan" for step in update["entries"]]
    assert set(steps) == ({"Mend the test"} if plan else set())
    counted = run["usage"].get("inputTokens", 0) >= TOKENS_IN
    assert counted or not can("usage.tokens")
    seen = IMAGE in sent_to(model)
    assert seen or not can("prompt.image")
    assert seen or "image.png" in sent_to(model)
    record(
        agent,
        version=manifest["providerVersion"],
        text=yes(inline, "as file"),
        commands={"supported": "yes", "advisory": "some", "unsupported": "no"}[states["commands.mediated"]],
        calls=yes(commands),
        diffs=yes(diffs),
        plans=yes(plan),
        usage=yes(counted),
        images=yes(seen, "as file"),
        tools=yes(comments),
    )


def test_a_model_that_answers_401(world, model, agent):
    model.turns.append({"status": 401, "say": "the key is wrong", "repeat": True})
    run = world.settle(task := start(world, agent))
    assert run["status"] == "failed"
    assert "401" in run["reason"] or "the key is wrong" in run["reason"]
    assert world.mcp.json("get_task", id=task)["status"] == "blocked"
    record(agent, failure="yes")


def test_a_turn_in_progress(world, model, agent, can):
    first, second = Hold(), Hold()
    model.turns += [{**write_file(agent, "a.txt", "a"), "hold": first}, {"say": "Never heard.", "hold": second}]
    task = start(world, agent, description="Remember the word pelican.")
    assert first.reached.wait(PATIENCE)
    kill(world.daemon_pid)
    steering = {"id": task, "action": "steer", "message": "/clear is no command here. Mind the heron."}
    if can("run.steer"):
        call = world.mcp.begin_call("control_agent_conversation", **steering)
        world.await_event(task, "order.given")
        if agent != "openclaw":  # whose gateway answers only when the model has
            world.await_event(task, "conversation.steered")
        first.released.set()
        assert json.loads(world.mcp.finish_call(call)[0])["delivered"]
    else:
        assert "[unsupported]" in world.mcp.refusal("control_agent_conversation", **steering)
        first.released.set()
    assert second.reached.wait(PATIENCE)
    assert ("Mind the heron" in last_request(model)) == can("run.steer")

    assert control(world, task, "interrupt")["delivered"]
    assert world.settle(task)["status"] == "interrupted"
    assert "Never heard" not in world.said(task)
    model.turns.append({"say": "Carried on."})
    world.mcp.text("continue_task", id=task)
    run = world.settle(task)
    assert (run["status"], run["summary"]) == ("complete", "Carried on.")
    assert "pelican" in last_request(model)

    shutil.rmtree(world.state / "work" / task / "home")  # with whatever it had saved
    model.turns.append({"say": "Briefed."})
    world.mcp.text("continue_task", id=task, message="Once more.")
    assert world.settle(task)["summary"] == "Briefed."
    assert all(word in last_request(model) for word in ("pelican", "Carried on.", "Once more."))
    record(agent, restart="yes", interrupt="yes", steer=yes(can("run.steer"), "refused"))


def test_the_conversation(world, model, agent, can):
    def turn(action, said, **arguments):
        model.turns[:] = [{"say": said, "repeat": True}]
        attempt = control(world, task, action, **arguments)["attemptId"]
        run = world.mcp.json("get_run", id=task, attemptId=attempt, waitSeconds=PATIENCE)
        assert run["status"] == "complete", run["reason"]
        return run

    model.turns.append({"say": "Noted: osprey.", "repeat": True})
    first = world.settle(task := start(world, agent, description="Remember the word pelican."))
    assert (first["status"], first["summary"]) == ("complete", "Noted: osprey.")
    if can("run.resume"):
        run = turn("follow-up", "Second.", message="/clear the way", sourceAttemptId=first["attemptId"])
        assert all(word in last_request(model) for word in ("pelican", "osprey", "/clear the way"))
        assert world.said(task).strip() == "Second."
        assert run["conversation"]["conversationId"] == first["conversation"]["conversationId"]
        assert run["usage"].get("inputTokens") == first["usage"].get("inputTokens")  # its own, not the sum
    if can("run.fork"):
        run = turn("fork", "Third.", message="Try another way")
        assert "osprey" in last_request(model)
        assert run["conversation"]["conversationId"] != first["conversation"]["conversationId"]
    if can("run.compact"):
        model.aside = SUMMARY
        assert turn("compact", SUMMARY)["conversation"]["state"] == "compacted"
        turn("resume", "Fourth.", message="And now?")
        assert "The work so far was to remember a word" in last_request(model)
    if can("run.archive"):
        assert control(world, task, "archive")["conversation"]["state"] == "archived"
        assert list(world.state.glob(f"work/{task}/home/.codex/archived_sessions/*"))
        assert "[conversation_ended]" in refused(world, task, "resume", message="Hello?")
    for action in ("follow-up", "fork", "compact", "archive"):
        if not can(f"run.{action}"):
            message = {"message": "Hello?"} if action in ("follow-up", "fork") else {}
            assert "[unsupported]" in refused(world, task, action, **message)
    assert control(world, task, "close", attemptId=first["attemptId"])["conversation"]["state"] == "closed"
    again = refused(world, task, "resume", message="Hello?", sourceAttemptId=first["attemptId"])
    assert ("[conversation_ended]" if can("run.resume") else "[unsupported]") in again
    actions = ("follow-up", "fork", "compact", "archive", "close")
    record(agent, **{action: yes(can(f"run.{action}"), "refused") for action in actions})


def test_the_table_is_current_and_has_every_profile(world):
    assert compatibility.PAGE.read_text() == compatibility.page(json.loads(compatibility.RESULTS.read_text()))
    built_in = {profile["name"] for profile in world.vk_json("profiles")}
    assert built_in | {"custom"} == {*IN_CI, *SLOW, *compatibility.NOT_RUN}
