"""Bringing the base into a task's worktree, on request and before a run."""

import os
import shutil

import pytest

from tests.support.world import kill
from tests.test_merging import EDIT, state_of


def test_syncing_takes_in_the_base_and_leaves_conflicts_for_the_agent(world, mcp):
    world.repo.commit({".gitignore": "local.txt\n"})
    task = world.finish(f"{EDIT}; write('local.txt', 'mine')")
    worktree = world.worktree(task)
    world.repo.commit({"later.txt": "later"})
    assert world.vk_json("sync", task)["conflicts"] == []
    assert (worktree.read("later.txt"), worktree.git("status", "--short")) == ("later", "")
    assert [file["path"] for file in mcp.json("get_task_diff", id=task)["files"]] == ["app.txt", "new.txt"]

    world.repo.commit({"app.txt": "uno\ntwo\nthree\n", ".gitignore": "", "local.txt": "theirs"})
    before = state_of(worktree)
    assert "in the way" in mcp.refusal("sync_task", id=task)
    (worktree.path / "local.txt").rename(worktree.path / "by-hand.txt")
    assert "not committed" in mcp.refusal("sync_task", id=task)
    (worktree.path / "by-hand.txt").rename(worktree.path / "local.txt")
    assert state_of(worktree) == before
    (worktree.path / "local.txt").unlink()
    assert "conflicts in: app.txt" in mcp.text("sync_task", id=task)
    assert "UU app.txt" in worktree.git("status", "--short")
    assert "conflicts are open" in world.refusal("verify", task, "--add", "true")
    assert world.again(task, f"assert '- app.txt' in prompt; {EDIT}")["status"] == "complete"
    mcp.text("merge_task", id=task)
    assert (world.repo.read("app.txt"), world.repo.read("local.txt")) == ("ONE\ntwo\nthree\n", "theirs")


@pytest.mark.parametrize(("ignored", "committed"), [("notes", "notes/a.md"), ("notes/a.md", "notes")])
def test_an_ignored_file_is_never_taken_away_to_make_room(world, ignored, committed):
    world.repo.commit({".gitignore": "notes\n"})
    task = world.finish(f"write({ignored!r}, 'mine')")
    world.repo.commit({".gitignore": "", committed: "theirs"})
    assert "in the way" in world.refusal("sync", task)
    assert world.again(task, "pass")["status"] == "complete"
    assert world.worktree(task).read(ignored) == "mine"


def test_a_copied_file_that_the_base_has_since_taken_in_is_work(world):
    world.repo.write("conf.ini", "mine\n")
    world.vk("worktrees", "setup", "--copy", "conf.ini")
    task = world.finish()
    world.repo.commit({})
    (world.worktree(task).path / "conf.ini").unlink()
    assert world.again(task, "write('conf.ini', 'edited')")["changedFiles"] == ["conf.ini"]


def test_a_file_that_already_quotes_a_marker_is_still_checked_for_more(world):
    quoted = "<<<<<<< is how one starts\n\n\n\n"
    world.repo.commit({"app.txt": f"{quoted}one\n"})
    task = world.finish(f"write('app.txt', {quoted + 'ours'!r})")
    world.repo.commit({"app.txt": f"{quoted}theirs\n"})
    world.vk("sync", task)
    assert "conflict markers in app.txt" in world.again(task, "pass")["reason"]


def test_what_was_dropped_from_the_base_does_not_come_back(world):
    world.repo.commit({"oops.txt": "x"})
    task = world.finish(EDIT)
    world.repo.git("reset", "--hard", "HEAD~")
    world.repo.commit({"better.txt": "x"})
    assert "has been rewritten" in world.refusal("sync", task)


@pytest.mark.parametrize(("theirs", "cut_at"), [("app.txt", "update-index -z"), ("other.txt", "symbolic-ref HEAD")])
def test_a_sync_that_the_daemon_does_not_survive_is_undone_or_finished(world, theirs, cut_at):
    """Git stops, once the files have been changed, at the last step of a sync with a conflict, or of a clean one."""
    reached, stand_in = world.gate(), world.root / "bin/git"
    stand_in.parent.mkdir()
    wait = f"[ -e later.txt ] && [ -p {reached.path} ] && : < {reached.path} && exec sleep 60"
    stop = f'case "$*" in *"{cut_at}"*) {wait};; esac'
    stand_in.write_text(f'#!/bin/sh\n{stop}\nexec {shutil.which("git")} "$@"\n')
    stand_in.chmod(0o755)
    world.env["PATH"] = f"{stand_in.parent}:{world.env['PATH']}"
    task = world.finish(EDIT)
    world.repo.commit({theirs: "theirs\n", "later.txt": "later"})
    pid = world.daemon_pid
    world.connect().begin_call("sync_task", id=task)
    reached.open()
    os.unlink(reached.path)
    kill(pid)

    run = world.again(task, "pass")
    assert (run["status"], run["changedFiles"]) == ("complete", ["app.txt", "new.txt"])
    assert "<<<<<<<" not in world.worktree(task).read("app.txt")
    assert (world.worktree(task).path / "later.txt").exists() == (theirs == "other.txt")
