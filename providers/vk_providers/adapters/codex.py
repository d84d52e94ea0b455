"""Codex, through `codex app-server`. It runs commands in its own sandbox, and asks before leaving that."""

from collections.abc import Sequence
from contextlib import suppress

from vk_providers.adapters import codex_settings
from vk_providers.adapters.base import AgentFailed, Evidence, Host, rejection_message, tokens
from vk_providers.adapters.child import version_in
from vk_providers.adapters.jsonrpc import JsonRpcAdapter
from vk_providers.bridging import BRIDGE
from vk_schemas import __version__
from vk_schemas.runner import Action, Attachment, Program
from vk_schemas.values import Json, compact, present

_METHODS = {
    "run.resume": "thread/resume",
    "run.fork": "thread/fork",
    "run.fork-at-turn": "thread/fork",
    "run.steer": "turn/steer",
    "run.compact": "thread/compact/start",
    "run.archive": "thread/archive",
}
_DELTAS = {
    "item/agentMessage/delta": "message.delta",
    "item/reasoning/summaryTextDelta": "reasoning.delta",
    "item/reasoning/textDelta": "reasoning.delta",
}
_COUNTS = ("inputTokens", "outputTokens", "cachedInputTokens")
_DECISIONS = {"approved": "accept", "rejected": "decline", "cancelled": "cancel"}
_NOT_TOOLS = {"userMessage", "agentMessage", "reasoning", "plan", "contextCompaction", "hookPrompt"}
# Requests that nobody is there to answer get the protocol's way of saying no.
_DECLINED: dict[str, Json] = {
    "item/permissions/requestApproval": {"permissions": {}, "scope": "turn"},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}


class CodexAppServer(JsonRpcAdapter):
    protocol = "codex-app-server/v2"
    offers = frozenset({"run.streaming", "run.approvals", "tool.calls", "tool.mcp", "usage.tokens", "prompt.image"})
    probes = frozenset(_METHODS)
    takes_images = True

    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        self._thread_id = self._turn_id = self._streamed_id = ""
        self._counted = False
        self._items: dict[str, Json] = {}

    def command(self) -> list[str]:
        command = self.program["command"]
        subcommand = [] if "app-server" in command else ["app-server"]
        return [*command, *subcommand, *codex_settings.overrides(self.host.worktree)]

    async def _greet(self) -> str | None:
        """Returns its version."""
        server = await self.request("initialize", {"clientInfo": {"name": "veritas", "version": __version__}})
        await self.notify("initialized", {})
        return version_in(str(server.get("userAgent")))

    async def probe(self) -> Evidence:
        async with self.spawned(self.command()):
            version, found = await self._greet(), {}
            for capability, method in _METHODS.items():
                try:
                    await self.request(method, {})
                except AgentFailed as refusal:  # of the empty parameters, if it knows the method
                    found[capability] = "missing field" in str(refusal)
        return Evidence(version, found)

    async def open(self) -> None:
        version, program = await self._greet(), self.program
        asks = "untrusted" if program["restricted"] else "on-request"
        options: Json = {"cwd": str(self.host.worktree), "sandbox": "workspace-write", "approvalPolicy": asks}
        if not codex_settings.nests(program):  # then it asks about each command and edit instead
            options |= {"sandbox": "danger-full-access", "approvalPolicy": "untrusted"}
        method = "thread/start"
        if earlier := program["continues"]:  # it remembers none of a thread's options
            method = "thread/fork" if program["intent"] == "fork" else "thread/resume"
            options |= {"threadId": earlier["id"], "lastTurnId": earlier["turnId"], "excludeTurns": True}
        config = codex_settings.configuration(program)
        started = await self.request(method, present(**options, model=program["model"], config=config))
        self._thread_id = started["thread"]["id"]
        self.opened(self._thread_id, started.get("model"), version)

    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        shown = [{"type": "image", "url": f"data:{image['mimeType']};base64,{image['data']}"} for image in images]
        await self._take_turn("turn/start", {"input": [*_text(prompt), *shown]})

    async def compact(self) -> None:
        await self._take_turn("thread/compact/start", {})

    async def _take_turn(self, method: str, params: Json) -> None:
        await self.request(method, {"threadId": self._thread_id, **params})
        turn = await self.reply("turn")
        if turn["status"] != "completed":
            raise AgentFailed(f"Codex failed: {(turn.get('error') or {}).get('message', turn['status'])}")

    async def steer(self, text: str) -> bool:
        with suppress(AgentFailed):  # there may be no turn any more
            turn = {"threadId": self._thread_id, "expectedTurnId": self._turn_id}
            await self.request("turn/steer", {**turn, "input": _text(text)})
            return True
        return False

    async def archive(self) -> None:
        assert self.program["continues"]
        async with self.spawned(self.command()):
            await self._greet()
            await self.request("thread/archive", {"threadId": self.program["continues"]["id"]})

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
                diffs = [self.diff(c["path"], *_sides(c["kind"]["type"], c["diff"])) for c in item.get("changes", [])]
                kind = "fetch" if item["type"] == "webSearch" else None
                bridged = item.get("server") == BRIDGE
                self.started(item["id"], self._action(item), bridged=bridged, toolKind=kind, diffs=diffs or None)
            case "item/completed", {"item": item} if self._items.pop(item["id"], None):
                output = item.get("aggregatedOutput") or item.get("result") or item.get("error") or ""
                failed = item.get("status", "completed") != "completed"
                self.finished(item["id"], output, failed=failed, exitCode=item.get("exitCode"))
            case "turn/started", {"turn": {"id": str(turn_id)}} if ours:
                self._turn_id = turn_id
                self.host.emit("conversation.turn", {"turnId": turn_id})
                self.turn_begun.set()
            case "thread/tokenUsage/updated", {"tokenUsage": usage} if ours:
                self._count(usage, in_turn=params["turnId"] == self._turn_id)
            case "turn/plan/updated", {"plan": steps} if ours:
                self.plan((step["step"], step["status"].replace("inProgress", "in_progress")) for step in steps)
            case "error", {"willRetry": True, "error": {"message": text}}:
                self.host.emit("progress", {"text": text})
            case "serverRequest/resolved", {"requestId": request_id}:
                self.withdraw(request_id)
            case "turn/completed", {"turn": turn} if ours:
                self.deliver("turn", turn)

    def _count(self, usage: Json, *, in_turn: bool) -> None:
        """Its totals run on from where the thread was, which it announces on a resume but not on a fork."""
        total, last = (tokens(*map(usage[span].get, _COUNTS)) for span in ("total", "last"))
        if (earlier := self.program["continues"]) and not self._counted:
            earlier["totals"] = {name: count - last[name] * in_turn for name, count in total.items()}
        self._counted = True
        if in_turn:
            self.measure_context(usage["last"]["totalTokens"], usage.get("modelContextWindow"))
            self.report_usage(total, running_on=total)

    async def requested(self, method: str, params: Json) -> Json | None:
        if method == "item/commandExecution/requestApproval":
            action = self._action({**params, "type": "commandExecution"})
        elif method == "item/fileChange/requestApproval":  # it names only the item, which came before
            action = self._action({**self._items[params["itemId"]], "grantRoot": params.get("grantRoot")})
        else:
            return _DECLINED.get(method)
        decision = await self.host.permit(action, params.get("itemId"))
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
        return other_action(item)


def other_action(item: Json) -> Action:
    tool, arguments = item.get("tool") or item["type"], item.get("arguments")
    arguments = arguments if isinstance(arguments, dict) else item
    return Action(kind="tool", tool=tool, summary=f"{tool} {compact(arguments)}", paths=[], input=arguments)


def _sides(kind: str, diff: str) -> tuple[str | None, str]:
    """The text before and after. A file that is added or deleted comes whole, and one that is changed as hunks."""
    if kind != "update":
        return (None, diff) if kind == "add" else (diff, "")
    lines = [f"{line}\n" for line in diff.split("\n")]
    old, new = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" -", " +"))
    return old, new


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
