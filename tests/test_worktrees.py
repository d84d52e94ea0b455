"""Making worktrees, recording what is in them, and cleaning them up."""

import shlex
import shutil

import pytest

from tests.support.world import Repo


def with_submodule(world, repo):
    repo.git("submodule", "add", str(world.new_repo("library").path), "vendor/lib")
    repo.commit({})


def test_trunk_no_remote_a_space_in_the_path_and_a_submodule(world, mcp):
    repo = world.new_repo("my project", branch="trunk")
    with_submodule(world, repo)
    base = repo.head
    repo.write("app.txt", "the user's unsaved edit\n")
    code = "write('a file é.txt', Path('vendor/lib/app.txt').read_text() + Path('app.txt').read_text())"
    task = world.finish(code, repo=str(repo.path / "vendor"))
    assert mcp.json("get_task", id=task)["git"]["baseBranch"] == "trunk"
    diff = mcp.json("get_task_diff", id=task)
    assert diff["base"] == base
    assert diff["files"] == [{"path": "a file é.txt", "status": "added", "additions": 6, "deletions": 0}]
    assert world.worktree(task).git("status", "--porcelain") == ""
    mcp.text("merge_task", id=task)
    assert repo.read("a file é.txt") == "one\ntwo\nthree\n" * 2
    assert repo.git("status", "--porcelain") == " M app.txt"
    assert world.vk_json("worktrees", "clean", "--apply")[0]["removed"]


def test_the_base_is_the_local_branch_as_it_is_and_nothing_is_pushed(world, mcp):
    world.repo.git("clone", ".", str(world.root / "clone"))
    clone, upstream = Repo(world.root / "clone", world.env), world.repo.head
    local = clone.commit({"unpushed.txt": "x"})
    task = world.finish("write('a.txt')", repo=str(clone.path))
    assert mcp.json("get_task_diff", id=task)["base"] == local
    mcp.text("merge_task", id=task)
    assert world.repo.git("for-each-ref", "--format=%(objectname)") == upstream


def test_a_detached_head_needs_a_base_branch(world, mcp):
    world.repo.git("switch", "--detach")
    assert "`baseBranch`" in mcp.refusal("start_agent", id=world.task(), agent=world.agent)
    world.finish(baseBranch="main")


def test_edits_inside_a_submodule_are_neither_passed_off_as_done_nor_lost(world, mcp):
    with_submodule(world, world.repo)
    run = world.settle(task := world.start("write('vendor/lib/app.txt', 'edited'); write('a.txt')"))
    assert run["status"] == "failed"
    assert "vendor/lib/app.txt" in run["reason"]
    assert "not the work that the run left" in mcp.refusal("merge_task", id=task)
    assert "vendor/lib/app.txt" in world.refusal("worktrees", "clean", task, "--apply")
    assert world.worktree(task).read("vendor/lib/app.txt") == "edited"
    assert world.repo.read("vendor/lib/app.txt") == "one\ntwo\nthree\n"


def test_a_snapshot_holds_every_kind_of_change(world, mcp):
    world.repo.commit({".gitignore": "*.log\n", "dir/file.txt": "x"})
    task = world.finish(
        r"""
        os.remove('other.txt'); write('other.txt/now-a-directory'); os.chmod('app.txt', 0o755)
        sh('rm -r dir && ln -s app.txt dir && git init -q scaffold && git init -q scaffold/deeper')
        write('scaffold/main.py'); write('scaffold/deeper/lib.py'); write('noise.log'); write(':(odd)*\n.txt')
        open(b'caf\xe9.bin', 'wb').write(bytes(range(256)))
        """
    )
    files = {file["path"]: file["status"] for file in mcp.json("get_task_diff", id=task)["files"]}
    added = [
        ":(odd)*\n.txt",
        "caf\\xe9.bin",
        "dir",
        "other.txt/now-a-directory",
        "scaffold/deeper/lib.py",
        "scaffold/main.py",
    ]
    assert files == {
        **dict.fromkeys(added, "added"),
        "app.txt": "modified",
        "dir/file.txt": "deleted",
        "other.txt": "deleted",
    }
    checkpoint = world.await_event(task, "workspace.checkpoint.created")
    assert world.repo.git("rev-parse", checkpoint["ref"]) == checkpoint["commit"]
    assert world.repo.git("diff", checkpoint["ref"], f"veritas-{task}") == ""


def test_the_diff_is_live_bounded_and_cannot_be_hidden(world, mcp):
    task = world.start(
        "write('.gitattributes', '* -diff'); write('big.txt', 'line\\n' * 100_000); write('s.txt'); hang()"
    )
    world.await_event(task, "message.delta")
    whole = mcp.json("get_task_diff", id=task)
    assert (whole["truncated"], whole["fileCount"]) == (True, 3)
    assert len(whole["patch"]) <= 48 * 1024
    one = mcp.json("get_task_diff", id=task, path="s.txt")
    assert one["patch"].endswith("+x\n")
    assert world.worktree(task).git("diff", "--cached") == ""
    (world.root / "all.patch").write_text(world.vk("diff", task).stdout)
    world.repo.git("apply", str(world.root / "all.patch"))
    assert world.repo.read("big.txt") == "line\n" * 100_000


def test_nothing_that_an_agent_plants_is_run_by_our_git(world, mcp):
    world.sandbox = "none"  # only an unconfined agent can write to the git directory
    ran = world.root / "ran"
    world.repo.git("config", "core.hooksPath", ".husky")
    task = world.finish(
        f"""
        for hook in ('pre-commit', 'post-merge', 'post-checkout', 'reference-transaction', 'post-index-change'):
            write(f'.husky/{{hook}}', '#!/bin/sh\\ntouch {ran}'); os.chmod(f'.husky/{{hook}}', 0o755)
        sh('git init -q evil && git -C evil config core.fsmonitor "touch {ran}"')
        sh('git -C evil config filter.x.clean "touch {ran}"')
        write('.gitattributes', '* filter=x'); write('evil/file'); write('.git', 'gitdir: evil/.git')
        """
    )
    mcp.text("get_task_diff", id=task)
    mcp.text("merge_task", id=task)
    world.finish("write('a.txt')")
    world.vk("worktrees", "clean", "--apply")
    assert world.repo.read("evil/file") == "x\n"
    assert not ran.exists()


def test_the_users_filters_run_from_their_own_checkout_and_the_clients_path(world):
    tools, ran = world.root / "tools", world.root / "ran"
    world.vk("profiles")  # a daemon whose own PATH lacks the filter
    tools.mkdir()
    (tools / "filter-shell").symlink_to("/bin/sh")
    world.env["PATH"] += f":{tools}"
    world.repo.commit({"shout.sh": "tr a-z A-Z", ".gitattributes": "*.loud filter=shout"})
    for key, value in {"clean": "filter-shell shout.sh", "smudge": "filter-shell shout.sh", "required": "true"}.items():
        world.repo.git("config", f"filter.shout.{key}", value)
    task = world.finish(f"write('shout.sh', 'touch {ran}; cat'); write('a.loud', 'hello')")
    assert world.repo.git("show", f"veritas-{task}:a.loud") == "HELLO"
    world.vk("worktrees", "clean", task, "--apply")
    assert world.again(task, "pass")["status"] == "complete"
    assert not ran.exists()


def test_work_in_a_submodule_that_the_user_never_initialised_is_kept(world):
    with_submodule(world, world.repo)
    world.repo.git("submodule", "deinit", "--all")
    world.finish("write('a.txt')")
    assert "vendor/lib/new.py" in world.settle(task := world.start("write('vendor/lib/new.py')"))["reason"]
    assert "vendor/lib/new.py" in world.refusal("worktrees", "clean", task, "--apply")


def test_a_sparse_checkout_and_a_branch_named_veritas(world, mcp):
    world.repo.commit({"in/a.txt": "x", "out/b.txt": "x"})
    world.repo.git("sparse-checkout", "set", "in")
    world.repo.git("branch", "veritas")
    assert world.settle(world.start("write('new/c.txt')"))["changedFiles"] == ["new/c.txt"]


def test_a_lock_left_by_a_killed_git_does_not_block_the_task(world):
    world.sandbox = "none"  # only an unconfined agent can write to the git directory
    task = world.finish("write('a.txt'); sh('touch $(git rev-parse --git-path index.lock)')")
    assert world.worktree(task).git("status", "--porcelain") == ""


def test_a_renamed_branch_is_refused_with_a_fix_that_works(world, mcp):
    worktree = world.worktree(task := world.finish("write('a.txt')"))
    worktree.git("branch", "--move", "nicer-name")
    worktree.git(*shlex.split(mcp.refusal("start_agent", id=task).split("`")[1])[1:])
    assert world.again(task, "pass")["changedFiles"] == ["a.txt"]


def test_a_copied_secret_reaches_neither_a_commit_nor_the_journal(world):
    world.sandbox = "none"  # only an unconfined agent can write to the git directory
    world.repo.write(".env", "MODE=development\r\nexport DB_PASS='hunter2hunter2'\r\n")
    world.vk("worktrees", "setup", "--copy", ".env")
    run = world.settle(world.start("write('a.txt'); sh('git add --force .'); say(Path('.env').read_text())"))
    assert (run["changedFiles"], run["summary"]) == (["a.txt"], "MODE=development\nexport DB_PASS='[REDACTED]'")
    commit = "write('a.txt'); sh('git add {} . && git -c user.name=a -c user.email=a@b commit -qm all')"
    assert world.settle(world.start(commit.format("")))["changedFiles"] == ["a.txt"]
    assert "committed .env" in world.mcp.refusal(
        "merge_task", id=world.settle(world.start(commit.format("-f")))["taskId"]
    )


def test_set_up_copies_files_and_runs_once(world, mcp):
    world.repo.commit({".gitignore": "deps/\n.env\n"})
    for name in (".env", "config/local.json", "app.txt"):
        world.repo.write(name, "the user's")
    copies = ["--copy", ".env", "--copy", "config", "--copy", "*.txt"]
    world.vk("worktrees", "setup", *copies, "--run", "mkdir deps && cp .env deps/built")
    task = world.finish("say(*map(Path.read_text, map(Path, ['deps/built', 'config/local.json', 'app.txt'])))")
    assert world.said(task) == "the user'sthe user'sone\ntwo\nthree\n"
    assert world.again(task, "write('a.txt')")["changedFiles"] == ["a.txt"]


def test_a_failed_set_up_starts_no_agent_and_is_tried_again(world):
    world.vk("worktrees", "setup", "--run", "echo no network; exit 1")
    run = world.settle(task := world.start())
    assert run["status"] == "failed"
    assert "no network" in run["reason"]
    assert world.events(task, "agent.started") == []
    world.vk("worktrees", "setup", "--run", "touch $HOME/ready")
    assert world.again(task, "open(os.path.expanduser('~/ready'))")["status"] == "complete"


def test_commit_policy_required_fails_an_empty_diff(world, mcp):
    assert "changed nothing" in world.settle(world.start(commitPolicy="required"))["reason"]
    assert "nothing to merge" in mcp.refusal("merge_task", id=world.finish())


def test_commit_policy_forbidden_leaves_the_branch_where_it_was(world, mcp):
    world.sandbox = "none"  # only an unconfined agent can write to the git directory
    sneak = "sh('git add . && git -c user.name=a -c user.email=a@b commit -qm mine')"
    task = world.finish(f"write('a.txt'); {sneak}; write('b.txt')", commitPolicy="forbidden")
    assert world.repo.git("rev-parse", f"veritas-{task}") == world.repo.head
    assert [file["path"] for file in mcp.json("get_task_diff", id=task)["files"]] == ["a.txt", "b.txt"]
    assert "`forbidden`" in world.refusal("merge", task, "--force")
    assert world.worktree(task).read("a.txt") == "x\n"


def test_clean_up_previews_first_and_saves_what_is_uncommitted(world, mcp):
    world.repo.commit({".gitignore": "*.log\n"})
    task, unmerged = world.finish("write('a.txt')"), world.finish("write('b.txt')")
    mcp.text("merge_task", id=task)
    worktree = world.worktree(task)
    worktree.write("untracked.txt", "precious")
    worktree.write("build.log", "noise")
    refs = world.repo.git("for-each-ref")

    [preview] = world.vk_json("worktrees", "clean")
    assert (preview["removed"], preview["uncommitted"], preview["ignored"]) == (False, ["untracked.txt"], ["build.log"])
    assert (worktree.read("untracked.txt"), world.repo.git("for-each-ref")) == ("precious", refs)

    [done] = world.vk_json("worktrees", "clean", "--apply")
    assert world.repo.git("show", f"{done['savedTo']}:untracked.txt") == "precious"
    assert not (world.state / "work" / task).exists()
    assert task not in world.repo.git("worktree", "list") + world.repo.git("branch")
    assert [row["taskId"] for row in world.vk_json("worktrees")] == [unmerged]
    assert mcp.json("get_task_diff", id=task)["files"][0]["path"] == "a.txt"
    assert world.again(task, "write('c.txt')")["changedFiles"] == ["c.txt"]


@pytest.mark.parametrize("how", ["cleaned up", "deleted by hand"])
def test_an_unmerged_task_carries_on_after_its_worktree_has_gone(world, how):
    task = world.finish("write('a.txt')")
    if how == "cleaned up":
        assert world.vk_json("worktrees", "clean", task, "--apply")[0]["keptBranch"] == f"veritas-{task}"
    else:
        shutil.rmtree(world.worktree(task).path)
    assert world.again(task, "write('b.txt')")["changedFiles"] == ["a.txt", "b.txt"]


def test_clean_up_is_refused_during_a_run(world):
    assert "already running" in world.refusal("worktrees", "clean", world.start("hang()"), "--apply")


def test_a_repository_that_vanishes_fails_its_run_with_the_cause(world, mcp):
    gate = world.gate()
    task = world.start(f"write('a.txt'); {gate}")
    shutil.rmtree(world.repo.path / ".git")
    gate.open()
    assert "could not be" in world.settle(task)["reason"]
    assert world.worktree(task).read("a.txt") == "x\n"
    assert "not a git repository" in mcp.refusal("start_agent", id=task)
