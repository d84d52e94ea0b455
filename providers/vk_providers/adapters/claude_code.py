"""Claude Code, over its stream-json protocol, with its permission prompts sent to us."""

import re
from collections import Counter
from functools import partial

from vk_providers.adapters.base import Adapter, AgentFailed, Host, rejection_message
from vk_providers.bridging import BRIDGE
from vk_providers.home import HANDLE_VARIABLE
from vk_schemas.lines import Oversized
from vk_schemas.runner import Action, ActionKind, Decision, Launch
from vk_schemas.values import Json, compact

# Not `--bare`, which would also switch off subscription logins.
_FLAGS = [
    *("--print", "--verbose", "--include-partial-messages"),
    *("--input-format", "stream-json", "--output-format", "stream-json"),
    *("--setting-sources=", "--strict-mcp-config"),
    *("--permission-mode", "default", "--permission-prompt-tool", "stdio"),
    # These need a person at the keyboard, leave the worktree, or outlive the turn.
    "--disallowedTools=AskUserQuestion,EnterPlanMode,ExitPlanMode,EnterWorktree,ExitWorktree,CronCreate,ScheduleWakeup",
]
# A tool's kind, and the argument that says what it acts on.
_TOOLS: dict[str, tuple[ActionKind, str]] = {
    "Bash": ("shell", "command"),
    "Read": ("read", "file_path"),
    "Grep": ("read", "path"),
    "Edit": ("edit", "file_path"),
    "Write": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "WebFetch": ("network", "url"),
    "WebSearch": ("network", "query"),
}
_DELTAS = {"text_delta": ("message.delta", "text"), "thinking_delta": ("reasoning.delta", "thinking")}
_ROUTINE = {"command_lifecycle", "control_response", "keep_alive", "rate_limit_event", "system", "tool_progress"}


class ClaudeCode(Adapter):
    def __init__(self, launch: Launch, host: Host) -> None:
        super().__init__(launch, host)
        self._streamed_id: str | None = None
        self._message_usage: Json = {}
        self._usage: Counter[str] = Counter()

    def command(self) -> list[str]:
        model = self.launch["model"]
        (program, *args), env = self.launch["relay"]["command"], self.launch["relay"]["env"]
        # It passes its own environment on, which keeps the handle out of these arguments.
        relay = {"command": program, "args": args, "env": {k: v for k, v in env.items() if k != HANDLE_VARIABLE}}
        flags = [f"--mcp-config={compact({'mcpServers': {BRIDGE: relay}})}", f"--allowedTools=mcp__{BRIDGE}"]
        if watched := [tool for tool, (kind, _) in _TOOLS.items() if kind in self.launch["restricted"]]:
            flags.append(f"--settings={compact({'permissions': {'ask': watched}})}")
        return [*self.launch["command"], *_FLAGS, *flags, *([f"--model={model}"] if model else [])]

    async def open(self) -> None:
        """It needs no handshake."""

    async def turn(self, prompt: str) -> None:
        await self.send({"type": "user", "message": {"role": "user", "content": prompt}})
        result = await self.reply("result")
        if result.get("is_error") or result.get("subtype") != "success":  # an API error has the subtype `success`
            cause = result.get("result") or "; ".join(map(str, result.get("errors", []))) or result.get("subtype")
            status = f" (HTTP {result['api_error_status']})" if result.get("api_error_status") else ""
            raise AgentFailed(f"Claude Code failed{status}: {cause}")

    async def interrupt(self) -> None:
        await self.send({"type": "control_request", "request_id": "interrupt", "request": {"subtype": "interrupt"}})

    def receive(self, message: Json) -> None:
        match message:
            case {"type": "stream_event", "event": event}:
                if not message.get("parent_tool_use_id"):
                    self._streamed(event)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)} as whole}:
                unspoken = message["type"] == "assistant" and whole.get("id", "") != self._streamed_id
                for block in blocks:
                    self._block(block, speak=unspoken and not message.get("parent_tool_use_id"))
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self.handle(request_id, partial(self._control, request_id, request))
            case {"type": "control_cancel_request", "request_id": request_id}:
                self.withdraw(request_id)
            case {"type": "system", "subtype": "init"}:
                self.host.emit("conversation.started", {"sessionId": message["session_id"], "model": message["model"]})
            case {"type": "system", "subtype": "api_retry"}:
                cause = message.get("error_status") or message.get("error")
                self.host.emit("progress", {"text": f"The model did not answer ({cause}); trying again."})
            case {"type": "result"}:
                self.deliver("result", message)
                self._final_usage(message)
            case {"type": str(kind)} if kind in _ROUTINE or kind == "user":
                pass
            case _:
                self.host.emit("provider.unknown", {"message": message})

    def dropped(self, ends: Oversized) -> None:
        if found := re.search(rb'"type":"control_request","request_id":"([^"]+)"', ends):
            request_id = found[1].decode()
            refusal: Decision = {"outcome": "rejected", "rule": "The request is too long to review."}
            self.handle(request_id, partial(self._answer, request_id, refusal, {}))
        elif b'"type":"result"' in bytes(ends) or b'"result_index"' in bytes(ends):
            self.receive({"type": "result", "is_error": True, "result": "its final message was too long to read."})

    def _streamed(self, event: Json) -> None:
        match event:
            case {"type": "content_block_delta", "delta": {"type": str(kind)} as delta} if kind in _DELTAS:
                name, key = _DELTAS[kind]
                self.host.stream(name, str(delta[key]))
            case {"type": "message_start", "message": {"id": message_id, "usage": usage}}:
                self._streamed_id, self._message_usage = message_id, usage
            case {"type": "message_delta", "usage": usage}:  # so that a run which is cut short still has a count
                counts = {
                    key: count for key, count in (*self._message_usage.items(), *usage.items()) if type(count) is int
                }
                self._usage.update(counts)
                cached = self._usage["cache_read_input_tokens"]
                tokens_in = self._usage["input_tokens"] + self._usage["cache_creation_input_tokens"] + cached
                self.report_usage(tokens_in, self._usage["output_tokens"], cached)

    def _final_usage(self, result: Json) -> None:
        def total(*keys: str) -> int:
            return sum(model.get(key, 0) for model in result["modelUsage"].values() for key in keys)

        if result.get("modelUsage"):
            # On a subscription it still quotes a price, which nobody pays.
            billed = self.env.keys() & {
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_USE_BEDROCK",
                "CLAUDE_CODE_USE_VERTEX",
            }
            self.report_usage(
                total("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens"),
                total("outputTokens"),
                total("cacheReadInputTokens"),
                result.get("total_cost_usd") if billed else None,
            )

    def _block(self, block: Json, *, speak: bool) -> None:
        match block:
            case {"type": "text", "text": str(text)} if speak:
                self.host.stream("message.delta", text)
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                self.started(call_id, self._action(name, arguments), bridged=name.startswith(f"mcp__{BRIDGE}__"))
            case {"type": "tool_result", "tool_use_id": call_id}:
                output = block.get("content", "")
                if isinstance(output, list):
                    output = "\n".join(part.get("text", f"[{part['type']}]") for part in output)
                status = "failed" if block.get("is_error") else "completed"
                self.host.emit("tool.completed", {"toolCallId": call_id, "status": status, "output": output})

    def _action(self, tool: str, arguments: Json) -> Action:
        kind, key = _TOOLS.get(tool, ("tool", ""))
        if not isinstance(target := arguments.get(key), str):
            return Action(kind="tool", tool=tool, summary=f"{tool} {compact(arguments)}", paths=[], input=arguments)
        paths = self.resolve([target]) if kind in ("read", "edit") else []
        return Action(kind=kind, tool=tool, summary=", ".join(paths) or target, paths=paths, input=arguments)

    async def _control(self, request_id: str, request: Json) -> None:
        match request:
            case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(arguments)}:
                await self._answer(request_id, await self.host.permit(self._action(tool, arguments)), arguments)
            case _:
                response = {"subtype": "error", "request_id": request_id, "error": "Unsupported request"}
                await self.send({"type": "control_response", "response": response})

    async def _answer(self, request_id: str, decision: Decision, arguments: Json) -> None:
        answer: Json = {"behavior": "allow", "updatedInput": arguments}
        if decision["outcome"] != "approved":
            answer = {"behavior": "deny", "message": rejection_message(decision)}
            answer["interrupt"] = decision["outcome"] == "cancelled"
        response = {"subtype": "success", "request_id": request_id, "response": answer}
        await self.send({"type": "control_response", "response": response})
