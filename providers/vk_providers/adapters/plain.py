"""Agents with no protocol: one process is one turn, and what it prints is its reply."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vk_providers import untrusted
from vk_providers.adapters.base import MALFORMED, AgentExited, Evidence, tokens
from vk_providers.adapters.child import ChildAdapter, version_in
from vk_schemas.limits import KIB
from vk_schemas.runner import Attachment
from vk_schemas.values import Json, present

_PROMPT, _USAGE = ".veritas/prompt.md", ".veritas/usage.json"


class Custom(ChildAdapter):
    """Any command. The prompt is on its standard input and in a file, and its exit code is its verdict."""

    protocol = "process-text"
    offers = frozenset({"run.streaming"})

    async def probe(self) -> Evidence:
        """An unknown command is not run, since it might set to work whatever its arguments."""
        return Evidence(None)

    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        home = Path(self.env["HOME"])
        untrusted.write(home, _PROMPT, prompt.encode(errors="replace"))
        self.env |= present(VK_PROMPT_FILE=str(home / _PROMPT), VK_MODEL=self.program["model"])
        await self.run_once([*self.program["command"], *self.arguments(home)], prompt)
        self.conclude(home)

    def arguments(self, home: Path) -> list[str]:
        return []

    def conclude(self, home: Path) -> None:
        if self.exit_code:
            raise self.exited()


class HermesOneShot(Custom):
    """`hermes -z`. A plugin, in agents.toml, hands it the prompt."""

    protocol = "hermes-oneshot"
    offers = frozenset({"usage.tokens"})

    async def probe(self) -> Evidence:
        return Evidence(version_in(await self.output_of("--version")))

    def arguments(self, home: Path) -> list[str]:
        untrusted.clear(home, _USAGE)
        lead = f"Your task follows. If it does not, read the whole of {home / _PROMPT} and do what that says."
        return [f"--usage-file={home / _USAGE}", f"--oneshot={lead}"]

    def conclude(self, home: Path) -> None:
        """It exits with 0 when its model fails, and says so only in the usage file."""
        report: Json = {}
        with suppress(OSError, *MALFORMED), untrusted.reading(home, _USAGE) as file:
            report |= json.loads(file.read(64 * KIB))
            cached, written = report["cache_read_tokens"] or 0, report["cache_write_tokens"] or 0
            read, cost = report["input_tokens"] + cached + written, report["estimated_cost_usd"] or None
            self.report_usage(tokens(read, report["output_tokens"], cached, cost))
        if report.get("failed"):
            raise AgentExited(f"Hermes failed. {report.get('failure') or ''}".strip())
        super().conclude(home)
