"""A board on its way in or out: one JSON line for each record, `{"part": ..., "value": ...}`.

The shapes are Veritas Kanban's. They check only the fields that Veritas relies on; any others pass through.
"""

from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, Required

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from vk_schemas import limits
from vk_schemas.envelope import CommitPolicy
from vk_schemas.values import stamp

Priority = Literal["low", "medium", "high", "critical"]
BlockedCategory = Literal["waiting-on-feedback", "technical-snag", "prerequisite", "other"]


def _stamped(text: str) -> str:
    try:
        return stamp(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise ValueError("it must be a time like 2027-01-31T09:00:00Z") from None


Time = Annotated[str, AfterValidator(_stamped)]
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}$")]  # it names a directory and a branch
Name = Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=limits.COMMAND_CHARS)]


@with_config(ConfigDict(strict=True, extra="ignore"))
class _Shape(TypedDict, total=False):
    pass


class _Entry(_Shape, total=False):
    """Of any list inside a task."""

    id: str
    title: str
    description: str
    content: str
    completed: bool
    checked: bool
    acceptanceCriteria: list[str]
    criteriaChecked: list[bool]
    kind: str


class _Reaction(_Shape, total=False):
    reaction: str


class _Note(_Shape, total=False):
    id: Required[Name]
    author: str
    agent: str
    timestamp: Time
    createdAt: Time
    revision: int
    score: float
    reactions: list[_Reaction]


class _Comment(_Note):
    text: str


class _Observation(_Note):
    content: str


_Sender = TypedDict("_Sender", {"from": str}, total=False)


class _Message(_Note, _Sender):
    message: str


class _TimeEntry(_Shape, total=False):
    id: Required[str]
    startTime: Required[Time]
    endTime: Time
    duration: float
    description: str


class _Tracking(_Shape, total=False):
    entries: list[_TimeEntry]
    totalSeconds: float
    isRunning: bool


class _Trace(_Shape, total=False):
    parentId: str
    requirementIds: list[str]
    riskIds: list[str]
    riskDisposition: dict[str, str]
    humanGates: list[str]
    stopConditions: list[str]
    stopConditionResolved: dict[str, bool]


class _Texts(_Shape, total=False):
    """Of any small object inside a task."""

    id: str
    agent: str
    status: str
    repo: str
    baseBranch: Name
    category: str
    note: str
    result: str
    commitPolicy: CommitPolicy
    timestamp: Time
    step: int
    resumeCount: int


class _Claim(_Shape):
    agent: str
    expires: Time
    leaseSeconds: Annotated[float, Field(gt=0, le=10**8)]


class _Attachment(_Shape, total=False):
    id: Required[Id]
    originalName: str
    filename: str


class _Links(_Shape, total=False):
    depends_on: list[str]
    blocks: list[str]


class Task(_Shape, total=False):
    id: Required[Id]
    title: Required[str]
    description: Annotated[str, Field(max_length=limits.DESCRIPTION_CHARS)]
    type: Name
    status: Name
    priority: Priority
    project: str
    sprint: str
    shelf: Literal["backlog", "archived", "deleted"]
    created: Time
    updated: Time
    revision: Annotated[int, Field(ge=0, lt=2**31)]
    createdBy: str
    updatedBy: str
    executionPolicy: _Texts
    git: _Texts
    repoPath: str  # in an export, where `git.repo` is only a name
    verify: list[Name]
    agent: str
    agents: list[str]
    subscribers: list[str]
    attempt: _Texts
    attempts: list[_Texts]
    automation: _Texts
    blockedReason: _Texts
    checkpoint: _Texts
    claim: _Claim
    blockedBy: list[str]
    dependencies: _Links
    traceability: _Trace
    timeTracking: _Tracking
    comments: list[_Comment]
    observations: list[_Observation]
    subtasks: list[_Entry]
    verificationSteps: list[_Entry]
    deliverables: list[_Entry]
    reviewComments: list[_Entry]
    ceremonies: list[_Entry]
    attachments: list[_Attachment]


class _Item(_Shape, total=False):
    id: Required[Name]
    label: Required[str]
    order: int
    formerLabels: list[str]
    created: Time
    updated: Time


class _Outline(_Shape, total=False):
    taskDefaults: dict[str, Any]


class _Template(_Item, _Outline, total=False):
    blueprint: list[_Outline]


class _Notification(_Shape, total=False):
    id: Required[Name]
    content: Required[str]
    createdAt: Required[Time]
    targetAgent: str
    dedupeKey: str
    delivered: bool


class _File(_Shape):
    taskId: Id
    id: Id
    data: str  # base64


PARTS: dict[str, Any] = {
    **dict.fromkeys(("columns", "task-types", "projects", "sprints"), _Item),
    "templates": _Template,
    "tasks": Task,
    "files": _File,
    "notifications": _Notification,
    "chat": _Message,
    "broadcasts": _Message,
}


@cache
def checker(part: str) -> TypeAdapter[Any]:
    return TypeAdapter(PARTS[part])
