"""What an adapter is: one conversation with one agent, told to its host as the same events whatever the protocol."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

import anyio

from vk_schemas.runner import Action, Attachment, Decision, Program
from vk_schemas.values import Json, present

# What reading a message of an unexpected shape raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)

_OPENINGS = {"fresh": "started", "follow-up": "followed-up", "fork": "forked"}


class AgentFailed(Exception):
    """The run cannot go on. The message is its `reason`."""


class AgentExited(AgentFailed):
    """Its stderr may say why."""


class Host(Protocol):
    worktree: Path

    def emit(self, kind: str, payload: Json) -> None: ...

    def stream(self, kind: str, text: str) -> None: ...

    async def permit(self, action: Action, call_id: str | None = None) -> Decision: ...


@dataclass(frozen=True)
class Evidence:
    """What a probe found out about an installed agent."""

    version: str | None
    found: dict[str, bool] = field(default_factory=dict)  # by capability; one that is left out is unknown


class Adapter(ABC):
    protocol: ClassVar[str]
    offers: ClassVar[frozenset[str]]  # the capabilities that it has with any agent
    probes: ClassVar[frozenset[str]] = frozenset()  # those that depend on the agent
    relays_notes: ClassVar[bool] = True  # a rejection can carry the reviewer's note
    reports_failures: ClassVar[bool] = True  # a turn that ends well really did
    elsewhere: ClassVar[bool] = False  # the agent is no child of ours, so nothing here can confine it

    takes_images = False

    def __init__(self, program: Program, host: Host) -> None:
        self.program = program
        self.host = host
        self.env = {**program["env"], **program["agentEnv"]}
        self.turn_begun = anyio.Event()  # from then on it can be steered
        self.is_open = False
        self._diffs: dict[str, object] = {}  # of the calls in progress
        self._context: Json = {}
        self._usage: Json = {"inputTokens": 0, "outputTokens": 0, "cachedInputTokens": 0, "totalTokens": 0}

    @abstractmethod
    async def probe(self) -> Evidence:
        """Without a login, and without calling a model. Raises `AgentFailed`."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the conversation, or take up the one that the program continues."""
        yield

    @abstractmethod
    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        """Say something and wait until the agent has finished. Raises `AgentFailed`."""

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask the agent to end its turn."""

    async def steer(self, text: str) -> bool:
        """Add to the turn in progress. False if there is none."""
        return False

    def complete(self, summary: str, *, succeeded: bool) -> bool:
        """The agent says, by way of the daemon, that its turn is over."""
        return False

    async def compact(self) -> None:
        raise AgentFailed("This agent cannot compact a conversation.")

    async def archive(self) -> None:
        """Put away the conversation that the program continues. It is called in place of `running`."""
        raise AgentFailed("This agent cannot archive a conversation.")

    def opened(self, conversation_id: str, model: str | None = None, version: str | None = None) -> None:
        if not self.is_open:
            self.is_open = True
            told = present(sessionId=conversation_id, model=model, providerVersion=version)
            self.host.emit(f"conversation.{_OPENINGS.get(self.program['intent'], 'resumed')}", told)

    def resolve(self, paths: Iterable[object]) -> list[str]:
        """Where paths really lead. The agent may expand `~`, so that is taken to leave the worktree."""
        named = [self.env["HOME"] + p[1:] if p.startswith("~") else p for p in paths if isinstance(p, str) and p]
        # Programs differ on whether `link/..` follows the link first, so both readings count.
        readings = [
            reading for p in named for reading in (self.host.worktree / p, os.path.normpath(self.host.worktree / p))
        ]
        return list(dict.fromkeys(map(os.path.realpath, readings)))

    def diff(self, path: str, old: str | None, new: str) -> Json:
        return {"path": str(self.host.worktree / path), "oldText": old, "newText": new}

    def _diffs_in(self, action: Action) -> list[Json] | None:
        """For an agent that sends none, from arguments that its editing tools have in common with others'."""
        if action["kind"] == "edit" and action["paths"]:
            match action["input"]:
                case {"old_string": str(old), "new_string": str(new)} | {"oldString": str(old), "newString": str(new)}:
                    return [self.diff(action["paths"][0], old or None, new)]
                case {"content": str(new)}:
                    return [self.diff(action["paths"][0], None, new)]
        return None

    def started(self, call_id: str, action: Action, *, bridged: bool = False, **shown: object) -> None:
        """A call through the bridge is marked, since the daemon records it too.

        `shown` is for editors, in ACP's terms: `toolKind`, `title`, `locations` and `diffs`.
        """
        self._diffs[call_id] = shown["diffs"] = shown.get("diffs") or self._diffs_in(action)
        self.host.emit("tool.started", present(toolCallId=call_id, **action, bridged=bridged or None, **shown))

    def finished(self, call_id: str, output: object, *, failed: bool, **shown: object) -> None:
        status, earlier = "failed" if failed else "completed", self._diffs.pop(call_id, None)
        shown["diffs"] = shown.get("diffs") or earlier  # an editor replaces all that it shows of a call
        self.host.emit("tool.completed", present(toolCallId=call_id, status=status, output=output, **shown))

    def plan(self, steps: Iterable[tuple[str, str]]) -> None:
        """Each step's text and status."""
        self.host.emit("progress", {"plan": [{"content": text, "status": status} for text, status in steps]})

    def measure_context(self, used: int | None = None, limit: int | None = None) -> None:
        """It goes out with the next `report_usage`."""
        self._context |= present(usedTokens=used, limitTokens=limit)

    def report_usage(self, counts: Json, *, running_on: Iterable[str] = ()) -> None:
        """The run's counts so far, where `inputTokens` includes `cachedInputTokens`.

        Those named in `running_on` are the whole conversation's, so what earlier runs reported is taken off.
        """
        totals = {name: counts[name] for name in running_on if name in counts}
        earlier = self.program["continues"]["totals"] if self.program["continues"] else {}
        if all(count >= earlier.get(name, 0) for name, count in totals.items()):  # or else it has started again
            counts = counts | {name: round(count - earlier.get(name, 0), 10) for name, count in totals.items()}
        self._usage |= counts
        self._usage["totalTokens"] = self._usage["inputTokens"] + self._usage["outputTokens"]
        self.host.emit("usage.updated", present(**self._usage, context=self._context or None, totals=totals or None))


def tokens(read: int, written: int, cached: int = 0, cost: float | None = None) -> Json:
    return present(inputTokens=read, outputTokens=written, cachedInputTokens=cached, costUsd=cost)


def rejection_message(decision: Decision) -> str:
    if decision["outcome"] == "cancelled":
        return "The request was cancelled."
    if "rule" in decision:
        return f"Refused by policy. {decision['rule']}"
    return "The reviewer rejected this request." + (f" Their note: {decision['note']}" if "note" in decision else "")


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
