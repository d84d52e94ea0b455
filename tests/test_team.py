import json
import re

import pytest

from tests.support.tooling import found_in_files
from tests.support.world import eventually, script
from vk_control_plane.board.sanitising import sanitised
from vk_providers.redaction import Redactor

TOKEN = "ghp_" + "a1" * 18


def inbox(mcp, agent):
    text = mcp.text("get_pending_notifications", agent=agent)
    return [] if text == "No pending notifications" else text.split("\n\n---\n\n")


def said(page):
    return [message["message"] for message in page["messages"]]


def test_whoever_is_mentioned_or_assigned_follows_the_task(mcp):
    task = mcp.create("Login")
    mcp.text("update_tasks", ids=[task], agents=["codex"])
    mcp.text("add_comment", taskId=task, agent="alice", text="@Bob, see bob@example.com and @alice.")
    mcp.text("add_comment", taskId=task, agent="codex", text="Done")
    assert [line.split(":")[0] for line in inbox(mcp, "BOB")] == [f"codex on {task}", f"alice on {task}"]
    assert inbox(mcp, "alice") == [f"codex on {task}: Done"]
    assert inbox(mcp, "codex")[1:] == [f"Login ({task}) is assigned to you."]
    assert inbox(mcp, "bob") == inbox(mcp, "example.com") == inbox(mcp, "system") == []
    assert all(row["delivered"] for row in mcp.json("list_notifications"))


def test_four_readers_share_out_the_notifications_and_none_is_lost(world, mcp):
    for number in range(150):
        mcp.text("create_notification", type="info", title="Hi", message=str(number))
    texts = [text for text in world.race("get_pending_notifications") if text[0] != "N"]
    assert sorted(int(part) for text in texts for part in text.split("\n\n---\n\n")) == list(range(150))


def test_a_check_tells_each_thing_once(world, mcp):
    urgent, done = mcp.create("Urgent", priority="high"), mcp.create("Finished")
    mcp.text("update_task", id=done, status="done")
    reviewed, failed = world.finish("write('a.txt')"), world.start("raise SystemExit(1)")
    world.settle(failed)
    assert mcp.text("check_notifications") == "Checked 4 tasks. Created 4 new notifications."
    told = {row["taskId"]: row["type"] for row in mcp.json("list_notifications")}
    assert told == {urgent: "high_priority", done: "task_done", reviewed: "needs_review", failed: "agent_failed"}
    world.configure(**{"notifications.muted": ["high_priority"]})
    mcp.create(priority="high")
    mcp.text("add_comment", taskId=done, text="Thanks")
    assert mcp.text("check_notifications").endswith("Created 0 new notifications.")


def test_chat_has_threads_pins_reactions_and_unread_state(mcp):
    root = mcp.json("post_message", agent="alice", text="Which queue, @bob?")
    mcp.text("post_message", agent="carol", text="Unrelated")
    reply = mcp.json("post_message", agent="bob", text="The second", replyTo=root["id"], model="m1")
    mcp.text("post_message", agent="alice", text="Agreed", replyTo=reply["id"])
    assert said(mcp.json("read_messages", thread=reply["id"])) == ["Which queue, @bob?", "The second", "Agreed"]
    for _ in range(2):
        marked = mcp.json("edit_note", noteId=reply["id"], decision=True, reaction="ack", agent="alice")
    assert [(reaction["actor"], reaction["reaction"]) for reaction in marked["reactions"]] == [("alice", "ack")]
    assert said(mcp.json("read_messages", pinned=True)) == ["The second"]
    assert len(inbox(mcp, "bob")) == 2

    latest = mcp.json("read_messages", agent="bob", limit=3)
    assert (latest["unreadCount"], said(mcp.json("read_messages", before=latest["earlier"]))) == (3, [root["message"]])
    for shown, left in ((2, 1), (1, 0)):
        page = mcp.json("read_messages", agent="Bob", unread=True, limit=2)["messages"]
        assert (len(page), mcp.json("mark_read", agent="bob", messageId=page[-1]["id"])["unreadCount"]) == (shown, left)
    assert mcp.json("read_messages", agent="dave")["unreadCount"] == 4
    assert [hit["id"] for hit in mcp.json("search_notes", kind="chat", query="second")] == [reply["id"]]
    mcp.text("edit_note", noteId=root["id"], remove=True)
    assert said(mcp.json("read_messages", thread=root["id"])) == ["The second", "Agreed"]


def test_words_that_were_taken_back_are_not_delivered(mcp):
    task = mcp.create()
    gone, edited = (mcp.json("add_observation", taskId=task, content="@bob the key is 1234")["id"] for _ in range(2))
    mcp.text("edit_note", taskId=task, noteId=gone, remove=True)
    mcp.text("edit_note", taskId=task, noteId=edited, text="@bob ask me")
    assert inbox(mcp, "bob") == [f"agent on {task}: @bob ask me"]


def test_a_message_is_unread_although_the_one_before_it_was_deleted(mcp):
    first = mcp.json("post_message", agent="alice", text="Oops")
    mcp.text("mark_read", agent="bob", messageId=first["id"])
    mcp.text("edit_note", noteId=first["id"], remove=True)
    mcp.text("post_message", agent="alice", text="Again")
    assert said(mcp.json("read_messages", agent="bob", unread=True)) == ["Again"]


def test_a_waiting_reader_is_woken_by_a_broadcast(world, mcp):
    reader = world.connect("--toolsets", "team")
    waiting = reader.begin_call("read_messages", channel="broadcast", agent="bob", unread=True, waitSeconds=60)
    mcp.text("post_message", agent="alice", text="Only chat")
    mcp.text("post_message", channel="broadcast", agent="alice", text="Freeze", priority="urgent")
    [message] = json.loads(reader.finish_call(waiting)[0])["messages"]
    assert (message["from"], message["message"], message["priority"]) == ("alice", "Freeze", "urgent")


def test_the_registry_follows_heartbeats_and_tasks(world, mcp):
    task = mcp.create("Login")
    assert mcp.json("heartbeat", agent="TARS", model="m1", capabilities=["review"])["status"] == "online"
    assert mcp.json("heartbeat", agent="case", taskId=task)["taskTitle"] == "Login"
    assert mcp.json("list_registered_agents")["stats"] == {"total": 2, "online": 1, "busy": 1, "idle": 0, "offline": 0}
    assert [agent["name"] for agent in mcp.json("list_registered_agents", capability="review")["agents"]] == ["TARS"]
    mcp.text("update_task", id=task, status="done")
    assert mcp.json("list_registered_agents")["stats"]["idle"] == 1
    mcp.text("heartbeat", agent="tars", remove=True)
    world.configure(**{"agents.offlineSeconds": 0.01})
    eventually(lambda: mcp.json("list_registered_agents")["stats"]["offline"] == 1)


def test_a_checkpoint_is_cleaned_before_anything_is_written(world):
    mcp = world.connect("--toolsets", "all", env={"MY_SERVICE_TOKEN": "opaque-value-1"})
    progress = {"current_step": 3, "tests_passed": 12, "max_tokens": 900, "author": "Ada", "key": "row-7", "auth": True}
    progress |= {"token_refresh": "done", "notes": "Fix auth: tokens expire; max_tokens=900", "tokens_used": 12}
    secrets = {
        "password_prod": "hunter2-h",
        "GITHUB_TOKEN_RW": "hunter2-i",
        "env": [{"name": "DB_PASSWORD", "value": "hunter2-j"}],
        "file": 'SECRET_KEY=hunter2-k\nPRIVATE_KEY=hunter2-l DB_PASS=hunter2-m\npassword: hunter2\nPASS="a hunter2"',
        "api_key": "hunter2-a",
        "db": {"adminPassword": "hunter2-b", "AWS_SECRET_ACCESS_KEY": "hunter2-c", "refreshToken": ["hunter2-d"]},
        "log": [f"pushed with {TOKEN}", "postgres://me:hunter2-e@db/x", "Authorization: Bearer hunter2-f"],
        "line": "run --x PASSWORD=hunter2-g as opaque-value-1, then sk-1234",
    }
    saved = mcp.json("save_checkpoint", id=(task := mcp.create()), state=progress | secrets)
    assert progress.items() <= saved["state"].items()
    assert mcp.json("get_checkpoint", id=task) == saved
    for secret in ("hunter2", TOKEN, "opaque-value-1", "sk-1234"):
        assert found_in_files(world.state, secret) == []
    assert "is over" in mcp.refusal("save_checkpoint", id=task, state={"big": "x" * 2**20})
    assert mcp.json("save_checkpoint", id=task, state={}) is mcp.json("get_checkpoint", id=task) is None


def test_what_is_on_a_task_reaches_its_agent_and_what_it_saves_reaches_the_next(world, mcp):
    task = world.task("""
        write('first.txt', prompt + tool('get_attachment', name='spec.txt'))
        tool('complete_subtask', number=1)
        tool('add_observation', content='Use jitter', type='decision', importance=9)
        tool('save_checkpoint', state={'done': ['parser'], 'password': 'hunter2'})
        raise SystemExit(1)
    """)
    mcp.text("update_tasks", ids=[task], autoCompleteOnSubtasks=True)
    mcp.text("set_subtask", id=task, title="Parse it", acceptanceCriteria=["Handles BOMs"])
    mcp.text("add_comment", taskId=task, text="Mind the cache", agent="alice")
    mcp.text("add_attachment", id=task, name="spec.txt", text="The spec's words")
    mcp.text("start_agent", id=task, agent=world.agent)
    assert world.settle(task)["status"] == "failed"
    first = world.worktree(task).read("first.txt")
    assert all(
        told in first for told in ("[ ] Subtask 1: Parse it", "Handles BOMs", "Mind the cache", "The spec's words")
    )

    assert world.again(task, "write('second.txt', prompt)")["status"] == "complete"
    second = world.worktree(task).read("second.txt")
    assert all(told in second for told in ("[x] Subtask 1", "decision: Use jitter", '"done":["parser"]', "[REDACTED]"))
    shown = mcp.json("get_task", id=task)
    assert (shown["checkpoint"]["resumeCount"], shown["status"]) == (1, "in-progress")
    assert shown["observations"][0]["agent"] == world.agent


@pytest.mark.parametrize(
    "state",
    [
        *({name: "zq9x8w7v"} for name in ("accesstoken", "GITHUBTOKEN", "password_prod", "auth", "SECRET_KEY")),
        *({name: 987654321} for name in ("token", "api_key", "pin")),
        *({name: "zqplain"} for name in ("password", "DB_PASS", "clientSecret")),
        *({"log": text} for text in ("//npm/:_authtoken=zq9x", "TOKEN=987654321", "password  =  zq", "pg://u:p@zq@h")),
        *({"log": text} for text in ("Bearer zqabcdefghijklmnopqr", "Basic zqXNlcjpwYXNz", "Bearer zq1.x-yz")),
    ],
    ids=str,
)
def test_a_secret_is_masked(state):
    assert not re.search("zq|987654321", json.dumps(sanitised(state, Redactor())))


@pytest.mark.parametrize(
    "state",
    [
        {"password_reset_page": {"status": "done"}, "secret_scan": "clean", "docs/passwords.md": "todo"},
        {"steps": [{"name": "auth", "value": "done"}], "secretary": "Ada", "pass": 2},
        {"notes": "First pass: done. Added Basic validation. Use bearer authentication."},
    ],
)
def test_progress_is_not(state):
    assert sanitised(state, Redactor()) == state


def test_a_comment_made_during_a_run_reaches_its_follow_up(world, mcp):
    gate = world.gate()
    task = world.start(f"tool('add_comment', text='My own'); say('Up.'); {gate}")
    world.await_event(task, "message.delta")
    world.vk("comment", task, "Meanwhile")
    gate.open()
    world.settle(task)
    mcp.text("continue_task", id=task, message=script("write('told.txt', prompt)"))
    world.settle(task)
    told = world.worktree(task).read("told.txt")
    assert ("Meanwhile" in told, "My own" in told) == (True, False)
