import pytest

from tests.support.world import Repo, script

EDIT = "write('app.txt', 'ONE\\ntwo\\nthree\\n'); write('new.txt')"


def state_of(repo):
    files = {path: path.read_bytes() for path in repo.path.iterdir() if path.is_file()}
    return files, repo.git("for-each-ref"), repo.git("status", "--porcelain"), repo.git("stash", "list")


def verified_task(world, *verify):
    task = world.call("create_task", title="A", description=script(EDIT), verify=verify)["id"]
    world.mcp.text("start_agent", id=task, agent=world.agent)
    world.settle(task)
    return task


@pytest.mark.parametrize("base_moved", [False, True])
def test_the_users_unrelated_edits_survive_and_repeating_returns_the_same_commit(world, mcp, base_moved):
    repo, task = world.repo, world.finish(EDIT)
    if base_moved:
        repo.commit({"app.txt": "one\ntwo\nthree\nfour\n"})
    for name in ("other.txt", "staged.txt", "untracked.txt"):
        repo.write(name, "the user's")
    repo.git("add", "staged.txt")
    repo.git("config", "branch.main.mergeOptions", "--squash")
    diff = mcp.json("get_task_diff", id=task)

    merged = mcp.json("merge_task", id=task)
    assert merged["commit"] == repo.head
    assert repo.read("app.txt") == "ONE\ntwo\nthree\n" + "four\n" * base_moved
    assert repo.git("status", "--porcelain") == " M other.txt\nA  staged.txt\n?? untracked.txt"
    assert mcp.json("get_task", id=task)["status"] == "done"
    repo.commit({"later.txt": "x"})
    assert mcp.json("merge_task", id=task) == merged
    assert mcp.json("get_task_diff", id=task) == diff


@pytest.mark.parametrize("kind", ["edited", "staged", "untracked", "ignored"])
def test_overlapping_edits_give_a_refusal_and_change_nothing(world, mcp, kind):
    repo, task = world.repo, world.finish(EDIT)
    repo.git("config", "merge.autoStash", "true")
    repo.write(name := "app.txt" if kind in ("edited", "staged") else "new.txt", "the user's")
    if kind == "staged":
        repo.git("add", name)
    if kind == "ignored":
        repo.write(".git/info/exclude", name)
    before = state_of(repo)
    assert f"uncommitted changes in {repo.path}: {name}." in mcp.refusal("merge_task", id=task)
    assert state_of(repo) == before
    assert mcp.json("get_task", id=task)["status"] == "in-progress"


def test_a_conflict_is_reported_by_file_with_nothing_half_done_and_an_agent_can_resolve_it(world, mcp):
    task = world.finish(EDIT)
    world.repo.commit({"app.txt": "uno\ntwo\nthree\n", "new.txt": "theirs", "fine.txt": "x"})
    worktree = world.worktree(task)
    before = state_of(world.repo), state_of(worktree)
    assert "conflicts with main in: app.txt, new.txt." in mcp.refusal("merge_task", id=task)
    assert (state_of(world.repo), state_of(worktree)) == before

    worktree.git("merge", "main", check=False)
    idle = "assert 'markers:' + chr(10) * 2 + '- app.txt' in prompt"
    assert "conflict markers in app.txt, new.txt" in world.again(task, idle)["reason"]
    worktree.git("add", "--all")  # git now takes them for resolved
    assert "conflict markers in app.txt, new.txt" in world.again(task, "pass")["reason"]
    assert "conflict markers" in mcp.refusal("merge_task", id=task)
    assert world.again(task, EDIT)["changedFiles"] == ["app.txt", "new.txt"]
    mcp.text("merge_task", id=task)
    assert (world.repo.read("app.txt"), world.repo.read("fine.txt")) == ("ONE\ntwo\nthree\n", "x")


def test_the_base_branch_may_be_checked_out_elsewhere_or_nowhere(world, mcp):
    first, second = world.finish("write('a.txt')"), world.finish("write('b.txt')")
    world.repo.git("switch", "--create", "feature")
    assert mcp.json("merge_task", id=first)["commit"] == world.repo.git("rev-parse", "main")
    world.repo.git("worktree", "add", str(world.root / "elsewhere"), "main")
    mcp.text("merge_task", id=second)
    elsewhere = Repo(world.root / "elsewhere", world.env)
    assert (elsewhere.read("b.txt"), elsewhere.git("status", "--porcelain")) == ("x\n", "")
    assert not (world.repo.path / "a.txt").exists()


def test_a_base_branch_that_is_being_rebased_is_not_moved(world, mcp):
    task = world.finish("write('a.txt')")
    world.repo.git("rebase", "--root", "--exec", "false", check=False)
    assert "being rebased" in mcp.refusal("merge_task", id=task)


def test_a_task_outlives_the_linked_worktree_that_it_was_filed_from(world, mcp):
    world.repo.git("worktree", "add", "-b", "feature", linked := str(world.root / "linked"))
    task = world.finish("write('a.txt')", repo=linked)
    world.repo.git("worktree", "remove", linked)
    assert mcp.json("merge_task", id=task)["commit"] == world.repo.git("rev-parse", "feature")
    assert world.vk_json("worktrees", "clean", "--apply")[0]["removed"]


def test_edits_made_by_hand_after_the_run_are_pointed_out(world, mcp):
    world.worktree(task := world.finish(EDIT)).write("by-hand.txt", "x")
    for tool in ("get_task_diff", "merge_task"):
        assert mcp.texts(tool, id=task)[1].endswith(": by-hand.txt.")


def test_merge_is_refused_during_a_run(world, mcp):
    assert "already running" in mcp.refusal("merge_task", id=world.start("write('a.txt'); hang()"))


def test_only_the_operator_can_merge_after_failed_verification(world, mcp):
    task = verified_task(world, "false")
    world.call("update_task", id=task, verify=[])
    assert "Verification failed: `false`" in mcp.refusal("merge_task", id=task)
    assert "--force" in world.refusal("merge", task)
    assert world.vk_json("merge", task, "--force")["commit"] == world.repo.head


def test_only_what_was_verified_is_merged(world, mcp):
    added, amended = verified_task(world, "true"), verified_task(world, "true")
    world.call("update_task", id=added, verify=["true", "make test"])
    assert "has not run: `make test`" in mcp.refusal("merge_task", id=added)
    world.worktree(amended).commit({"afterwards.txt": "x"})
    assert "changed since its verification" in mcp.refusal("merge_task", id=amended)


def test_a_check_that_changes_the_files_does_not_vouch_for_the_commit(world, mcp):
    task = verified_task(world, "echo good > new.txt", "grep -q good new.txt")
    assert "the commit is not what passed: new.txt" in world.settle(task)["reason"]
    assert "--force" in mcp.refusal("merge_task", id=task)
    assert world.again(task, "pass")["status"] == "complete"


def test_what_reaches_the_branch_after_the_snapshot_is_not_undone(world):
    approval = world.pending(task := world.start(EDIT, verify=["true"]))
    world.repo.commit({"teammate.txt": "x"})
    world.worktree(task).git("merge", "main")
    world.vk("approvals", "approve", approval["id"])
    assert "The branch moved" in world.settle(task)["reason"]
    assert world.again(task, "pass")["changedFiles"] == ["app.txt", "new.txt"]


def test_commits_are_the_users_if_git_knows_them(world):
    (world.user_home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    task = world.finish("write('a.txt'); say('I added a.')", title="--Add a\nfile")
    message = world.repo.git("log", "-1", "--format=%an|%s|%b", f"veritas-{task}")
    assert message.startswith(f"Ada|--Add a\\nfile|I added a.\n\nVeritas-Task: {task}")
