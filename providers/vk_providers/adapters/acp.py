"""Any agent that speaks the Agent Client Protocol, version 1, on stdio."""

import re
import shlex
from collections import Counter
from pathlib import Path

from vk_providers.adapters.base import AgentFailed, Host
from vk_providers.adapters.jsonrpc import JsonRpcAdapter
from vk_providers.bridging import BRIDGE, SOCKET_VARIABLE
from vk_providers.home import HANDLE_VARIABLE
from vk_providers.http_bridge import HttpBridge
from vk_schemas import __version__
from vk_schemas.runner import Action, ActionKind, Decision, Launch
from vk_schemas.values import Json, compact, present

_KINDS: dict[str, ActionKind] = {
    "execute": "shell",
    "read": "read",
    "search": "read",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "fetch": "network",
}
_PATH_ARGUMENTS = ("path", "file_path", "filePath", "filepath", "movePath", "destination")
_CHUNKS = {"agent_message_chunk": "message.delta", "agent_thought_chunk": "reasoning.delta"}
_ROUTINE = {"available_commands_update", "config_option_update", "current_mode_update", "session_info_update"}
# Never `allow_always`: the agent would stop asking, and nothing that followed would meet the policy.
_OPTIONS = {"approved": ("allow_once",), "rejected": ("reject_once", "reject_always"), "cancelled": ()}
# How agents title a call to one of the bridge's tools.
_BRIDGED = re.compile(r"(?:mcp__?)?veritas[-_]run(?:__|[-_/])([\w-]+)|([\w-]+) \(veritas-run MCP Server\)")


class Acp(JsonRpcAdapter):
    relays_notes = False
    reports_failures = False

    def __init__(self, launch: Launch, host: Host) -> None:
        super().__init__(launch, host)
        self._session_id = ""
        self._calls: dict[str, Json] = {}
        self._announced: set[str] = set()
        self._tokens: Counter[str] = Counter()
        self._cost: float | None = None

    def command(self) -> list[str]:
        return self.launch["command"]

    async def open(self) -> None:
        us = {"name": "veritas", "version": __version__}
        agent = await self.request("initialize", {"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": us})
        if agent.get("protocolVersion") != 1:
            raise AgentFailed(f"The agent speaks ACP version {agent.get('protocolVersion')}; Veritas speaks version 1.")
        session = await self.request(
            "session/new", {"cwd": str(self.host.worktree), "mcpServers": [self._bridge(agent)]}
        )
        self._session_id = session["sessionId"]
        if model := self.launch["model"]:
            option = next((o["id"] for o in session.get("configOptions") or [] if o.get("category") == "model"), None)
            if option is None:
                raise AgentFailed("This agent offers no choice of model over ACP. Remove --model from its profile.")
            choice = {"sessionId": self._session_id, "configId": option, "value": model}
            await self.request("session/set_config_option", choice)
        self.host.emit("conversation.started", present(sessionId=self._session_id, model=model))

    def _bridge(self, agent: Json) -> Json:
        """HTTP if it says that it can: some that should also take stdio drop such a server without a word."""
        (program, *args), env = self.launch["relay"]["command"], self.launch["relay"]["env"]
        match agent:
            case {"agentCapabilities": {"mcpCapabilities": {"http": True}}}:
                url = HttpBridge(Path(env[SOCKET_VARIABLE]), env[HANDLE_VARIABLE]).url
                headers = [{"name": "Authorization", "value": f"Bearer {env[HANDLE_VARIABLE]}"}]
                return {"type": "http", "name": BRIDGE, "url": url, "headers": headers}
        variables = [{"name": name, "value": value} for name, value in env.items()]
        return {"name": BRIDGE, "command": program, "args": args, "env": variables}

    async def turn(self, prompt: str) -> None:
        content = [{"type": "text", "text": prompt}]
        result = await self.request("session/prompt", {"sessionId": self._session_id, "prompt": content})
        if isinstance(usage := result.get("usage"), dict):
            # ACP does not define this field. Copilot's covers the whole conversation, so turns are not added up.
            self._tokens |= Counter({key: count for key, count in usage.items() if type(count) is int})
            self._report()
        if result.get("stopReason") != "end_turn":
            raise AgentFailed(f"The agent stopped before it finished: {result.get('stopReason')}.")

    async def interrupt(self) -> None:
        await self.notify("session/cancel", {"sessionId": self._session_id})

    def notified(self, method: str, params: Json) -> None:
        update: Json = params["update"] if method == "session/update" else {}
        match update:
            case {"sessionUpdate": kind, "content": {"type": "text", "text": str(text)}} if kind in _CHUNKS:
                self.host.stream(_CHUNKS[kind], text)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self._tool_call(update)
            case {"sessionUpdate": "plan", "entries": entries}:
                self.host.emit("progress", {"plan": entries})
            case {"sessionUpdate": "usage_update"}:
                if (cost := update.get("cost")) and cost["currency"] == "USD":
                    self._cost = float(cost["amount"])
                    self._report()
            case {"sessionUpdate": kind} if kind in _ROUTINE:
                pass
            case _ if method == "$/cancel_request":
                self.withdraw(params["requestId"])
            case _:
                self.host.emit("provider.unknown", {"message": {"method": method, "params": params}})

    async def requested(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        options = {option["kind"]: option["optionId"] for option in params["options"]}
        call = self._merge(params["toolCall"])
        self._announce(call)
        decision: Decision = (
            {"outcome": "approved"} if self._is_bridged(call) else await self.host.permit(self._action(call))
        )
        for kind in _OPTIONS[decision["outcome"]]:
            if kind in options:
                meta = {"_meta": {"veritas/note": decision["note"]}} if "note" in decision else {}
                return {"outcome": {"outcome": "selected", "optionId": options[kind]}, **meta}
        return {"outcome": {"outcome": "cancelled"}}

    def _is_bridged(self, call: Json) -> bool:
        """The bridge judges such a call, exactly, so the agent's own request about it needs no second look."""
        named = call.get("kind", "other") == "other" and _BRIDGED.fullmatch(str(call.get("title")))
        return bool(named and (named[1] or named[2]) in self.launch["relay"]["tools"])

    def _report(self) -> None:
        tokens = self._tokens
        self.report_usage(tokens["inputTokens"], tokens["outputTokens"], tokens["cachedReadTokens"], self._cost)

    def _merge(self, update: Json) -> Json:
        """A call is described a little at a time. An empty field in a later update does not erase what was said."""
        call = self._calls.setdefault(update["toolCallId"], {})
        call.update({key: value for key, value in update.items() if value})
        return call

    def _announce(self, call: Json) -> None:
        if call["toolCallId"] not in self._announced:
            self._announced.add(call["toolCallId"])
            self.started(call["toolCallId"], self._action(call), bridged=self._is_bridged(call))

    def _tool_call(self, update: Json) -> None:
        call = self._merge(update)
        if (status := call.get("status", "pending")) != "pending":  # until then its input may be unfinished
            self._announce(call)
        if status in ("completed", "failed"):
            texts = [part["content"].get("text", "") for part in call.get("content", []) if part["type"] == "content"]
            output = "\n".join(texts) or call.get("rawOutput", "")
            self.host.emit("tool.completed", {"toolCallId": call["toolCallId"], "status": status, "output": output})
            del self._calls[call["toolCallId"]]

    def _action(self, call: Json) -> Action:
        kind, title = _KINDS.get(call.get("kind", ""), "tool"), str(call.get("title", "tool"))
        # Without `rawInput`, the title and content are all that says what the call does.
        arguments = call.get("rawInput") or present(title=title, content=call.get("content"))
        arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
        named = [part.get("path") for part in (*call.get("locations", []), *call.get("content", []))]
        paths = self.resolve([*named, *map(arguments.get, _PATH_ARGUMENTS)])
        match kind, arguments:
            case "shell", {"command": list(words)}:
                summary = shlex.join(map(str, words))
            case ("shell", {"command": str(summary)}) | ("network", {"url": str(summary)}):
                pass
            case "read" | "edit", _ if paths and "command" not in arguments:
                summary = ", ".join(paths)
            case _:
                kind = "tool" if kind in ("read", "edit") else kind
                summary = f"{title} {compact(arguments)}" if "rawInput" in call else title
        tool = str(call.get("name") or call.get("kind", "tool"))
        return Action(kind=kind, tool=tool, summary=summary, paths=[] if kind == "shell" else paths, input=arguments)
