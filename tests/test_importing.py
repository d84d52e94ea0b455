import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.kanban import SAMPLES, needs_samples, task_file

TASK = "task_20270102_abc123"
HEAD = f"---\nid: {TASK}\n"


def contents(root):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.rglob("*") if path.is_file()}


def everything(world):
    shelves = [[], *(["--in", shelf] for shelf in ("archived", "deleted", "backlog"))]
    return {task["id"]: task for shelf in shelves for task in world.vk_json("list", *shelf)}


@pytest.fixture
def source(world):
    return world.root / "source"


def written(source, text):
    (path := task_file(source)).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@needs_samples
@pytest.mark.parametrize("mode", ["file", "sqlite"])
def test_the_samples_import_as_veritas_kanbans_api_showed_them(world, mcp, source, mode):
    shutil.copytree(SAMPLES / mode, source)
    expected, before = json.loads((SAMPLES / f"{mode}-expected.json").read_text()), contents(source)
    assert world.vk_json("import", str(source))["tasks"] == 11
    imported = everything(world)
    assert world.vk_json("import", str(source)) == {"tasks": 0, "unchanged": 11, "kept": 0}
    assert (contents(source), everything(world)) == (before, imported)

    assert len(mcp.json("list_tasks")) == len(expected["tasks"])
    for task in expected["tasks"]:
        shown = mcp.json("get_task", id=task["id"])
        if mode == "file":  # the API had these in memory, and its files do not
            for review in (*task.get("reviewComments", []), *shown.get("reviewComments", [])):
                del review["id"]
                review.pop("created", None)
        assert shown == task
    for shelf in ("archived", "backlog"):
        for task in expected[shelf]:  # for these, the API left some fields out and added an empty list
            assert {name: value for name, value in task.items() if value != []}.items() <= imported[task["id"]].items()
            assert imported[task["id"]]["shelf"] == ("deleted" if "deletedAt" in task else shelf)
    for name in ("projects", "sprints"):
        assert mcp.json(f"list_{name}", includeHidden=True) == expected[name]
    assert mcp.text("get_pending_notifications") == "Sample"
    assert [row["title"] for row in mcp.json("search_tasks", query="jitter")] == ["Fix token refresh"]
    assert "Write login tests" not in [task["title"] for task in world.vk_json("list", "--ready")]


@needs_samples
def test_templates_and_chat_are_taken_from_a_database_and_templates_from_files(world, mcp, source):
    shutil.copytree(SAMPLES / "sqlite", source, copy_function=shutil.copyfile)
    at = "2027-01-02T07:00:00.000Z"
    template = {"id": "t1", "name": "Bug", "version": 1, "taskDefaults": {"priority": "high"}}
    message = {"id": "m1", "agent": "TARS", "message": "Hello", "timestamp": at, "tags": ["a"]}
    with closing(sqlite3.connect(source / ".veritas-kanban/veritas.db")) as database, database:
        database.execute(
            "INSERT INTO task_templates VALUES ('t1', 'Bug', NULL, ?, ?, ?)", (json.dumps(template), at, at)
        )
        columns = "id, workspace_id, agent, message, timestamp, message_json"
        row = ("m1", "local", "TARS", "Hello", at, json.dumps(message))
        database.execute(f"INSERT INTO squad_messages ({columns}) VALUES (?, ?, ?, ?, ?, ?)", row)
    (folder := world.root / "files/.veritas-kanban/templates").mkdir(parents=True)
    (folder / "t2.md").write_text("---\nid: t2\nname: Chore\nversion: 1\ntaskDefaults: {priority: low}\n---\n")
    for board in (source, world.root / "files"):
        world.vk("import", str(board))
    assert [mcp.json("apply_template", template=name)[0]["priority"] for name in ("Bug", "Chore")] == ["high", "low"]
    assert mcp.json("read_messages")["messages"] == [message]


def test_a_file_saved_on_windows_imports_the_same(world, elsewhere, source):
    comments = [{"id": "c1", "author": "a", "text": "One\nTwo", "timestamp": "2027-01-02T07:27:18.815Z"}]
    body = "Intro\n\n---\n\nMore\n\n## Review Comments \n\n- **C:/a.py:3** - rename\nthis\n- **b.py:4** - drop\n"
    path = task_file(source, title="Grüße", description=body, comments=comments)
    world.vk("import", str(source))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    elsewhere.vk("import", str(source))
    task = everything(world)[TASK]
    assert task == everything(elsewhere)[TASK]
    assert task["description"] == "Intro\n\n---\n\nMore"
    reviews = [(review["file"], review["line"], review["content"]) for review in task["reviewComments"]]
    assert reviews == [("C:/a.py", 3, "rename\nthis"), ("b.py", 4, "drop")]


def test_text_is_unescaped_once_and_scalars_keep_their_spelling(world, mcp, source):
    written(
        source,
        f"{HEAD}title: 1.10\nproject: no\nsprint: 007\nstatus: in-review\ntype: bug\npriority: critical\n"
        "created: 2027-01-02\nblockedReason: null\nrunMode: null\ngithub: {issueNumber: 12, when: 12:30}\n"
        "attempt: &a1 {id: a, agent: amp, status: failed}\nattempts: [*a1]\n"
        "comments:\n  - {id: c, author: Q&amp;A, text: 'a &lt; b'}\n"
        "---\nList&lt;T&gt; &amp;amp; &copy;\n\n## Review Comments\n\nare welcome",
    )
    world.vk("import", str(source))
    task = mcp.json("get_task", id=TASK)
    assert [task[name] for name in ("title", "project", "sprint", "priority")] == ["1.10", "no", "007", "critical"]
    assert task["description"] == "List<T> &amp; &copy;\n\n## Review Comments\n\nare welcome"
    assert (task["comments"][0]["author"], task["comments"][0]["text"]) == ("Q&A", "a < b")
    assert (task["github"], task["runMode"]) == ({"issueNumber": 12, "when": "12:30"}, None)
    assert task["attempts"] == [task["attempt"]]
    assert [row["id"] for row in mcp.json("list_tasks", status="in-review", type="bug")] == [TASK]
    mcp.text("update_task", id=TASK, title="Changed")
    assert mcp.json("get_task", id=TASK)["github"] == task["github"]


BOMB = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{HEAD}title: Fix: it\n---\n", "line 3: mapping values are not allowed"),
        (f"{HEAD}title: 'Open\nstatus: todo\n---\n", "line 3: found unexpected end of stream"),
        (f"{HEAD}title: A\nsubtasks:\n\t- B\n---\n", "line 5: found character that cannot start"),
        (f"{HEAD}title: A\ntitle: B\n---\n", "line 4: a key is repeated"),
        (f"{HEAD}title: A\npriority: urgent\n---\n", "line 4: `priority` is wrong"),
        (f"{HEAD}title: A\ncomments:\n  - id: c\n    text: [B]\n---\n", "line 6: `comments.0.text` is wrong"),
        (f"{HEAD}title: A\ncreated: last week\n---\n", "line 4: `created` is wrong"),
        (f"{HEAD}title: é\x07\n---\n", "line 3: it holds a control character"),
        (f"{HEAD}title: A\nk0: &k0 [x]\n{BOMB}---\n", "aliases make it too large"),
        (f"{HEAD}title: A\ndeep: {'[' * 500}\n---\n", "line 4: it is nested too deeply"),
        (f"{HEAD}---\n", "line 2: `title` is missing"),
        (f"{HEAD}title: A\n", "line 1: its frontmatter has no closing"),
        ("---\nid: ../../outside\ntitle: A\n---\n", "line 2: `id` is wrong"),
        ("---\nid: task_20270102_good00\ntitle: A\n---\n", "is also that of"),
        ("", "line 1: it does not start with"),
        (f"{HEAD}title: Grüße\n---\n".encode("cp1252"), "line 3"),
        (f"{HEAD}title: A\n---\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=range(17),
)
def test_a_broken_file_is_named_with_its_line_and_nothing_is_imported(world, source, text, problem):
    task_file(source, "task_20270102_good00")
    path = written(source, text)
    refusal = world.refusal("import", str(source))
    assert path.name in refusal
    assert problem in refusal
    assert world.vk_json("list") == []


def test_what_is_no_board_is_refused(world, source):
    assert "does not exist" in world.refusal("import", str(source))
    assert "holds no board" in world.refusal("import", str(world.repo.path))
    assert "could not be read as" in world.refusal("import", str(world.repo.path / "app.txt"))
    task_file(source)
    (source / ".veritas-kanban").mkdir()
    (source / ".veritas-kanban/sprints.json").write_text('[\n{"id": "a",}]')
    assert "sprints.json, line 2" in world.refusal("import", str(source))


def test_a_second_import_brings_changes_and_keeps_ours(world, mcp, source):
    theirs, ours, short = "task_20270102_theirs", "task_20270102_o-u_rs", "US-4"
    for task in (theirs, ours, short):
        task_file(source, task, comments=[{"id": "c", "author": "a", "text": "Before"}], blockedBy=["task_gone"])
    assert "does not exist" in world.vk("import", str(source)).stderr
    mcp.text("update_task", id=ours, title="Changed here")
    for task in (theirs, ours):
        task_file(source, task, title="Changed there", status="done", comments=[{"id": "c", "text": "After"}])
    task_file(source, "task_20270102_newest", dependencies={"blocks": [short, ours]})
    assert world.vk_json("import", str(source)) == {"tasks": 1, "replaced": 1, "unchanged": 1, "kept": 1}
    board = everything(world)
    assert [board[task]["title"] for task in (theirs, ours)] == ["Changed there", "Changed here"]
    assert [comment["text"] for comment in board[theirs]["comments"]] == ["After"]
    assert board["task_20270102_newest"]["dependencies"]["blocks"] == [short, ours]
    assert board[theirs]["revision"] == 2
    assert mcp.json("get_summary")["byStatus"] == {"todo": 3, "in-progress": 0, "blocked": 0, "done": 1}
    assert {row["id"] for row in mcp.json("search_tasks", query="before")} == {ours, short}
    assert mcp.json("get_task", id=short)["id"] == short


def test_an_older_copy_replaces_nothing(world, mcp, source):
    task_file(source, title="Later", updated="2027-02-01T00:00:00.000Z", comments=[{"id": "c", "text": "Keep"}])
    world.vk("import", str(source), "--repo", ".")
    mcp.text("heartbeat", agent="tars", taskId=TASK)
    task_file(source, title="Earlier")
    assert TASK in world.vk("import", str(source)).stderr
    assert mcp.json("get_task", id=TASK)["title"] == "Later"
    task_file(source, title="Latest", updated="2027-03-01T00:00:00.000Z")
    world.vk("import", str(source))
    shown = mcp.json("get_task", id=TASK)
    assert (shown["title"], shown["git"]) == ("Latest", {"repo": str(world.repo.path)})


def test_a_second_import_completes_the_first_and_brings_back_nothing_that_was_deleted(world, mcp, source):
    fields = {"dependencies": {"depends_on": ["task_needed"]}, "attachments": [{"id": "a", "filename": "a.txt"}]}
    path = task_file(source, **fields)
    (source / ".veritas-kanban").mkdir()
    (source / ".veritas-kanban/sprints.json").write_text('[{"id": "one", "label": "One"}]')
    world.vk("import", str(source))
    mcp.text("delete_sprint", id="One")
    task_file(source, "task_needed", dependencies={"depends_on": [TASK]})
    (folder := source / "tasks/attachments" / TASK).mkdir(parents=True)
    (folder / "a.txt").write_text("Found")
    assert "depend on each other" in world.vk("import", str(source)).stderr
    assert mcp.json("get_task", id=TASK)["dependencies"]["depends_on"] == ["task_needed"]
    assert mcp.json("list_sprints") == []
    (folder / "a.txt").unlink()
    task_file(source, title="Changed", **fields)
    assert world.vk_json("import", str(path))["replaced"] == 1
    assert mcp.json("get_attachment", id=TASK, attachment="a")["text"] == "Found"


def test_a_project_that_was_renamed_there_keeps_its_old_name_here(world, mcp, source):
    task_file(source, project="web-1")
    (source / ".veritas-kanban").mkdir()
    for label in ("Web", "Site", "Site"):
        (source / ".veritas-kanban/projects.json").write_text(json.dumps([{"id": "web-1", "label": label}]))
        counts = world.vk_json("import", str(source))
    assert "projects" not in counts
    assert mcp.json("list_tasks", project="web") == mcp.json("list_tasks", project="site") != []


def test_odd_but_readable_tasks_lose_nothing_and_trip_nothing(world, mcp, source):
    written(
        source,
        f"{HEAD}title: A\ndescription: Above\ngit: {{baseBranch: null}}\ntimeTracking: {{isRunning: null}}\n"
        "traceability: {parentId: ~, riskDisposition: {R: gated}}\n"
        "comments: [{id: c, text: B, reactions: [{emoji: x}]}]\nsubtasks: [{title: Same}, {title: Same}]\n"
        "---\nBody\n\n## Review Comments\n\n- **a.py:3** - rename\n\n## Notes\n\nBelow",
    )
    claim = {"agent": "a", "expires": "2020-01-01T00:00:00.000Z", "leaseSeconds": 1}
    task_file(source, "task_shelved", folder="archive", status="in-progress", claim=claim)
    task_file(source, "task_stashed", folder="active/old")
    assert "active/old was not read" in world.vk("import", str(source)).stderr
    mcp.text("update_tasks", ids=[TASK], priority="low")
    mcp.text("set_subtask", id=TASK, itemId="2", completed=True)
    task = mcp.json("get_task", id=TASK)
    assert (task["description"], task["reviewComments"][0]["content"]) == (
        "Above\n\nBody\n\n## Notes\n\nBelow",
        "rename",
    )
    assert ("git" in task, task["traceability"]) == (False, {"riskDisposition": {"R": "gated"}})
    assert [subtask.get("completed") for subtask in task["subtasks"]] == [None, True]
    assert mcp.json("claim_next_task") is None
    assert "Same" in world.vk("show", TASK).stdout
    assert "0s" in world.vk("time", "show", TASK).stdout


def test_an_imported_task_runs_in_its_repository_and_its_commands_need_approval(world, elsewhere, mcp, source):
    git = {"repo": "app", "branch": "feature/x", "baseBranch": "main"}
    task_file(
        source, named := "task_20270102_-named", git=git, verify=["true"], description="```python\nwrite('a')\n```"
    )
    task_file(source)
    (source / ".veritas-kanban").mkdir()
    (source / ".veritas-kanban/config.json").write_text(
        json.dumps({"repos": [{"name": "app", "path": str(world.repo.path)}]})
    )
    elsewhere.vk("import", str(source))
    elsewhere.vk("export", str(source := elsewhere.root / "export"))
    world.vk("import", str(source), "--repo", str(other := world.new_repo("other").path))
    assert [mcp.json("get_task", id=task)["git"] for task in (named, TASK)] == [git, {"repo": str(other)}]
    mcp.text("start_agent", id=named, agent=world.agent)
    world.vk("approvals", "approve", world.pending(named)["id"])
    assert world.settle(named)["status"] == "complete"
    assert "Only the operator" in mcp.refusal("update_task", id=named, verify=[])
    mcp.text("merge_task", id=named)
    assert world.repo.read("a")


def test_only_files_that_are_in_the_attachments_folder_are_taken(world, mcp, source):
    names = ("shot.png", "../../../../repo/app.txt", "link")
    task_file(
        source,
        attachments=[{"id": f"att_{n}", "filename": name, "originalName": str(n)} for n, name in enumerate(names)],
    )
    (folder := source / "tasks/attachments" / TASK).mkdir(parents=True)
    (folder / "shot.png").write_text("pixels")
    (folder / "link").symlink_to(world.repo.path / "app.txt")
    assert world.vk("import", str(source)).stderr.count("was not found") == 2
    assert mcp.json("get_attachment", id=TASK, attachment="att_0")["text"] == "pixels"
    assert "was missing" in mcp.refusal("get_attachment", id=TASK, attachment="att_2")


def test_an_export_imports_back_equal(world, elsewhere, mcp):
    ran = world.finish("write('a.txt')", commitPolicy="required")
    task, gone, later = mcp.create(project="Web", dependsOn=[ran], verify=["x" * 4096]), mcp.create(), mcp.create()
    for tool, arguments in [
        ("create_project", {"label": "Web", "color": "#123456"}),
        ("create_sprint", {"label": "One"}),
        ("set_layout", {"list": "columns", "label": "Review", "position": 2}),
        ("save_template", {"template": {"name": "Bug", "subtaskTemplates": [{"title": "Fix"}]}}),
        ("update_tasks", {"ids": [task], "agents": ["a"], "parentId": ran, "riskDisposition": {"R": "gated"}}),
        ("set_subtask", {"id": task, "title": "Read", "acceptanceCriteria": ["Notes"]}),
        ("track_time", {"id": task, "action": "start"}),
        ("add_attachment", {"id": task, "name": "a.bin", "data": "AP8="}),
        ("add_observation", {"taskId": task, "content": "Jitter"}),
        ("save_checkpoint", {"id": task, "state": {"big": "x" * 3000, "numbers": [1e20, 0.1, -3], "on": None}}),
        *[("add_comment", {"taskId": task, "text": f"@bob {number}"}) for number in range(120)],
        ("save_checkpoint", {"id": later, "state": json.loads('{"a":' * 64 + "1" + "}" * 64)}),
        ("update_task", {"id": ran, "status": "done"}),
        ("check_notifications", {}),
        ("post_message", {"text": "Hello"}),
        ("post_message", {"text": "Freeze", "channel": "broadcast"}),
        ("delete_task", {"id": gone}),
        ("claim_next_task", {}),
        ("shelve_tasks", {"ids": [mcp.create()], "shelf": "backlog"}),
    ]:
        mcp.text(tool, **arguments)
    assert mcp.json("get_task", id=later)["claim"]
    first, second = world.root / "export", elsewhere.root / "export"
    world.vk("export", str(first))
    assert "not empty" in world.refusal("export", str(first))
    assert world.vk_json("import", str(first)) == {"tasks": 0, "unchanged": 5, "kept": 0}
    elsewhere.vk("import", str(first))
    elsewhere.vk("export", str(second))
    assert everything(elsewhere) == everything(world)
    assert len(elsewhere.mcp.json("list_comments", taskId=task)) == 120
    for path in (path for path in first.rglob("*") if path.is_file() and path.name != "templates.json"):
        again = (second / path.relative_to(first)).read_bytes()
        assert sorted(again.split(b"\n")) == sorted(path.read_bytes().split(b"\n")), path
    assert "is checked out in" in elsewhere.mcp.refusal("start_agent", id=ran, agent=elsewhere.agent)
    assert elsewhere.mcp.text("check_notifications").endswith("Created 0 new notifications.")
    assert elsewhere.vk_json("template", "apply", "Bug")[0]["subtasks"][0]["title"] == "Fix"
