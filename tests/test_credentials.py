"""A credential reaches its own server, and nothing else."""

import json
import sys

import pytest

from tests.support.http_server import HttpServer
from tests.support.tooling import SECRET, SERVER, Run, Server, add_profile, described, found_in_files, running
from tests.support.world import eventually, kill

KEYRING = """
import json, os, pathlib
from keyring.backend import KeyringBackend

FILE = pathlib.Path(os.environ["HOME"], "keyring.json")

class Keyring(KeyringBackend):
    priority = 1
    def get_password(self, service, name): return json.loads(FILE.read_text()).get(name) if FILE.exists() else None
    def set_password(self, service, name, value): FILE.write_text(json.dumps({name: value}))
    def delete_password(self, service, name): FILE.unlink()
"""


def with_token(world, *options, terms=(), **more):
    (file := world.user_home / "token").write_text(f"{SECRET}\n")
    world.vk("credentials", "add", "token", "--from-file", str(file), *terms)
    return Server(world, "lab", "--credential", "TOKEN=token", *options, **more)


def leases(world, run):
    return [(lease["uses"], lease["state"]) for lease in world.vk_json("credentials", "leases", run.attempt)]


@pytest.mark.parametrize("source", ["env", "file", "command", "keyring"])
def test_each_source_reaches_the_server_and_leaves_no_trace_even_after_a_restart(world, source):
    (file := world.user_home / "token").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    (world.root / "lab_keyring.py").write_text(KEYRING)
    env = {"THE_SOURCE": SECRET, "PYTHONPATH": str(world.root), "PYTHON_KEYRING_BACKEND": "lab_keyring.Keyring"}
    flags = {"env": ["--from-env", "THE_SOURCE"], "file": ["--from-file", "~/token"], "keyring": []}
    flags["command"] = ["--from-command", 'echo "$THE_SOURCE"']
    world.vk("credentials", "add", "token", *flags[source], input=SECRET, env=env)
    server = Server(world, "lab", "--credential", "TOKEN=token", env=env)
    assert [start["has_token"] for start in server.heard("started")] == [False]

    client = world.connect(env=env)
    run = Run(world, server, client=client)
    client.close()
    kill(world.daemon_pid)
    agent = run.connect()
    seen = agent.json("lab__whoami", read=[str(file), str(world.state / "private/operator.token")])
    assert seen["knows"] == SECRET[::2]
    assert seen["cwd"] == str(world.user_home)
    assert not {"THE_SOURCE", "VK_HOME", "VK_RUN_TOOL_BRIDGE_HANDLE"} & set(seen["env"])
    assert list(seen["readable"].values()) == [source != "file", False]

    eventually(lambda: not running(world, server.directory))
    assert SECRET not in str(described(world))
    plan = world.mcp.json("get_run_launch", id=run.task)["runLaunchManifest"]["credentialPlan"]
    assert [(item["id"], item["servers"]) for item in plan["taskCredentials"]] == [("token", ["lab"])]
    run.stop()
    assert found_in_files(world.state, SECRET) == []
    world.vk("credentials", "remove", "token", env=env)
    assert not (world.user_home / "keyring.json").exists()


def test_nothing_that_holds_the_value_comes_back(world):
    run = Run(world, with_token(world, "--keep-session", faults=["banner"]))
    agent = run.connect()
    for how in ("plain", "base64", "wrapped", "hex", "url", "json", "split", "structured", "error"):
        assert "withheld" in agent.refusal("lab__leak", how=how), how
    assert agent.request("tools/call", name="lab__leak", arguments={"how": "progress"}, _meta={"progressToken": 1})
    assert agent.unclaimed == []
    assert "[withheld: it holds a credential]\nout of luck" in agent.refusal("lab__look", crash=True)
    run.stop()
    assert found_in_files(world.state, SECRET) == []
    assert SECRET[:9] not in json.dumps(world.events(run.task))


def test_a_session_is_one_shot_and_its_lease_binds_the_call(world):
    server = with_token(world)
    run = Run(world, server)
    agent = run.connect()
    call = agent.begin_call("lab__write")
    approval = world.call("get_approval", approvalId=run.pending())
    assert leases(world, run) == []
    world.vk("approvals", "approve", approval["id"])
    agent.finish_call(call)
    agent.text("lab__look")
    assert len(server.heard("started")) == 3

    first, _ = world.vk_json("credentials", "leases", run.attempt)
    manifest = world.mcp.json("get_run_launch", id=run.task)["runLaunchManifest"]
    assert (first["schemaVersion"], first["runLaunchManifestDigest"]) == ("credential-lease/v1", manifest["digest"])
    assert (first["approvalId"], first["actionFingerprint"]) == (approval["id"], approval["actionHash"])
    assert leases(world, run) == [(1, "exhausted")] * 2


def test_a_kept_session_lasts_as_long_as_its_lease_and_is_revoked_with_the_run(world):
    run = Run(world, with_token(world, "--keep-session", terms=["--max-uses", "2"]))
    agent = run.connect()
    first = agent.json("lab__whoami")["knows"]
    (world.user_home / "token").write_text(rotated := "a-rotated-value")
    assert [agent.json("lab__whoami")["knows"] for _ in range(2)] == [first, rotated[::2]]
    assert leases(world, run) == [(2, "exhausted"), (1, "active")]
    run.stop()
    assert leases(world, run) == [(2, "exhausted"), (1, "revoked")]


@pytest.mark.parametrize("session", [[], ["--keep-session"]])
def test_a_lease_that_is_not_renewable_caps_the_whole_run(world, session):
    server = with_token(world, *session, terms=["--max-uses", "2", "--no-renew"])
    agent = Run(world, server).connect()
    agent.text("lab__look")
    kill(world.daemon_pid)
    agent.text("lab__look")
    assert "used up its lease" in agent.refusal("lab__look")
    assert server.calls == ["look"] * 2


def test_a_kept_session_ends_when_its_lease_expires(world):
    server = with_token(world, "--keep-session", terms=["--ttl", "2", "--no-renew"])
    run = Run(world, server)
    agent = run.connect()
    agent.text("lab__look")
    eventually(lambda: not running(world, server.directory))
    assert "used up its lease" in agent.refusal("lab__look")
    assert leases(world, run) == [(1, "expired")]


def test_a_credential_narrows_its_server_and_can_be_taken_from_a_run(world):
    terms = ["--scope", "lab/l*", "--approve"]
    run = Run(world, server := with_token(world, "--keep-session", "--allow", "*", terms=terms))
    agent = run.connect()
    assert "outside the scope" in agent.refusal("lab__write")
    call = agent.begin_call("lab__look")
    world.vk("approvals", "approve", run.pending(), "--for-run")
    agent.finish_call(call)
    assert "lab still needs it" in world.vk("credentials", "remove", "token").stdout
    eventually(lambda: not running(world, server.directory))
    assert "changed or removed" in agent.refusal("lab__look")
    world.vk("credentials", "add", "token", "--from-file", "~/token")
    assert "has been changed" in agent.refusal("lab__look")


def test_a_source_that_fails_says_so_without_quoting_it(world):
    assert "is not a file" in world.refusal("credentials", "add", "token", "--from-file", "missing")
    assert "would be stored" in world.refusal("credentials", "add", "token", "--from-env", "ghp_" + "a1" * 18)
    no_keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    assert "Use --from-env" in world.refusal("credentials", "add", "token", env=no_keyring)
    world.vk("credentials", "add", "token", "--from-env", "THE_SOURCE")
    server = Server(world, "lab", "--credential", "TOKEN=token")
    assert "needs THE_SOURCE" in world.refusal("run", "Hello", "--agent", add_profile(world, server))
    leaky = add_profile(world, server, options=["--env", "THE_SOURCE"])
    assert "would hand it to the agent" in world.refusal("run", "Hello", "--agent", leaky, env={"THE_SOURCE": SECRET})

    (world.user_home / "token").write_text(SECRET)
    world.vk("credentials", "add", "token", "--from-command", "cat token; cat token >&2; exit 4")
    said = Run(world, server).connect().refusal("lab__look")
    assert said == "The credential token could not be read. Its command exited with code 4. Run it to see why."


def test_an_agent_cannot_read_a_credentials_file_even_one_that_it_does_not_use(world):
    with_token(world)
    peek = f"say(subprocess.run(['cat', {str(world.user_home / 'token')!r}], capture_output=True).stdout.hex() + '.')"
    assert world.said(world.finish(peek)) == "."


def test_a_header_credential(world):
    (world.user_home / "token").write_text(SECRET)
    world.vk("credentials", "add", "token", "--from-file", "~/token")
    with HttpServer(token=SECRET) as server:
        add = ("tool-servers", "add", "web", "--credential", "Authorization=token")
        assert "HTTP 401" in world.refusal(*add, "--url", server.url)
        world.vk(*add, "--url", server.url, "--discover-with-credentials")
        agent = Run(world, "web").connect()
        assert agent.text("web__big", size=2) == "xx"
        assert "withheld" in agent.refusal("web__header", name="authorization")
    assert found_in_files(world.state, SECRET) == []


def test_an_oauth_login_is_refreshed_kept_out_of_sight_and_revoked(world):
    browser = world.root / "browser"
    browser.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])")
    browser.chmod(0o755)
    with HttpServer(oauth=True) as server:
        assert "vk tool-servers login" in world.refusal("tool-servers", "add", "web", "--url", server.url)
        assert "era" in world.vk("tool-servers", "login", "web", env={"BROWSER": str(browser)}).stdout
        agent = Run(world, "web").connect()
        assert agent.text("web__big", size=1) == "x"

        server.tokens.clear()
        assert "withheld" in agent.refusal("web__header", name="authorization")
        assert server.refreshes == 1
        assert [path for token in server.issued for path in found_in_files(world.state, token)] == []

        server.tokens.clear()
        server.issued.append("which ends the refresh token")
        assert "vk tool-servers login" in agent.refusal("web__era")
        world.vk("tool-servers", "login", "web", env={"BROWSER": str(browser)})
        assert agent.text("web__big", size=1) == "x"
        world.vk("credentials", "remove", "web.login")
        assert server.issued[-1] in server.revoked


@pytest.mark.parametrize("kind", ["json", "toml"])
def test_import_leaves_inline_secrets_in_their_file_and_hides_it(world, kind):
    (directory := world.root / "server").mkdir()
    args = [*SERVER[1:], str(directory), "needs-token", "--api-key", "another-secret-1"]
    file = world.user_home / f"servers.{kind}"
    with HttpServer(token="from-the-environment") as web:
        if kind == "json":
            servers = {
                "My Lab": {"command": SERVER[0], "args": args, "env": {"TOKEN": SECRET, "MODE": "quick"}},
                "web": {"type": "http", "url": web.url, "headers": {"Authorization": "Bearer ${WEB}"}},
                "veritas": {"command": "vk", "args": ["mcp"]},
                "old": {"type": "sse", "url": web.url},
            }
            file.write_bytes(json.dumps({"mcpServers": servers}, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
        else:
            file.write_text(
                f'[mcp_servers."My Lab"]\ncommand = "{SERVER[0]}"\nargs = {json.dumps(args)}\n'
                f'disabled_tools = ["write"]\nenv = {{ TOKEN = "{SECRET}", MODE = "quick" }}\n'
                f'[mcp_servers.web]\nurl = "{web.url}"\nbearer_token_env_var = "WEB"\n'
            )
        before = file.read_bytes()
        world.env["WEB"] = "from-the-environment"
        done = world.vk_json("tool-servers", "import", str(file))
        assert [saved["discovery"]["status"] for saved in done["imported"]] == ["ready"] * 2
        assert [entry["name"] for entry in done["skipped"]] == (["veritas", "old"] if kind == "json" else [])
        sources = {item["id"]: item["source"]["kind"] for item in world.vk_json("credentials")}
        assert sources == {"my-lab.token": "file", "my-lab.args-5": "file", "web.web": "environment"}

        agent = Run(world, "my-lab", "web").connect()
        seen = agent.json("my-lab__whoami", read=[str(file)])
        assert (seen["knows"], "MODE" in seen["env"], seen["readable"]) == (SECRET[::2], True, {str(file): False})
        assert agent.text("web__big", size=1) == "x"
        assert kind == "json" or "Denied" in agent.refusal("my-lab__write")
    assert "exists" in world.refusal("tool-servers", "import", str(file))
    assert file.read_bytes() == before
    assert found_in_files(world.state, SECRET) + found_in_files(world.state, "another-secret-1") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"mcpServers": {\n"a": {"command": "x" "y"}}}', "line 2"),
        ('{"mcpServers": {}}'.encode("utf-16"), "Save it as UTF-8"),
        (b'{"other": 1}', "defines no servers"),
        (b'{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "`args`"),
        (b'{"mcpServers": {"a": {"command": "x", "env": {"MODE": null}}}}', "`env.MODE` is not text"),
    ],
)
def test_a_file_that_cannot_be_imported_is_named_with_the_cause(world, content, message):
    (world.root / "servers.json").write_bytes(content)
    assert message in world.refusal("tool-servers", "import", "../servers.json")
    assert world.vk_json("tool-servers") == []


def test_import_reads_an_editors_file_and_its_paths_as_the_editor_would(world):
    args = ["--directory", ".", ".", "./new.db"]
    server = json.dumps({"command": "true", "args": args, "disabled": True, "env": {"TOKEN": "abcdefgh12"}})
    world.repo.commit({".vscode/mcp.json": f'{{"servers": {{ // ours\n"a": {server},}}}}'})
    said = world.vk("tool-servers", "import", ".vscode/mcp.json", cwd=world.repo.path)
    assert "agents can read its secrets" in said.stderr
    assert world.vk_json("tools", "get", "a")["transport"]["args"] == [
        "--directory",
        str(world.repo.path),
        "{worktree}",
        f"{world.repo.path}/new.db",
    ]
