"""Profiles: the operator's, then one built in for each known agent."""

from dataclasses import dataclass, field, fields

from sqlalchemy import select

from vk_control_plane.credentials import definitions
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import profiles
from vk_providers import agents
from vk_providers.adapters import PROVIDERS, adapter_for
from vk_providers.installations import Absent, Env, Installation, locate
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json, present

# Veritas Kanban lists these.
_CANNOT_RUN = {
    "codex-cloud": "It works in OpenAI's cloud, out of reach of the worktree, approvals and journal. Use `codex`.",
    "ollama-cloud": "It serves models, and is no agent. Sign your own Ollama in to it, and use `ollama`.",
}


@dataclass(frozen=True)
class Profile:
    name: str
    provider: str
    command: list[str]
    env: list[str] = field(default_factory=list)  # names; the values come from the client at each launch
    model: str | None = None
    sandbox: str = "workspace"
    tool_servers: list[str] = field(default_factory=list)
    role: str | None = None
    based_on: str | None = None  # a known agent
    built_in: bool = field(default=False, compare=False)
    withheld: frozenset[str] = field(default=frozenset(), compare=False)  # the variables that credentials come from

    @property
    def definition(self) -> Json:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.compare and item.name != "name"}

    @property
    def agent(self) -> agents.Agent:
        return agents.KNOWN.get(self.based_on or "") or agents.recognise(self.provider, self.command)

    def check(self) -> None:
        """Raises `Refusal` if no client could start it."""
        if self.provider not in PROVIDERS:
            why = _CANNOT_RUN.get(self.provider, f"Choose one of {', '.join(PROVIDERS)}.")
            raise Refusal(f"Unknown provider `{one_line(self.provider)}`. {why}")
        adapter = adapter_for(self.provider)
        if adapter.elsewhere and self.sandbox != "none":
            raise Absent(
                "It works in its own gateway, where Veritas cannot confine it. To accept that, run "
                f"`vk profiles add {self.name} --provider {self.provider} --sandbox none`."
            )
        if adapter.elsewhere == bool(self.command):
            needs = "takes no command" if self.command else "needs the agent's command. Put it last, after `--`"
            raise Refusal(f"A profile for {self.provider} {needs}.")
        if self.command:
            self.agent.refuse_bypass(self.command, self.env)

    def installation(self, client: Env, *, needs_login: bool = True) -> Installation:
        """Raises `Refusal` unless this client could start it."""
        self.check()
        found = locate(self.agent, self.command, self.env, client, self.withheld)
        if missing := [name for name in self.env if name not in client]:
            raise Refusal(f"It needs {', '.join(missing)}. Set that where `vk` or the MCP client is started.")
        # The operator's own command may bring a login that we cannot see.
        if self.built_in and needs_login and not found.logged_in:
            raise Refusal(f"{found.command[0]} is not logged in: {found.agent.log_in}.")
        return found


def load(tx: Tx) -> list[Profile]:
    sources = [credential.source for credential in definitions.every(tx).values()]
    withheld = frozenset(source.reference for source in sources if source.kind == "environment")
    rows = tx.all(select(profiles).order_by("number"))
    added = {row.name: Profile(row.name, **present(**row.definition), withheld=withheld) for row in rows}
    known = [
        Profile(name, agent.provider, agent.command, based_on=name, built_in=True, withheld=withheld)
        for name, agent in agents.KNOWN.items()
    ]
    return [*added.values(), *(profile for profile in known if profile.name not in added)]


def named(available: list[Profile], name: str) -> Profile:
    for profile in available:
        if profile.name == name:
            return profile
    if name in _CANNOT_RUN:
        raise Refusal(f"Veritas cannot run {name}. {_CANNOT_RUN[name]}")
    listed = ", ".join(profile.name for profile in available)
    raise Refusal(f"Unknown agent `{one_line(name)}`. Choose one of {listed}, or add it with `vk profiles add`.")


def choose(
    available: list[Profile], name: str | None, client: Env, *, needs_login: bool = True
) -> tuple[Profile, Installation]:
    """The named profile, or else the first that is ready."""
    candidates = available if name is None else [named(available, name)]
    for profile in candidates:
        try:
            return profile, profile.installation(client, needs_login=needs_login)
        except Refusal as why:
            if name:
                why.args = (f"The agent {name} is not ready. {why}",)
                raise
    raise Refusal("No agent is ready. Install one and log in to it: `vk doctor`, or list_agents, says how.")
