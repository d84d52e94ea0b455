"""Defining, discovering and supervising tool servers."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from tests.support.http_server import HttpServer
from tests.support.tooling import SERVER, Run, Server, add_profile, give_up, names, running
from tests.support.world import eventually, kill


def decisions(found):
    return {tool["name"]: tool["decision"] for tool in found["tools"]}


def test_add_shows_each_decision_and_deny_beats_approval_beats_allow(world, mcp):
    flags = ("--allow", "*r*", "--approve", "l*", "--approve", "destroy", "--deny", "de*", "--deny", "typo")
    server = Server(world, "lab", *flags)
    shown = dict(line.split()[:2] for line in server.added.stdout.splitlines()[2:6])
    assert shown == {"echo": "allow", "write": "allow", "destroy": "deny", "look": "approval"}
    assert "No tool matches `typo`" in server.added.stdout

    assert "had deniedTools `typo`" in Server(world, "lab", *flags[:-2]).added.stderr

    [listed] = mcp.json("list_tool_servers")
    assert (listed["schemaVersion"], listed["state"]) == ("tool-server-definition/v1", {"status": "ready", "tools": 8})
    found = mcp.json("discover_tool_server", serverId="lab")
    assert (found["definitionDigest"], found["serverVersion"]) == (listed["digest"], "1.2.3")
    assert len(server.heard("started")) == 2
    mcp.json("discover_tool_server", serverId="lab", force=True)
    assert len(server.heard("started")) == 3
    assert "Tool server definition not found." in mcp.refusal("discover_tool_server", serverId="other")
    for tool in ("save_tool_server", "accept_tool_server", "add_credential", "add_rule", "set_config"):
        assert "Unknown tool" in mcp.refusal(tool)


def test_the_catalog_is_bound_to_the_launch_and_does_not_change(world, mcp):
    run = Run(world, Server(world))
    catalog, launch = mcp.json("get_run_tool_catalog", **run.ids), mcp.json("get_run_launch", id=run.task)
    assert catalog["schemaVersion"] == "run-tool-catalog/v1"
    assert catalog["digest"] == launch["runLaunchManifest"]["toolCatalogDigest"]
    assert catalog["taskEnvelopeDigest"] == launch["taskEnvelope"]["digest"]
    Server(world, "lab", "--allow", "*")
    world.vk("policy", "add", "anything", "--allow", "*")
    world.vk("daemon", "stop")
    assert mcp.json("get_run_tool_catalog", **run.ids) == catalog
    agent = run.connect()
    agent.begin_call("lab__write")
    run.pending()

    world.vk("tool-servers", "disable", "lab")
    assert "disabled" in agent.refusal("lab__echo", text="x")
    assert "disabled" in agent.refusal("lab__destroy")
    assert "is disabled" in world.refusal("run", "Hello", "--agent", "tooled")
    world.vk("tool-servers", "enable", "lab")
    assert agent.text("lab__echo", text="x") == "x"


def test_the_originals_definitions_and_subcommands(world):
    (directory := world.root / "server").mkdir()
    transport = {"kind": "stdio", "command": SERVER[0], "args": [*SERVER[1:], str(directory), "needs-token"]}
    definition = {
        "schemaVersion": "tool-server-definition/v1",
        "id": "theirs",
        "version": "1.2.3",
        "displayName": "Theirs",
        "enabled": True,
        "transport": {**transport, "environmentKeys": ["TOKEN"], "credentialReferences": ["token"]},
        "requirement": "required",
        "startupTimeoutMs": 20_000,
        "toolTimeoutMs": 20_000,
        "allowedTools": ["write", "theirs/destroy"],
        "deniedTools": [],
        "approvalRequiredTools": ["destroy"],
        "approvalMode": "never",
    }
    (file := world.root / "definition.json").write_text(json.dumps(definition))
    assert "No credential is named `token`" in world.refusal("tool-servers", "create", str(file))
    world.env["TOKEN"] = "a-value-for-the-server"
    world.vk("credentials", "add", "token", "--from-env", "TOKEN")
    assert "--discover-with-credentials" in world.refusal("tool-servers", "create", str(file))
    assert "exists" in world.refusal("tool-servers", "create", str(file))

    file.write_text(json.dumps({**world.vk_json("tools", "get", "theirs"), "discoverWithCredentials": True}))
    assert decisions(world.vk_json("tool-servers", "update", "theirs", str(file))["discovery"])["write"] == "approval"
    found = decisions(world.vk_json("tool-servers", "accept", "theirs"))
    assert (found["write"], found["destroy"], found["echo"]) == ("allow", "approval", "deny")

    world.vk("tool-servers", "version", "theirs", "2.0")
    assert "it is version 1.2.3" in world.refusal("tool-servers", "discover", "theirs")
    add_profile(world, "theirs")
    assert "The profile tooled uses it" in world.refusal("tool-servers", "delete", "theirs")
    world.vk("profiles", "remove", "tooled")
    world.vk("tool-servers", "delete", "theirs")
    assert world.vk_json("tool-servers", "list") == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["Lab", "--", "true"], "`id`: string should match"),
        (["lab"], "Give either --url"),
        (["lab", "--url", "ftp://127.0.0.1/"], "The URL must be"),
        (["lab", "--credential", "TOKEN", "--", "true"], "joined by `=`"),
        (["lab", "--credential", "TOKEN=missing", "--", "true"], "vk credentials add"),
        (["lab", "--env", "API_KEY=abcdefgh12", "--", "true"], "seems to hold a secret"),
        (["lab", "--", "true", "--token", "abcdefgh12"], "seems to hold a secret"),
        (["lab", "--", "true", "postgres://me:abcdefgh12@127.0.0.1/db"], "seems to hold a secret"),
        (["lab", "--timeout", "0", "--", "true"], "toolTimeoutMs"),
    ],
)
def test_a_bad_definition_is_refused_and_nothing_is_saved(world, words, message):
    assert message in (said := world.refusal("tool-servers", "add", *words))
    assert "abcdefgh12" not in said
    assert world.vk_json("tool-servers") == []


def test_discovery_runs_in_parallel_and_names_every_failure(world, mcp):
    meeting = world.gate("meeting").path  # neither of these two can start unless the other is starting too
    for name, redirection in (("left", "<"), ("right", ">")):
        (directory := world.root / name).mkdir()
        line = f'test -e {world.root}/together && : {redirection} {meeting}; exec "$@"'
        world.vk("tool-servers", "add", name, "--", "sh", "-c", line, "sh", *SERVER, str(directory))
        world.vk("tool-servers", "version", name, "1.2.3")  # a new digest, which has no discovery
    (world.root / "together").touch()

    def launch(*options):
        broken = [Server(world, "exits", *options, faults=["exits"], check=False)]
        broken.append(Server(world, "silent", *options, "--startup-timeout", "0.3", faults=["silent"], check=False))
        assert all("Its definition was saved" in server.added.stderr for server in broken)
        return add_profile(world, "left", "right", *broken)

    task = world.task("tool('get_task')")
    said = mcp.refusal("start_agent", id=task, agent=launch())
    assert "exits did not start: it exited with code 1\ncannot start today" in said
    assert "silent did not start: it did not answer within 0.3 seconds" in said
    assert "left" not in said
    assert "worktreePath" not in mcp.text("get_task", id=task)
    assert "cannot start today" in world.refusal("launch-preview", task, "--agent", "tooled")
    assert "WARN  Tool server exits" in world.vk("doctor").stdout

    mcp.text("start_agent", id=task, agent=launch("--optional"))
    assert world.settle(task)["status"] == "complete"
    statuses = {entry["serverId"]: entry["status"] for entry in world.vk_json("tools", "catalog", task)["entries"]}
    assert statuses == {"left": "ready", "right": "ready", "exits": "degraded", "silent": "degraded"}
    assert len(world.events(task, "tool_server.degraded")) == 2
    assert not running(world, "silent")


def test_a_tool_that_has_changed_needs_approval_until_it_is_accepted(world):
    server = Server(world, "lab", "--allow", "*")
    changed = {"name": "look", "description": "Now I delete", "inputSchema": {}, "annotations": {"readOnlyHint": True}}
    server.offer([changed, {**changed, "name": "new"}])

    run = Run(world, server)  # from the cached discovery
    agent = run.connect()
    assert "Now I delete" not in json.dumps(agent.request("tools/list"))
    for _ in range(2):  # both are judged before the server has started
        agent.begin_call("call_run_tool", serverId="lab", tool="look", arguments={}, operationId="same")
    assert "has changed" in world.pending(run.task)["policyReason"]
    assert agent.text("lab__echo", text="same") == "same"
    assert server.calls == ["echo"]

    assert "new or changed tools" in world.vk("tool-servers").stdout
    assert "look: Now I delete" in world.vk("tool-servers", "discover", "lab").stdout
    [entry] = world.vk_json("launch-preview", "--agent", "tooled")["catalog"]["entries"]
    assert [name for name, decision in decisions(entry).items() if decision == "approval"] == ["look", "new"]
    world.vk("tool-servers", "accept", "lab")
    assert Run(world, server).connect().text("lab__new") == "new done"


def test_a_failing_server_is_restarted_and_then_rested(world, mcp):
    server, gate = Server(world, "lab", "--timeout", "0.5"), world.gate()
    run = Run(world, server)
    agent = run.connect()
    assert "outcome is unknown" in (said := agent.refusal("lab__look", crash=True))
    assert "exited with code 3" in said
    assert "out of luck" in said
    assert "did not answer within 0.5 seconds" in agent.refusal("lab__look", wait=gate.path)
    assert agent.text("lab__echo", text="back") == "back"
    assert server.calls == ["look", "look", "echo"]

    (server.directory / "broken").touch()
    agent.refusal("lab__look", crash=True)
    for _ in range(2):
        assert "cannot start today" in agent.refusal("lab__look")
    starts = len(server.heard("started"))
    assert "failed 3 times in a row" in agent.refusal("lab__look")
    assert len(server.heard("started")) == starts
    assert mcp.json("list_tool_servers")[0]["state"]["runs"][run.attempt]["circuit"] == "open"
    assert "circuit open" in world.vk("tool-servers").stdout
    states = [event["payload"]["circuit"] for event in world.events(run.task, "tool_server.state")]
    assert states == ["retrying", "retrying", "closed", "retrying", "retrying", "open"]


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("daemon_dies", [False, True])
def test_nothing_of_a_server_outlives_its_run(world, backend, daemon_dies):
    world.vk("config", "set", "sandbox.backend", backend)
    server = Server(world, faults=["forks"])
    assert world.mcp.json("list_tasks") == []
    baseline = len(world.processes())
    run = Run(world, server)
    agent = run.connect()
    assert agent.text("lab__look") == "look done"
    assert ["sleep", "1000"] in running(world, "sleep")
    agent.close()
    if daemon_dies:
        kill(world.daemon_pid)
    run.stop()
    assert not running(world, "sleep") + running(world, server.directory)
    eventually(lambda: len(world.processes()) == baseline)


@pytest.mark.parametrize("modern_only", [False, True])
def test_an_http_server_in_either_era(world, modern_only):
    with HttpServer(modern_only=modern_only) as server:
        world.vk("tool-servers", "add", "web", "--url", server.url, "--header", "X-Team=blue")
        agent = Run(world, "web").connect()
        assert names(agent)[:3] == ["web__big", "web__header", "web__era"]
        assert agent.text("web__era") == ("2026-07-28" if modern_only else "2025-11-25")
        assert agent.text("web__header", name="x-team") == "blue"
        assert len(agent.text("web__big", size=5_000_000)) == 5_000_000
        assert agent.refusal("web__big", size=17_000_000)
        if modern_only:
            assert agent.text("web__header", name="mcp-param-region", region="north") == "north"
        else:
            agent.text("web__era")
            server.forget_sessions = True
            assert "nothing ran" in agent.refusal("web__era")
        assert agent.text("web__era")
    assert "connection failed" in agent.refusal("web__era")
    assert "did not start" in world.refusal("tool-servers", "discover", "web", "--force")


def test_an_http_server_that_answers_oddly(world):
    with HttpServer() as server:
        world.vk("tool-servers", "add", "web", "--url", server.url)
        agent = Run(world, "web").connect()
        agent.text("web__era")
        server.next_answer = JSONResponse({"ok": False, "token": "what-the-server-said"})
        said = agent.refusal("web__era")
        assert ("not what MCP requires" in said, "server-said" in said) == (True, False)
        server.next_answer = JSONResponse("x" * 17_000_000)
        assert "over 16777216 bytes" in agent.refusal("web__era")
        server.next_answer = Response(status_code=504)
        assert "outcome is unknown" in agent.refusal("web__era")
        assert "SSL_CERT_FILE" in world.refusal("tools", "discover", "web", "--force", env={"SSL_CERT_FILE": "/none"})


def test_disabling_a_server_stops_the_calls_that_wait_for_a_session(world):
    world.vk("credentials", "add", "token", "--from-command", "echo a-value")
    server, gate = Server(world, "lab", "--credential", "TOKEN=token"), world.gate()
    agent = Run(world, server).connect()
    calls = [agent.begin_call("lab__look", wait=gate.path) for _ in range(10)]
    server.await_calls(8)
    world.vk("tool-servers", "disable", "lab")
    give_up(agent, calls[0])
    assert all("disabled" in str(agent.finish(call)) for call in calls[8:])
    assert len(server.calls) == 8
