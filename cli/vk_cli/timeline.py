"""A run's events and result, for a person to read."""

import json
import re
from typing import Any

from vk_cli.output import plural, say
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json

_OUTPUT_LINES = 8
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_VERBS = {"shell": "$", "read": "read", "edit": "edit", "network": "fetch"}
_ENDINGS = {"complete": "green", "failed": "red", "interrupted": "yellow"}


class Timeline:
    def __init__(self, *, verbose: bool = False, err: bool = False) -> None:
        self._verbose = verbose
        self._err = err
        self._unfinished: str | None = None  # the kind of text that has left the cursor in the middle of a line

    def show(self, event: Json) -> None:
        payload = event["payload"]
        match event["kind"], payload:
            case "message.delta", {"text": text}:
                self._stream("message", text)
            case "reasoning.delta" | "stream.stdout" | "stream.stderr" as kind, {"text": text} if self._verbose:
                self._stream(kind, _COLOURS.sub("", text), dim=True)
            case "message.operator" | "conversation.steered", {"text": text}:
                self.line(f"> {text}", bold=True)
            case "tool.started", {"kind": kind, "summary": summary} if "bridged" not in payload:
                self.line(f"  {_VERBS.get(kind, 'tool')} {one_line(clip(summary, 300))}", fg="cyan")
            case "tool.completed", {"status": status, "output": output} if status == "failed" or self._verbose:
                self._output(output)
            case "tool.dispatched", {"serverId": server, "tool": tool, "arguments": arguments}:
                self.line(f"  call {one_line(clip(f'{server}/{tool} {arguments}', 300))}", fg="cyan")
            case "tool.returned", {"status": status, "output": output} if status != "completed" or self._verbose:
                self._output(f"{status}: {output}")
            case "tool_server.state", {"serverId": server, "circuit": circuit}:
                self.line(f"  {server}: circuit {circuit}. {payload.get('error', '')}".rstrip(), fg="yellow")
            case "tool_server.degraded", {"error": error}:
                self.line(f"  degraded: {error}", fg="yellow")
            case "tool_server.output", {"serverId": server, "text": text} if self._verbose:
                self._output(f"{server}: {text}")
            case "conversation.lost", _:
                self.line("  The agent had lost its conversation. It starts again, with a brief.", fg="yellow")
            case "conversation.compacted", _:
                self.line("  The conversation was compacted.", dim=True)
            case "run.blocked", {"reason": reason}:
                self.line(f"  blocked: {reason}", fg="red")
            case "command.started", {"purpose": purpose, "command": command}:
                self.line(f"  {purpose}: {one_line(command)}", fg="cyan")
            case "command.completed", {"exitCode": code, "output": output}:
                self._output(output if code != 0 or self._verbose else "")
                self.line(
                    "    passed" if code == 0 else f"    failed (exit code {code})", fg="red" if code != 0 else "green"
                )
            case "approval.requested", {"action": action} if self._verbose:
                self.line(f"  ? {one_line(action)}", fg="yellow")
            case "approval.resolved", {"answer": answer}:
                self.line(f"    answered: {one_line(', '.join(map(str, answer.values())))}", fg="yellow")
            case "approval.resolved", {"status": status}:
                self.line(f"    {status}{': ' + payload['note'] if 'note' in payload else ''}", fg="yellow")
            case "policy.decided", {"outcome": outcome, "rule": rule} if outcome != "approved" or self._verbose:
                self.line(f"    {outcome} by policy: {rule}", fg="yellow")
            case "progress", {"text": text}:
                self.line(f"  {text}", dim=True)
            case "progress", {"plan": list(steps)}:
                for step in filter(lambda step: isinstance(step, dict), steps):
                    self.line(
                        f"  [{'x' if step.get('status') == 'completed' else ' '}] {step.get('content')}", dim=True
                    )
            case "run.error", {"error": error}:
                self.line(f"  {error}", fg="red")

    def result(self, run: Json) -> None:
        usage, checks = run["usage"], run["verification"]
        facts = [f"{plural(run.get('changedFileCount', 0), 'file')} changed"]
        if checks:
            facts.append(f"{sum(check['passed'] for check in checks)} of {plural(len(checks), 'check')} passed")
        if usage:
            facts.append(
                f"{usage['totalTokens']:,} tokens" + (f", ${usage['costUsd']:.4f}" if usage.get("costUsd") else "")
            )
        self.line("")
        self.line(f"Run {run['status']}: {', '.join(facts)}.", fg=_ENDINGS[run["status"]], bold=True)
        if run["reason"]:
            self.line(run["reason"])

    def line(self, text: str, **style: Any) -> None:
        self._finish_line()
        say(text, err=self._err, **style)

    def prompt(self, text: str) -> None:
        self._finish_line()
        self._stream("prompt", text)

    def answered(self) -> None:
        """The person's Enter has ended the prompt's line."""
        self._unfinished = None

    def _stream(self, kind: str, text: str, *, dim: bool | None = None) -> None:
        if kind != self._unfinished:
            self._finish_line()
        say(text, end="", err=self._err, dim=dim)
        self._unfinished = None if text.endswith("\n") else kind

    def _finish_line(self) -> None:
        if self._unfinished:
            say(err=self._err)
            self._unfinished = None

    def _output(self, output: object) -> None:
        lines = (
            _COLOURS.sub("", output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
            .strip()
            .splitlines()
        )
        for line in lines if self._verbose else lines[-_OUTPUT_LINES:]:
            self.line(f"    {clip(line, 300)}", dim=True)
