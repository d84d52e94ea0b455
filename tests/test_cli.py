import fcntl
import json
import os
import re
import signal
import subprocess
import termios
import tomllib
from contextlib import suppress

import pytest

from tests.support.mcp_client import McpClient
from tests.support.world import VK, kill, script


class Terminal:
    """`vk` on a pseudo-terminal."""

    def __init__(self, world, *args):
        self._screen, theirs = os.openpty()
        self.process = subprocess.Popen(
            [VK, *args],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=world.env,
            cwd=world.repo.path,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.shown, self._seen = b"", 0

    def expect(self, pattern):
        while not (found := re.compile(pattern.encode()).search(self.shown, self._seen)):
            chunk = b""
            with suppress(OSError):
                chunk = os.read(self._screen, 65536)
            assert chunk, f"{pattern!r} is not in {self.shown.decode()}"
            self.shown += chunk
        self._seen = found.end()
        return found[0].decode()

    def type(self, keys):
        os.write(self._screen, keys.encode())


def run_in_terminal(world, code):
    terminal = Terminal(world, "run", f"Do it\n{script(code)}", "--agent", world.agent)
    return terminal, terminal.expect(r"task_\d{8}_\w{6}")


def test_run_asks_at_the_prompt_and_shows_the_diff(world):
    code = "say('\\x1b]0;pwned\\x07'); write('a.txt', ' '.join(map(ask, ['one', 'two', 'two', 'three']))); say('Done.')"
    terminal, task = run_in_terminal(world, code)
    for command, answer in [("one", "a moment"), ("", "y"), ("two", "a"), ("three", "n use four")]:
        terminal.expect(rf"\| {command}" if command else "")
        terminal.expect(r"Allow it\?.*> ")
        terminal.type(f"{answer}\n")
    terminal.expect("rejected: use four")
    terminal.expect(r"\+allow_once allow_once allow_once reject_once")
    terminal.expect(f"vk merge {task}")
    assert terminal.process.wait() == 0
    assert b"\x1b]0;" not in terminal.shown


def test_the_prompt_outlives_the_daemon_and_is_withdrawn_if_decided_elsewhere(world):
    terminal, _ = run_in_terminal(world, "say(ask('make'))")
    terminal.expect(r"Allow it\?")
    kill(world.daemon_pid)
    world.vk("approvals", "approve", world.only_approval())
    terminal.expect("Run complete")
    assert terminal.process.wait() == 0


@pytest.mark.parametrize(("key", "status"), [("d", "running"), ("s", "interrupted")])
def test_ctrl_c_offers_to_detach_or_stop(world, key, status):
    terminal, task = run_in_terminal(world, "hang()")
    terminal.expect("hanging")
    for keys in ("\n", f"{key}\n"):
        terminal.type("\x03")
        terminal.expect("detach.*stop.*> ")
        terminal.type(keys)
        terminal.expect({"\n": "Watching", "d\n": "Detached", "s\n": "Run interrupted"}[keys])
    assert terminal.process.wait() != 0
    assert world.mcp.json("get_run", id=task)["status"] == status


def test_the_prompt_comes_back_after_ctrl_c(world):
    terminal, _ = run_in_terminal(world, "say(ask('make'))")
    for expected, keys in [(r"Allow it\?", "\x03"), ("keep watching > ", "\n"), (r"Allow it\?", "y\n")]:
        terminal.expect(expected)
        terminal.type(keys)
    terminal.expect("Run complete")


def test_with_no_terminal_run_says_how_to_decide_and_waits(world):
    command = [VK, "run", "Do it\n" + script("say(ask('make')); hang()"), "--agent", world.agent]
    with subprocess.Popen(command, env=world.env, cwd=world.repo.path, stdin=-1, stdout=-1, text=True) as process:
        process.stdin.write("y\n")
        process.stdin.close()
        how = next(line for line in process.stdout if "vk approvals approve" in line)
        world.vk(*re.search(r"`vk (.*?)`", how)[1].split())
        assert "approved" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "Detached" in process.stdout.read()
    assert process.returncode == 130


def test_run_exits_zero_only_if_complete(world):
    assert world.agent
    good = world.vk_json("run", "-", "--verify", "test -f a.txt", input="Do it\n" + script("write('a.txt')"))
    assert (good["status"], good["changedFiles"]) == ("complete", ["a.txt"])
    bad = world.vk("run", "Do nothing", "--verify", "echo oops; false", check=False)
    assert bad.returncode == 1
    assert "    oops\n" in bad.stdout
    assert "vk logs" in bad.stderr


def test_start_logs_stop_diff_and_merge(world):
    task = world.call("create_task", title="A", description=script("write('a.txt'); hang()"))["id"]
    assert world.vk("start", task[-6:], "-a", world.agent).stdout.startswith(f"scripted is working on {task}")
    world.await_event(task, "message.delta")
    assert "hanging.\n\nThe run is running" in world.vk("logs", task).stdout
    assert world.vk_json("stop", task)["status"] == "interrupted"
    assert world.vk_json("logs", task) == world.events(task)
    assert list(map(json.loads, world.vk("logs", task, "--follow", "--json").stdout.splitlines())) == world.events(task)
    assert world.vk_json("diff", task)["files"][0]["path"] == "a.txt"
    assert "is done" in world.vk("merge", task).stdout


@pytest.mark.parametrize("client", ["claude-code", "claude-desktop", "codex", "cursor", "vscode", "zed"])
def test_setup_prints_a_configuration_that_works_from_anywhere(world, client):
    task = world.mcp.create()
    *_, servers = (tomllib.loads if client == "codex" else json.loads)(world.vk("setup", client).stdout).values()
    server = servers["veritas"]
    assert os.path.isabs(server["command"])
    connected = McpClient([server["command"], *server["args"]], env=server["env"], cwd="/")
    assert connected.json("get_task", id=task)["id"] == task
    connected.close()


def test_the_demo_says_that_it_is_scripted_and_leaves_nothing(world):
    scratch = world.root / "scratch"
    scratch.mkdir()
    shown = world.vk("demo", env={"TMPDIR": str(scratch)}).stdout
    assert shown.startswith("This demo's agent is scripted")
    assert "1 of 1 check passed" in shown
    assert "Merged into main" in shown
    assert (list(scratch.iterdir()), world.state.exists(), world.processes()) == ([], False, [])


def test_the_log_is_structured(world):
    task = world.finish()
    entries = [json.loads(line) for line in (world.state / "private/daemon.log").read_text().splitlines()]
    assert entries[0]["pid"] == world.daemon_pid
    assert {"message": "run ended", "taskId": task, "status": "complete"}.items() <= entries[-1].items()
