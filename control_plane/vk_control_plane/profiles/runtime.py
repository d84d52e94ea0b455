"""`provider-runtime-manifest/v1`: what an agent can do as it is installed, and how that is known. Pure."""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from vk_control_plane.profiles.catalog import Profile
from vk_providers.adapters import adapter_for
from vk_providers.agents import Agent
from vk_schemas.text import one_line
from vk_schemas.values import Json, seal

PROBE_REVISION = 1
MEDIATED = "commands.mediated"

_KINDS: dict[str, dict[str, str]] = tomllib.loads(Path(__file__).with_name("capabilities.toml").read_text())
_STATES = {True: "supported", False: "unsupported", None: "unknown"}
_VERDICTS = {True: "It can {}.", False: "It cannot {}.", None: "It is not known whether it can {}."}


def manifest(profile: Profile, probe: Json) -> Json:
    """`probe` is the record that `probing` keeps."""
    adapter = adapter_for(profile.provider)
    evidence = {item["id"]: item for item in _evidence(profile, probe)}
    aliases = [{**evidence[meant], "id": name} for name, meant in _KINDS["same"].items()]
    return seal(
        {
            "schemaVersion": "provider-runtime-manifest/v1",
            "probeRevision": PROBE_REVISION,
            "provider": profile.provider,
            "adapter": adapter.__name__,
            "protocolVersion": adapter.protocol,
            "providerVersion": probe.get("version") or "unknown",
            "models": [profile.model] if profile.model else probe.get("models", []),
            "capabilities": [*evidence.values(), _mediation(profile.agent), *aliases],
            "probe": {
                "state": "failed" if "error" in probe else "ready",
                "probedAt": probe["at"],
                "source": adapter.protocol,
                "diagnostics": [probe["error"]] if "error" in probe else [],
            },
        }
    )


def _evidence(profile: Profile, probe: Json) -> Iterator[Json]:
    def item(name: str, about: str, able: bool | None, source: str) -> Json:
        return {"id": name, "state": _STATES[able], "source": source, "reason": _VERDICTS[able].format(about)}

    for name, about in _KINDS["host"].items():
        yield item(name, about, True, "host-enforced")
    for name, about in _KINDS["sandbox"].items():
        yield item(name, about, profile.sandbox != "none", "host-enforced")
    adapter = adapter_for(profile.provider)
    for name, about in _KINDS["agent"].items():
        if name in adapter.probes:
            yield item(name, about, probe.get("found", {}).get(name), "runtime-probe")
        else:
            yield item(name, about, name in adapter.offers, "contract-test")


def _mediation(agent: Agent) -> Json:
    if agent.asks is None:
        state, reason = "unknown", "Only the commands that it chooses to ask about meet the policy."
    elif "shell" not in agent.asks:
        state, reason = "unsupported", agent.unasked or "It runs commands without asking."
    else:
        state, reason = "advisory" if agent.unasked else "supported", agent.unasked or "It asks before every command."
    return {"id": MEDIATED, "state": state, "source": "contract-test", "reason": reason}


def capability(runtime: Json, name: str) -> Json:
    found = next((item for item in runtime["capabilities"] if item["id"] == name), None)
    return found or {"id": name, "state": "unsupported", "reason": "Veritas offers no such capability."}


def lacks(runtime: Json, name: str) -> bool:
    """After a failed probe it is not known to, and the agent is left to answer for itself."""
    return bool(capability(runtime, name)["state"] == "unsupported")


def unmet(runtime: Json, required: Iterable[str]) -> list[str]:
    missing = [item for name in dict.fromkeys(required) if (item := capability(runtime, name))["state"] != "supported"]
    return [f"`{one_line(item['id'])}` is {item['state']}. {item['reason']}" for item in missing]
