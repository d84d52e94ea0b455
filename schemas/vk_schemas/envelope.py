"""What a run was asked to do and how it was started. Both are stored, sealed, before the agent starts."""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from vk_schemas.values import Json, seal

CommitPolicy = Literal["forbidden", "allowed", "required"]


class Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True)

    def sealed(self) -> Json:
        """The record as JSON, with the digest of everything else in it."""
        return seal(self.model_dump(by_alias=True, exclude_none=True))


class Subject(Record):
    id: str
    title: str
    objective: str
    background: str | None = None  # what has happened that the agent has not been told
    instructions: dict[str, str]  # the repository's own, by file name
    acceptance_criteria: list[str] = []  # its subtasks and verification steps
    memory: list[str] = []  # its most important observations
    checkpoint: Json | None = None
    files: list[str] = []  # the names of its attachments


class Workspace(Record):
    repo: str
    branch: str
    base_branch: str
    base_commit: str
    head_commit: str
    worktree_path: str
    conflicts: list[str]  # the files of a merge that the user began and left for the agent


class VerificationGate(Record):
    command: str
    set_by: str


class AttachedFile(Record):
    name: str
    mime_type: str
    digest: str


class TaskEnvelope(Record):
    schema_version: Literal["task-envelope/v1"] = "task-envelope/v1"
    attempt_id: str
    created_at: str
    subject: Subject
    workspace: Workspace
    commit_policy: CommitPolicy
    verification_gates: list[VerificationGate]
    message: str | None = None  # what this attempt was asked, beyond the task
    attachments: list[AttachedFile] = []


class LaunchManifest(Record):
    schema_version: Literal["run-launch-manifest/v1"] = "run-launch-manifest/v1"
    attempt_id: str
    task_envelope_digest: str
    prompt_digest: str
    agent: str
    provider: str
    command: list[str]
    model: str | None
    sandbox: str  # the preset
    sandbox_backend: str | None = None
    setup: str | None
    client_directory: str
    path: str
    environment_keys: list[str]  # names only
    shared_logins: list[str]
    role: str | None
    tool_catalog_digest: str
    provider_runtime_manifest_digest: str
    credential_plan: Json
    veritas_version: str
