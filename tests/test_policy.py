"""Guard rules and roles, for catalog calls and for what an agent asks about."""

from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tooling import Run, Server, add_profile, names
from vk_control_plane.policy import gate
from vk_schemas.tools import Rule

WORKTREE = PurePosixPath("/w")
STRICTNESS = ["allow", "approval", "deny"]


def explain(world, tool, *options):
    verdict = world.vk_json("policy", "explain", tool, *options)
    return verdict["decision"], verdict.get("rule")


def test_rules_match_agent_project_tool_and_arguments_and_explain_agrees(world):
    server = Server(world)
    world.vk("policy", "add", "drafts", "--allow", "lab/write", "--arg", "to.path=drafts/*", "--project", "blog")
    world.vk("policy", "add", "keys", "--deny", "lab/*", "--arg", "to.path=*.key", "--reason", "Keys are off limits.")
    world.vk("policy", "add", "others", "--deny", "*", "--agent", "other-*")
    world.vk("policy", "add", "private", "--deny", "look", "--arg", "at={worktree}/private/*")
    run = Run(world, server, project="blog")
    agent, scope = run.connect(), ("--agent", "tooled", "--project", "blog")

    def to(path):
        return "--arguments", f'{{"to": {{"path": "{path}"}}}}'

    assert agent.text("lab__write", to={"path": "drafts/a"}) == "write done"
    assert "Denied" in agent.refusal("lab__look", at=f"{world.worktree(run.task).path}/private/a")
    assert explain(world, "lab/write", *to("drafts/a"), *scope) == ("allow", "drafts")
    assert explain(world, "lab__write", *to("drafts/a"), "--agent", "tooled") == ("approval", None)
    assert "Keys are off limits." in agent.refusal("lab__write", to={"path": "drafts/a.key"})
    shown = world.vk("policy", "explain", "lab/write", *to("drafts/a.key"), *scope).stdout
    assert shown == "deny: Keys are off limits.\nRule: keys\nAlso applies: drafts (allow)\n"
    agent.begin_call("lab__write", to={"path": "drafts/../live"})
    run.pending()
    assert server.calls == ["write"]
    assert explain(world, "lab/echo", "--agent", add_profile(world, server, name="other-one")) == ("deny", "others")
    assert "no tool `lab/nothing`" in world.refusal("policy", "explain", "lab/nothing")
    world.vk("policy", "remove", "keys")
    assert explain(world, "lab/write", *to("drafts/a.key"), *scope) == ("allow", "drafts")


def test_the_same_rules_judge_what_the_agent_asks_about(world):
    world.vk("policy", "add", "tests", "--allow", "shell", "--arg", "command=pytest *")
    world.vk("policy", "add", "no-push", "--deny", "shell", "--arg", "command=git push*")
    world.vk("policy", "add", "ci", "--deny", "edit", "--arg", "path=.github/*")
    task = world.start(
        """
        edit = {'kind': 'edit', 'locations': [{'path': '.github/ci.yml'}]}
        say(' '.join([ask('pytest -q'), ask('pytest -q && git push'), ask(**edit)]))
        ask('pytest -q; make')
        """
    )
    assert world.pending(task)["action"] == "pytest -q; make"
    assert world.said(task) == "allow_once reject_once reject_once"
    assert explain(world, "shell", "--arg", "command=/bin/bash -lc 'pytest -q'") == ("allow", "tests")
    assert explain(world, "edit", "--arg", "path=.github/ci.yml") == ("deny", "ci")


def test_a_rule_that_can_match_nothing_draws_a_warning(world):
    Server(world)

    def added(*words):
        return world.vk("policy", "add", "r", "--deny", *words).stderr

    assert added("lab/echo", "--arg", "text=~/secret*") == ""
    assert explain(world, "lab/echo", "--arg", f"text={world.user_home}/secret.txt") == ("deny", "r")
    assert "It replaces" in added("shell", "--arg", "command=rm *")
    assert "no known SERVER/TOOL" in added("lob/*")
    assert "no argument `txt`, only text" in added("lab/echo", "--arg", "txt=*")
    assert "No profile" in added("shell", "--agent", "claud")


def test_a_role_is_a_set_of_rules(world):
    server = Server(world, "lab", "--allow", "*")
    edit = "say(ask(kind='edit', locations=[{'path': 'a.txt'}])); hang()"
    run = Run(world, server, options=["--role", "reviewer"], then=edit)
    listed = names(run.connect())
    assert ("lab__echo" in listed, "lab__write" in listed) == (True, False)
    assert "role reviewer" in world.await_event(run.task, "policy.decided")["rule"]

    add = ("profiles", "add", "x", "--provider", "claude-code")
    assert "Unknown role" in world.refusal(*add, "--role", "auditor")
    assert "not found" in world.refusal(*add, "--tool-server", "other")
    world.vk("policy", "add", "audit", "--approve", "*", "--role", "auditor")
    add_profile(world, server, options=["--role", "auditor"])
    assert explain(world, "lab/echo", "--agent", "tooled") == ("approval", "audit")


def test_launch_preview_shows_a_launch_and_makes_nothing(world, mcp):
    world.vk("credentials", "add", "token", "--from-command", "echo value")
    profile = add_profile(world, Server(world, "lab", "--credential", "TOKEN=token"), options=["--env", "HOME"])
    task = mcp.create()
    shown = world.vk("launch-preview", task, "--agent", profile).stdout
    for fact in ("Sandbox: workspace, by ", "Kept from the agent: token", "Passed to the agent: HOME", "lab__write"):
        assert fact in shown
    assert mcp.json("get_task", id=task)["revision"] == 1
    assert list((world.state / "work").iterdir()) == []
    assert world.vk_json("credentials", "leases") == []


@pytest.mark.parametrize(
    ("decision", "glob", "value", "applies"),
    [
        ("allow", "/safe/*", "/safe/a", True),
        ("allow", "/safe/*", "/safe/../etc", False),
        ("allow", "/safe/*", ["/safe/a", "/etc"], False),
        ("allow", "/safe/*", [], False),
        ("allow", "select *", "SELECT 1", False),
        ("deny", "drop *", "  DROP\ttable t", True),
        ("deny", "/etc/*", "/safe/../etc/passwd", True),
        ("deny", "/etc/*", ["/safe/a", "//etc/passwd"], True),
        ("deny", "true", True, True),
        ("deny", "/etc/*", "/safe/a", False),
    ],
)
def test_in_doubt_a_restriction_applies_and_a_permission_does_not(decision, glob, value, applies):
    action = {"kind": "catalog", "tool": "s/t", "summary": "", "paths": [], "input": {"a": value}, "readOnly": False}
    verdict = gate.judge(action, gate.Bounds([Rule(id="r", decision=decision, arguments={"a": glob})]))
    assert (verdict.rule == "r") == applies


@pytest.mark.parametrize(
    ("decision", "glob", "command", "applies"),
    [
        ("allow", "pytest *", "/bin/bash -lc 'pytest -q'", True),
        ("allow", "pytest *", "bash -lc 'pytest -q; make'", False),
        ("allow", "pytest *", "pytest $(make)", False),
        ("allow", "cat src/*", "cat src/'..'/'..'/x", False),
        ("allow", "cat src/*", "cat src/.?/x", False),
        ("deny", "git push*", """/bin/bash -lc "git push && echo 'done'\"""", True),
        ("deny", "git push*", "make && git  'push'", True),
        ("deny", "git push*", "git status", False),
        ("deny", "~/bin/deploy*", "cd x && ~/bin/deploy", True),
        ("deny", "ssh *", "cd x && ssh -c aes128-ctr host", True),
        ("allow", "/home/u/check*", "~/check", False),
    ],
)
def test_commands_are_matched_as_a_shell_would_read_them(decision, glob, command, applies):
    action = {"kind": "shell", "tool": "Bash", "summary": command, "paths": [], "input": {}}
    verdict = gate.judge(
        action, gate.Bounds([Rule(id="r", decision=decision, arguments={"command": glob})], home="/home/u")
    )
    assert (verdict.rule == "r") == applies


def test_a_relative_path_allows_nothing_outside_the_worktree():
    bounds = gate.Bounds([Rule(id="r", decision="allow", arguments={"path": "*.md"})], WORKTREE)
    edits = (
        {"kind": "edit", "tool": "Edit", "summary": "", "paths": [path], "input": {}} for path in ("/w/a.md", "/a.md")
    )
    assert [gate.judge(edit, bounds).rule for edit in edits] == ["r", None]


def test_only_a_real_bridge_tool_is_spared_the_agents_own_request(world):
    world.vk("policy", "add", "nothing", "--deny", "*")
    task = world.finish("say(' '.join(ask(title=f'veritas-run_{name}') for name in ('get_task', 'deploy')))")
    assert world.said(task) == "allow_once reject_once"


RULES = st.builds(
    Rule,
    id=st.just("r"),
    decision=st.sampled_from(STRICTNESS),
    tool=st.sampled_from(["*", "s/*", "t", "shell", "edit"]),
    arguments=st.sampled_from([{}, {"a": "x*"}, {"command": "make*"}, {"path": "a"}]),
    read_only=st.sampled_from([None, True, False]),
)
ACTIONS = st.sampled_from(
    [
        {"kind": "catalog", "tool": "s/t", "summary": "", "paths": [], "input": {"a": "xy"}, "readOnly": True},
        {"kind": "catalog", "tool": "s/u", "summary": "", "paths": [], "input": {}, "readOnly": False},
        {"kind": "shell", "tool": "Bash", "summary": "make test", "paths": [], "input": {}},
        {"kind": "edit", "tool": "Edit", "summary": "", "paths": ["/w/a"], "input": {}},
        {"kind": "edit", "tool": "Edit", "summary": "", "paths": ["/w/.git"], "input": {}},
    ]
)


@given(st.lists(RULES, max_size=5), RULES, ACTIONS)
def test_order_does_not_matter_and_a_restriction_never_loosens(rules, another, action):
    def strictness(rules, **more):
        return STRICTNESS.index(gate.judge(action, gate.Bounds(rules, WORKTREE), **more).decision)

    assert strictness(rules) == strictness(rules[::-1])
    assert another.decision == "allow" or strictness([*rules, another]) >= strictness(rules)
    assert (strictness(rules, granted=True) == 2) == (strictness(rules) == 2)
    assert action["paths"] != ["/w/.git"] or strictness(rules) == 2
