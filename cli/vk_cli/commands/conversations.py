"""vk continue, verify, agent:* and agents:*."""

from collections.abc import Callable
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.commands.runs import Verbose, see_through, show_started
from vk_cli.layout import table
from vk_cli.options import Policy
from vk_cli.output import AsJson, TaskId, show
from vk_schemas import Refusal

Message = Annotated[str, typer.Option("--message", "-m", help="What to tell the agent.")]
Attempt = Annotated[str | None, typer.Option("--attempt", help="Default: the latest.")]
Source = Annotated[str | None, typer.Option("--source-attempt", help="Default: the latest.")]


def continue_(
    task_id: TaskId,
    message: Annotated[str | None, typer.Option("--message", "-m", help="What to tell the agent.")] = None,
    comment: Annotated[
        list[str] | None,
        typer.Option("--comment", "-c", metavar="PATH:LINE:TEXT", help="A review comment. Repeatable."),
    ] = None,
    agent: Annotated[str | None, typer.Option("--agent", "-a", help="Hand the task to this profile.")] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Send the agent a message, review comments or its failed checks, or hand over. It then runs as `vk run` does."""
    see_through(call("continue_task", id=task_id, message=message, comments=comment, agent=agent), verbose, as_json)


def verify(
    task_id: TaskId,
    add: Annotated[list[str] | None, typer.Option(help="A shell line to add to the task's checks. Repeatable.")] = None,
    remove: Annotated[list[str] | None, typer.Option(help="One to take off them. Repeatable.")] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Run a task's checks on its worktree as it stands, your own edits included."""
    see_through(call("verify_task", id=task_id, add=add, remove=remove), verbose, as_json, "Verifying")


def _control(action: str, task_id: str, as_json: bool, **arguments: object) -> None:
    done = call("control_agent_conversation", id=task_id, action=action, **arguments)
    if "agent" in done:
        show_started(done, as_json)
    else:
        show(done, done["note"], as_json)


def _take_up(action: str) -> Callable[..., None]:
    def command(
        task_id: TaskId, message: Message, source: Source = None, commit_policy: Policy = None, as_json: AsJson = False
    ) -> None:
        _control(action, task_id, as_json, message=message, sourceAttemptId=source, commitPolicy=commit_policy)

    return command


def agent_fork(
    task_id: TaskId,
    message: Message,
    source: Source = None,
    fork_turn: Annotated[str | None, typer.Option(help="The last turn to keep. Default: all of them.")] = None,
    commit_policy: Policy = None,
    as_json: AsJson = False,
) -> None:
    """Carry on in a copy of the agent's conversation."""
    chosen = {"sourceAttemptId": source, "forkTurnId": fork_turn, "commitPolicy": commit_policy}
    _control("fork", task_id, as_json, message=message, **chosen)


def agent_steer(task_id: TaskId, message: Message, attempt: Attempt = None, as_json: AsJson = False) -> None:
    """Add a message to the turn in progress."""
    _control("steer", task_id, as_json, message=message, attemptId=attempt)


def _order(action: str) -> Callable[..., None]:
    def command(task_id: TaskId, attempt: Attempt = None, as_json: AsJson = False) -> None:
        _control(action, task_id, as_json, attemptId=attempt)

    return command


def agents_pending(as_json: AsJson = False) -> None:
    """List the OpenClaw runs that have yet to complete."""
    found = call("list_pending_completions")
    rows = [(run["taskId"], run["attemptId"], run["agent"], run["manifestDigest"]) for run in found]
    show(found, table(rows, "TASK", "ATTEMPT", "AGENT", "MANIFEST") if rows else "No run is waiting for that.", as_json)


def agents_status(task_id: TaskId, as_json: AsJson = False) -> None:
    """Say whether an agent is running on a task."""
    last = call("get_task", id=task_id).get("attempt")
    run = call("get_run", id=task_id) if last else {}
    text = f"{run['agent']} ({run['attemptId']}): {run['status']}" if run else "No agent has run on this task."
    show({"running": bool(run and not run["ended"]), **run}, text, as_json)


def agents_complete(
    task_id: TaskId,
    attempt_id: Annotated[str, typer.Option()],
    manifest_digest: Annotated[str, typer.Option(help="From the agent's prompt, or `vk agents:pending`.")],
    success: Annotated[bool, typer.Option("--success", "-s")] = False,
    failure: Annotated[bool, typer.Option("--failure", "--failed", "-f")] = False,
    summary: Annotated[str | None, typer.Option("--summary", "-m", help="What was done, or what went wrong.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say that an OpenClaw run's agent has finished."""
    if success == failure:
        raise Refusal("Give either --success or --failure.")
    attempt = {"id": task_id, "attemptId": attempt_id, "manifestDigest": manifest_digest}
    done = call("complete_agent_attempt", **attempt, success=success, summary=summary)
    show(done, f"Recorded. See how the run ends with `vk logs {done['taskId']} --follow`.", as_json)


def _described(command: Callable[..., None], about: str) -> Callable[..., None]:
    command.__doc__ = about
    return command


agent_resume = _described(_take_up("resume"), "Take the agent's own conversation up again, in a new attempt.")
agent_follow_up = _described(_take_up("follow-up"), "Say more in the agent's own conversation, in a new attempt.")
agent_interrupt = _described(_order("interrupt"), "End the turn in progress. The conversation can go on later.")
agent_compact = _described(_order("compact"), "Have the agent shorten its conversation.")
agent_archive = _described(_order("archive"), "Have the agent put its conversation away.")
agent_close = _described(_order("close"), "End a conversation for good, and its run if it has one.")
