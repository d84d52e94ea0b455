"""A crash of the control plane costs nothing."""

import json
import os
import random
import shlex
import shutil
import signal
import site
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.mcp_client import LEGACY, MODERN, ToolError
from tests.support.world import alive, await_exit, kill, pid_inside, script

ROOT = Path(__file__).parents[1]
CHUNKS = 1500


@pytest.mark.parametrize("seed", range(4))
def test_killing_the_daemon_at_random_points_changes_nothing(world, mcp, seed):
    task = world.start(
        f"""
        import time
        for n in range({CHUNKS}):
            say(f'{{n}} '); time.sleep(0.002)
            if n % 300 == 0:
                assert ask(kind='edit', locations=[{{'path': 'pids.txt'}}]) == 'allow_once'
            if n == {CHUNKS // 2} and ask('make deploy') == 'allow_once':
                open('pids.txt', 'a').write(f'{{os.getpid()}} ')
        open('pids.txt', 'a').write(f'{{os.getpid()}} ')
        """
    )
    agent = world.await_event(task, "agent.started")["pid"]
    inside = pid_inside(agent)
    points = sorted(random.Random(seed).sample(range(CHUNKS), 4))
    seen, heard = [], 0
    for event in world.follow(task):
        seen.append(event)
        heard += event["payload"].get("text", "").count(" ") if event["kind"] == "message.delta" else 0
        if points and heard > points[0]:
            points.pop(0)
            mcp.text("list_tasks")
            kill(world.daemon_pid)
        if event["kind"] == "approval.requested":
            for _ in range(2):
                assert world.pending(task)["id"] == event["payload"]["approvalId"]
                kill(world.daemon_pid)
            assert alive(agent)
            world.vk("approvals", "approve", event["payload"]["approvalId"])
            kill(world.daemon_pid)

    assert world.settle(task)["status"] == "complete"
    assert points == []
    assert world.worktree(task).read("pids.txt") == f"{inside} {inside} "
    assert world.events(task) == seen
    assert [event["sequence"] for event in seen] == list(range(1, len(seen) + 1))
    assert world.said(task).split() == [str(n) for n in range(CHUNKS)]
    kinds = [event["kind"] for event in seen]
    for once in ("agent.started", "approval.requested", "approval.resolved", "run.completed"):
        assert kinds.count(once) == 1
    assert kinds.count("policy.decided") == 5
    mcp.text("merge_task", id=task)
    assert world.repo.git("rev-list", "--count", "main") == "2"


def test_killing_the_daemon_at_random_moments_from_start_to_merge(world, mcp):
    rng, over, kills = random.Random(7), threading.Event(), []
    descriptions = [script(f"ask(kind='edit', locations=[{{'path': 'x'}}]); write('file-{n}')") for n in range(12)]
    tasks = [world.call("create_task", title="A", description=text, verify=["true"])["id"] for text in descriptions]
    assert world.agent

    def kill_again_and_again():
        while not over.wait(rng.uniform(0, 0.5)):
            if pid := world.daemon_pid:
                kill(pid)
                kills.append(pid)

    def start(task):
        """As the error says to: look before repeating."""
        while "attempt" not in mcp.json("get_task", id=task):
            answer = mcp.request("tools/call", name="start_agent", arguments={"id": task})
            assert "Agent started" in str(answer) or "outcome is unknown" in str(answer)

    with ThreadPoolExecutor(1) as pool:
        killer = pool.submit(kill_again_and_again)
        try:
            for task in tasks:
                start(task)
                assert world.settle(task)["status"] == "complete"
                assert len(world.events(task, "workspace.checkpoint.created")) == 1
                mcp.text("merge_task", id=task)
        finally:
            over.set()
    killer.result()
    assert kills
    assert len(list(world.repo.path.glob("file-*"))) == len(tasks)
    assert (world.repo.git("status", "--porcelain"), world.repo.git("rev-list", "--count", "main")) == ("", "13")


def test_with_no_client_left_the_runner_brings_the_daemon_back(world):
    gate = world.gate()
    task = world.start(f"{gate}; ask(kind='edit', locations=[{{'path': 'a.txt'}}]); write('a.txt')")
    runner = world.runner_pid(task)
    kill(world.daemon_pid)
    gate.open()
    await_exit(runner)
    assert world.daemon_pid
    assert world.settle(task)["status"] == "complete"


@pytest.mark.parametrize("version", [LEGACY[0], MODERN, None])
def test_a_connected_client_carries_on_and_no_acknowledged_write_is_lost(world, version):
    client = world.connect(version=version)
    tasks = []
    for _ in range(2):
        pid = client.text("list_tasks") and world.daemon_pid
        tasks.append(client.create())
        os.kill(pid, signal.SIGKILL)  # and the next call races with its death
        tasks.append(client.create())
    assert [row["id"] for row in client.json("list_tasks")] == tasks[::-1]


def test_a_call_cut_off_is_repeated_if_that_is_safe_and_otherwise_unknown(world, mcp):
    running, entered, held = world.start("hang()"), world.gate("entered"), world.gate("held")
    world.await_event(running, "message.delta")
    world.repo.commit({".gitattributes": "app.txt filter=slow"})
    world.repo.git("config", "filter.slow.smudge", f"cat {world.root}/entered {world.root}/held -")
    task = world.task()
    waiting, starting = mcp.begin_call("get_run", id=running, waitSeconds=60), mcp.begin_call("start_agent", id=task)
    entered.open()
    kill(world.daemon_pid)
    with pytest.raises(ToolError, match="outcome is unknown"):
        mcp.finish_call(starting)
    held.open()
    mcp.text("stop_agent", id=running)
    assert '"status":"interrupted"' in mcp.finish_call(waiting)[0]

    world.repo.git("config", "--unset", "filter.slow.smudge")
    assert world.again(task, "write('a.txt')")["changedFiles"] == ["a.txt"]


def test_killing_the_daemon_in_the_middle_of_a_merge(world, mcp):
    task, entered, held = world.finish("write('a.txt')"), world.gate("entered"), world.gate("held")
    world.repo.commit({".gitattributes": "a.txt filter=slow"})
    world.repo.git("config", "filter.slow.smudge", f"cat {world.root}/entered {world.root}/held -")
    client = world.connect()
    merging = client.begin_call("merge_task", id=task)
    entered.open()
    kill(world.daemon_pid)
    client.json("list_tasks")  # a new daemon is up, and has been sent the merge again, with the first git still at work
    held.open()
    commit = json.loads(client.finish_call(merging)[0])["commit"]
    assert commit == world.repo.head
    assert world.repo.git("rev-list", "--merges", "main") == commit
    assert (world.repo.read("a.txt"), world.repo.git("status", "--porcelain")) == ("x\n", "")
    assert mcp.json("get_task", id=task)["status"] == "done"


def test_many_clients_at_once_start_one_daemon_at_a_path_too_long_for_a_socket(world):
    world.env["VK_HOME"] = str(world.root / ("long " * 30) / "state")
    assert world.vk_json("daemon", "status")["running"] is False
    assert not os.path.exists(world.env["VK_HOME"])
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: world.call("create_task", title="A"), range(6)))
    assert [process.pid for process in world.processes()] == [world.daemon_pid]
    world.finish()
    pid = world.daemon_pid
    world.vk("daemon", "stop")
    await_exit(pid)
    assert world.daemon_pid is None


def another_version(world, version):
    """A second installation of Veritas. Returns the command that runs it."""
    root = world.root / version
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    [packages] = root.glob("lib/*/site-packages")
    for package in ROOT.glob("*/vk_*"):
        shutil.copytree(package, packages / package.name)
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    with (packages / "vk_schemas/__init__.py").open("a") as file:
        file.write(f"__version__ = {version!r}\n")
    return shlex.join([str(root / "bin/python"), "-m", "vk_cli"])


def test_a_new_vk_replaces_an_old_daemon_and_runs_go_on(world, mcp):
    approval = world.pending(task := world.start("ask('make'); write('pid.txt', str(os.getpid()))"))
    agent, old, newer = (
        world.await_event(task, "agent.started")["pid"],
        world.daemon_pid,
        another_version(world, "99.0.0"),
    )
    inside = pid_inside(agent)
    assert world.vk_json("daemon", "status", program=newer)["pid"] == old

    with ThreadPoolExecutor(2) as pool:
        upgrade = pool.submit(world.vk_json, "approvals", program=newer)
        written = 0
        while not upgrade.done():  # every call during the handover gets its answer
            written += bool(mcp.create())
    assert [pending["id"] for pending in upgrade.result()] == [approval["id"]]
    assert mcp.texts("list_tasks", limit=1, status="todo")[1].startswith(f"{written} tasks")
    await_exit(old)
    assert world.vk_json("daemon", "status")["version"] == "99.0.0"

    kill(world.daemon_pid)
    assert world.pending(task) == approval
    assert world.vk_json("daemon", "status")["version"] == "99.0.0"  # the old relay started the recorded daemon
    world.vk("approvals", "approve", world.only_approval())
    assert world.settle(task)["status"] == "complete"
    assert world.worktree(task).read("pid.txt") == str(inside)

    world.vk("daemon", "stop")
    shutil.rmtree(world.root / "99.0.0")
    assert mcp.json("get_task", id=task)["id"] == task  # uninstalled, so the relay's own will do
