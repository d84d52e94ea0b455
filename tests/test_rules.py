"""The enforcement gates and lifecycle hooks."""

import pytest

SUMMARY = "Added OAuth with two providers"


@pytest.mark.parametrize(
    ("gate", "status", "cause", "remedy"),
    [
        ("enforcement.reviewGate", "done", ["update", "--scores", "10,10,9,10"], ["update", "--scores", "10,10,10,10"]),
        ("enforcement.closingComments", "done", ["comment", "Done"], ["comment", SUMMARY]),
        ("enforcement.ceremonyDesignReview", "done", ["update", "--agent", "a,b"], ["ceremony", "design-review", "OK"]),
        ("enforcement.ceremonyFailureRetrospective", "done", ["block", "Why"], ["ceremony", "retrospective", "OK"]),
        (
            "enforcement.orchestratorDelegation",
            "in-progress",
            ["update", "--agent", "boss"],
            ["update", "--agent", "x"],
        ),
        ("hooks.subtask-gate", "done", ["subtask add", "Open"], ["subtask done", "1"]),
        ("hooks.done-checklist", "done", ["step add", "Tests pass"], ["step done", "1"]),
        ("hooks.assignee-required", "in-progress", ["comment", "Nobody"], ["update", "--agent", "codex"]),
        ("hooks.blocked-reason", "blocked", ["comment", "No reason"], ["block", "Vendor"]),
    ],
)
def test_a_gate_is_off_until_it_is_turned_on_and_names_its_remedy(world, mcp, gate, status, cause, remedy):
    def do(task, command, *words):
        world.vk(*command.split(), task, *words)

    free, held = mcp.create(), mcp.create()
    for task in (free, held):
        do(task, *cause)
    mcp.text("update_task", id=held, status="todo")
    assert len(mcp.texts("update_task", id=free, status=status)) == 1
    world.configure(**{gate: "block" if "ceremony" in gate else True, "enforcement.orchestratorAgent": "Boss"})
    assert gate in mcp.refusal("update_task", id=held, status=status, title="Changed")
    assert gate in mcp.refusal("update_tasks", ids=[held], status=status)
    assert mcp.json("get_task", id=held)["title"] == "A task"
    do(held, *remedy)
    mcp.text("update_task", id=held, status=status)


def test_a_ceremony_may_only_warn(world, mcp):
    world.configure(**{"enforcement.ceremonyDesignReview": "warn"})
    mcp.text("update_tasks", ids=[task := mcp.create()], priority="critical")
    assert "design-review" in mcp.texts("update_task", id=task, status="done")[1]
    assert len(mcp.json("get_activity", taskId=task, kind="gate")["activity"]) == 1


def test_no_other_way_to_done_goes_round_a_gate(world, mcp):
    merged, automated, ticked = world.finish("write('a.txt')"), mcp.create(type="automation"), mcp.create()
    world.configure(**{"enforcement.closingComments": True})
    before = world.repo.head
    assert "closingComments" in mcp.refusal("merge_task", id=merged)
    assert world.repo.head == before
    mcp.text("start_automation", id=automated)
    assert "closingComments" in mcp.refusal("complete_automation", id=automated, result="OK")
    mcp.text("complete_automation", id=automated, result=SUMMARY)
    assert "closingComments" in mcp.refusal("create_task", title="Born done", status="done")
    mcp.text("update_tasks", ids=[ticked], autoCompleteOnSubtasks=True)
    assert "closingComments" in mcp.texts("set_subtask", id=ticked, title="All", completed=True)[1]
    assert "closingComments" in world.refusal("done", ticked, "Short")
    assert "comments" not in mcp.json("get_task", id=ticked)
    assert world.vk_json("done", ticked, SUMMARY)["status"] == "done"


def test_the_orchestrator_is_neither_started_on_code_nor_handed_any(world, mcp):
    code, research = world.task(priority="high"), mcp.create(type="research")
    world.configure(**{"enforcement.orchestratorDelegation": True, "enforcement.orchestratorAgent": world.agent})
    assert "is the orchestrator" in mcp.refusal("start_agent", id=code, agent=world.agent)
    assert mcp.json("claim_next_task", agent=world.agent)["id"] == research


def test_the_hooks_follow_a_run_to_its_merge(world, mcp):
    hooks = ("hooks.time-tracking", "hooks.notification", "hooks.auto-archive", "hooks.assignee-required")
    world.configure(**dict.fromkeys((*hooks, "enforcement.squadChat", "enforcement.autoTelemetry"), True))
    task = world.finish("write('a.txt')")
    assert mcp.json("get_task", id=task)["timeTracking"]["isRunning"]
    assert mcp.json("merge_task", id=task) == mcp.json("merge_task", id=task)
    shown = world.vk_json("show", task, "--archived")
    assert (shown["status"], shown["shelf"], shown["timeTracking"]["isRunning"]) == ("done", "archived", False)
    events = [message["event"] for message in mcp.json("read_messages")["messages"]]
    assert events == ["agent.spawned", "agent.completed", "agent.status"]
    assert [row["type"] for row in mcp.json("list_notifications")] == ["task_done", "needs_review"]
    assert mcp.text("check_notifications").endswith("Created 0 new notifications.")
    assert len(mcp.json("get_activity", kind="telemetry")["activity"]) == 2
