"""vk demo: the whole job on a scratch repository, with its own state directory and a scripted agent."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from vk_cli.client import call
from vk_cli.commands.daemon import stop_daemon
from vk_cli.commands.results import fetch_diff
from vk_cli.following import Attendant, Follower, has_terminal
from vk_cli.output import print_patch, say
from vk_cli.timeline import Timeline
from vk_providers.home import Home
from vk_schemas import Refusal

_FILES = {
    "tags.py": '''def unique(tags):
    """Each tag once, in the order first seen."""
    return list(set(tags))
''',
    "test_tags.py": """import unittest

from tags import unique


class UniqueTest(unittest.TestCase):
    def test_keeps_order(self):
        self.assertEqual(unique(["b", "a", "b", "c"]), ["b", "a", "c"])
""",
    ".gitignore": "__pycache__/\n",
}


class _Unattended(Attendant):
    def undecided(self, approval_id: str) -> None:
        say("Nobody is at a terminal, so the demo approves this itself. A real run would wait.", bold=True)
        call("decide_approval", approvalId=approval_id, decision="approve")


def demo() -> None:
    """See the whole job on a scratch repository. Needs no key: its agent is scripted."""
    import tempfile

    say("This demo's agent is scripted: no model is called, and no key is needed.", bold=True)
    say("Everything else is real, and happens in a scratch directory that is removed afterwards.\n")
    with tempfile.TemporaryDirectory(prefix="vk-demo-") as scratch:
        os.environ["VK_HOME"] = os.path.join(scratch, "state")
        try:
            _play(Path(scratch, "tags"))
        finally:
            stop_daemon(Home.from_environment())
    say('\nNext: `vk run "PROMPT"` in a repository of your own, or `vk setup claude-code` to connect an assistant.')


def _play(repo: Path) -> None:
    _make_repository(repo)
    test = shlex.join([sys.executable, "-m", "unittest", "--quiet"])
    agent = [sys.executable, "-P", "-m", "vk_cli.demo_agent", test]
    call("add_profile", name="scripted-agent", provider="acp-stdio", command=agent)
    started = call("run_prompt", prompt="Fix the flaky test", agent="scripted-agent", repo=str(repo), verify=[test])
    task_id, timeline = started["taskId"], Timeline()
    say(f"Filed {task_id}: Fix the flaky test. The agent works in its own git worktree.\n", dim=True)
    try:
        follower = Follower(task_id, started["attemptId"], timeline.show)
        result = _Unattended(follower, timeline, prompt=has_terminal()).attend()
    finally:
        with suppress(Refusal):
            call("stop_agent", id=task_id)
    timeline.result(result)
    if result["status"] != "complete":
        raise Refusal("The demo's run did not complete. The lines above say why.")
    say()
    print_patch(fetch_diff(task_id)["patch"])
    merged = call("merge_task", id=task_id)
    say(f"\nMerged into {merged['baseBranch']} as {merged['commit'][:12]}. The task is done.", fg="green", bold=True)


def _make_repository(repo: Path) -> None:
    import subprocess

    repo.mkdir()
    for name, text in _FILES.items():
        (repo / name).write_text(text)
    env = {"PATH": os.environ.get("PATH", os.defpath)}  # none of the user's hooks, signing or templates
    git = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@localhost"]
    try:
        for args in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Add unique()"]):
            subprocess.run([*git, *args], cwd=repo, env=env, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Refusal(f"The demo could not make its repository ({error}). Install git 2.38 or later.") from None
