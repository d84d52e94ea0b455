"""The three identities: the operator, an assistant, and a run."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from sqlalchemy import select

from vk_control_plane.store.database import Store
from vk_control_plane.store.tables import attempts
from vk_providers.home import Home, write_private
from vk_schemas import Refusal
from vk_schemas.values import fingerprint


class Role(IntEnum):
    """Each role may do all that a lower one may."""

    RUN = 1
    AGENT = 2
    OPERATOR = 3


@dataclass(frozen=True)
class Caller:
    role: Role
    cwd: str  # where the client was started
    env: Mapping[str, str]  # the client's, held in memory only: a launch takes its PATH and login from here
    task_id: str | None = None  # the only task that a run may see

    @property
    def actor(self) -> str:
        return self.role.name.lower()

    @cached_property
    def repo(self) -> str | None:
        return enclosing_repository(Path(self.cwd))


def enclosing_repository(path: Path) -> str | None:
    for directory in (path, *path.parents):
        if (directory / ".git").is_file() or (directory / ".git/HEAD").is_file():
            return str(directory)
    return None


def load_tokens(home: Home) -> dict[Role, str]:
    """The operator's and the assistants' tokens, made on first use."""
    paths = {role: home.token(role.name.lower()) for role in (Role.OPERATOR, Role.AGENT)}
    for path in paths.values():
        if not path.exists() or not path.read_bytes().strip():
            write_private(path, secrets.token_urlsafe(32).encode())
    return {role: path.read_text().strip() for role, path in paths.items()}


def new_run_handle() -> tuple[str, str]:
    """A handle for the agent, and the hash that we keep of it."""
    handle = f"vkbridge_{secrets.token_urlsafe(32)}"
    return handle, fingerprint(handle)


async def authenticate(
    store: Store, tokens: Mapping[Role, str], token: str, cwd: str, env: Mapping[str, str]
) -> Caller:
    for role, expected in tokens.items():
        if hmac.compare_digest(fingerprint(token), fingerprint(expected)):
            return Caller(role, cwd, env)
    live = select(attempts.c.task_id).where(attempts.c.handle_hash == fingerprint(token), attempts.c.ended.is_(None))
    if run := await store.read(lambda tx: tx.first(live)):
        return Caller(Role.RUN, cwd, {}, run.task_id)
    raise Refusal("The token is not valid. A run's handle ends with its run; other clients read theirs from VK_HOME.")
