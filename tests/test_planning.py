import base64
import json

import pytest

from tests.support.tooling import Run, Server


def ids(rows):
    return [row["id"] for row in rows]


def test_a_stale_revision_is_refused(mcp):
    task = mcp.create()
    mcp.text("update_task", id=task, title="First", revision=1)
    for name in ("revision", "expectedRevision"):
        assert "at revision 2, not 1" in mcp.refusal("update_task", id=task, title="Second", **{name: 1})
    assert mcp.json("get_task", id=task)["title"] == "First"


def test_a_bulk_change_happens_whole_or_not_at_all(mcp):
    first, second = mcp.create(), mcp.create()
    assert "cycle" in mcp.refusal("update_tasks", ids=[first, second], priority="low", dependsOn=[second])
    assert "not found" in mcp.refusal("shelve_tasks", ids=[first, "abc123"], shelf="archived")
    assert [row["priority"] for row in mcp.json("list_tasks")] == ["medium"] * 2
    changed = mcp.json("update_tasks", ids=[first, second, first[-6:]], status="Done", agents=["Codex", "amp"])
    assert [(row["status"], row["revision"]) for row in changed] == [("done", 2)] * 2
    assert ids(mcp.json("find_tasks", agent=" codex")["tasks"]) == [second, first]


@pytest.mark.parametrize("shelf", ["archived", "deleted", "backlog"])
def test_a_task_comes_back_from_a_shelf_whole(mcp, shelf):
    mcp.text("add_comment", taskId=(task := mcp.create("Needle", project="web")), text="Keep me")
    before = mcp.json("get_task", id=task)
    mcp.text("shelve_tasks", ids=[task], shelf=shelf)
    assert mcp.json("list_tasks") == mcp.json("search_tasks", query="needle") == []
    assert mcp.json("get_summary")["byProject"] == {}
    [shelved] = mcp.json("find_tasks", shelf=shelf, whole=True)["tasks"]
    assert ("purgeAfter" in shelved) == (shelf == "deleted")
    mcp.text("restore_tasks", ids=[task])
    after = mcp.json("get_task", id=task)
    assert after == before | {"revision": 4, "updated": after["updated"]}
    assert ids(mcp.json("search_tasks", query="needle")) == [task]


def test_the_graph_has_both_directions_and_the_hierarchy(mcp):
    first = mcp.create()
    middle = mcp.create(dependsOn=[first])
    last, epic, initiative = mcp.create(), mcp.create(), mcp.create()
    mcp.text("update_tasks", ids=[middle], blocks=[last], parentId=epic[-6:], workItemLevel="story")
    mcp.text("update_tasks", ids=[epic], parentId=initiative)
    assert "cycle" in mcp.refusal("update_tasks", ids=[last], blocks=[first])
    assert "cycle" in mcp.refusal("update_tasks", ids=[initiative], parentId=middle)
    graph = mcp.json("get_task_graph", id=last)
    assert [(row["id"], row.get("dependsOn")) for row in graph["upstream"]] == [(first, None), (middle, [first])]
    assert graph["waitingFor"] == [middle]
    assert ids(mcp.json("get_task_graph", id=first)["downstream"]) == [middle, last]
    assert ids(mcp.json("get_task_graph", id=middle)["ancestors"]) == [epic, initiative]
    descendants = mcp.json("get_task_graph", id=initiative)["descendants"]
    assert [(row["id"], row["parentId"]) for row in descendants] == [(middle, epic), (epic, initiative)]
    assert ids(mcp.json("find_tasks", parentId=epic)["tasks"]) == [middle]
    mcp.text("update_tasks", ids=[middle], parentId="", workItemLevel="")
    assert "traceability" not in mcp.json("get_task", id=middle)
    mcp.text("update_tasks", ids=[middle], blocks=[epic])
    assert mcp.json("get_task", id=middle)["dependencies"] == {"depends_on": [first], "blocks": [epic]}


def test_coverage_shows_gaps_and_the_least_settled_risk(mcp):
    done, going, dropped = mcp.create(), mcp.create(), mcp.create()
    mcp.text("update_tasks", ids=[done], status="done", requirementIds=["A", "B"], riskDisposition={"R": "mitigated"})
    mcp.text("update_tasks", ids=[going], requirementIds=["B"], riskIds=["R"])
    mcp.text("update_tasks", ids=[dropped], requirementIds=["C"])
    mcp.text("archive_task", id=done)
    mcp.text("delete_task", id=dropped)
    found = mcp.json("get_coverage", requirementIds=["A", "C"])
    states = {entry["id"]: entry["state"] for entry in found["requirements"] + found["risks"]}
    assert states == {"A": "done", "B": "open", "C": "uncovered", "R": "unknown"}


def test_subtasks_can_complete_their_task(mcp):
    mcp.text("update_tasks", ids=[task := mcp.create()], autoCompleteOnSubtasks=True)
    first = mcp.json("set_subtask", id=task, title="Read", acceptanceCriteria=["Notes"])
    assert (first["completed"], first["criteriaChecked"]) == (False, [False])
    for title in ("Drop", "Patch"):
        mcp.text("set_subtask", id=task, title=title)
    mcp.text("set_subtask", id=task, itemId="2", remove=True)
    assert "no subtask `3`" in mcp.refusal("set_subtask", id=task, itemId="3", completed=True)
    assert len(mcp.texts("set_subtask", id=task, itemId=first["id"], completed=True)) == 1
    assert "is done" in mcp.texts("set_subtask", id=task, itemId="2", completed=True)[1]
    shown = mcp.json("get_task", id=task)
    assert (shown["status"], [subtask["title"] for subtask in shown["subtasks"]]) == ("done", ["Read", "Patch"])


def test_a_blocked_reason_lasts_while_the_task_is_blocked(mcp):
    mcp.text("update_tasks", ids=[task := mcp.create()], blockedCategory="prerequisite", blockedNote="Vendor")
    shown = mcp.json("get_task", id=task)
    assert (shown["status"], shown["blockedReason"]) == ("blocked", {"category": "prerequisite", "note": "Vendor"})
    mcp.text("update_task", id=task, status="todo")
    assert "blockedReason" not in mcp.json("get_task", id=task)


def test_time_is_tracked(mcp):
    task = mcp.create()
    assert "not running" in mcp.refusal("track_time", id=task, action="stop")
    assert mcp.json("track_time", id=task, action="start")["timeTracking"]["isRunning"]
    assert "has been running" in mcp.refusal("track_time", id=task, action="start")
    mcp.text("track_time", id=task, action="add", seconds=1800, description="Review")
    tracked = mcp.json("track_time", id=task, action="stop")["timeTracking"]
    timed, manual = tracked["entries"]
    assert (tracked["isRunning"], tracked["totalSeconds"], manual["manual"]) == (False, 1800 + timed["duration"], True)
    left = mcp.json("track_time", id=task, action="remove", entryId=timed["id"])["timeTracking"]
    assert left == {"entries": [manual], "totalSeconds": 1800, "isRunning": False}


def test_attachments_are_kept_exactly_and_bounded(mcp):
    task, data = mcp.create(), base64.b64encode(bytes(range(256))).decode()
    assert mcp.json("add_attachment", id=task, name="../../shot.png", data=data)["filename"] == "shot.png"
    mcp.text("add_attachment", id=task, name="notes.txt", text="é\r\n")
    assert mcp.json("get_attachment", id=task, attachment="shot.png")["data"] == data
    assert mcp.json("get_attachment", id=task, attachment="2")["text"] == "é\r\n"
    assert "is over" in mcp.refusal("add_attachment", id=task, name="big", text="x" * (10 * 2**20 + 1))
    assert "could not be read" in mcp.refusal("add_attachment", id=task, name="bad", data="not base64")
    mcp.text("remove_attachment", id=task, attachment="shot.png")
    assert [item["mimeType"] for item in mcp.json("get_task", id=task)["attachments"]] == ["text/plain"]


def test_columns_and_types_are_the_boards_own(world, mcp):
    assert "Invalid task type" in mcp.refusal("create_task", title="A", type="bug")
    mcp.text("set_layout", list="task-types", label="Bug")
    assert ids(mcp.json("set_layout", list="columns", label="In Review", position=3))[1:4] == [
        *("in-progress", "in-review", "blocked")
    ]
    tools = {tool["name"]: tool for tool in mcp.request("tools/list")["result"]["tools"]}
    assert tools["create_task"]["inputSchema"]["properties"]["type"]["enum"][-1] == "bug"
    assert "one of the board's columns" in world.refusal("config", "set", "board.defaultStatus", "nowhere")
    world.vk("config", "set", "board.defaultStatus", "in-review")
    task = mcp.create(type="Bug")
    assert mcp.json("get_summary")["byStatus"]["in-review"] == 1
    assert "default item" in mcp.refusal("set_layout", list="columns", id="done", remove=True)
    assert "start in this column" in mcp.refusal("set_layout", list="columns", id="in-review", remove=True)
    world.vk("config", "set", "board.defaultStatus", "todo")
    assert "with references" in mcp.refusal("set_layout", list="columns", id="in-review", remove=True)
    mcp.text("archive_task", id=task)
    mcp.text("set_layout", list="columns", id="In Review", remove=True)
    mcp.text("restore_tasks", ids=[task])
    assert mcp.json("get_task", id=task)["status"] == "todo"


def test_tasks_filed_under_a_label_before_it_was_a_projects_are_still_its_own(mcp):
    early = mcp.create(project="web", sprint="one")
    project = json.loads(mcp.text("create_project", label="Web").split("\n")[1])["id"]
    mcp.text("create_sprint", label="One")
    late = mcp.create(project="Web", sprint="One")
    mcp.text("update_task", id=early, status="done")
    assert mcp.text("get_archive_suggestions") == "No sprints ready to archive"
    for name in (project, "Web", "WEB", "site"):
        if name == "site":
            mcp.text("update_project", id=project, label="Site")
        assert ids(mcp.json("list_tasks", project=name)) == [late, early]
        assert mcp.json("get_project_stats", id=name)["total"] == 2
        assert mcp.json("get_summary")["byProject"] == {project: {"total": 2, "done": 1, "inProgress": 0}}
    mcp.text("update_project", id=project, label="Shop")
    assert mcp.json("get_task", id=mcp.create(project="SITE"))["project"] == project


def test_closing_a_sprint_leaves_what_is_not_done(mcp):
    done, going = mcp.create(sprint="one"), mcp.create(sprint="one")
    mcp.text("update_task", id=done, status="done")
    assert mcp.text("get_archive_suggestions") == "No sprints ready to archive"
    closed, note = mcp.texts("close_sprint", id="one")
    assert (json.loads(closed.split("\n")[1])["taskIds"], note[:22]) == ([done], "1 task(s) are not done")
    assert ids(mcp.json("list_tasks")) == [going]


def test_a_rule_for_a_project_holds_when_it_is_listed_or_renamed(world, mcp):
    server, early = Server(world), mcp.create(project="billing")
    world.vk("policy", "add", "quiet", "--deny", "lab/echo", "--project", "billing")
    mcp.text("create_project", label="Billing")
    mcp.text("update_project", id="billing", label="Money")
    assert "a rule names" in mcp.refusal("delete_project", id="money", force=True)
    run = Run(world, server, project="money")
    catalog = mcp.json("get_run_tool_catalog", **run.ids)
    assert {tool["name"]: tool["decision"] for tool in catalog["entries"][0]["tools"]}["echo"] == "deny"
    for task in (early, run.task):
        project = mcp.json("get_task", id=task)["project"]
        assert world.call("explain_policy", tool="lab/echo", project=project)["decision"] == "deny"


BLUEPRINT = {
    "name": "Feature",
    "blueprint": [
        {"refId": "ship", "title": "Ship {{name}}", "blockedByRefs": ["build"], "taskDefaults": {"agent": "codex"}},
        {
            "refId": "build",
            "title": "Build {{custom:name}}",
            "taskDefaults": {"priority": "high", "descriptionTemplate": "For {{project}}: ${{ secrets.KEY }}"},
            "subtaskTemplates": [{"title": "Second", "order": 2}, {"title": "Plan {{name}}", "order": 1}],
        },
    ],
}


def test_a_blueprint_files_its_tasks_with_their_dependencies(mcp):
    mcp.text("save_template", template={"name": "Feature", "category": "old"})
    mcp.text("save_template", template=BLUEPRINT)
    assert [template.get("category") for template in mcp.json("list_templates")] == [None]
    assert "value for `name`" in mcp.refusal("apply_template", template="feature", project="web")
    arguments = {"template": "feature", "project": "web", "variables": {"name": "{{date}} \\1"}}
    assert len(mcp.json("apply_template", **arguments, preview=True)) == 2
    assert mcp.json("list_tasks") == []
    ship, build = mcp.json("apply_template", **arguments)
    assert (ship["title"], ship["agent"], ship["dependencies"]["depends_on"]) == (
        "Ship {{date}} \\1",
        "codex",
        [build["id"]],
    )
    assert (build["priority"], build["description"]) == ("high", "For web: ${{ secrets.KEY }}")
    assert [subtask["title"] for subtask in build["subtasks"]] == ["Plan {{date}} \\1", "Second"]


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([{"refId": "a", "title": "A", "blockedByRefs": ["a"]}], "cycle"),
        ([{"refId": "a", "title": "A", "blockedByRefs": ["b"]}], "no task's `refId`"),
        ([{"refId": "a", "title": "A"}] * 2, "the same `refId`"),
        ([{"refId": "a", "titel": "A"}], "`blueprint.0.title` is required"),
    ],
)
def test_a_broken_blueprint_is_refused(mcp, steps, problem):
    assert problem in mcp.refusal("save_template", template={"name": "Broken", "blueprint": steps})


def test_a_template_extends_a_task_and_lends_an_assistants_commands_no_trust(world, mcp):
    defaults = {"descriptionTemplate": "Steps", "verify": ["true"]}
    mcp.text(
        "save_template", template={"name": "Bug", "taskDefaults": defaults, "subtaskTemplates": [{"title": "Fix"}]}
    )
    [extended] = mcp.json("apply_template", template="Bug", id=mcp.create(description="Seen"))
    assert (extended["description"], len(extended["subtasks"])) == ("Seen\n\nSteps", 1)
    [task] = world.vk_json("template", "apply", "Bug", "Crash")
    mcp.text("start_agent", id=task["id"], agent=world.agent)
    assert "true" in world.pending(task["id"])["action"]


def test_an_assistant_cannot_take_the_operators_checks_out_of_a_template(world, mcp):
    world.call("save_template", template={"name": "Safe", "taskDefaults": {"verify": ["true"], "priority": "critical"}})
    assert "only they" in mcp.refusal("save_template", template={"name": "safe"})
    assert "only they" in mcp.refusal("delete_template", template="Safe")
    [task] = mcp.json("apply_template", template="Safe")
    assert (task["verify"], task["priority"]) == (["true"], "critical")
    assert "Only the operator" in mcp.refusal("update_task", id=task["id"], verify=[])
