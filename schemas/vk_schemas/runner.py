"""What the daemon and a runner say to each other.

A runner can outlive an upgrade. A change to these shapes, or to the spool's, needs a new `PROTOCOL`, and the
daemon must go on understanding the old one.
"""

from typing import Literal, NotRequired, TypedDict

from vk_schemas.sandbox import Confinement
from vk_schemas.values import Json

PROTOCOL = 2  # 1 has no key, no bridge, and so nothing `held`

Ending = Literal["complete", "failed", "interrupted"]
ActionKind = Literal["shell", "verify", "read", "edit", "network", "tool", "catalog", "question"]


class Relay(TypedDict):
    """How an agent starts `veritas-run` on stdio."""

    command: list[str]
    env: dict[str, str]
    tools: list[str]  # the names that it lists


class Held(TypedDict):
    """What the daemon needs for a run and may not store. The runner keeps it in memory, and only hands it back."""

    env: dict[str, str]  # the client's, for tool servers and credentials
    secrets: list[str]  # the agent's own, to mask in what it sends through the bridge


class Launch(TypedDict):
    """Reaches the runner on its standard input, because it holds the agent's login."""

    attemptId: str
    taskId: str
    home: str
    provider: str
    command: list[str]
    model: str | None
    settings: Json  # the endpoint settings of the user's own installation
    env: dict[str, str]  # for the agent, set-up and verification
    agentEnv: dict[str, str]  # for the agent alone
    logins: dict[str, str]  # path in the agent's home: the user's file
    autoloads: dict[str, str]  # see agents.toml
    passed: list[str]  # the variables that the profile asked for
    copied: list[str]  # the user's untracked files in the worktree
    sandbox: Confinement | None  # round the agent, set-up and verification
    relay: Relay
    held: Held
    restricted: list[ActionKind]  # what a rule restricts, and the agent must therefore ask about
    prompt: str
    setup: str | None
    verify: list[str]


class Action(TypedDict):
    """Something an agent wants to do, in the same terms whatever its protocol."""

    kind: ActionKind
    tool: str
    summary: str  # the real command, paths or address; never the model's description of them
    paths: list[str]  # absolute, with symbolic links resolved
    input: Json
    readOnly: NotRequired[bool]  # of a catalog tool


def verify_action(line: str) -> Action:
    return {"kind": "verify", "tool": "verify", "summary": line, "paths": [], "input": {}}


class Permission(TypedDict):
    action: Action  # redacted
    actionHash: str  # of the exact action
    subjectHash: str  # of what a standing grant would cover


class Decision(TypedDict):
    outcome: Literal["approved", "rejected", "cancelled"]
    note: NotRequired[str]
    rule: NotRequired[str]  # present if the policy decided alone


class Question(TypedDict):
    """Asked again after every reconnection until it is answered, so answering must be safe to repeat."""

    id: str
    permission: NotRequired[Permission]
    snapshot: NotRequired[int]  # the turn that has ended


class Report(TypedDict):
    """The runner's only message. It also means that the spool may have grown."""

    protocol: int
    attemptId: str
    open: list[str]  # every unanswered question
    questions: list[Question]  # those not yet sent on this connection
    held: NotRequired[Held]  # in a connection's first


class Check(TypedDict):
    command: str
    passed: bool
    exitCode: int | None
    output: str


class Outcome(TypedDict):
    status: Ending
    reason: str | None
    summary: str
    gaveUp: bool  # the agent's last act was a rejected request
    snapshot: str | None  # the commit that was verified
    verification: list[Check]
