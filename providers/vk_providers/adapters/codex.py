"""Codex, through `codex app-server`. It runs commands in its own sandbox, and asks before leaving that."""

import json
from contextlib import suppress
from pathlib import Path

from vk_providers.adapters.base import AgentFailed, Host, rejection_message
from vk_providers.adapters.jsonrpc import JsonRpcAdapter
from vk_providers.bridging import BRIDGE
from vk_schemas import __version__
from vk_schemas.runner import Action, Launch
from vk_schemas.values import Json, compact, present

_SWITCHED_OFF = (
    *("analytics.enabled", "feedback.enabled", "check_for_update_on_startup"),
    *("features.apps", "features.hooks", "features.plugins"),
    "features.shell_snapshot",  # the snapshot would hand the model's key to every command
)
# The bridge does the asking, and a call may wait there all weekend.
_BRIDGE_SETTINGS = {"required": True, "default_tools_approval_mode": "approve", "tool_timeout_sec": 7 * 24 * 3600}
_DELTAS = {
    "item/agentMessage/delta": "message.delta",
    "item/reasoning/summaryTextDelta": "reasoning.delta",
    "item/reasoning/textDelta": "reasoning.delta",
}
_DECISIONS = {"approved": "accept", "rejected": "decline", "cancelled": "cancel"}
_NOT_TOOLS = {"userMessage", "agentMessage", "reasoning", "plan", "contextCompaction", "hookPrompt"}
# Requests that nobody is there to answer get the protocol's way of saying no.
_DECLINED: dict[str, Json] = {
    "item/permissions/requestApproval": {"permissions": {}, "scope": "turn"},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}


class CodexAppServer(JsonRpcAdapter):
    def __init__(self, launch: Launch, host: Host) -> None:
        super().__init__(launch, host)
        self._thread_id = self._turn_id = self._streamed_id = ""
        self._items: dict[str, Json] = {}

    def command(self) -> list[str]:
        command = self.launch["command"]
        # Left to itself it would trust the repository, and start the servers in its .codex/config.toml.
        untrusted = (
            f"projects={{{json.dumps(str(self.host.worktree), ensure_ascii=False)}={{trust_level='untrusted'}}}}"
        )
        overrides = [*(f"{key}=false" for key in _SWITCHED_OFF), "otel.metrics_exporter=none", untrusted]
        subcommand = [] if "app-server" in command else ["app-server"]
        return [*command, *subcommand, *(word for override in overrides for word in ("-c", override))]

    def _config(self) -> Json:
        program, *args = self.launch["relay"]["command"]
        relay = {"command": program, "args": args, "env": self.launch["relay"]["env"], **_BRIDGE_SETTINGS}
        config = {**self.launch["settings"], "shell_environment_policy.exclude": list(self.launch["agentEnv"])}
        config[f"mcp_servers.{BRIDGE}"] = relay
        if "model_provider" in config or any(word.startswith("model_provider=") for word in self.launch["command"]):
            return config
        url = self.env.get("OPENAI_BASE_URL") or config.get("openai_base_url")
        key = next((name for name in ("CODEX_API_KEY", "OPENAI_API_KEY") if name in self.env), None)
        if not key or Path(self.env["HOME"], ".codex/auth.json").exists():
            return {**config, **present(openai_base_url=url)}
        # app-server reads a key from the environment only for a provider that names the variable.
        provider = {"name": "OpenAI", "base_url": url or "https://api.openai.com/v1", "env_key": key}
        return {**config, "model_provider": "veritas", "model_providers": {"veritas": provider}}

    async def open(self) -> None:
        await self.request("initialize", {"clientInfo": {"name": "veritas", "version": __version__}})
        await self.notify("initialized", {})
        asks = "untrusted" if self.launch["restricted"] else "on-request"
        options = {"cwd": str(self.host.worktree), "sandbox": "workspace-write", "approvalPolicy": asks}
        if (outer := self.launch["sandbox"]) and not outer["nests"]:
            # Its own sandbox cannot start inside this one, so it asks about each command and edit instead.
            options |= {"sandbox": "danger-full-access", "approvalPolicy": "untrusted"}
        started = await self.request(
            "thread/start", present(**options, model=self.launch["model"], config=self._config())
        )
        self._thread_id = started["thread"]["id"]
        self.host.emit("conversation.started", {"sessionId": self._thread_id, "model": started.get("model")})

    async def turn(self, prompt: str) -> None:
        started = await self.request("turn/start", {"threadId": self._thread_id, "input": _text(prompt)})
        self._turn_id = started["turn"]["id"]
        turn = await self.reply("turn")
        if turn["status"] != "completed":
            raise AgentFailed(f"Codex failed: {(turn.get('error') or {}).get('message', turn['status'])}")

    async def interrupt(self) -> None:
        with suppress(AgentFailed):  # there may be no turn any more
            await self.request("turn/interrupt", {"threadId": self._thread_id, "turnId": self._turn_id})

    def notified(self, method: str, params: Json) -> None:
        ours = params.get("threadId") == self._thread_id  # its subagents have threads of their own
        match method, params:
            case _, {"delta": str(text)} if method in _DELTAS and ours:
                self._streamed_id = params["itemId"]
                self.host.stream(_DELTAS[method], text)
            case "item/completed", {"item": {"type": "agentMessage", "id": item_id, "text": str(text)}}:
                if ours and item_id != self._streamed_id:
                    self.host.stream("message.delta", text)
            case "item/started", {"item": item} if item["type"] not in _NOT_TOOLS:
                self._items[item["id"]] = item
                self.started(item["id"], self._action(item), bridged=item.get("server") == BRIDGE)
            case "item/completed", {"item": item} if self._items.pop(item["id"], None):
                status = "completed" if item.get("status", "completed") == "completed" else "failed"
                output = item.get("aggregatedOutput") or item.get("result") or item.get("error") or ""
                done = present(toolCallId=item["id"], status=status, output=output, exitCode=item.get("exitCode"))
                self.host.emit("tool.completed", done)
            case "thread/tokenUsage/updated", {"tokenUsage": {"total": total}} if ours:
                self.report_usage(total["inputTokens"], total["outputTokens"], total["cachedInputTokens"])
            case "turn/plan/updated", {"plan": steps}:
                self.host.emit("progress", {"plan": [{"content": s["step"], "status": s["status"]} for s in steps]})
            case "error", {"willRetry": True, "error": {"message": text}}:
                self.host.emit("progress", {"text": text})
            case "serverRequest/resolved", {"requestId": request_id}:
                self.withdraw(request_id)
            case "turn/completed", {"turn": turn} if ours:
                self.deliver("turn", turn)

    async def requested(self, method: str, params: Json) -> Json | None:
        if method == "item/commandExecution/requestApproval":
            action = self._action({**params, "type": "commandExecution"})
        elif method == "item/fileChange/requestApproval":  # it names only the item, which came before
            action = self._action({**self._items[params["itemId"]], "grantRoot": params.get("grantRoot")})
        else:
            return _DECLINED.get(method)
        decision = await self.host.permit(action)
        if decision["outcome"] == "rejected" and decision.keys() & {"note", "rule"}:
            steer = {"threadId": params["threadId"], "expectedTurnId": params["turnId"]}
            with suppress(AgentFailed):
                await self.request("turn/steer", {**steer, "input": _text(rejection_message(decision))})
        return {"decision": _DECISIONS[decision["outcome"]]}

    def _action(self, item: Json) -> Action:
        match item:
            case {"type": "commandExecution", "command": str(command)}:
                details = present(
                    **{key: item.get(key) for key in ("command", "cwd", "reason", "networkApprovalContext")}
                )
                return Action(kind="shell", tool="exec_command", summary=command, paths=[], input=details)
            case {"type": "fileChange", "changes": changes}:
                named = [path for change in changes for path in (change["path"], change["kind"].get("move_path"))]
                paths = self.resolve([*named, item.get("grantRoot")])
                return Action(
                    kind="edit", tool="apply_patch", summary=", ".join(paths), paths=paths, input={"changes": changes}
                )
        tool = item.get("tool") or item["type"]
        return Action(kind="tool", tool=tool, summary=f"{tool} {compact(item)}", paths=[], input=item)


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
