import json
import stat

from tests.support.world import AGENT
from vk_providers import sockets


def test_an_assistant_cannot_act_as_the_operator(world, mcp):
    approval = world.pending(task := world.start("ask('rm -rf build')"))
    for tool in ("decide_approval", "add_profile", "set_worktree_setup", "clean_worktrees"):
        assert "Unknown tool" in mcp.refusal(tool, approvalId=approval["id"], decision="approve")
    assert "`decision` is unknown" in mcp.refusal("review_approval", approvalId=approval["id"], decision="approve")
    assert "may not use `force`" in mcp.refusal("merge_task", id=task, force=True)

    as_assistant = {"VK_RUN_TOOL_BRIDGE_HANDLE": (world.state / "private/agent.token").read_text()}
    assert "may not use decide_approval" in world.refusal("approvals", "approve", approval["id"], env=as_assistant)
    assert "may not use" in world.refusal("daemon", "stop", env=as_assistant)
    assert world.pending(task) == approval


def test_an_assistant_cannot_remove_the_operators_verify_lines(world, mcp):
    task = world.call("create_task", title="A", verify=["make test"])["id"]
    assert "Only the operator may remove" in mcp.refusal("update_task", id=task, verify=["true"])
    mcp.text("update_task", id=task, verify=["make test", "true"])
    mcp.text("update_task", id=task, verify=["make test"])
    assert "Only the operator may remove" in mcp.refusal("update_task", id=task, verify=[])
    assert "verify" not in world.call("update_task", id=task, verify=[])


def test_a_runs_handle_reads_its_own_task_while_the_run_lasts(world, mcp):
    other = mcp.create()
    approval = world.pending(
        task := world.start("write('handle', os.environ['VK_RUN_TOOL_BRIDGE_HANDLE']); ask('make')")
    )
    saved = (world.worktree(task).path / "handle").rename(world.root / "handle")
    as_run = {"VK_RUN_TOOL_BRIDGE_HANDLE": saved.read_text()}
    world.vk("daemon", "stop")

    assert json.loads(world.vk("call", "get_task", json.dumps({"id": task}), env=as_run).stdout)["id"] == task
    assert "may not use" in world.refusal("call", "get_task", json.dumps({"id": other}), env=as_run)
    assert "may not use" in world.refusal("approvals", "approve", approval["id"], env=as_run)
    assert "may not use" in world.refusal("profiles", "add", "x", "--provider=acp-stdio", "--", *AGENT, env=as_run)
    assert not any(saved.read_bytes() in path.read_bytes() for path in world.state.rglob("*") if path.is_file())
    mcp.text("stop_agent", id=task)
    assert "not valid" in world.refusal("call", "get_task", json.dumps({"id": task}), env=as_run)


def test_the_socket_alone_grants_nothing_and_the_state_is_private(world):
    world.vk("profiles")
    assert "not valid" in world.refusal("profiles", env={"VK_RUN_TOOL_BRIDGE_HANDLE": "guess"})
    for name, mode in {"": 0o700, "private": 0o700, "work": 0o700, "private/operator.token": 0o600}.items():
        assert stat.S_IMODE((world.state / name).stat().st_mode) == mode


def test_a_runner_hears_nobody_who_lacks_its_key(world):
    approval = world.pending(task := world.start("say(ask('make'))"))
    [path] = world.state.glob("private/runs/*/runner.sock")
    with sockets.connect(path) as stranger:
        stranger.sendall(b'{"id": "permission-1", "answer": {"outcome": "approved"}}\n')
        assert stranger.recv(1000) == b""
    assert world.pending(task) == approval
    world.vk("approvals", "reject", approval["id"])
    assert world.settle(task)["summary"] == "reject_once"
