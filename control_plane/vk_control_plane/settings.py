"""The operator's settings."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from vk_control_plane.operations.arguments import Arguments, Document, Name, PathText, names, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal
from vk_schemas.text import one_line


def _absolute(path: str) -> str:
    if not os.path.isabs(path):
        raise ValueError("it must be an absolute path")
    return path


class Settings(Arguments):
    expiry: Annotated[float, Field(ge=0, le=10**8)] = Field(0, alias="approvals.expirySeconds")
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = Field("auto", alias="sandbox.backend")
    hide: Annotated[list[Annotated[PathText, AfterValidator(_absolute)]], Field(max_length=200)] = Field(
        [], alias="sandbox.hide"
    )


def get(tx: Tx, key: str) -> Any:
    if key not in names(Settings):
        raise Refusal(f"Unknown setting `{one_line(key)}`. Choose one of {', '.join(names(Settings))}.")
    value = documents.get(tx, tables.settings, key)
    return Settings().model_dump(by_alias=True)[key] if value is None else value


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
        for key, value in args.values.items():
            documents.put(tx, tables.settings, key, value)
        journal.record(tx, "config.changed", args.values)

    await call.write(write)
    return Reply(args.values)
