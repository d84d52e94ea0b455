import json

import pytest

from tests.support.world import eventually


def claim(mcp, **arguments):
    return (mcp.json("claim_next_task", **arguments) or {}).get("id")


def test_the_most_urgent_and_then_the_oldest_comes_first(mcp):
    low, first, high, second = (mcp.create(priority=p) for p in ("low", "medium", "high", "medium"))
    mcp.text("update_tasks", ids=[critical := mcp.create()], priority="critical")
    front = mcp.json("find_tasks", ready=True, limit=3)
    rest = mcp.json("find_tasks", ready=True, cursor=front["nextCursor"])
    assert [row["id"] for row in front["tasks"] + rest["tasks"]] == [critical, high, first, second, low]
    assert [claim(mcp) for _ in range(6)] == [critical, high, first, second, low, None]
    task = mcp.json("get_task", id=low)
    assert (task["status"], task["claim"]["agent"]) == ("in-progress", "agent")


@pytest.mark.parametrize(
    ("hold", "clear"),
    [
        ({"humanGates": ["legal"]}, ["--gates", ""]),
        ({"stopConditions": ["CI is red"]}, ["--stop-conditions", ""]),
        ({"riskDisposition": {"R1": "gated"}}, ["--risks", "R1=mitigated"]),
        ({"agents": ["somebody"]}, ["--agent", "somebody,ME"]),
        ({"blockedNote": "Vendor"}, ["--status", "todo"]),
    ],
)
def test_a_task_that_is_held_is_passed_over(world, mcp, hold, clear):
    mcp.text("update_tasks", ids=[task := mcp.create()], **hold)
    assert claim(mcp, agent="me") is None
    world.vk("update", task, *clear)
    assert [row["id"] for row in world.vk_json("list", "--next-safe")] == [task]
    assert claim(mcp, agent="me") == task


def test_only_a_person_clears_a_human_gate_and_no_run_starts_before(world, mcp):
    mcp.text("update_tasks", ids=[task := world.task()], humanGates=["legal"])
    assert "Only a person" in mcp.refusal("update_tasks", ids=[task], humanGates=[])
    assert "waits for a person: legal" in mcp.refusal("start_agent", id=task, agent=world.agent)
    assert "waits for a person" in mcp.refusal("update_task", id=task, status="done")
    mcp.text("update_tasks", ids=[worked := world.finish("write('a.txt')")], humanGates=["legal"])
    assert "waits for a person" in mcp.refusal("merge_task", id=worked)
    world.vk("update", worked, "--gates", "")
    mcp.text("merge_task", id=worked)
    world.vk("update", worked, "--gates", "legal", "--status", "todo")
    assert "waits for a person" in mcp.refusal("merge_task", id=worked)
    world.vk("backlog", later := mcp.create())
    assert "in the backlog" in world.refusal("begin", later)


def test_nobody_else_takes_up_a_task_under_a_live_lease(mcp):
    task = mcp.create(type="automation")
    assert claim(mcp, agent="first") == task
    assert "claimed by first" in mcp.refusal("start_automation", id=task)
    assert "claimed by first" in mcp.refusal("advance_task", id=task, step="done", agent="second")
    assert mcp.text("start_automation", id=task, agent="First").startswith("Automation started")


def test_dependencies_the_backlog_and_the_project_narrow_the_queue(mcp):
    web = json.loads(mcp.text("create_project", label="Web").split("\n")[1])["id"]
    needed, other = mcp.create(project=web), mcp.create(project="api")
    waiting = mcp.create(project="Web", priority="high", dependsOn=[needed])
    mcp.text("shelve_tasks", ids=[needed], shelf="backlog")
    assert claim(mcp, project="web") is None
    mcp.text("restore_tasks", ids=[needed])
    assert [claim(mcp, project="Web"), claim(mcp, project="Web")] == [needed, None]
    mcp.text("update_task", id=needed, status="done")
    assert [claim(mcp), claim(mcp)] == [waiting, other]


def test_four_callers_claim_at_once_and_one_wins(world, mcp):
    task = mcp.create()
    answers = [json.loads(answer) for answer in world.race("claim_next_task")]
    assert [answer["id"] for answer in answers if answer] == [task]
    answers = world.race("start_automation", id=mcp.create(type="automation"))
    assert sorted(answer[:18] for answer in answers) == ["Automation started", *["Error: This automa"] * 3]


def test_claim_cancel_claim_again(world, mcp):
    task = world.task("hang()")
    assert claim(mcp, agent="first", leaseSeconds=0.001) == task
    mcp.text("start_agent", id=task, agent=world.agent)
    assert claim(mcp, agent="second") is None  # the run holds it, whatever the lease says
    mcp.text("update_claim", id=task, agent="first", action="renew")
    mcp.text("stop_agent", id=task)
    mcp.text("heartbeat", agent="first")
    assert claim(mcp, agent="second") == task
    assert world.again(task, "write('a.txt')")["status"] == "complete"
    assert "claim" not in mcp.json("get_task", id=task)
    assert claim(mcp) is None  # it is in review


def test_a_lease_runs_out_unless_its_holder_shows_life(mcp):
    def expiry():
        return mcp.json("get_task", id=task)["claim"]["expires"]

    task = mcp.create()
    assert claim(mcp, agent="gone", leaseSeconds=0.05) == task
    assert eventually(lambda: claim(mcp, agent="here")) == task
    assert "claimed by here" in mcp.refusal("update_claim", id=task, agent="gone", action="renew")
    for tool, arguments in (("heartbeat", {}), ("add_comment", {"taskId": task, "text": "Still at it"})):
        before = expiry()
        mcp.text(tool, agent="gone", **arguments)
        assert expiry() == before
        eventually(lambda t=tool, a=arguments, b=before: mcp.text(t, agent="here", **a) and expiry() > b)
    mcp.text("update_claim", id=task, agent="here", action="release")
    assert claim(mcp, agent="next") == task
    mcp.text("heartbeat", agent="next", status="offline")
    assert claim(mcp) == task


def test_moving_an_automation_task_ends_its_claim(mcp):
    mcp.text("start_automation", id=(task := mcp.create(type="automation")))
    mcp.text("update_task", id=task, status="todo")
    assert mcp.json("list_running_automation") == []
    assert "active veritas attempt" in mcp.refusal("complete_automation", id=task)
    assert mcp.text("start_automation", id=task).startswith("Automation started")
