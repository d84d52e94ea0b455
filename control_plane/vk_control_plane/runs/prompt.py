"""The envelope in words: what the agent is told. Pure."""

from vk_schemas.envelope import TaskEnvelope
from vk_schemas.values import Json

_COMMIT_RULES = {
    "allowed": "Veritas commits your work when you finish.",
    "required": "Veritas commits your work when you finish, and the run fails if you have changed nothing.",
    "forbidden": "Nothing from this run will be committed.",
}


def render(envelope: TaskEnvelope) -> str:
    subject, workspace = envelope.subject, envelope.workspace
    sections = [
        f"# Task: {subject.title}",
        subject.objective,
        "## How this run works",
        f"- Work only in {workspace.worktree_path}, a git worktree of its own, based on {workspace.base_branch}.\n"
        f"- Treat the git directory and `.git` as read-only: do not commit, stash, switch branches or push. "
        f"{_COMMIT_RULES[envelope.commit_policy]}\n"
        "- A person may be asked to approve what you do. If they reject something, do not try to get round it.\n"
        "- Nobody is watching. If you cannot go on without an answer, use the veritas-run tool ask_person, and if "
        "you cannot finish, report_blocker.\n"
        "- Finish with a short summary of what you changed, or of what stopped you.",
    ]
    if workspace.conflicts:
        sections += [
            "## Merge conflicts",
            "A merge is in progress. Edit these files to resolve their conflict markers:",
        ]
        sections.append("\n".join(f"- {name}" for name in workspace.conflicts))
    if envelope.verification_gates:
        sections += ["## Verification", "When you finish, each of these is run in the worktree and must pass:"]
        sections += [f"```sh\n{gate.command}\n```" for gate in envelope.verification_gates]
    if subject.background:
        sections += ["## The previous attempt", subject.background]
    for name, text in subject.instructions.items():
        sections += [f"## The repository's {name}", text]
    return "\n\n".join(filter(None, sections))


def recap(status: str, reason: str | None, result: Json) -> str:
    """How an attempt ended, for the one that follows it in the same worktree."""
    parts = [f"It ended as {status}. {reason or ''}".strip()]
    if result["summary"]:
        parts.append(f"Its summary:\n{result['summary']}")
    parts += [f"Output of `{c['command']}`:\n{c['output']}" for c in result["verification"] if not c["passed"]]
    return "\n\n".join(parts)
