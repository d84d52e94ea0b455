"""From a definition, and leases on its credentials, to a running server that has listed its tools."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from vk_control_plane import settings
from vk_control_plane.credentials import definitions, oauth, sources
from vk_control_plane.credentials.leaks import Secrets
from vk_control_plane.credentials.leases import Lease
from vk_control_plane.operations.context import Plane
from vk_control_plane.tools import listing, servers
from vk_control_plane.upstreams import stdio
from vk_control_plane.upstreams.session import Listener, ServerError, ServerGone, Session
from vk_control_plane.workspaces.git import pinned_environment
from vk_providers import sandbox
from vk_providers.home import Home
from vk_providers.installations import BASICS
from vk_providers.redaction import Redactor, secrets_in
from vk_providers.sandbox import survey
from vk_schemas import Refusal
from vk_schemas.text import clip, visible
from vk_schemas.tools import PLACEHOLDER, Http, Stdio, ToolServer
from vk_schemas.values import Json

INHERITED = (*BASICS, "HOME", "PATH", "TERM", "TMPDIR", "XDG_RUNTIME_DIR")

_WELL_KNOWN = Redactor()


@dataclass(frozen=True)
class Place:
    """What a server is started for."""

    owner: str  # an attempt's id, by which its processes are found
    client: Mapping[str, str]  # from the environment of the client that asked
    worktree: str
    git_dir: str


@dataclass
class Connection:
    """`secrets` is ready before anything is heard from the server."""

    plane: Plane
    server: ToolServer
    search_path: str
    place: Place
    secrets: Secrets = field(default_factory=Secrets)
    tools: list[Json] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    _schemas: dict[str, Json] = field(default_factory=dict)

    @asynccontextmanager
    async def open(self, leases: Sequence[Lease], listener: Listener) -> AsyncIterator[Session]:
        """Raises `Refusal`. A credential that has no lease is left out."""
        seconds, failure = self.server.startup_timeout_ms / 1000, None
        try:
            async with await self._transport(leases, listener) as session:
                try:
                    with anyio.fail_after(seconds):
                        await session.open()
                        await self.list_tools(session)
                except TimeoutError:
                    failure = f"it did not answer within {seconds:g} seconds"
                except (ServerError, ServerGone) as error:
                    failure = str(error)
                else:
                    yield session
        except ServerGone as error:
            failure = str(error)
        if failure:
            raise Refusal(f"The tool server {self.server.id} did not start: {self.safe(failure)}")

    async def list_tools(self, session: Session) -> None:
        listed = await session.list_tools()
        if self.secrets.found_in([listed, session.server_version, session.protocol_version]):
            raise ServerError("its list of tools holds its credential")
        if self.server.version not in (None, session.server_version):
            raise ServerError(f"it is version {session.server_version}, and its definition wants {self.server.version}")
        self.tools, self.skipped = await anyio.to_thread.run_sync(listing.usable, listed, self.place.worktree)
        self._schemas.update((tool["name"], tool["inputSchema"]) for tool in self.tools)

    def safe(self, text: str) -> str:
        """What the server said, fit to store and show."""
        withheld = "[withheld: it holds a credential]"
        kept = "\n".join(withheld if self.secrets.found_in(line) else line for line in text.split("\n"))
        return clip(visible(_WELL_KNOWN.text(withheld if self.secrets.found_in(kept) else kept)), 2000)

    async def _transport(self, leases: Sequence[Lease], listener: Listener) -> AbstractAsyncContextManager[Session]:
        if why := problem(self.server, self.search_path, self.place.client):
            raise Refusal(why)
        client, home = self.place.client, self.plane.home
        values = {lease.credential.id: await sources.read(lease.credential, client, home) for lease in leases}
        self.secrets.learn([*values.values(), *secrets_in({name: client[name] for name in self.server.variables})])
        if isinstance(transport := self.server.transport, Stdio):
            return await self._child(transport, values, listener)
        login = [lease.credential.source.reference for lease in leases if lease.credential.source.kind == "oauth"]
        return self._remote(transport, values, login[0] if login else None, listener)

    def _fill(self, template: str, values: Mapping[str, str]) -> str:
        def value(match: re.Match[str]) -> str:
            return (
                {"credential": values, "env": self.place.client}[match[1]].get(match[2], "") if match[1] else worktree
            )

        worktree = self.place.worktree
        return PLACEHOLDER.sub(value, template)

    def _filled(self, templates: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
        def has_its_credentials(template: str) -> bool:
            return all(name in values for kind, name in PLACEHOLDER.findall(template) if kind == "credential")

        return {name: self._fill(text, values) for name, text in templates.items() if has_its_credentials(text)}

    async def _child(
        self, transport: Stdio, values: Mapping[str, str], listener: Listener
    ) -> AbstractAsyncContextManager[Session]:
        place = self.place
        env = {name: place.client[name] for name in (*INHERITED, *transport.environment_keys) if name in place.client}
        env["PATH"] = _path(self.search_path, place.client)
        if any("{worktree}" in text for _, text in transport.templates()):
            env |= pinned_environment(place.git_dir, place.worktree)
        program = shutil.which(transport.command, path=env["PATH"]) or transport.command
        argv = [program, *(self._fill(word, values) for word in transport.args)]
        preference, hidden = await self.plane.store.read(
            lambda tx: (settings.get(tx, "sandbox.backend"), definitions.source_files(tx))
        )
        argv = await anyio.to_thread.run_sync(_confined, argv, preference, self.plane.home, hidden, place.client)
        cwd = Path(transport.cwd) if transport.cwd else sources.users_directory(place.client)
        return stdio.connect(argv, cwd, env | self._filled(transport.environment, values), place.owner, listener)

    def _remote(
        self, transport: Http, values: Mapping[str, str], login: str | None, listener: Listener
    ) -> AbstractAsyncContextManager[Session]:
        from vk_control_plane.upstreams import http

        servers.check_url(url := self._fill(transport.url, values), has_secrets=bool(self.secrets))
        headers = self._filled({header.name.lower(): header.template for header in transport.headers}, values)
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise Refusal(f"A header for {self.server.id} is not one line of ASCII. Check its credential's value.")
        if " " not in headers.get("authorization", " "):
            headers["authorization"] = f"Bearer {headers['authorization']}"
        auth = oauth.authorizer(self.plane.home, login) if login else None
        return http.connect(
            url, headers, self.place.client, listener, auth=auth, on_token=self.secrets.learn, schemas=self._schemas
        )


def _confined(argv: list[str], preference: str, home: Home, hidden: list[str], client: Mapping[str, str]) -> list[str]:
    """On a machine with no sandbox, where only unconfined agents can run, a server is unconfined too."""
    for choice in (preference, "auto"):
        with suppress(Refusal):
            return sandbox.wrap(survey.for_tool_server(sandbox.choose(choice, client), home, hidden), argv)
    return argv


def _path(search_path: str, client: Mapping[str, str]) -> str:
    """A desktop client's PATH is often bare, so the one that the server was defined with comes first."""
    entries = os.pathsep.join([search_path, client.get("PATH", os.defpath)]).split(os.pathsep)
    return os.pathsep.join(dict.fromkeys(filter(os.path.isabs, entries)))


def problem(server: ToolServer, search_path: str, client: Mapping[str, str]) -> str | None:
    """Why it could not start, as far as can be told without trying."""
    if missing := [name for name in server.variables if name not in client]:
        return f"The tool server {server.id} needs {', '.join(missing)}. Set that where `vk` or the MCP client starts."
    transport, path = server.transport, _path(search_path, client)
    if isinstance(transport, Stdio) and not shutil.which(transport.command, path=path):
        where = "is not an executable file" if os.sep in transport.command else f"was not found in {path}"
        return f"The tool server {server.id} did not start: `{visible(transport.command)}` {where}."
    return None
