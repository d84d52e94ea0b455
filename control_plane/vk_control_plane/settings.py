"""The operator's settings."""

import json
import os
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from sqlalchemy import Text, cast, select

from vk_control_plane.operations.arguments import Arguments, Document, Name, PathText, names, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Prepared, Tx
from vk_schemas import Refusal
from vk_schemas.text import one_line


def _absolute(path: str) -> str:
    if not os.path.isabs(path):
        raise ValueError("it must be an absolute path")
    return path


Ceremony = Literal["off", "warn", "block"]


class Settings(Arguments):
    expiry: Annotated[float, Field(ge=0, le=10**8)] = Field(0, alias="approvals.expirySeconds")
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = Field("auto", alias="sandbox.backend")
    hide: Annotated[list[Annotated[PathText, AfterValidator(_absolute)]], Field(max_length=200)] = Field(
        [], alias="sandbox.hide"
    )
    first_status: Name = Field("todo", alias="board.defaultStatus")
    offline_seconds: Annotated[float, Field(gt=0, le=10**8)] = Field(300, alias="agents.offlineSeconds")
    muted: Annotated[list[Name], Field(max_length=200)] = Field([], alias="notifications.muted")

    squad_chat: bool = Field(False, alias="enforcement.squadChat")
    review_gate: bool = Field(False, alias="enforcement.reviewGate")
    closing_comments: bool = Field(False, alias="enforcement.closingComments")
    auto_telemetry: bool = Field(False, alias="enforcement.autoTelemetry")
    auto_time_tracking: bool = Field(False, alias="enforcement.autoTimeTracking")
    orchestrator_delegation: bool = Field(False, alias="enforcement.orchestratorDelegation")
    orchestrator: Annotated[str, Field(max_length=50)] = Field("", alias="enforcement.orchestratorAgent")
    design_review: Ceremony = Field("off", alias="enforcement.ceremonyDesignReview")
    retrospective: Ceremony = Field("off", alias="enforcement.ceremonyFailureRetrospective")

    subtask_gate: bool = Field(False, alias="hooks.subtask-gate")
    assignee_required: bool = Field(False, alias="hooks.assignee-required")
    blocked_reason: bool = Field(False, alias="hooks.blocked-reason")
    done_checklist: bool = Field(False, alias="hooks.done-checklist")
    auto_archive: bool = Field(False, alias="hooks.auto-archive")
    time_tracking: bool = Field(False, alias="hooks.time-tracking")
    notification: bool = Field(False, alias="hooks.notification")


_STORED = Prepared(select(tables.settings.c.id, cast(tables.settings.c.document, Text)))


def current(tx: Tx) -> Settings:
    return _parsed(tuple(tx.send(_STORED, {})))


@lru_cache(1)
def _parsed(rows: tuple[tuple[str, str], ...]) -> Settings:
    return Settings.model_validate({key: json.loads(value) for key, value in rows})


def get(tx: Tx, key: str) -> Any:
    if key not in names(Settings):
        raise Refusal(f"Unknown setting `{one_line(key)}`. Choose one of {', '.join(names(Settings))}.")
    return current(tx).model_dump(by_alias=True)[key]


class GetConfig(Arguments):
    key: Name | None = Field(None, description="Default: all of them")


@operation("admin", Role.OPERATOR, "read")
async def get_config(call: Call, args: GetConfig) -> Reply:
    """Read settings."""
    keys = names(Settings) if args.key is None else [args.key]
    return Reply(await call.read(lambda tx: {key: get(tx, key) for key in keys}))


class SetConfig(Arguments):
    values: Document = Field(description="New values, by key")


@operation("admin", Role.OPERATOR, "idempotent")
async def set_config(call: Call, args: SetConfig) -> Reply:
    """Change settings. Runs in progress keep the sandbox that they started with."""
    parse(Settings, "the settings", args.values)

    def write(tx: Tx) -> None:
        columns = [row.id for row in tx.all(select(tables.items.c.id).where(tables.items.c.list == "columns"))]
        if args.values.get("board.defaultStatus", "todo") not in columns:
            raise Refusal(f"`board.defaultStatus` must be one of the board's columns: {', '.join(columns)}.")
        for key, value in args.values.items():
            documents.put(tx, tables.settings, key, value)
        journal.record(tx, "config.changed", args.values)

    await call.write(write)
    return Reply(args.values)
