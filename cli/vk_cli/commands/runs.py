"""vk run, start, stop and logs."""

import json
import sys
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.commands.results import fetch_diff
from vk_cli.following import Attendant, Follower, has_terminal
from vk_cli.options import Policy, text_or_input
from vk_cli.output import AsJson, TaskId, print_json, print_patch, say, show
from vk_cli.timeline import Timeline
from vk_schemas import Refusal
from vk_schemas.values import Json

Agent = Annotated[str | None, typer.Option("--agent", "-a", help="A profile. Default: the first that is ready.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Also show reasoning, tool output and stderr.")]

_PATCH_LINES = 200
_INTERRUPTED = 130


def run(
    prompt: Annotated[str, typer.Argument(help="What to do. `-` reads it from standard input.")],
    agent: Agent = None,
    verify: Annotated[
        list[str] | None, typer.Option(help="A shell line that must pass afterwards. Repeatable.")
    ] = None,
    repo: Annotated[str | None, typer.Option(help="Default: the repository that you are in.")] = None,
    base: Annotated[str | None, typer.Option(help="The branch to start from. Default: the current one.")] = None,
    commit_policy: Policy = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """File a task, run an agent on it in a worktree, and show the diff. Exits 0 only if the run is complete."""
    options = {"agent": agent, "verify": verify, "repo": repo, "baseBranch": base, "commitPolicy": commit_policy}
    started = call("run_prompt", prompt=text_or_input(prompt), **options)
    see_through(started, verbose, as_json)


def see_through(started: Json, verbose: bool, as_json: bool, doing: str | None = None) -> None:
    task_id, timeline = started["taskId"], Timeline(verbose=verbose, err=as_json)
    timeline.line(f"{_working(started, doing)}\n", dim=True)
    follower = Follower(task_id, started["attemptId"], timeline.show)
    result = _stay_with(Attendant(follower, timeline, prompt=has_terminal()), task_id, timeline)
    timeline.result(result)
    if as_json:
        print_json(result)
    elif result["changedFiles"]:
        _show_changes(task_id, mergeable=result["status"] == "complete" and result["commit"] is not None)
    if result["status"] != "complete":
        raise Refusal(
            f"The run did not complete. See `vk logs {task_id} -v`, or send it back with `vk continue {task_id}`."
        )


def _stay_with(attendant: Attendant, task_id: str, timeline: Timeline) -> Json:
    choice = None
    while not (choice or "").startswith("d"):
        try:
            if choice is not None and choice.startswith("s"):
                call("stop_agent", id=task_id)
            elif choice is not None:
                timeline.line("Watching.", dim=True)
            return attendant.attend()
        except KeyboardInterrupt:
            choice = _ask("\nd: detach, and leave it running / s: stop it / Enter: keep watching > ", timeline)
    timeline.line(f"Detached. The run goes on: `vk logs {task_id} --follow`, or `vk stop {task_id}`.")
    raise typer.Exit(_INTERRUPTED)


def _ask(question: str, timeline: Timeline) -> str:
    """With nobody to ask, or at a second Ctrl-C, the answer is the one that loses nothing."""
    if not has_terminal():
        return "detach"
    try:
        timeline.prompt(question)
        answer = sys.stdin.readline() or "detach"
    except KeyboardInterrupt:
        return "detach"
    timeline.answered()
    return answer.strip().lower()


def _show_changes(task_id: str, *, mergeable: bool) -> None:
    diff = fetch_diff(task_id)
    say()
    if diff["patch"].count("\n") <= _PATCH_LINES and sys.stdout.isatty():
        print_patch(diff["patch"])
    else:
        for file in diff["files"][:_PATCH_LINES]:
            say(f"  {file['status']:9}{file['path']}")
    say(f"\nReview it with `vk diff {task_id}`" + (f", then `vk merge {task_id}`." if mergeable else "."))


def start(
    task_id: TaskId,
    agent: Agent = None,
    commit_policy: Policy = None,
    require_capability: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Refuse an agent that lacks this. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start an agent on a task, and return at once."""
    chosen = {"agent": agent, "commitPolicy": commit_policy, "requiredRuntimeCapabilities": require_capability}
    show_started(call("start_agent", id=task_id, **chosen), as_json)


def show_started(run: Json, as_json: bool) -> None:
    which = f" --attempt {run['attemptId']}" if run.get("action") == "compact" else ""
    show(run, f"{_working(run)}\nFollow it with `vk logs {run['taskId']}{which} --follow`.", as_json)


def _working(run: Json, doing: str | None = None) -> str:
    doing = doing or f"{run['agent']} is working on"
    return f"{doing} {run['taskId']} ({run['attemptId']}) in {run['worktreePath']}"


def stop(task_id: TaskId, as_json: AsJson = False) -> None:
    """Stop a task's run. Its work so far is kept."""
    run = call("stop_agent", id=task_id)
    show(run, "Agent stopping" if run["status"] == "running" else "Agent stopped", as_json)


def logs(
    task_id: TaskId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stay until the run ends, and ask about approvals.")
    ] = False,
    attempt: Annotated[str | None, typer.Option(help="Default: the latest.")] = None,
    verbose: Verbose = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON array; with --follow, an event per line.")
    ] = False,
) -> None:
    """Show what a run said and did."""
    timeline = Timeline(verbose=verbose, err=as_json)
    printed = 0

    def print_event(event: Json) -> None:
        nonlocal printed
        print("" if follow else "," if printed else "[", json.dumps(event), sep="", flush=follow)
        printed += 1

    follower = Follower(task_id, attempt, print_event if as_json else timeline.show)
    if follow:
        Attendant(follower, timeline, prompt=has_terminal() and not as_json).attend()
    else:
        while follower.advance(wait=False)["hasMore"]:
            pass
    if as_json:
        print("" if follow else "]\n", end="")
    elif (result := call("get_run", **follower.run))["ended"]:
        timeline.result(result)
    else:
        timeline.line(
            f"\nThe run is {result['status']}. Stay with it: `vk logs {result['taskId']} --follow`.", dim=True
        )
