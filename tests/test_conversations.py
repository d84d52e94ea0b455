"""Carrying a task on, and the conversation lifecycle, with the scripted agent. `test_conformance.py` has real ones."""

import itertools
import json
from typing import get_args

import pytest

from tests.support.world import kill, script
from vk_control_plane.runs import conversations

TELL = "write('told.txt', prompt); say(opened[0]['method'])"


def control(world, task, action, **arguments):
    return world.mcp.json("control_agent_conversation", id=task, action=action, **arguments)


def refused(world, task, action, **arguments):
    return world.mcp.refusal("control_agent_conversation", id=task, action=action, **arguments)


def test_review_comments_go_back_with_their_lines(world):
    task = world.finish("write('app.txt', 'one\\nTWO\\nthree\\n'); os.unlink('other.txt')", title="Shout a little")
    comments = ["-c", "app.txt:2-3: Too loud.", "-c", "app.txt: Why?", "-c", "other.txt:1:Restore it"]
    assert "session/load" in world.vk("continue", task, "-m", script(TELL), *comments).stdout
    told = world.worktree(task).read("told.txt")
    assert "app.txt:2-3:\n> TWO\n> three\n\nToo loud." in told
    assert all(text in told for text in ("app.txt:\nWhy?", "other.txt:1:\n> other\n\nRestore it"))
    assert "Shout a little" not in told  # it has been told already
    assert "Replayed." not in world.said(task)
    assert "PATH:LINE: text" in world.refusal("continue", task, "-c", "Too loud")
    assert "has no `nope.txt`" in world.refusal("continue", task, "-c", "nope.txt:1: Too loud")
    assert "nothing to send back" in world.refusal("continue", task)


def test_failed_verification_goes_back(world):
    failing = ["run", script("write('a.txt')"), "--verify", "cat wanted.txt", "--agent", world.agent]
    assert "vk continue" in world.refusal(*failing)
    [task] = [row["id"] for row in world.mcp.json("list_tasks")]
    world.mcp.text("update_task", id=task, description=script(f"write('wanted.txt'); {TELL}"))
    world.vk("continue", task)
    told = world.worktree(task).read("told.txt")
    assert all(text in told for text in ("wanted.txt: No such file", "Verification failed. Fix the cause."))
    assert world.vk_json("verify", task)["summary"] == "session/load"
    world.vk("merge", task)


def test_verifying_vouches_neither_for_an_assistants_line_nor_for_a_crash(world):
    world.settle(task := world.start("write('a.txt'); sys.exit(3)"))
    assert "may be unfinished" in world.vk_json("verify", task, "--add", "true")["reason"]
    world.mcp.text("update_task", id=task, verify=["true", "touch planted"])
    world.call("verify_task", id=task, add=["test -f a.txt"])
    assert world.pending(task)["action"] == "touch planted"


def test_start_up_files_go_back_to_how_set_up_left_them(world):
    world.vk("worktrees", "setup", "--run", "git config --global user.name Set-up; ln -s /dev/null ~/.zshrc")
    task = world.finish("sh('git config --global user.name Agent; touch ~/.bashrc; ln -s /tmp ~/.config')")
    look = "sh('git config --global user.name > seen.txt; ls -a ~ >> seen.txt')"
    world.vk("continue", task, "-m", script(look))
    assert world.worktree(task).read("seen.txt").split() == ["Set-up", ".", "..", ".gitconfig", ".zshrc"]


def test_a_forbidden_commit_stays_forbidden(world):
    task = world.task("write('a.txt')")
    world.mcp.text("start_agent", id=task, agent=world.agent, commitPolicy="forbidden")
    world.settle(task)
    assert world.vk_json("continue", task, "-m", script("write('b.txt')"))["commit"] is None
    assert world.vk_json("verify", task, "--add", "true")["commit"] is None
    assert "forbidden" in world.refusal("merge", task)


def test_a_handoff_has_the_same_worktree_and_a_brief(world):
    task = world.finish("write('a.txt'); tool('add_comment', text='Mind the cache.'); say('Half done.')")
    world.vk("continue", task, "-m", f"Use tabs.\n{script('sys.exit(3)')}", check=False)
    world.vk(
        "profiles", "add", "next", "--provider", "custom", "--", "sh", "-c", 'cat a.txt "$VK_PROMPT_FILE" > told.txt'
    )
    assert "with a brief" in world.vk("continue", task, "--agent", "next").stderr
    told = world.worktree(task).read("told.txt")
    for text in ("x\n# Task: A task", "Half done.", "Use tabs.", "exited with code 3", "Mind the cache.", "to: a.txt"):
        assert text in told
    assert world.vk_json("continue", task, "--agent", "scripted", "-m", script(TELL))["summary"] == "session/load"
    assert "An attempt by next" in world.worktree(task).read("told.txt")


def test_resume_fork_and_close(world):
    first = world.settle(task := world.finish("say('One.')"))
    resumed = world.vk_json("agent:resume", task, "--source-attempt", first["attemptId"], "-m", script(TELL))
    assert resumed.keys() >= {"status", "startedAt", "providerRuntimeManifest", "taskEnvelope", "runLaunchManifest"}
    assert (resumed["controls"]["fork"], resumed["controls"]["steer"]) == (True, False)
    second = world.settle(task)
    assert (second["summary"], second["parentAttemptId"]) == ("session/load", first["attemptId"])
    assert second["conversation"]["conversationId"] == first["conversation"]["conversationId"]

    world.vk("agent:fork", task, "-m", script(TELL))
    fork = world.settle(task)
    assert (fork["summary"], fork["conversation"]["mode"]) == ("session/fork", "fork")
    assert fork["conversation"]["parentConversationId"] == first["conversation"]["conversationId"]
    assert "[unsupported]" in world.refusal("agent:fork", task, "-m", "Hello", "--fork-turn", "turn-1")

    for _ in range(2):
        assert world.vk_json("agent:close", task, "--attempt", first["attemptId"])["conversation"]["state"] == "closed"
    assert "[conversation_ended]" in refused(world, task, "resume", sourceAttemptId=second["attemptId"], message="Hi")
    control(world, task, "follow-up", message=script("hang()"))  # the fork is another conversation
    world.await_event(task, "message.delta")
    assert world.vk_json("agents:status", task)["running"]
    assert control(world, task, "close")["conversation"]["state"] == "closed"
    assert world.settle(task)["status"] == "interrupted"
    assert world.vk_json("continue", task, "-m", script(TELL))["summary"] == "session/new"


def test_refusals_are_typed_and_make_no_attempt(world):
    task = world.start("hang()")
    world.await_event(task, "message.delta")
    assert "[still_running]" in refused(world, task, "resume", message="Hi")
    for action, arguments in [("steer", {"message": "Hi"}), ("compact", {}), ("archive", {})]:
        assert refused(world, task, action, **arguments).startswith(
            f"Error: [unsupported] scripted lacks `run.{action}`"
        )
    assert "needs a `message`" in refused(world, task, "steer")
    assert "has no attempt" in refused(world, task, "interrupt", attemptId="attempt_other")
    kill(world.daemon_pid)
    assert world.vk_json("agent:interrupt", task).keys() == {
        *("action", "taskId", "attemptId", "delivered", "note", "conversation")
    }
    assert "[not_running]" in refused(world, task, "interrupt")
    world.vk("worktrees", "clean", task, "--apply")
    assert "[conversation_ended]" in refused(world, task, "resume", message="Hi")
    assert len(world.mcp.json("get_task", id=task)["attempts"]) == 1


@pytest.mark.parametrize("state", ["active", "compacted", "archived", "closed"])
def test_the_lifecycle_table(state):
    for action, running, saved in itertools.product(get_args(conversations.Action), (True, False), (True, False)):
        record = {"state": state, **({"conversationId": "c"} if saved else {})}
        allowed = conversations.obstacle(action, record, running=running) is None
        if action in ("resume", "follow-up", "fork"):
            assert allowed == (saved and not running and state in ("active", "compacted"))
        elif action in ("interrupt", "close"):
            assert allowed == (running or action == "close")
        elif state == "closed" or (action, running) == ("steer", False):
            assert not allowed


def test_only_an_agent_that_works_elsewhere_is_completed_by_hand(world):
    run = world.mcp.json("get_run", id=(task := world.start("hang()")))
    digest = world.call("get_run_launch", id=task)["providerRuntimeManifest"]["digest"]
    given = ["agents:complete", task, "-s", "--attempt-id", run["attemptId"], "--manifest-digest"]
    assert "not this attempt's" in world.refusal(*given, "sha256:0")
    assert "[unsupported]" in world.refusal(*given, digest)
    assert json.loads(world.vk("agents:pending", "--json").stdout) == []
