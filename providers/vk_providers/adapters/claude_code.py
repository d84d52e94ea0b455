"""Claude Code, over its stream-json protocol, with its permission prompts sent to us."""

import re
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from vk_providers.adapters.base import AgentFailed, Evidence, Host, rejection_message, tokens
from vk_providers.adapters.child import version_in
from vk_providers.adapters.jsonlines import JsonLinesAdapter
from vk_providers.bridging import BRIDGE
from vk_providers.home import HANDLE_VARIABLE
from vk_schemas.lines import Oversized
from vk_schemas.runner import Action, ActionKind, Attachment, Decision, Program
from vk_schemas.values import Json, compact

# Not `--bare`, which would also switch off subscription logins.
_FLAGS = [
    *("--print", "--verbose", "--include-partial-messages", "--replay-user-messages"),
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
_SHOWN_AS = {"Grep": "search", "Glob": "search", "Task": "think", "TodoWrite": "think"}
_DELTAS = {"text_delta": ("message.delta", "text"), "thinking_delta": ("reasoning.delta", "thinking")}
_ROUTINE = {"command_lifecycle", "control_response", "keep_alive", "rate_limit_event", "system", "tool_progress"}
# On a subscription it still quotes a price, which nobody pays.
_BILLED = {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX"}
_SHOWN_BY = {
    "run.resume": "--resume",
    "run.compact": "--resume",
    "run.fork": "--fork-session",
    "run.steer": "--replay-user-messages",
    "tool.mcp": "--mcp-config",
}


class ClaudeCode(JsonLinesAdapter):
    protocol = "claude-code-stream-json"
    offers = frozenset({"run.streaming", "run.approvals", "tool.calls", "usage.tokens", "prompt.image"})
    probes = frozenset(_SHOWN_BY)
    takes_images = True

    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        self._streamed_id: str | None = None
        self._model = ""
        self._message_usage: Json = {}
        self._counted: Counter[str] = Counter()
        self._in_turn = self._compacted = False
        self._unread: list[str] = []  # what has been sent to steer it, and not yet echoed

    async def probe(self) -> Evidence:
        usage = await self.output_of("--help")
        found = {capability: flag in usage for capability, flag in _SHOWN_BY.items()}
        return Evidence(version_in(await self.output_of("--version")), found)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        program = self.program
        (command, *args), env = program["relay"]["command"], program["relay"]["env"]
        # It passes its own environment on, which keeps the handle out of these arguments.
        relay = {"command": command, "args": args, "env": {k: v for k, v in env.items() if k != HANDLE_VARIABLE}}
        flags = [f"--mcp-config={compact({'mcpServers': {BRIDGE: relay}})}", f"--allowedTools=mcp__{BRIDGE}"]
        if watched := [tool for tool, (kind, _) in _TOOLS.items() if kind in program["restricted"]]:
            flags.append(f"--settings={compact({'permissions': {'ask': watched}})}")
        if program["model"]:
            flags.append(f"--model={program['model']}")
        if program["continues"]:
            flags += [f"--resume={program['continues']['id']}", *["--fork-session"] * (program["intent"] == "fork")]
        async with self.spawned([*program["command"], *_FLAGS, *flags]):
            yield

    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        sources = [{"type": "base64", "media_type": image["mimeType"], "data": image["data"]} for image in images]
        blocks = [*({"type": "image", "source": source} for source in sources), {"type": "text", "text": prompt}]
        self._in_turn = True
        await self.send({"type": "user", "message": {"role": "user", "content": blocks if images else prompt}})
        result = await self.reply("result")
        if _failed(result):
            cause = result.get("result") or "; ".join(map(str, result.get("errors", []))) or result.get("subtype")
            status = f" (HTTP {result['api_error_status']})" if result.get("api_error_status") else ""
            raise AgentFailed(f"Claude Code failed{status}: {cause}")

    async def steer(self, text: str) -> bool:
        if in_turn := self._in_turn:
            self._unread.append(mark := str(uuid.uuid4()))
            await self.send({"type": "user", "uuid": mark, "message": {"role": "user", "content": text}})
        return in_turn

    async def compact(self) -> None:
        self._compacted = False
        await self.turn("/compact")
        if not self._compacted:
            raise AgentFailed("Claude Code did not compact the conversation. It may be too short.")

    async def interrupt(self) -> None:
        self._unread.clear()
        await self.send({"type": "control_request", "request_id": "interrupt", "request": {"subtype": "interrupt"}})

    def receive(self, message: Json) -> None:
        match message:
            case {"type": "stream_event", "event": event}:
                if not message.get("parent_tool_use_id"):
                    self._streamed(event)
            case {"type": "user", "uuid": mark} if mark in self._unread:
                del self._unread[: self._unread.index(mark) + 1]
            case {"type": "assistant" | "user", "message": {"content": list(blocks)} as whole}:
                unspoken = message["type"] == "assistant" and whole.get("id", "") != self._streamed_id
                for block in blocks:
                    self._block(block, message, speak=unspoken and not message.get("parent_tool_use_id"))
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self.handle(request_id, partial(self._control, request_id, request))
            case {"type": "control_cancel_request", "request_id": request_id}:
                self.withdraw(request_id)
            case {"type": "system", "subtype": "init"}:
                self._model = message["model"]
                self.opened(message["session_id"], self._model, message.get("claude_code_version"))
                self.turn_begun.set()
            case {"type": "system", "subtype": "compact_boundary"}:
                self._compacted = True
                self.measure_context(message.get("compact_metadata", {}).get("post_tokens"))
            case {"type": "system", "subtype": "api_retry"}:
                cause = message.get("error_status") or message.get("error")
                self.host.emit("progress", {"text": f"The model did not answer ({cause}); trying again."})
            case {"type": "result"}:
                if _failed(message) or not self._unread:  # what came too late to join this turn begins another
                    self._in_turn = False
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
                counts = Counter({k: n for k, n in (*self._message_usage.items(), *usage.items()) if type(n) is int})
                self._counted.update(counts)
                self.measure_context(_read(counts) + counts["output_tokens"])
                counted = self._counted
                self.report_usage(tokens(_read(counted), counted["output_tokens"], counted["cache_read_input_tokens"]))

    def _final_usage(self, result: Json) -> None:
        models = result.get("modelUsage") or {}

        def total(*keys: str) -> int:
            return sum(model.get(key, 0) for model in models.values() for key in keys)

        if models:
            self.measure_context(limit=models.get(self._model, next(iter(models.values()))).get("contextWindow"))
            read = total("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")
            cost = result.get("total_cost_usd") if self.env.keys() & _BILLED else None
            counts = tokens(read, total("outputTokens"), total("cacheReadInputTokens"), cost)
            self.report_usage(counts, running_on=counts)

    def _block(self, block: Json, message: Json, *, speak: bool) -> None:
        match block:
            case {"type": "text", "text": str(text)} if speak:
                self.host.stream("message.delta", text)
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                action, bridged = self._action(name, arguments), name.startswith(f"mcp__{BRIDGE}__")
                kind = _SHOWN_AS.get(name)
                self.started(call_id, action, bridged=bridged, toolKind=kind)
                if name == "TodoWrite" and not message.get("parent_tool_use_id"):
                    self.plan((todo["content"], todo["status"]) for todo in arguments["todos"])
            case {"type": "tool_result", "tool_use_id": call_id}:
                output = block.get("content", "")
                if isinstance(output, list):
                    output = "\n".join(part.get("text", f"[{part['type']}]") for part in output)
                diffs = None
                match message.get("tool_use_result"):  # only now is it known what a Write replaced
                    case {"filePath": str(path), "originalFile": str(old), "content": str(new)}:
                        diffs = [self.diff(path, old, new)]
                self.finished(call_id, output, failed=bool(block.get("is_error")), diffs=diffs)

    def _action(self, tool: str, arguments: Json) -> Action:
        kind, key = _TOOLS.get(tool, ("tool", ""))
        if not isinstance(target := arguments.get(key), str):
            return Action(kind="tool", tool=tool, summary=f"{tool} {compact(arguments)}", paths=[], input=arguments)
        paths = self.resolve([target]) if kind in ("read", "edit") else []
        return Action(kind=kind, tool=tool, summary=", ".join(paths) or target, paths=paths, input=arguments)

    async def _control(self, request_id: str, request: Json) -> None:
        match request:
            case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(arguments)}:
                decision = await self.host.permit(self._action(tool, arguments), request.get("tool_use_id"))
                await self._answer(request_id, decision, arguments)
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


def _failed(result: Json) -> bool:
    return bool(result.get("is_error") or result.get("subtype") != "success")  # an API error has the subtype `success`


def _read(counts: Counter[str]) -> int:
    return counts["input_tokens"] + counts["cache_creation_input_tokens"] + counts["cache_read_input_tokens"]
