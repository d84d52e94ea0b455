"""An ACP agent's tool calls, which it describes a little at a time."""

import re
import shlex

from vk_providers.adapters.base import Adapter
from vk_providers.bridging import BRIDGE
from vk_schemas.runner import Action, ActionKind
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
_PATH_ARGUMENTS = ("path", "file_path", "filePath", "filepath", "movePath", "target_file", "destination")
# How agents title a call to one of the bridge's tools.
_BRIDGED = re.compile(r"(?:mcp__?)?veritas[-_]run(?:__|[-_/])([\w-]+)|([\w-]+) \(veritas-run MCP Server\)")


class Calls:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._calls: dict[str, Json] = {}  # those that have not ended
        self._told: dict[str, str] = {}  # the status that each was last recorded with

    def asked_about(self, update: Json) -> Action | None:
        """None for a call to the bridge, which judges that exactly, so the agent's request needs no second look."""
        self._announce(call := self._merge(update))
        return None if call.get("kind", "other") == "other" and self._is_bridged(call) else self._action(call)

    def update(self, update: Json) -> None:
        call = self._merge(update)
        call_id, status = call["toolCallId"], call.get("status", "pending")
        if status != "pending" or ("kind" in call and call.keys() & {"rawInput", "locations", "content"}):
            self._announce(call)  # until then there would be nothing to say of it
        if status in ("completed", "failed"):
            texts = [part["content"].get("text", "") for part in call.get("content", []) if part["type"] == "content"]
            output, failed = "\n".join(texts) or call.get("rawOutput", ""), status == "failed"
            self._adapter.finished(call_id, output, failed=failed, markdown=bool(texts) or None, **_shown(call))
            del self._calls[call_id]
        elif call_id in self._told and self._told[call_id] != status:
            self._told[call_id] = status
            self._adapter.host.emit("tool.updated", present(toolCallId=call_id, status=status, **_shown(call)))

    def end_turn(self) -> None:
        for call in self._calls.values():
            self._announce(call)

    def _merge(self, update: Json) -> Json:
        """An empty field in a later update does not erase what was said."""
        call = self._calls.setdefault(update["toolCallId"], {})
        call.update({key: value for key, value in update.items() if value})
        return call

    def _announce(self, call: Json) -> None:
        if (call_id := call["toolCallId"]) not in self._told:
            status = self._told[call_id] = "pending" if call.get("status", "pending") == "pending" else "in_progress"
            shown = {key: value for key, value in _shown(call).items() if key != "input"}
            self._adapter.started(call_id, self._action(call), bridged=self._is_bridged(call), status=status, **shown)
            if call.get("title", "") == self._adapter.program["quirks"].get("plan_tool"):
                self._adapter.host.emit("progress", {"plan": call["rawInput"]["todos"]})

    def _is_bridged(self, call: Json) -> bool:
        match call:
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}}:
                tool = tool if server == BRIDGE else None
            case _:
                tool = (named := _BRIDGED.fullmatch(str(call.get("title")))) and (named[1] or named[2])
        return tool in self._adapter.program["relay"]["tools"]

    def _action(self, call: Json) -> Action:
        kind, title = _KINDS.get(call.get("kind", ""), "tool"), str(call.get("title", "tool"))
        # Without `rawInput`, the title and content are all that says what the call does.
        arguments = call.get("rawInput") or present(title=title, content=call.get("content"))
        arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
        named = [part.get("path") for part in (*call.get("locations", []), *call.get("content", []))]
        paths = self._adapter.resolve([*named, *map(arguments.get, _PATH_ARGUMENTS)])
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


def _shown(call: Json) -> Json:
    diffs = [part for part in call.get("content", []) if part.get("type") == "diff"]
    described = {"toolKind": call.get("kind"), "title": call.get("title"), "locations": call.get("locations")}
    return {**described, "diffs": diffs or None, "input": call.get("rawInput")}
