"""Tool servers from the configuration that an MCP client already has.

A secret in the file stays there: it becomes a credential that is read from that place when it is needed.
"""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from pydantic import Field

from vk_control_plane.credentials import definitions
from vk_control_plane.operations.arguments import Arguments, Name, PathText, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role, enclosing_repository
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import inline, servers
from vk_control_plane.tools.operations import discover_and_accept
from vk_control_plane.workspaces.git import Git
from vk_providers import files
from vk_providers.redaction import is_secret_name
from vk_schemas import Refusal
from vk_schemas.text import clip, one_line
from vk_schemas.tools import Credential, Source, ToolServer
from vk_schemas.values import Json, compact, present

Key = list[str | int]

_SECTIONS = ("mcpServers", "mcp_servers", "servers")
_HERE = ("${workspaceFolder}", ".", "./")
# After these, a directory is the server's own code, which must not be the agent's to change.
_RUNS_IT = re.compile(r"python[\d.]*|node|deno|bun|tsx|ruby|php|npx|uvx|run|-[yC]|--(directory|project|from|prefix)")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def slug(name: str) -> str:
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9._]+", unaccented.lower())).lstrip("._-")[:80]


@dataclass
class _Entry:
    """One server in the file."""

    path: Path
    key: Key
    fields: Json
    client: dict[str, str]
    credentials: dict[str, Credential] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return slug(str(self.key[-1]))

    @property
    def project(self) -> str:
        """Where a client would have started it."""
        return str(
            self.key[1] if self.key[0] == "projects" else enclosing_repository(self.path.parent) or self.path.parent
        )

    def server(self) -> ToolServer:
        if not isinstance(self.fields, dict) or self.fields.get("type") in ("sse", "ws"):
            raise Refusal("Only stdio and Streamable HTTP servers can be used.")
        address = next((name for name in ("url", "httpUrl", "serverUrl") if name in self.fields), None)
        seconds = {name: self._get(name, int | float, None) for name in ("startup_timeout_sec", "tool_timeout_sec")}
        allowed = self._get("enabled_tools", list, []) or self._get("includeTools", list, [])
        definition = present(
            id=self.id,
            enabled=bool(self._get("enabled", bool, True) and not self._get("disabled", bool, False)),
            transport=self._http(address) if address else self._stdio(),
            startupTimeoutMs=seconds["startup_timeout_sec"]
            and min(int(seconds["startup_timeout_sec"] * 1000), 120_000),
            toolTimeoutMs=seconds["tool_timeout_sec"] and min(int(seconds["tool_timeout_sec"] * 1000), 3_600_000),
            deniedTools=[
                t for name in ("disabled_tools", "disabledTools", "excludeTools") for t in self._get(name, list, [])
            ],
            onlyTools=allowed,
        )
        return parse(ToolServer, "it", {**definition, "discoverWithCredentials": bool(self.credentials)})

    def _get(self, name: str, kind: Any, default: Any) -> Any:
        if (value := self.fields.get(name)) is not None and not isinstance(value, kind):
            raise Refusal(f"Its `{name}` is not of the type that MCP clients expect.")
        return default if value is None else value

    def _stdio(self) -> Json:
        if not (command := self._get("command", str, "")):
            raise Refusal("It has neither a `command` nor a `url`.")
        cwd, words = self._get("cwd", str, None), self._get("args", list, [])
        if "envFile" in self.fields:
            raise Refusal("It has an `envFile`. Add it with `vk tool-servers add --credential`.")
        base = os.path.join(self.project, cwd or "")
        labels = [before if str(before).startswith("-") and "=" not in str(before) else "" for before in ["", *words]]
        environment = {name: self._text(name, text, "env", name) for name, text in self._get("env", dict, {}).items()}
        environment |= {name: self._variable(name) for name in self._get("env_vars", list, []) if name in self.client}
        args = [
            "{worktree}"
            if word in _HERE and not cwd and not _RUNS_IT.fullmatch(os.path.basename(str(before)))
            else _anchored(self._text("" if str(word).startswith("-") else str(label), word, "args", index), base)
            for index, (before, label, word) in enumerate(zip([command, *words], labels, words, strict=False))
        ]
        program = _VARIABLE.sub(lambda m: self.client.get(m[1], m[2] or ""), command.replace(_HERE[0], self.project))
        return present(
            kind="stdio",
            command=_anchored(program, base),
            args=args,
            cwd=os.path.normpath(base) if cwd else None,
            environment=environment,
        )

    def _http(self, address: str) -> Json:
        headers = {
            name: self._text(name, text, section, name)
            for section in ("headers", "http_headers")
            for name, text in self._get(section, dict, {}).items()
        }
        headers |= {name: self._credential(v) for name, v in self._get("env_http_headers", dict, {}).items()}
        if bearer := self._get("bearer_token_env_var", str, None):
            headers["Authorization"] = f"Bearer {self._credential(bearer)}"
        return {
            "kind": "http",
            "url": self._text("", self._get(address, str, ""), address),
            "headers": [{"name": name, "value": value} for name, value in headers.items()],
        }

    def _text(self, name: str, value: object, *key: str | int) -> str:
        if isinstance(value, int | float):
            return compact(value)
        if not isinstance(value, str):
            raise Refusal(f"Its `{one_line('.'.join(map(str, key)))}` is not text.")
        if "${input:" in value:
            raise Refusal("It uses an editor's `${input:...}`. Add it with `vk tool-servers add --credential`.")
        value = value.replace(_HERE[0], self.project).replace("${userHome}", self.client.get("HOME", ""))
        literal = _VARIABLE.sub(lambda match: match[2] or "{env:X}", value)
        if inline.is_secret(name, literal) or inline.looks_random(literal):
            if _VARIABLE.search(value):
                raise Refusal("It mixes a secret with a variable. Add it with `vk tool-servers add --credential`.")
            label = "-".join(map(str, key[1:] if key[0] != "args" and len(key) > 1 else key))
            return self._credential(label, Source(kind="file", reference=str(self.path), key=[*self.key, *key]))
        secret = is_secret_name(name) or key[0] in ("headers", "http_headers")
        return _VARIABLE.sub(
            lambda m: m[2] if m[2] is not None and m[1] not in self.client else self._variable(m[1], secret), value
        )

    def _variable(self, name: str, secret: bool = False) -> str:
        return self._credential(name) if secret or is_secret_name(name) else f"{{env:{name}}}"

    def _credential(self, label: str, source: Source | None = None) -> str:
        name = slug(f"{self.id[:40]}.{label}")
        self.credentials[name] = Credential(id=name, source=source or Source(kind="environment", reference=str(label)))
        return f"{{credential:{name}}}"


def _anchored(word: str, base: str) -> str:
    """A client would have started it in `base`."""
    path = os.path.normpath(os.path.join(base, word))
    return (
        path if word.startswith(("./", "../")) or (("." in word or os.sep in word) and os.path.exists(path)) else word
    )


def _entries(path: Path, repo: str | None, client: dict[str, str]) -> list[_Entry]:
    document = files.read_document(path)
    sections: list[tuple[Key, object]] = [([name], document.get(name)) for name in _SECTIONS]
    match document:
        case {"projects": dict(projects)} if repo and isinstance(projects.get(repo), dict):  # Claude Code's
            sections.insert(0, (["projects", repo, "mcpServers"], projects[repo].get("mcpServers")))
    found = [(key, section) for key, section in sections if isinstance(section, dict) and section]
    if not found:
        raise Refusal(f"{path} defines no servers under {' or '.join(f'`{name}`' for name in _SECTIONS)}.")
    return [_Entry(path, [*key, name], fields, client) for key, section in found for name, fields in section.items()]


class Import(Arguments):
    path: PathText
    only: list[Name] = Field([], description="Server names. Default: all")
    keep_session: bool = False


@operation("admin", Role.OPERATOR, "write")
async def import_tool_servers(call: Call, args: Import) -> Reply:
    """Define tool servers from an `mcpServers` JSON file or Codex's config.toml. Existing ones are left alone."""
    path = Path(await anyio.Path(call.caller.cwd, args.path).resolve())
    entries = await anyio.to_thread.run_sync(_entries, path, call.caller.repo, dict(call.caller.env))
    if unknown := set(map(slug, args.only)) - {entry.id for entry in entries}:
        raise Refusal(f"{path} has no server named `{min(unknown)}`.")

    def write(tx: Tx, entry: _Entry, server: ToolServer) -> None:
        if servers.exists(tx, server.id):
            raise Refusal(f"A tool server named {server.id} exists. Delete it first to import it again.")
        known = definitions.every(tx)
        for name, credential in entry.credentials.items():
            if name not in known:
                definitions.save(tx, credential)
            elif known[name].source != credential.source:
                raise Refusal(f"A different credential named {name} exists. Remove it first.")
        servers.save(tx, server, call.caller.env.get("PATH", ""))

    imported, skipped = [], []
    for entry in (entry for entry in entries if not args.only or entry.id in map(slug, args.only)):
        try:
            server = await anyio.to_thread.run_sync(entry.server)
            server = server.model_copy(update={"keep_session": args.keep_session})
            if entry.id == "veritas" or (
                server.transport.kind == "stdio" and Path(server.transport.command).name == "vk"
            ):
                raise Refusal("It is Veritas itself, which an agent must not be given.")
            await call.write(partial(write, entry=entry, server=server))
            imported.append(server.id)
        except Refusal as why:
            skipped.append({"name": one_line(clip(str(entry.key[-1]), 100)), "reason": str(why)})
    notes = []
    if any(c.source.kind == "file" for entry in entries for c in entry.credentials.values()) and await _is_tracked(
        path, call
    ):
        notes.append(
            one_line(f"Warning: git tracks {path}, so agents can read its secrets. Revoke them, and use variables.")
        )
    return Reply({"imported": await discover_and_accept(call, imported), "skipped": skipped}, notes=notes)


async def _is_tracked(path: Path, call: Call) -> bool:
    git = Git.of(str(path.parent), call.caller.env.get("PATH", ""))
    return (await git.attempt("ls-files", "--error-unmatch", "--", f":(literal){path.name}")).code == 0
