"""What the operator defines: tool servers, credentials and guard rules."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from vk_schemas import limits
from vk_schemas.envelope import Record
from vk_schemas.values import Json, fingerprint

Ruling = Literal["allow", "approval", "deny"]
Slug = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]*$", max_length=80)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=limits.COMMAND_CHARS)]
Glob = Annotated[Text, Field(min_length=1)]
Globs = Annotated[list[Glob], Field(max_length=limits.SERVER_TOOLS)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=limits.LABEL_CHARS)]

LOOPBACK = ("127.0.0.1", "localhost", "::1")

# In a transport's text: {worktree}, {credential:ID} or {env:VARIABLE}.
PLACEHOLDER = re.compile(r"\{(?:worktree|(credential|env):([\w.-]+))\}")
_NAME_CHARS = 64 - len("mcp__veritas-run__")  # models take 64, and clients put that in front
_PORTABLE = re.compile(r"[A-Za-z0-9_-]+")


def qualified_name(server_id: str, tool: str) -> str:
    """`SERVER__TOOL`. One that must be altered, or could be another pair's, ends with a hash of the real names."""
    name = f"{server_id}__{tool}"
    unambiguous = name.index("__") == len(server_id) and not re.search(r"_[0-9a-f]{8}\Z", name)
    if unambiguous and len(name) <= _NAME_CHARS and _PORTABLE.fullmatch(name):
        return name
    portable = "_".join(_PORTABLE.findall(f"{server_id[:16]}__{tool}"))
    return f"{portable[: _NAME_CHARS - 9]}_{fingerprint([server_id, tool])[:8]}"


class Definition(Record):
    model_config = ConfigDict(extra="forbid", strict=True)

    @classmethod
    def stored(cls, document: Json) -> Self:
        """From a stored record, or a copy of one that `vk` printed, less the fields that Veritas adds."""
        return cls.model_validate(without_additions(document))

    def as_json(self) -> Json:
        return self.model_dump(by_alias=True, exclude_none=True)


def without_additions(document: Json) -> Json:
    return {key: value for key, value in document.items() if key not in ("digest", "createdAt", "updatedAt", "state")}


class Target(Record):
    kind: Literal["environment", "argument", "url", "http-header"]
    name: str


class Stdio(Definition):
    kind: Literal["stdio"]
    command: Glob
    args: Annotated[list[Text], Field(max_length=200)] = []
    cwd: Glob | None = None
    environment: dict[Variable, Text] = {}
    environment_keys: list[Variable] = []  # passed on from the client
    credential_references: list[Slug] = []

    def templates(self) -> Iterator[tuple[Target, str]]:
        yield from ((Target(kind="environment", name=name), text) for name, text in self.environment.items())
        yield from ((Target(kind="argument", name=str(index)), text) for index, text in enumerate(self.args))


class Header(Definition):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=limits.LABEL_CHARS)]
    value: Text | None = None
    environment_key: Variable | None = None

    @property
    def template(self) -> str:
        return f"{{env:{self.environment_key}}}" if self.environment_key else self.value or ""


class Http(Definition):
    kind: Literal["http"]
    url: Glob
    headers: Annotated[list[Header], Field(max_length=200)] = []
    credential_references: list[Slug] = []

    def templates(self) -> Iterator[tuple[Target, str]]:
        yield Target(kind="url", name="url"), self.url
        yield from ((Target(kind="http-header", name=header.name), header.template) for header in self.headers)


class ToolServer(Definition):
    schema_version: Literal["tool-server-definition/v1"] = "tool-server-definition/v1"
    id: Slug
    version: Text | None = None  # if set, the server must report it
    display_name: Text | None = None
    description: Text | None = None
    enabled: bool = True
    transport: Annotated[Stdio | Http, Field(discriminator="kind")]
    requirement: Literal["required", "optional"] = "required"
    startup_timeout_ms: Annotated[int, Field(ge=100, le=120_000)] = 30_000
    tool_timeout_ms: Annotated[int, Field(ge=100, le=3_600_000)] = 300_000
    allowed_tools: Globs = []
    denied_tools: Globs = []
    approval_required_tools: Globs = []
    approval_mode: Literal["never", "always"] = "never"
    only_tools: Globs | None = None  # if any are listed, the rest are denied. Default: those allowed, or asked about
    keep_session: bool = False  # although it holds a credential
    discover_with_credentials: bool = False

    def placeholders(self, kind: str) -> list[tuple[str, Target]]:
        """The credentials, or the client's variables, that it uses, and where each goes."""
        found = ((match, target) for target, text in self.transport.templates() for match in PLACEHOLDER.finditer(text))
        return [(match[2], target) for match, target in found if match[1] == kind]

    @property
    def credential_ids(self) -> list[str]:
        return sorted({name for name, _ in self.placeholders("credential")})

    @property
    def variables(self) -> list[str]:
        passed = self.transport.environment_keys if isinstance(self.transport, Stdio) else []
        return sorted({*passed, *(name for name, _ in self.placeholders("env"))})


class Source(Definition):
    kind: Literal["environment", "file", "command", "keyring", "oauth"]
    reference: Glob  # a variable, a path, a shell line, a keyring entry or a server's URL
    key: list[str | int] | None = None  # where the value is inside a JSON or TOML file


class Scope(Definition):
    tools: Globs = []  # SERVER/TOOL; empty for every tool of the servers that name it


class LeaseTerms(Definition):
    ttl_seconds: Annotated[int, Field(ge=1, le=30 * 86400)] = 3600
    max_uses: Annotated[int, Field(ge=1, le=10**9)] = 10_000
    renewable: bool = True


class Credential(Definition):
    schema_version: Literal["credential-definition/v1"] = "credential-definition/v1"
    id: Slug
    enabled: bool = True
    source: Source
    scope: Scope = Scope()
    lease: LeaseTerms = LeaseTerms()
    approval: Literal["required", "not-required"] = "not-required"


class Rule(Definition):
    """It applies when every condition that is set holds."""

    id: Glob
    decision: Ruling
    tool: Glob = "*"
    arguments: Annotated[dict[Glob, Text], Field(max_length=20)] = {}
    read_only: bool | None = None  # only catalog tools that are, or are not, marked so
    agent: Glob | None = None
    project: Glob | None = None
    role: Glob | None = None
    reason: Text | None = None
