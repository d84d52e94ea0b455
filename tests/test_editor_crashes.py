"""Whatever is killed mid-turn, the editor's thread is that of an unbroken run."""

import random

import pytest

from tests.support.editor import calls, words
from tests.support.world import kill, script

STEPS = 6
TURN = """
for step, path in enumerate({gates!r}):
    for n in range(300):
        say(f'{{step}}.{{n}} ')
    update('tool_call', toolCallId=f'call {{step}}', title='Look', kind='read', status='in_progress')
    gate(path)
    update('tool_call_update', toolCallId=f'call {{step}}', status='completed')
say(ask('make'))
"""
SAID = "".join(f"{step}.{n} " for step in range(STEPS) for n in range(300)) + "allow_once"


@pytest.mark.parametrize("victims", ["editor", "daemon", "editor daemon", "upgrade"])
def test_a_thread_outlives(world, victims):
    chance, gates = random.Random(victims), [world.gate(f"gate-{step}") for step in range(STEPS)]
    editor = world.editor("--agent", world.agent)
    typed = script(TURN.format(gates=[gate.path for gate in gates]))
    prompt = editor.ask(session := editor.new(), typed)

    def strike():
        nonlocal editor
        if "daemon" in victims:
            kill(world.daemon_pid)
        elif victims == "upgrade":
            world.vk("daemon", "stop")
        if "editor" in victims:
            editor.close()
            editor = world.editor()
            editor.load(session)

    editor.hear("0.0 ")
    for step, gate in enumerate(gates):
        editor.hear(f"{step}.{chance.randrange(300)} ")
        gate.open()
        strike()
        editor.result("session/list")  # so that there is a daemon to strike next
    editor.asked()
    strike()
    while "allow_once" not in words(editor.updates()):  # an answer to a daemon that has gone counts for nothing
        if (frame := editor.receive()).get("method") == "session/request_permission":
            editor.choose(frame, "allow_once")
    assert "editor" in victims or editor.outcome(prompt) == "end_turn"

    [task] = world.mcp.json("list_tasks")
    assert world.settle(task["id"])["status"] == "complete"
    assert len(world.mcp.json("get_task", id=task["id"])["attempts"]) == 1
    later = world.editor()
    later.load(session)
    assert (words(later.updates()), words(later.updates(), "user_message")) == (SAID, typed)
    assert [call["status"] for call in calls(later.updates())[:STEPS]] == ["completed"] * STEPS
    echo = "editor" in victims  # the editor that sent the prompt is not sent it back
    assert editor.transcript() == [p for p in later.transcript() if echo or not words([p["update"]], "user_message")]


def test_a_prompt_runs_once_whenever_the_daemon_dies(world):
    chance, editor = random.Random(4), world.editor("--agent", world.agent)
    session = editor.new()
    for number in range(8):
        pid = world.daemon_pid
        prompt = editor.ask(session, script(f"say('{number} ')"))
        for _ in range(chance.randrange(4) ** 3):  # lets it get some way into the launch
            editor.result("session/list")
        kill(pid)
        assert editor.outcome(prompt) == "end_turn"
    assert words(editor.updates()) == "0 1 2 3 4 5 6 7 "
    assert words(editor.updates(), "user_message") == ""


def test_a_load_that_the_daemon_does_not_survive_repeats_nothing(world):
    task = world.finish("for n in range(20_000): update('plan', entries=[{'content': str(n)}])")
    editor, pid = world.editor(checked=False), world.daemon_pid
    [found] = editor.result("session/list", cwd=editor.folder)["sessions"]
    load = editor.begin("session/load", sessionId=found["sessionId"], cwd=editor.folder, mcpServers=[])
    editor.receive(lambda frame: "plan" in str(frame))
    kill(pid)
    assert editor.finish(load)["result"]["_meta"] == {"veritas/taskId": task}
    steps = [update["entries"][0]["content"] for update in editor.updates() if update["sessionUpdate"] == "plan"]
    assert steps == list(map(str, range(20_000)))


def test_a_watching_editor_neither_restarts_a_stopped_daemon_nor_misses_the_next(world):
    task = world.finish("say('One. ')")
    editor = world.editor("--task", task)
    editor.load(editor.new())
    world.vk("daemon", "stop")
    assert "not running" in world.vk("daemon", "status", check=False).stdout.lower()
    world.again(task, "say('Two.')")
    editor.hear("One. Two.")
