"""Profiles: the operator's, then one built in for each known agent."""

from dataclasses import dataclass, field

from sqlalchemy import select

from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import profiles
from vk_providers import agents
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import present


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
    built_in: bool = False

    def installation(self, client: agents.Env) -> agents.Installation:
        """Raises `Refusal` unless this client could start it."""
        found = agents.locate(self.provider, self.command, self.env, client)
        if missing := [name for name in self.env if name not in client]:
            raise Refusal(f"It needs {', '.join(missing)}. Set that where `vk` or the MCP client is started.")
        if self.built_in and not found.logged_in:  # the operator's own command may bring a login that we cannot see
            raise Refusal(f"{found.command[0]} is not logged in: {agents.KNOWN[self.name].log_in}.")
        return found


def load(tx: Tx) -> list[Profile]:
    added = {
        row.name: Profile(row.name, **present(**row.definition)) for row in tx.all(select(profiles).order_by("number"))
    }
    known = [Profile(name, agent.provider, agent.command, built_in=True) for name, agent in agents.KNOWN.items()]
    return [*added.values(), *(profile for profile in known if profile.name not in added)]


def named(available: list[Profile], name: str) -> Profile:
    for profile in available:
        if profile.name == name:
            return profile
    listed = ", ".join(profile.name for profile in available)
    raise Refusal(f"Unknown agent `{one_line(name)}`. Choose one of {listed}, or add it with `vk profiles add`.")


def choose(available: list[Profile], name: str | None, client: agents.Env) -> tuple[Profile, agents.Installation]:
    """The named profile, or else the first that is ready."""
    candidates = available if name is None else [named(available, name)]
    for profile in candidates:
        try:
            return profile, profile.installation(client)
        except Refusal as why:
            if name:
                raise Refusal(f"The agent {name} is not ready. {why}") from None
    listed = ", ".join(profile.name for profile in candidates)
    raise Refusal(f"No agent is ready ({listed}). list_agents, or `vk profiles`, says what each one needs.")
