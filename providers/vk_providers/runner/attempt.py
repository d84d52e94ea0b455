"""One attempt from start to end: set-up, the agent's turns, a snapshot of each, and verification."""

import traceback
from itertools import count

import anyio

from vk_providers import agent_home, processes, reaping
from vk_providers.adapters.base import Adapter, AgentExited, AgentFailed, first_of, rejection_message
from vk_providers.home import Home
from vk_providers.runner import workspace
from vk_providers.runner.conversation import Conversation
from vk_providers.runner.host import RunHost
from vk_providers.runner.link import Link
from vk_schemas.limits import RUN_OUTPUT_BYTES
from vk_schemas.runner import Check, Ending, Launch, Outcome, verify_action
from vk_schemas.text import clip


class Attempt:
    def __init__(self, adapter: type[Adapter], launch: Launch, host: RunHost, link: Link) -> None:
        self._launch = launch
        self._host = host
        self._link = link
        self._conversation = Conversation(adapter, launch, host, link)
        self._turns = count(1)
        self._ending: tuple[Ending, str | None] | None = None
        self._gave_up = False
        self._snapshot: str | None = None
        self._checks: list[Check] = []

    async def run(self) -> Outcome:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._stop_on_request, tasks.cancel_scope)
                tasks.start_soon(self._publish, tasks.cancel_scope)
                tasks.start_soon(self._conversation.obey)
                await self._work()
                tasks.cancel_scope.cancel()
        except* AgentExited as exits:
            self._host.spool.end_output()
            plain = (
                "tool.calls" not in self._conversation.adapter.offers
            )  # then an error may be all that it has printed
            last_words = f"{self._host.spool.stderr.strip()}\n{self._host.spool.reply if plain else ''}".strip()
            self._end("failed", "\n".join([str(first_of(exits)), *last_words.splitlines()[-5:]]))
        except* AgentFailed as failures:
            self._end("failed", str(first_of(failures)))
        except* Exception as errors:
            self._host.emit("run.error", {"traceback": traceback.format_exc()})
            self._end("failed", f"The runner failed: {first_of(errors)!r}")
        reaping.reap(self._launch["attemptId"])
        self._take_back_logins()
        self._host.spool.end_output()
        self._host.spool.flush()
        status, reason = self._ending or ("complete", None)
        return {
            "status": status,
            "reason": reason and clip(self._host.redactor.text(reason), workspace.EVIDENCE_CHARS),
            "summary": self._host.spool.reply.strip(),
            "gaveUp": self._gave_up,
            "snapshot": self._snapshot,
            "verification": self._checks,
        }

    def _take_back_logins(self) -> None:
        self._host.sync_logins()  # so that a token which was refreshed last of all is masked too
        self._host.logins.take_back()
        agent_home.clear(self._host.work.agent_home, self._launch["homeFiles"])  # its settings may hold a key too

    def _end(self, status: Ending, reason: str) -> None:
        """The first cause is the one reported: a stopped agent goes on to fail."""
        self._ending = self._ending or (status, reason)

    async def _stop_on_request(self, work: anyio.CancelScope) -> None:
        await self._link.stop_requested.wait()
        self._end("interrupted", "Stopped on request.")
        self._link.answer_all({"outcome": "cancelled"})
        if self._conversation.in_progress:
            work.deadline = anyio.current_time() + 2 * processes.GRACE_SECONDS
            await self._conversation.adapter.interrupt()
        else:
            work.cancel()

    async def _publish(self, work: anyio.CancelScope) -> None:
        await self._host.publish()
        self._end("failed", f"The run wrote more than {RUN_OUTPUT_BYTES} bytes of output and was stopped.")
        work.cancel()

    async def _work(self) -> None:
        workspace.ignore_copied_files(self._launch)
        start_up = self._host.work.agent_home, Home(self._launch["home"]).start_up_record(self._launch["taskId"])
        agent_home.restore_start_up(*start_up)
        if line := self._launch["setup"]:
            if not (setup := await self._command("setup", line))["passed"]:
                raise AgentFailed(f"Set-up failed: `{line}`. Change it with `vk worktrees setup`.\n{setup['output']}")
            agent_home.note_start_up(*start_up)
        if self._launch["intent"] != "verify":
            workspace.refuse_autoloaded_code(self._launch, self._host.worktree)
            self._host.logins.lend()
            self._host.sync_logins()
            await self._conversation.hold(self._take_snapshot)
            self._gave_up = self._host.rejection is not None
        if self._ending or self._launch["intent"] == "compact":
            return
        reaping.reap(self._launch["attemptId"])  # nothing may change the files once they are recorded
        self._take_back_logins()
        self._snapshot = await self._take_snapshot()
        for line in self._launch["verify"]:
            self._checks.append(await self._verify(line))
        if failed := [check for check in self._checks if not check["passed"]]:
            how = "did not finish" if failed[0]["exitCode"] is None else processes.describe_exit(failed[0]["exitCode"])
            self._end("failed", f"Verification failed: `{failed[0]['command']}` {how}.")

    async def _take_snapshot(self) -> str:
        turn = next(self._turns)
        self._host.spool.end_message()
        answer = await self._link.ask({"id": f"snapshot-{turn}", "snapshot": turn})
        if "commit" not in answer:
            raise AgentFailed(answer.get("error", "The snapshot was cancelled."))
        self._host.emit("workspace.checkpoint.created", {"turn": turn, **answer})
        return str(answer["commit"])

    async def _verify(self, line: str) -> Check:
        decision = await self._host.permit(verify_action(line))
        if decision["outcome"] == "approved":
            return await self._command("verify", line)
        self._end("failed", f"Verification was not allowed to run: `{line}`.")
        shown = self._host.redactor.text(line)
        return {"command": shown, "passed": False, "exitCode": None, "output": rejection_message(decision)}

    async def _command(self, purpose: str, line: str) -> Check:
        return await workspace.run_line(self._launch, self._host, self._host.redactor, purpose, line)
