"""What the daemon and a runner say to each other.

A runner can outlive an upgrade. A change to these shapes, or to the spool's, needs a new `PROTOCOL`, and the
daemon must go on understanding the old one.
"""

from typing import Literal, NotRequired, TypedDict

from vk_schemas.sandbox import Confinement
from vk_schemas.values import Json

PROTOCOL = 3  # 1 has no key, no bridge, and so nothing `held`; 2 takes no `Order`

Ending = Literal["complete", "failed", "interrupted"]
ActionKind = Literal["shell", "verify", "read", "edit", "network", "tool", "catalog", "question"]
Intent = Literal["fresh", "resume", "follow-up", "fork", "compact", "verify"]  # what an attempt is for


class Relay(TypedDict):
    """How an agent starts `veritas-run` on stdio."""

    command: list[str]
    env: dict[str, str]
    tools: list[str]  # the names that it lists


class Held(TypedDict):
    """What the daemon needs for a run and may not store. The runner keeps it in memory, and only hands it back."""

    env: dict[str, str]  # the client's, for tool servers and credentials
    secrets: list[str]  # the agent's own, to mask in what it sends through the bridge


class Attachment(TypedDict):
    name: str
    mimeType: str
    data: str  # base64


class Continuation(TypedDict):
    """A conversation that the agent has saved in its home."""

    id: str
    turnId: str | None  # the last that a fork keeps
    totals: Json  # the usage that it has reported, if its counts run on from one process to the next


class Program(TypedDict):
    """An agent, as its adapter starts it."""

    provider: str
    command: list[str]
    model: str | None
    settings: Json  # the endpoint settings of the user's own installation
    env: dict[str, str]  # for the agent, set-up and verification
    agentEnv: dict[str, str]  # for the agent alone
    homeFiles: dict[str, str | None]  # written in its home before it starts, or removed
    quirks: Json  # see agents.toml
    sandbox: Confinement | None  # round the agent, set-up and verification
    relay: Relay
    restricted: list[ActionKind]  # what a rule restricts, and the agent must therefore ask about
    intent: Intent
    continues: Continuation | None


class Launch(Program):
    """Reaches the runner on its standard input, because it holds the agent's login."""

    attemptId: str
    taskId: str
    home: str
    logins: dict[str, str]  # path in the agent's home: the user's file
    autoloads: dict[str, str]  # see agents.toml
    passed: list[str]  # the variables that the profile asked for
    copied: list[str]  # the user's untracked files in the worktree
    held: Held
    prompt: str
    freshPrompt: str | None  # for a new conversation, should the agent have lost the one that it continues
    attachments: list[Attachment]
    setup: str | None
    verify: list[str]


class Order(TypedDict):
    """Sent again after every reconnection, until the spool's `order.settled` says what came of it."""

    id: str
    action: Literal["steer", "compact", "succeed", "fail"]
    text: str


class Action(TypedDict):
    """Something an agent wants to do, in the same terms whatever its protocol."""

    kind: ActionKind
    tool: str
    summary: str  # the real command, paths or address; never the model's description of them
    paths: list[str]  # absolute, with symbolic links resolved
    input: Json
    readOnly: NotRequired[bool]  # of a catalog tool
    toolCallId: NotRequired[str]  # the call that a request is about; no part of its hash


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
