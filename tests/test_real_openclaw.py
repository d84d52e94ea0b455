"""What only OpenClaw has: a gateway to check first, and a completion that is reported from outside."""

import pytest

from tests.support.real import install, sent_to, start, write_file
from tests.support.scripted_model import Hold
from tests.support.world import PATIENCE, eventually

pytestmark = [pytest.mark.real_agent, pytest.mark.slow_lane, pytest.mark.timeout(300)]


def test_the_preflight_and_a_completion_bound_to_its_attempt(world, model):
    install(world, "openclaw", model)
    assert "refused the token" in world.refusal("run", "Hello", env={"OPENCLAW_GATEWAY_TOKEN": "wrong"})
    assert world.mcp.json("list_tasks") == model.requests == []

    model.turns += [write_file("openclaw", "a.txt", "a"), {"say": "Never heard.", "hold": (hold := Hold())}]
    task = start(world)
    assert hold.reached.wait(PATIENCE)
    [first] = world.vk_json("agents:pending")
    ids = ["--attempt-id", first["attemptId"], "--manifest-digest", first["manifestDigest"]]
    assert f"vk agents:complete {task} --success {' '.join(ids)}" in sent_to(model)
    world.vk("agents:complete", task, "-s", *ids, "--summary", "Wrote it.")
    run = world.settle(task)
    assert (run["status"], run["summary"], run["changedFiles"]) == ("complete", "Wrote it.", ["a.txt"])

    model.turns.append({"say": "Never heard.", "hold": (hold := Hold())})
    world.mcp.text("start_agent", id=task)
    assert hold.reached.wait(PATIENCE)
    assert "already finished" in world.refusal("agents:complete", task, "-f", *ids)
    [second] = world.vk_json("agents:pending")
    ids = ["--attempt-id", second["attemptId"], "--manifest-digest", second["manifestDigest"]]
    world.vk("agents:complete", task, "-f", *ids, "--summary", "No access.")
    assert world.settle(task)["reason"] == "OpenClaw failed: No access."

    config = world.user_home / ".openclaw/openclaw.json"
    config.write_text(config.read_text().replace('"sessions_spawn", ', ""))  # which the gateway notices by itself
    eventually(lambda: "gateway.tools.allow" in world.vk("profiles", "show", "openclaw").stdout)
    assert "gateway.tools.allow" in world.refusal("start", task)
