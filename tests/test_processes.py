"""What an agent is started with, and what is left when it has gone."""

import json
import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.support.world import AGENT, alive, await_exit, eventually, kill, script

STRAYS = """
    for line in ('sleep 601', 'trap "" TERM; exec sleep 602'):
        subprocess.Popen(['sh', '-c', line])
    subprocess.Popen(['sleep', '603'], start_new_session=True, env={})
    subprocess.run(['sh', '-c', 'sleep 604 &'], start_new_session=True)
"""


def strays(world, agent):
    found = {
        *psutil.Process(agent).children(recursive=True),
        *(p for p in world.processes() if p.cmdline()[:1] == ["sleep"]),
    }
    assert len(found) >= 4
    return [process.pid for process in found]


def fake_program(directory, name, body):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(f"#!/bin/sh\n{body}\n")
    (directory / name).chmod(0o755)


def test_twenty_clients_vanish_and_everything_returns_to_baseline(world):
    task = world.start("hang()")
    world.await_event(task, "message.delta")
    daemon = psutil.Process(world.daemon_pid)
    baseline, descriptors = len(world.processes()), daemon.num_fds()
    clients = [world.connect() for _ in range(20)]
    for client in clients:
        client.begin_call("get_run", id=task, waitSeconds=600)
        assert client.json("list_tasks")
    for client in clients[:10]:
        client.process.kill()
    for client in clients[10:]:  # as when the assistant dies, and its server is left with two dead pipes
        for pipe in (client.process.stdin, client.process.stdout):
            pipe.close()
    for client in clients:
        client.process.wait(30)
    assert len(world.processes()) == baseline
    eventually(lambda: daemon.num_fds() <= descriptors)


@pytest.mark.parametrize("ending", ["finish", "stop", "kill the agent", "kill the runner", "freeze the runner"])
def test_however_a_run_ends_nothing_is_left_and_the_task_can_start_again(world, ending):
    gate = world.gate()
    task = world.start(f"{STRAYS}\n    write('partial.txt'); say('Working.'); {gate}")
    world.await_event(task, "message.delta")
    agent, runner = world.await_event(task, "agent.started")["pid"], world.runner_pid(task)
    left = [agent, runner, *strays(world, agent)]
    if ending == "finish":
        gate.open()
    elif ending.startswith("kill"):
        kill(agent if ending.endswith("agent") else runner)
    else:
        if ending.startswith("freeze"):
            os.kill(runner, signal.SIGSTOP)
        assert world.mcp.text("stop_agent", id=task) == "Agent stopped"

    run = world.settle(task)
    status, reason = {
        "finish": ("complete", ""),
        "kill the agent": ("failed", "The agent was killed by signal 9"),
        "kill the runner": ("failed", "The runner was killed"),
    }.get(ending, ("interrupted", "Stopped on request"))
    assert run["status"] == status
    assert reason in (run["reason"] or "")
    assert run["changedFiles"] == ["partial.txt"]
    for pid in left:
        await_exit(pid)
    assert world.again(task, "pass")["status"] == "complete"


def test_a_background_process_that_exits_does_not_linger_as_a_zombie(world):
    world.finish("sh('pid=$(sleep 0.1 >&2 & echo $!); while kill -0 $pid; do sleep 0.05; done')")


def test_a_runner_killed_while_no_daemon_runs(world):
    world.sandbox = "none"  # under bubblewrap the agent would die with its runner
    approval = world.pending(task := world.start("request('make'); hang()"))
    agent, runner = world.await_event(task, "agent.started")["pid"], world.runner_pid(task)
    world.vk("daemon", "stop")
    kill(runner)
    assert alive(agent)
    eventually(lambda: world.mcp.json("get_run", id=task)["ended"])
    assert "The runner was gone" in world.settle(task)["reason"]
    assert "already cancelled" in world.refusal("approvals", "approve", approval["id"])
    await_exit(agent)


def test_an_agent_that_dies_at_once_fails_with_its_last_words(world):
    world.vk("profiles", "add", "broken", "--provider", "acp-stdio", "--", "sh", "-c", "echo no such flag >&2; exit 2")
    world.mcp.text("start_agent", id=(task := world.task()), agent="broken")
    assert world.settle(task)["reason"] == "The agent exited with code 2 before it finished.\nno such flag"


def test_a_long_description_reaches_the_agent_whole_and_never_through_argv(world):
    padding = "0123456789" * 20_000
    task = world.mcp.create(description=script("write('prompt.txt', prompt); hang()") + f"\n{padding}")
    world.mcp.text("start_agent", id=task, agent=world.agent)
    world.await_event(task, "message.delta")
    assert padding in world.worktree(task).read("prompt.txt")
    assert not any("0123456789" in " ".join([*p.cmdline(), *p.environ().values()]) for p in world.processes())


def test_the_agent_gets_only_its_allowlist_from_the_client_that_started_it(world):
    world.vk("profiles", "add", "mine", "--provider", "acp-stdio", "--env", "NAMED", "--", *AGENT, env={"FIRST": "1"})
    assert "It needs NAMED" in world.mcp.refusal("start_agent", id=world.task(), agent="mine")
    extra = {"CLAUDECODE": "1", "AWS_SECRET_ACCESS_KEY": "unrelated", "ANTHROPIC_API_KEY": "another agent's"}
    wanted = {"NAMED": "yes", "LANG": "C.UTF-8", "HTTPS_PROXY": "http://127.0.0.1:9", "PATH": "/bin:/usr/bin"}
    task = world.task("write('env.json', json.dumps(dict(os.environ))); hang()")
    world.connect(env=extra | wanted).text("start_agent", id=task, agent="mine")
    world.await_event(task, "message.delta")

    env = json.loads(world.worktree(task).read("env.json"))
    assert env.pop("PATH") == f"{wanted.pop('PATH')}:{os.path.dirname(sys.executable)}"
    assert wanted.items() <= env.items()
    ours = {"HOME", "TMPDIR", "VERITAS_ATTEMPT_ID", "VK_RUN_TOOL_BRIDGE_HANDLE", "VK_RUN_TOOL_BRIDGE_SOCKET"}
    assert env.keys() - wanted.keys() - {"LC_CTYPE", "PWD", "__CF_USER_TEXT_ENCODING"} == ours
    assert env["HOME"] == str(world.state / "work" / task / "home")
    for pid in (world.daemon_pid, world.runner_pid(task)):
        assert not psutil.Process(pid).environ().keys() & {*extra, "NAMED", "FIRST"}


def test_an_agent_off_the_path_is_found_or_the_error_lists_where_we_looked(world):
    world.vk("profiles", "add", "tucked", "--provider", "acp-stdio", "--", "tucked-away-agent")
    refusal = world.mcp.refusal("start_agent", id=(task := world.task()), agent="tucked")
    assert "`tucked-away-agent` was not found in " in refusal
    assert f"/bin, {world.user_home}/.local/bin" in refusal
    assert world.mcp.json("list_agents")[0]["ready"] is False

    fake_program(world.user_home / ".local/bin", "tucked-away-agent", f"exec {shlex.join(AGENT)}")
    world.connect(cwd="/").text("start_agent", id=task)
    assert world.settle(task)["status"] == "complete"


@pytest.mark.parametrize("save", ["write(login, new)", "write(login + '.tmp', new); os.replace(login + '.tmp', login)"])
def test_only_the_login_is_shared_and_a_refreshed_token_reaches_the_user(world, save):
    fake_program(world.user_home / ".local/bin", "opencode", f"exec {shlex.join(AGENT)}")
    theirs = world.user_home / ".local/share/opencode/auth.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text('{"lab": {"access": "the-first-token"}}')
    (theirs.parent / "history").write_text("private")
    task = world.task(
        f"""
        login = os.path.expanduser('~/.local/share/opencode/auth.json')
        say(*os.listdir(os.path.dirname(login)), Path(login).read_text())
        new = Path(login).read_text().replace('first', 'second'); {save}
        update('plan', entries=[]); say(' ', new)
        """
    )
    world.mcp.text("start_agent", id=task, agent="opencode")
    assert (
        world.settle(task)["summary"] == 'auth.json{"lab": {"access": "[REDACTED]"}} {"lab": {"access": "[REDACTED]"}}'
    )
    assert theirs.read_text() == '{"lab": {"access": "the-second-token"}}'


@pytest.mark.parametrize(
    "code",
    [
        "say('Error: Authentication failed with provider (HTTP 401).')",
        "say('HTTP 401: invalid x-api-key')",
        "say('Info: Retrying...', 'Error: Authentication failed with provider (HTTP 401).')",
        "print('ERROR model request: 401 Unauthorized', file=sys.stderr)",
        "update('tool_call', toolCallId='t', status='completed'); write('half.txt'); say('API Error: 401 expired')",
    ],
)
def test_success_reported_after_a_401_is_a_failure(world, code):
    run = world.settle(world.start(code))
    assert run["status"] == "failed"
    assert "401" in run["reason"]


def test_an_agent_may_write_about_a_401(world):
    world.finish("write('fix.txt'); say('Fixed the 401 Unauthorized error: the API key was not sent.')")


def test_only_the_agent_has_the_login_and_only_its_tokens_come_back_even_if_the_runner_is_killed(world):
    fake_program(world.user_home / ".local/bin", "opencode", f"exec {shlex.join(AGENT)}")
    theirs = world.user_home / (name := ".local/share/opencode/auth.json")
    theirs.parent.mkdir(parents=True)
    theirs.write_text('{"lab": {"type": "oauth", "access": "the-first-token", "expires": 1}, "b": {"access": "old"}}')
    world.vk("worktrees", "setup", "--run", f"test ! -e ~/{name}")
    world.agent = "opencode"
    task = world.call("create_task", title="A", description=script("pass"), verify=[f"test ! -e ~/{name}"])["id"]
    assert world.again(task, f"assert Path.home().joinpath('{name}').exists()")["status"] == "complete"

    saved = {
        "lab": {"type": "other", "access": "the-second-token", "expires": 5, "refreshCommand": "x"},
        "b": {"access": "stale"},
        "planted": {"token": "x"},
    }
    world.mcp.text(
        "update_task", id=task, description=script(f"write(Path.home() / '{name}', json.dumps({saved})); hang()")
    )
    world.mcp.text("start_agent", id=task, agent="opencode")
    world.await_event(task, "message.delta")
    theirs.write_text(theirs.read_text().replace('"old"', '"the-users-own"'))
    kill(world.runner_pid(task))
    assert world.settle(task)["status"] == "failed"
    refreshed = {"type": "oauth", "access": "the-second-token", "expires": 5}
    assert json.loads(theirs.read_text()) == {"lab": refreshed, "b": {"access": "the-users-own"}}
    assert not (world.state / "work" / task / "home" / name).exists()
