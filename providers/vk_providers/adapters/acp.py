"""Any agent that speaks the Agent Client Protocol, version 1, on stdio."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from vk_providers.adapters.acp_calls import Calls
from vk_providers.adapters.base import AgentFailed, Evidence, Host, tokens
from vk_providers.adapters.jsonrpc import JsonRpcAdapter
from vk_providers.bridging import BRIDGE, SOCKET_VARIABLE
from vk_providers.home import HANDLE_VARIABLE
from vk_providers.http_bridge import HttpBridge
from vk_schemas import __version__
from vk_schemas.runner import Attachment, Decision, Program
from vk_schemas.values import Json, present

_MENTION = re.compile(r"""@(?=["']?([^\s"'\0]{1,4096}))""")
_CHUNKS = {"agent_message_chunk": "message.delta", "agent_thought_chunk": "reasoning.delta"}
_ROUTINE = {"available_commands_update", "config_option_update", "current_mode_update", "session_info_update"}
# Never `allow_always`: the agent would stop asking, and nothing that followed would meet the policy.
_OPTIONS = {"approved": ("allow_once",), "rejected": ("reject_once", "reject_always"), "cancelled": ()}


class Acp(JsonRpcAdapter):
    protocol = "acp/1"
    offers = frozenset({"run.streaming", "run.approvals", "tool.calls", "tool.mcp"})
    probes = frozenset({"run.resume", "run.fork", "run.compact", "prompt.image", "usage.tokens"})
    relays_notes = False
    reports_failures = False

    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        self._session_id = ""
        self._replaying = self._rejected = False
        self._calls = Calls(self)
        self._tokens: Counter[str] = Counter()
        self._cost: float | None = None

    def command(self) -> list[str]:
        return self.program["command"]

    async def _greet(self) -> tuple[Json, str | None]:
        """Returns its capabilities and its version."""
        us = {"name": "veritas", "version": __version__}
        agent = await self.request("initialize", {"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": us})
        if agent.get("protocolVersion") != 1:
            raise AgentFailed(f"The agent speaks ACP version {agent.get('protocolVersion')}; Veritas speaks version 1.")
        match agent:
            case {"agentInfo": {"version": str(version)}} | {"_meta": {"agentVersion": str(version)}}:
                return agent.get("agentCapabilities") or {}, version
        return agent.get("agentCapabilities") or {}, None

    async def probe(self) -> Evidence:
        async with self.spawned(self.command()):
            able, version = await self._greet()
        resumes = _way_back(able, fork=False) is not None
        found = {
            "run.resume": resumes,
            "run.fork": _way_back(able, fork=True) is not None,
            "run.compact": resumes and "compact" in self.program["quirks"],
            "prompt.image": _has(able, "promptCapabilities", "image"),
        }
        return Evidence(version, found | ({"usage.tokens": True} if "usage" in self.program["quirks"] else {}))

    async def open(self) -> None:
        able, version = await self._greet()
        self.takes_images = _has(able, "promptCapabilities", "image")
        params = {"cwd": str(self.host.worktree), "mcpServers": [self._bridge(able)]}
        if not (earlier := self.program["continues"]):
            session = await self.request("session/new", params)
        elif method := _way_back(able, fork=self.program["intent"] == "fork"):
            self._replaying = True  # until the next prompt: the journal has all that already
            session = {"sessionId": earlier["id"], **await self.request(method, {**params, "sessionId": earlier["id"]})}
        else:
            raise AgentFailed("This agent cannot take a conversation up again. Start it afresh.")
        self._session_id = session["sessionId"]
        match session:  # it answers for a session that it does not have with a new one
            case {"_meta": {"hermes": {"sessionProvenance": {"acpSessionId": actual}}}} if actual != self._session_id:
                raise AgentFailed("The agent no longer has that conversation.")
        await self._choose_model(session)
        for option in session.get("configOptions") or []:
            if (value := self.program["quirks"].get("options", {}).get(option.get("id"))) is not None:
                await self._set(option["id"], value)
        self.opened(self._session_id, self.program["model"] or _model_of(session), version)

    async def _choose_model(self, session: Json) -> None:
        if (model := self.program["model"]) is None or self.program["quirks"]["model_is_set"]:
            return
        if not (option := _model_option(session)):
            raise AgentFailed("This agent offers no choice of model over ACP. Remove --model from its profile.")
        await self._set(option["id"], model)

    async def _set(self, option: str, value: str) -> None:
        await self.request(
            "session/set_config_option", {"sessionId": self._session_id, "configId": option, "value": value}
        )

    def _bridge(self, able: Json) -> Json:
        """HTTP if it says that it can: some that should also take stdio drop such a server without a word."""
        (command, *args), env = self.program["relay"]["command"], self.program["relay"]["env"]
        if _has(able, "mcpCapabilities", "http"):
            url = HttpBridge(Path(env[SOCKET_VARIABLE]), env[HANDLE_VARIABLE]).url
            headers = [{"name": "Authorization", "value": f"Bearer {env[HANDLE_VARIABLE]}"}]
            return {"type": "http", "name": BRIDGE, "url": url, "headers": headers}
        variables = [{"name": name, "value": value} for name, value in env.items()]
        return {"name": BRIDGE, "command": command, "args": args, "env": variables}

    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        shown = [{"type": "image", "mimeType": image["mimeType"], "data": image["data"]} for image in images]
        self._replaying = self._rejected = False
        self.turn_begun.set()
        if self.program["quirks"].get("mentions"):
            prompt = _MENTION.sub(self._defused, prompt)
        content = [{"type": "text", "text": prompt}, *shown]
        result = await self.request("session/prompt", {"sessionId": self._session_id, "prompt": content})
        self._calls.end_turn()
        if isinstance(usage := result.get("usage") or (result.get("_meta") or {}).get("usage"), dict):
            # ACP does not define this field, and agents differ on whether it covers the turn or all so far.
            counts = Counter({key: count for key, count in usage.items() if type(count) is int})
            self._tokens = self._tokens + counts if self.program["quirks"].get("usage") == "turn" else counts
            self._report()
        # Some agents call a turn that ends at a rejection cancelled.
        if result.get("stopReason") not in ("end_turn", *["cancelled"] * self._rejected):
            raise AgentFailed(f"The agent stopped before it finished: {result.get('stopReason')}.")

    def _defused(self, mention: re.Match[str]) -> str:
        """A zero-width space keeps it from reading a file outside the worktree, and `@decorator` stays as it was."""
        places = self.resolve([mention[1], mention[1].partition(":")[0]])
        outside = [place for place in places if not Path(place).is_relative_to(self.host.worktree)]
        return "@\u200b" if any(map(os.path.exists, outside)) else "@"

    async def compact(self) -> None:
        await self.turn(self.program["quirks"]["compact"])

    async def interrupt(self) -> None:
        await self.notify("session/cancel", {"sessionId": self._session_id})

    def notified(self, method: str, params: Json) -> None:
        update: Json = params["update"] if method == "session/update" else {}
        match update:
            case {"sessionUpdate": _} if self._replaying:
                pass
            case {"sessionUpdate": kind, "content": {"type": "text", "text": str(text)}} if kind in _CHUNKS:
                is_notice = text.startswith(self.program["quirks"].get("notices", ()))
                self.host.stream(*(("stream.stdout", f"{text}\n") if is_notice else (_CHUNKS[kind], text)))
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self._calls.update(update)
            case {"sessionUpdate": "plan", "entries": entries}:
                self.host.emit("progress", {"plan": list(entries)})
            case {"sessionUpdate": "usage_update", "used": int(used), "size": int(size)}:
                if (cost := update.get("cost")) and cost["currency"] == "USD":
                    self._cost = float(cost["amount"])
                self.measure_context(used, size)
                self._report()
            case {"sessionUpdate": kind} if kind in _ROUTINE:
                pass
            case _ if method.startswith(self.program["quirks"].get("routine", ())):
                pass
            case _ if method == "$/cancel_request":
                self.withdraw(params["requestId"])
            case _:
                self.host.emit("provider.unknown", {"message": {"method": method, "params": params}})

    async def requested(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        options = {option["kind"]: option["optionId"] for option in params["options"]}
        decision: Decision = {"outcome": "approved"}
        if action := self._calls.asked_about(params["toolCall"]):
            decision = await self.host.permit(action, params["toolCall"]["toolCallId"])
        self._rejected = decision["outcome"] == "rejected"
        for kind in _OPTIONS[decision["outcome"]]:
            if kind in options:
                meta = {"_meta": {"veritas/note": decision["note"]}} if "note" in decision else {}
                return {"outcome": {"outcome": "selected", "optionId": options[kind]}, **meta}
        return {"outcome": {"outcome": "cancelled"}}

    def _report(self) -> None:
        counted, counts = self._tokens, present(costUsd=self._cost)  # ACP's cost is the whole session's
        if counted:
            counts |= tokens(counted["inputTokens"], counted["outputTokens"], counted["cachedReadTokens"])
        self.report_usage(counts, running_on=["costUsd"])


def _has(able: Json, group: str, name: str) -> bool:
    """ACP says yes with `true` in some places, and with an object, even an empty one, in others."""
    return isinstance(found := able.get(group), dict) and found.get(name) not in (None, False)


def _way_back(able: Json, *, fork: bool) -> str | None:
    if _has(able, "sessionCapabilities", name := "fork" if fork else "resume"):
        return f"session/{name}"
    return "session/load" if able.get("loadSession") and not fork else None


def _model_option(session: Json) -> Json | None:
    return next((option for option in session.get("configOptions") or [] if option.get("category") == "model"), None)


def _model_of(session: Json) -> str | None:
    return (_model_option(session) or {}).get("currentValue") or (session.get("models") or {}).get("currentModelId")
