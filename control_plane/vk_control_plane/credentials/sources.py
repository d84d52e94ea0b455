"""Reads a credential's value from its source. No error quotes what the source held or printed."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import anyio

from vk_control_plane.credentials import oauth
from vk_providers import files, processes
from vk_providers.home import Home
from vk_schemas import KEYRING_SERVICE, Refusal, limits
from vk_schemas.tools import Credential, Source

# In a process of its own, because the keyring is found through the client's environment.
_FROM_KEYRING = "import keyring, sys; sys.stdout.write(keyring.get_password(*sys.argv[1:]))"


def problem(credential: Credential, client: Mapping[str, str]) -> str | None:
    """Why it could not be read now, as far as can be told without running anything."""
    source = credential.source
    if not credential.enabled:
        return f"The credential {credential.id} is disabled."
    if source.kind == "environment" and not client.get(source.reference):
        return (
            f"The credential {credential.id} needs {source.reference}. Set that where `vk` or the MCP client is "
            "started, or give the credential a source that needs no client: a file, a command or the keyring."
        )
    if source.kind == "file" and not os.path.isfile(source.reference):
        return f"The credential {credential.id} is read from {source.reference}, which is not a file."
    return None


async def read(credential: Credential, client: Mapping[str, str], home: Home) -> str:
    if why := problem(credential, client):
        raise Refusal(why)
    try:
        value = (await _read(credential.source, client, home)).strip()
        if not value or "\0" in value or len(value) > limits.SECRET_BYTES:
            raise Refusal(f"Its value is empty, is not UTF-8 text, or is over {limits.SECRET_BYTES} characters.")
    except Refusal as why:
        raise Refusal(f"The credential {credential.id} could not be read. {why}") from None
    return value


async def _read(source: Source, client: Mapping[str, str], home: Home) -> str:
    match source.kind:
        case "environment":
            return client[source.reference]
        case "file" if source.key:
            return await anyio.to_thread.run_sync(files.text_at, Path(source.reference), source.key)
        case "file":
            return await anyio.to_thread.run_sync(files.read_text, Path(source.reference))
        case "command":
            return await _output(["/bin/sh", "-c", source.reference], client, "Its command", "Run it to see why.")
        case "keyring":
            argv = [sys.executable, "-P", "-c", _FROM_KEYRING, KEYRING_SERVICE, source.reference]
            return await _output(argv, client, "Reading the keyring", "Unlock it, or add the credential again.")
        case "oauth":
            return await oauth.access_token(home, source.reference)


async def _output(argv: list[str], client: Mapping[str, str], what: str, fix: str) -> str:
    finished = await processes.run(
        argv, cwd=users_directory(client), env=client, timeout=limits.CREDENTIAL_SECONDS, limit=4 * limits.SECRET_BYTES
    )
    if finished.code != 0:
        how = "did not finish" if finished.code is None else processes.describe_exit(finished.code)
        raise Refusal(f"{what} {how}. {fix}")
    return finished.stdout.decode("utf-8-sig", errors="replace")


def users_directory(client: Mapping[str, str]) -> Path:
    """Somewhere to start a program that is outside every worktree."""
    return Path(home if os.path.isdir(home := client.get("HOME", "")) else "/")
