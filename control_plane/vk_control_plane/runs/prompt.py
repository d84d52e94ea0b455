"""The envelope in words: what the agent is told. Pure."""

from vk_control_plane.profiles import runtime as capabilities
from vk_schemas.envelope import TaskEnvelope
from vk_schemas.values import Json, compact

_COMMIT_RULES = {
    "allowed": "Veritas commits your work when you finish.",
    "required": "Veritas commits your work when you finish, and the run fails if you have changed nothing.",
    "forbidden": "Nothing from this run will be committed.",
}
_WITH_BRIDGE = (
    "If you cannot go on without an answer, use the veritas-run tool ask_person, and if you cannot finish, "
    "report_blocker."
)


def render(envelope: TaskEnvelope, runtime: Json, known: TaskEnvelope | None = None) -> str:
    """`known` is what the conversation that goes on was last told, which is not said again."""
    sections = _standing(envelope, runtime)
    if known:  # the heading also keeps an agent from taking a message that starts with `/` for a command
        told = _standing(known, runtime)
        sections = ["# Follow-up", *(section for section in sections if section not in told)]
        if known.workspace.base_commit != envelope.workspace.base_commit:
            sections.append(f"The worktree has taken in {envelope.workspace.base_branch}, so files may have changed.")
    if envelope.workspace.conflicts:
        listed = "\n".join(f"- {name}" for name in envelope.workspace.conflicts)
        sections += [
            "## Merge conflicts",
            "A merge is in progress, and what you leave in these files is its outcome. Say what you chose for any that "
            f"is binary, or was deleted on one side. Edit the others to resolve their conflict markers:\n\n{listed}",
        ]
    if envelope.subject.background:
        sections += ["## What has happened so far", envelope.subject.background]
    if not capabilities.lacks(runtime, "run.callback"):
        ids = f"--attempt-id {envelope.attempt_id} --manifest-digest {runtime['digest']}"
        line = f"vk agents:complete {envelope.subject.id} --success {ids} --summary TEXT"
        sections += ["## Reporting back", f"If you can run commands, end with `{line}`, or with --failure."]
    if envelope.message:
        sections += ["## What to do now"] * (len(sections) > 1) + [envelope.message]
    return "\n\n".join(sections)


def _standing(envelope: TaskEnvelope, runtime: Json) -> list[str]:
    subject, workspace = envelope.subject, envelope.workspace
    sections = [
        f"# Task: {subject.title}\n\n{subject.objective}".removesuffix("\n\n"),
        "## How this run works\n\n"
        f"- Work only in {workspace.worktree_path}, a git worktree of its own, based on {workspace.base_branch}.\n"
        f"- Treat the git directory and `.git` as read-only: do not commit, stash, switch branches or push. "
        f"{_COMMIT_RULES[envelope.commit_policy]}\n"
        "- A person may be asked to approve what you do. If they reject something, do not try to get round it.\n"
        f"- Nobody may be watching. {'' if capabilities.lacks(runtime, 'tool.mcp') else _WITH_BRIDGE}\n"
        "- Finish with a short summary of what you changed, or of what stopped you.",
    ]
    for heading, entries in (("What it must achieve", subject.acceptance_criteria), ("Observations", subject.memory)):
        if entries:
            sections.append("\n".join([f"## {heading}\n", *(f"- {entry}" for entry in entries)]))
    if subject.checkpoint:
        sections.append(
            f"## Checkpoint\n\nGo on from this state, which was saved earlier:\n\n{compact(subject.checkpoint)}"
        )
    if subject.files and not capabilities.lacks(runtime, "tool.mcp"):
        sections.append(
            f"## Attachments\n\nThe veritas-run tool get_attachment reads these: {', '.join(subject.files)}"
        )
    if gates := [f"```sh\n{gate.command}\n```" for gate in envelope.verification_gates]:
        about = "When you finish, each of these is run in the worktree and must pass:"
        sections.append("\n\n".join(["## Verification", about, *gates]))
    return sections + [f"## The repository's {name}\n\n{text}" for name, text in subject.instructions.items()]
