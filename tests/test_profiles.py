"""Profiles: their safety flags, their files, and what a probe finds out."""

import json
import os
import socket
import sys

import pytest
import yaml

from tests.support.real import KEY
from tests.support.world import AGENT, kill, script
from vk_providers import agents
from vk_schemas import Refusal


@pytest.mark.parametrize(
    ("provider", "command"),
    [
        ("claude-code", "claude --dangerously-skip-permissions"),
        ("claude-code", "npx -y @anthropic-ai/claude-code@latest --permission-mode=bypassPermissions"),
        ("codex-app-server", "codex -c approval_policy=never"),
        ("codex-sdk", "codex --config=sandbox_mode=danger-full-access"),
        ("codex-cli", "codex exec -sdanger-full-access"),
        ("acp-stdio", "/opt/bin/copilot --acp --allow-all-tools"),
        ("acp-stdio", "env COPILOT_ALLOW_ALL=true copilot"),
        ("acp-stdio", "npx @google/gemini-cli -dy"),
        ("acp-stdio", "node /lib/gemini.js --approval-mode yolo"),
        ("acp-stdio", "grok agent --always-approve stdio"),
        ("acp-stdio", "grok agent --leader stdio"),
        ("acp-stdio", "hermes --yol acp"),
        ("hermes-cli", "hermes --accept-hooks"),
        ("custom", "amp --dangerously-allow-all"),
    ],
)
def test_an_argument_that_gets_round_the_safety_flags_is_refused(provider, command):
    with pytest.raises(Refusal, match="would get round"):
        agents.recognise(provider, command.split()).refuse_bypass(command.split(), [])


@pytest.mark.parametrize(
    ("provider", "command", "expected"),
    [
        ("acp-stdio", "npx -y opencode-ai acp --print-logs", "npx -y opencode-ai --print-logs acp"),
        ("acp-stdio", "grok agent --no-leader stdio", "grok --disable-web-search agent --no-leader stdio"),
        ("acp-stdio", "python agent.py gemini --yolo", "python agent.py gemini --yolo"),
        ("codex-app-server", "codex -c model_provider=mine", "codex -c model_provider=mine"),
        ("codex-cli", "codex exec --sandbox workspace-write --json", "codex exec --sandbox workspace-write --json"),
        ("claude-code", "claude --model opus", "claude --model opus"),
    ],
)
def test_an_ordinary_command_is_completed(provider, command, expected):
    agent = agents.recognise(provider, command.split())
    agent.refuse_bypass(command.split(), [])
    assert agent.completed(command.split()) == expected.split()


def test_what_cannot_be_run_fails_closed(world):
    add = ["profiles", "add", "mine", "--provider"]
    assert "Unknown provider" in world.refusal(*add, "mystery", "--", "true")
    assert "OpenAI's cloud" in world.refusal(*add, "codex-cloud")
    assert "is no agent" in world.refusal("run", "Hello", "--agent", "ollama-cloud")
    assert "--sandbox none" in world.refusal(*add, "openclaw")
    assert "--sandbox none" in world.refusal("run", "Hello", "--agent", "openclaw")
    assert "would get round" in world.refusal(*add, "acp-stdio", "--env", "COPILOT_ALLOW_ALL", "--", "copilot")
    assert "needs the agent's command" in world.refusal(*add, "custom")
    world.vk(*add, "custom", "--role", "reviewer", "--", "true")
    assert "could not be enforced" in world.refusal("run", "Hello", "--agent", "mine")
    assert world.mcp.json("list_tasks") == []


def test_any_command_can_be_an_agent(world):
    line = 'test "$(cat)" = "$(cat "$VK_PROMPT_FILE")" && echo "Done by $VK_MODEL" | tee done.txt'
    world.vk("profiles", "add", "mine", "--provider", "custom", "--model", "m1", "--", "sh", "-c", line)
    run = world.vk_json("run", "-", input="word " * 40_000)
    assert (run["summary"], run["changedFiles"]) == ("Done by m1", ["done.txt"])
    world.vk("profiles", "add", "mine", "--provider", "custom", "--", "sh", "-c", "echo No licence; exit 4")
    assert "code 4 before it finished.\nNo licence" in world.vk("run", "-", input="word " * 40_000, check=False).stdout


@pytest.mark.parametrize("name", ["profiles.yaml", "profiles.json"])
def test_profiles_are_exported_and_imported(world, name):
    world.vk("profiles", "add", "big", "--from", "ollama", "--model", "3.10", "--role", "reviewer")
    world.vk("profiles", "add", "no", "--provider", "custom", "--env", "TOKEN", "--", "serve", "8080", "ü: #")
    exported = world.vk("profiles", "export", *["--json"] * name.endswith("json")).stdout
    assert [profile["name"] for profile in yaml.safe_load(exported)] == ["big", "no"]
    (path := world.root / name).write_text(exported, "utf-8-sig")
    before = world.vk_json("profiles", "export")
    world.vk("profiles", "remove", "no")
    world.vk("profiles", "add", "big", "--from", "codex")
    assert "--replace" in world.refusal("profiles", "import", str(path))
    assert "no" not in [profile["name"] for profile in world.vk_json("profiles")]
    world.vk("profiles", "import", str(path), "--replace")
    assert world.vk_json("profiles", "export") == before


def test_a_profile_file_is_read_as_written_or_refused(world):
    world.vk(
        "profiles", "import", "-", input="name: 12\nprovider: custom\nmodel: 3.10\ncommand: [serve, 010, no]\nrole:"
    )
    assert world.vk_json("profiles", "export", "12")["command"] == ["serve", "010", "no"]
    for text, expected in {
        "name: a\nprovider: custom\ncommand: [x]\nsandbox: workspace\nsandbox: none": "given twice",
        "- &a {name: a, provider: claude-code}\n- *a": "alias",
        "name: a\nprovider: claude-code\ncomand: [x]": "`comand` is unknown",
        "name: a\nprovider: claude-code\ncommand: [claude, --bare]": "a: `--bare` would get round",
        "name: a\nprovider: later": "Unknown provider",
        "name: !!python/object/apply:os.getcwd []": "could not be read",
        "just words": "should hold a profile",
    }.items():
        assert expected in world.refusal("profiles", "import", "-", input=text)


@pytest.fixture
def counted(world):
    """An agent that counts its starts. Returns its file, and a function that gives the count."""
    program, starts = world.root / "agent", world.root / "starts"
    program.write_text(f'#!/bin/sh\necho >> {starts}\nexec {" ".join(AGENT)} "$@"\n')
    program.chmod(0o755)
    world.vk("profiles", "add", "mine", "--provider", "acp-stdio", "--sandbox", "none", "--", str(program))
    return program, lambda: len(starts.read_text())


def test_a_probe_is_kept_until_the_agent_changes(world, counted):
    program, starts = counted
    task = world.task("say('Hi')")
    refusal = world.mcp.refusal("start_agent", id=task, requiredRuntimeCapabilities=["tool.mcp", "run.resume"])
    assert "`run.resume` is unsupported" in refusal
    assert "`commands.mediated` is unknown" in world.refusal("start", task, "--require-capability", "commands.mediated")
    assert world.mcp.json("get_task", id=task).keys().isdisjoint({"attempt"})
    assert not (world.state / "work" / task).exists()
    world.vk("daemon", "stop")
    before = world.vk_json("profiles", "show", "mine")
    assert starts() == 1

    program.write_text(program.read_text().replace('"$@"', "--resumes"))
    world.mcp.text("start_agent", id=task, requiredRuntimeCapabilities=["run.resume", "output.structured"])
    assert (world.settle(task)["status"], starts()) == ("complete", 3)
    launch = world.call("get_run_launch", id=task)
    assert launch["providerRuntimeManifest"]["digest"] == launch["runLaunchManifest"]["providerRuntimeManifestDigest"]
    assert launch["providerRuntimeManifest"]["digest"] != before["digest"]
    assert os.listdir(world.state / "work") == [task]


def test_an_upgrade_behind_a_shim_is_noticed_at_the_next_run(world):
    world.env["AGENT_VERSION"] = "1.0"
    world.vk("profiles", "add", "mine", "--provider", "acp-stdio", "--env", "AGENT_VERSION", "--", *AGENT)
    assert world.vk_json("profiles", "show", "mine")["providerVersion"] == "1.0"
    world.env["AGENT_VERSION"] = "2.0"
    assert world.vk_json("run", script("say('Hi')"))["conversation"]["providerVersion"] == "2.0"
    assert world.vk_json("profiles", "show", "mine")["providerVersion"] == "2.0"


def test_the_doctor_says_what_each_agent_needs(world):
    crash = [sys.executable, "-c", "import os, sys; sys.exit('No licence for ' + os.environ['MY_API_KEY'])"]
    world.vk("profiles", "add", "broken", "--provider", "acp-stdio", "--env", "MY_API_KEY", "--", *crash)
    (claude := world.user_home / ".local/bin/claude").parent.mkdir(parents=True)
    claude.symlink_to("/bin/false")
    assert world.agent
    checks = {check["id"]: check for check in world.vk_json("doctor", env={"MY_API_KEY": KEY})["checks"]}
    for name, status, text in [
        ("agents", "pass", "Ready: scripted."),
        ("agent:scripted", "pass", "chooses to ask about"),
        ("agent:broken", "warn", "No licence for [REDACTED]"),
        ("agent:claude-code", "warn", "claude auth login"),
        ("agent:copilot", "skip", "npm install -g @github/copilot"),
        ("agent:openclaw", "skip", "--sandbox none"),
    ]:
        assert (checks[name]["status"], text in checks[name]["message"]) == (status, True), checks[name]


def test_a_server_that_is_down_is_named_before_any_attempt(world):
    (codex := world.user_home / ".local/bin/codex").parent.mkdir(parents=True)
    codex.symlink_to("/bin/false")
    world.vk("profiles", "add", "claw", "--provider", "openclaw", "--sandbox", "none")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        world.env |= {"OLLAMA_HOST": address, "OPENCLAW_GATEWAY_URL": f"http://{address}"}
        assert "ollama serve" in world.refusal("run", "Hello", "--agent", "ollama")
        assert "openclaw gateway run" in world.refusal("run", "Hello", "--agent", "claw")
    assert world.mcp.json("list_tasks") == []


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("copilot", ".github/hooks/deep/mine.json", "{}"),
        ("gemini", ".gemini/settings.json", '{"context": {"fileName": "A.md"}, "hooks": {}}'),
        ("amp", ".amp/plugins/mine/index.ts", ""),
    ],
)
def test_an_agent_is_not_started_where_it_would_run_the_repositorys_code(world, agent, name, text):
    (program := world.user_home / ".local/bin" / agent).parent.mkdir(parents=True)
    program.symlink_to("/bin/false")
    world.repo.commit({name: text})
    world.vk("profiles", "add", "mine", "--from", agent)
    assert "cannot be told not to" in json.loads(world.vk("run", "Hello", "--json", check=False).stdout)["reason"]


def test_an_agent_gets_neither_a_tools_key_nor_what_a_killed_runner_left(world):
    """The scripted agent stands in for Hermes, which takes any vendor's key and has its own in its settings."""
    (world.user_home / ".hermes").mkdir()
    (world.user_home / ".hermes/config.yaml").write_text(f"model:\n  api_key: {KEY}\n")
    world.env["OPENROUTER_API_KEY"] = "for-the-tool-server"
    (world.user_home / ".hermes/.env").write_text("GLM_API_KEY='for-the-tool-server'\n")
    world.vk("credentials", "add", "search", "--from-env", "OPENROUTER_API_KEY")
    world.vk("profiles", "add", "mine", "--from", "hermes", "--", *AGENT)
    task = world.task("say(str('for-the-tool-server' in os.environ.values())); hang()")
    world.mcp.text("start_agent", id=task, agent="mine")
    assert world.await_event(task, "message.delta")["text"].startswith("False")
    settings = world.state / "work" / task / "home/.hermes/config.yaml"
    assert KEY in settings.read_text()
    kill(world.runner_pid(task))
    world.settle(task)
    assert not settings.exists()
