"""The real client acpx drives the real Claude Code and Codex through `vk acp serve`."""

import json
import shlex
import subprocess

import pytest

from tests.support.editor import check, words
from tests.support.real import binary, install, run_command, sent_to, with_node, write_file
from tests.support.scripted_model import Hold
from tests.support.world import PATIENCE, VK, kill

pytestmark = [pytest.mark.real_agent, pytest.mark.timeout(240)]

# Between acpx and us, to keep every frame that either sends.
TAP = 'tee "$0/$$.asked" | "$@" | tee "$0/$$.answered"'


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_acpx(world, model, agent):
    install(world, agent, model)
    with_node(world)
    (frames := world.root / "frames").mkdir()
    server = shlex.join(["sh", "-c", TAP, str(frames), VK, "acp", "serve", "--stdio", "--agent", agent])

    def begin(*args):
        command = [binary("acpx"), "--agent", server, "--ttl", "600", "--format", "json", *args]
        return subprocess.Popen(command, env=world.env, cwd=world.repo.path, stdout=subprocess.PIPE, text=True)

    def finish(process):
        heard = [json.loads(line) for line in process.communicate()[0].splitlines()]
        updates = [frame["params"]["update"] for frame in heard if frame.get("method") == "session/update"]
        reasons = [frame["result"]["stopReason"] for frame in heard if "stopReason" in (frame.get("result") or {})]
        return words(updates), reasons

    finish(begin("sessions", "new", "--name", "work"))
    assert world.mcp.json("list_tasks") == []

    model.turns += [write_file(agent, "fix.txt", "fixed"), run_command(agent, "touch granted.txt"), {"say": "One."}]
    assert finish(begin("--approve-all", "prompt", "-s", "work", "Remember pelican.")) == ("One.", ["end_turn"])
    [task] = [row["id"] for row in world.mcp.json("list_tasks")]

    model.turns += [run_command(agent, "touch refused.txt"), {"say": "Two."}]
    assert finish(begin("--deny-all", "prompt", "-s", "work", "And now?")) == ("Two.", ["end_turn"])
    assert [a["status"] for a in world.mcp.json("list_approvals", status="all")] == ["approved", "rejected"]

    model.turns.append({"say": "Never heard.", "hold": (hold := Hold())})
    hanging = begin("prompt", "-s", "work", "Take your time.")
    assert hold.reached.wait(PATIENCE)
    finish(begin("cancel", "-s", "work"))
    assert finish(hanging) == ("", ["cancelled"])
    assert world.settle(task)["status"] == "interrupted"

    # acpx's own background process, and with it the connection
    [owner] = [process.pid for process in world.processes() if "__queue-owner" in process.cmdline()]
    kill(owner)
    kill(world.daemon_pid)
    model.turns.append({"say": "Three."})
    model.requests.clear()
    assert finish(begin("prompt", "-s", "work", "Still there?")) == ("Three.", ["end_turn"])
    assert all(text in sent_to(model) for text in ("Remember pelican.", "One.", "Two.", "Still there?"))
    assert world.settle(task)["conversation"]["intent"] == "follow-up"
    assert "Merged" in finish(begin("prompt", "-s", "work", "/merge"))[0]
    assert sorted(path.name for path in world.repo.path.glob("*.txt")) == [
        "app.txt",
        "fix.txt",
        "granted.txt",
        "other.txt",
    ]

    connections, kinds = sorted(frames.glob("*.asked")), set()
    assert len(connections) >= 3
    for asked in connections:
        methods = {f["id"]: f["method"] for f in map(json.loads, asked.open()) if f.keys() >= {"id", "method"}}
        for frame in map(json.loads, asked.with_suffix(".answered").open()):
            check(frame, methods)
            kinds.add(frame.get("method") or methods[frame["id"]])
    assert kinds >= {"initialize", "session/new", "session/prompt", "session/update", "session/request_permission"}
    assert kinds & {"session/load", "session/resume"}
