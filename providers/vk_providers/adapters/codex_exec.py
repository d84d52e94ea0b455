"""Codex, through `codex exec --json`. It asks about nothing: what its sandbox stops simply fails."""

import base64
import mimetypes
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from vk_providers import untrusted
from vk_providers.adapters import codex_settings
from vk_providers.adapters.base import AgentFailed, Evidence, tokens
from vk_providers.adapters.child import version_in
from vk_providers.adapters.codex import other_action
from vk_providers.adapters.jsonlines import JsonLinesAdapter
from vk_providers.bridging import BRIDGE
from vk_schemas.runner import Action, Attachment
from vk_schemas.values import Json

_SPOKEN = {"agent_message": "message.delta", "reasoning": "reasoning.delta"}


class CodexExec(JsonLinesAdapter):
    protocol = "codex-exec-json"
    offers = frozenset({"run.streaming", "tool.calls", "tool.mcp", "usage.tokens", "prompt.image"})
    probes = frozenset({"run.resume", "run.fork"})
    takes_images = True

    _running: set[str]

    def _exec(self) -> list[str]:
        return [] if "exec" in self.program["command"] else ["exec"]

    async def probe(self) -> Evidence:
        usage = await self.output_of(*self._exec(), "--help")
        found = {f"run.{subcommand}": f"\n  {subcommand} " in usage for subcommand in ("resume", "fork")}
        return Evidence(version_in(await self.output_of("--version")), found)

    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        program, home = self.program, Path(self.env["HOME"])
        config = {**codex_settings.configuration(program), "approval_policy": "never"}
        config["sandbox_mode"] = "workspace-write" if codex_settings.nests(program) else "danger-full-access"
        untrusted.write(home, ".codex/config.toml", tomli_w.dumps(config).encode())  # it may hold an endpoint's key
        flags = ["--json", *codex_settings.overrides(self.host.worktree)]
        if program["model"]:
            flags.append(f"--model={program['model']}")
        if program["continues"]:
            flags += ["fork" if program["intent"] == "fork" else "resume", program["continues"]["id"]]
        for number, image in enumerate(images):
            name = f".codex/images/{number}{mimetypes.guess_extension(image['mimeType'])}"
            untrusted.write(home, name, base64.b64decode(image["data"]))
            flags.append(f"--image={home / name}")
        self._running = set()
        ours = [flag for flag in [*self._exec(), *flags] if flag != "--json" or flag not in program["command"]]
        await self.run_once([*program["command"], *ours, "--", "-"], prompt)
        if error := (await self.reply("turn")).get("error"):
            raise AgentFailed(f"Codex failed: {error}")

    def receive(self, message: Json) -> None:
        match message:
            case {"type": "thread.started", "thread_id": str(thread_id)}:
                self.opened(thread_id, self.program["model"] or self.program["settings"].get("model"))
            case {"type": "turn.started"}:
                pass
            case {"type": "item.started" | "item.updated" | "item.completed" as stage, "item": item}:
                self._item(item, done=stage == "item.completed")
            case {"type": "error", "message": str(text)}:
                self.host.emit("progress", {"text": text})
            case {"type": "turn.completed", "usage": usage}:
                self.deliver("turn", {})
                counts = tokens(usage["input_tokens"], usage["output_tokens"], usage["cached_input_tokens"])
                self.report_usage(counts, running_on=counts)
            case {"type": "turn.failed", "error": error}:
                self.deliver("turn", {"error": error["message"]})
            case _:
                self.host.emit("provider.unknown", {"message": message})

    def _item(self, item: Json, *, done: bool) -> None:
        match item:
            case {"type": kind, "text": str(text)} if kind in _SPOKEN:
                if done:
                    self.host.stream(_SPOKEN[kind], text)
            case {"type": "todo_list", "items": steps}:
                self.plan((step["text"], "completed" if step["completed"] else "pending") for step in steps)
            case {"type": "error", "message": str(text)}:
                self.host.emit("progress", {"text": text})
            case {"id": str(call_id)}:
                if call_id not in self._running:
                    self._running.add(call_id)
                    self.started(call_id, self._action(item), bridged=item.get("server") == BRIDGE)
                if done:
                    self._running.remove(call_id)
                    output = item.get("aggregated_output") or item.get("result") or item.get("error") or ""
                    failed = item.get("status", "completed") != "completed"
                    self.finished(call_id, output, failed=failed, exitCode=item.get("exit_code"))

    def _action(self, item: Json) -> Action:
        match item:
            case {"type": "command_execution", "command": str(command)}:
                return Action(kind="shell", tool="exec_command", summary=command, paths=[], input={"command": command})
            case {"type": "file_change", "changes": changes}:
                paths = self.resolve(change["path"] for change in changes)
                return Action(
                    kind="edit", tool="apply_patch", summary=", ".join(paths), paths=paths, input={"changes": changes}
                )
        return other_action(item)
