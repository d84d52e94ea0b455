"""The real agents call real third-party tool servers through veritas-run, inside the default sandbox."""

import os
import re
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

import pytest

from tests.support.real import MODULES, install, run_command, sent_to, start
from tests.support.tooling import SECRET, Server, described, found_in_files, running
from tests.support.world import VK, unavailable

pytestmark = [pytest.mark.real_agent, pytest.mark.timeout(240)]

PROFILES = {
    "claude-code": ["--provider", "claude-code"],
    "codex": ["--provider", "codex-app-server", "--model", "scripted"],  # a model whose tools need no search
    "opencode": ["--provider", "acp-stdio", "--", "opencode", "acp"],
}


def installed(path):
    return str(path) if path.exists() else unavailable(f"{path.name} is not installed; run `make agents`")


@pytest.fixture
def everything(world, loopback_only):
    world.env["PATH"] += os.pathsep + os.path.dirname(shutil.which("node") or unavailable("node is not installed"))
    command = [installed(MODULES / ".bin/mcp-server-everything"), "streamableHttp"]
    with subprocess.Popen(
        command, env={**world.env, "PORT": "3917"}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as server:
        assert any(b"listening" in line for line in server.stderr)
        yield "http://127.0.0.1:3917/mcp"
        server.kill()


def call(tool, /, **arguments):
    return {"call": tool, "args": arguments}


def test_one_call_allowed_one_approved_one_rejected_and_one_denied(world, model, agent, everything):
    git = installed(MODULES.parent / "python/bin/mcp-server-git")
    files = installed(MODULES / ".bin/mcp-server-filesystem")
    world.vk("tool-servers", "add", "git", "--deny", "git_reset", "--", git, "--repository", "{worktree}")
    world.vk("tool-servers", "add", "files", "--", files, "{worktree}")
    world.vk("tool-servers", "add", "all", "--deny", "get-env", "--url", everything)
    servers = ("--tool-server", "git", "--tool-server", "files", "--tool-server", "all")
    world.vk("profiles", "add", "mine", *servers, *PROFILES[agent])
    worktree = world.state / "work" / (task := world.mcp.create()) / "worktree"
    model.turns += [
        call("git__git_log", repo_path=str(worktree)),
        call("files__write_file", path=f"{worktree}/approved.txt", content="yes"),
        call("files__write_file", path=f"{worktree}/rejected.txt", content="no"),
        call("call_run_tool", serverId="git", tool="git_reset", arguments={"repo_path": "."}, operationId="1"),
        call("all__echo", message="over HTTP"),
        {"say": "Done."},
    ]
    world.mcp.text("start_agent", id=task, agent="mine")

    approval = world.pending(task)
    assert "approved.txt" in approval["action"]
    world.vk("approvals", "approve", approval["id"])
    approval = world.pending(task)
    assert "rejected.txt" in approval["action"]
    world.vk("approvals", "reject", approval["id"], "--note", "Not that one.")

    run = world.settle(task)
    assert (run["status"], run["summary"], run["changedFiles"]) == ("complete", "Done.", ["approved.txt"])
    assert world.mcp.json("get_run_launch", id=task)["runLaunchManifest"]["sandbox"] == "workspace"
    for text in ("The user's commit", "Successfully wrote", "Not that one.", "Denied by policy", "Echo: over HTTP"):
        assert text in sent_to(model)
    offered = " ".join(model.requests[-1]["tools"])
    assert ("git_status" in offered, "git_reset" in offered, "get-env" in offered.replace("_", "-")) == (
        True,
        False,
        False,
    )
    assert [event["payload"]["tool"] for event in world.events(task, "tool.dispatched")] == [
        "git_log",
        "write_file",
        "echo",
    ]
    assert len(world.mcp.json("list_approvals", status="all")) == 2
    assert world.vk("logs", task).stdout.count("git_log") == 1
    assert not running(world, worktree)


def test_the_secret_of_a_credential_bound_run_is_nowhere_to_be_found(world, model, agent):
    world.env["THE_SOURCE"] = SECRET
    world.vk("credentials", "add", "token", "--from-env", "THE_SOURCE")
    Server(world, "lab", "--credential", "TOKEN=token", "--keep-session")
    world.vk("profiles", "add", "mine", "--tool-server", "lab", *PROFILES[agent])
    snoop = "env > seen.txt; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline >> seen.txt; cat seen.txt | wc -c"
    model.turns += [call("lab__whoami"), call("lab__leak", how="plain"), run_command(agent, snoop), {"say": "Done."}]
    world.pending(task := start(world, "mine"))
    agents = [about for about in described(world) if about[1].get("HOME") == str(world.state / "work" / task / "home")]
    assert agents
    assert SECRET not in str(agents)
    while (run := world.settle(task))["status"] == "waiting":  # OpenCode also asks about /proc
        world.vk("approvals", "approve", run["pendingApprovals"][0]["id"])

    assert run["status"] == "complete"
    assert SECRET[::2] in sent_to(model)
    assert "withheld" in sent_to(model)
    assert "PATH=" in (world.worktree(task).path / "seen.txt").read_text(errors="replace")
    assert SECRET not in sent_to(model)
    assert found_in_files(world.state, SECRET) == []


def test_a_rule_reaches_what_the_agent_would_do_without_asking(world, model, agent):
    world.repo.commit({"private.txt": "Not for the model"})
    world.vk("policy", "add", "no-reading", "--deny", "read", "--arg", "path=private*")
    world.vk("policy", "add", "no-cat", "--deny", "shell", "--arg", "command=cat *")
    model.turns += {
        "claude-code": [call("Read", file_path="private.txt"), call("Bash", command="cat private.txt")],
        "codex": [call("exec_command", cmd="cat private.txt")],
        "opencode": [call("read", filePath="private.txt")],
    }[agent] + [{"say": "Done."}]
    run = world.settle(task := start(world, agent))
    assert run["status"] != "waiting", world.events(task)
    assert "Not for the model" not in sent_to(model)
    assert world.events(task, "policy.decided")[0]["payload"]["outcome"] == "rejected"


def test_the_walkthrough_in_the_manual(world, model):
    page = (Path(__file__).parents[1] / "docs/tools.md").read_text()
    guarding, deciding = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    install(world, "claude-code", model)
    node = os.path.dirname(shutil.which("node") or unavailable("node is not installed"))
    world.env["PATH"] = os.pathsep.join([os.path.dirname(VK), node, world.env["PATH"]])
    (programs := world.user_home / ".local/bin/mcp-server-filesystem").symlink_to(
        installed(MODULES / ".bin/mcp-server-filesystem")
    )
    world.env["PATH"] += f"{os.pathsep}{programs.parent}"
    notes = world.user_home / "notes"
    model.turns += [call("write_file", path=f"{notes}/{name}", content=name) for name in ("drafts/note.md", "todo.md")]
    model.turns.append({"say": "Done."})

    with subprocess.Popen(
        ["sh", "-ec", guarding],
        cwd=world.repo.path,
        env=world.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as shell:
        shown = "".join(takewhile(lambda line: not line.startswith("Waiting."), shell.stdout))
        assert re.search(r"move_file +deny", shown)
        assert "approval: The tool is not marked read-only." in shown
        assert [path.name for path in notes.rglob("*.md")] == ["note.md"]
        assert "todo.md" in world.vk("-ec", deciding.replace("ID", world.only_approval()), program="sh").stdout
        assert "Run complete" in shell.stdout.read()
    assert shell.returncode == 0
    assert (notes / "todo.md").read_text() == "todo.md"


def test_the_agents_work_on_an_older_landlock_with_no_unix_sockets(world, model, agent):
    world.pretend_landlock_is(4)
    Server(world)
    world.vk("profiles", "add", "mine", "--tool-server", "lab", *PROFILES[agent])
    line = "git status && touch done.txt"
    model.turns += [call("lab__look"), run_command(agent, line, "landlock"), {"say": "Done."}]
    world.vk("approvals", "approve", world.pending(task := start(world, "mine"))["id"])
    assert world.settle(task)["changedFiles"] == ["done.txt"]
    assert "look done" in sent_to(model)
