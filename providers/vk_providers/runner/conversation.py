"""The part of an attempt in which the agent runs: its turns, and the orders that arrive during them."""

from collections.abc import Awaitable, Callable

import anyio

from vk_providers import agent_home
from vk_providers.adapters.base import Adapter, AgentFailed, first_of, rejection_message
from vk_providers.runner import workspace
from vk_providers.runner.diagnosis import model_failure
from vk_providers.runner.host import RunHost
from vk_providers.runner.link import Link
from vk_schemas.runner import Launch, Order

_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}  # what models take


class Conversation:
    def __init__(self, adapter: type[Adapter], launch: Launch, host: RunHost, link: Link) -> None:
        self.adapter = adapter(launch, host)
        self._launch = launch
        self._host = host
        self._link = link
        self._compact = launch["intent"] == "compact"
        self._takes_orders = launch["intent"] != "verify"
        self.in_progress = False

    async def hold(self, between_turns: Callable[[], Awaitable[object]]) -> None:
        lost = None
        try:
            await self._hold(between_turns)
        except* AgentFailed as failures:
            if self.adapter.is_open or not self._launch["freshPrompt"] or self._link.stop_requested.is_set():
                raise
            lost = first_of(failures)
        if lost and (prompt := self._launch["freshPrompt"]):
            self._host.emit("conversation.lost", {"error": str(lost)})
            self.adapter.turn_begun.set()
            self._launch = {**self._launch, "intent": "fresh", "continues": None, "prompt": prompt}
            self.adapter = type(self.adapter)(self._launch, self._host)
            await self._hold(between_turns)

    async def _hold(self, between_turns: Callable[[], Awaitable[object]]) -> None:
        adapter, host, stopped = self.adapter, self._host, self._link.stop_requested.is_set
        agent_home.furnish(host.work.agent_home, self._launch["homeFiles"])
        self.in_progress = True
        async with adapter.running():
            if self._launch["intent"] != "compact" and not stopped():
                await self._first_turn()
            # Some agents end their turn at a rejection. The reviewer's note is then the next thing to say to them.
            while (rejection := host.rejection) and "note" in rejection and not (adapter.relays_notes or stopped()):
                host.rejection = None
                await between_turns()
                host.emit("message.operator", {"text": rejection["note"]})
                await adapter.turn(f"{rejection_message(rejection)}\n\nCarry on with the task.")
            self._takes_orders = False
            adapter.turn_begun.set()
            if self._compact and not stopped():
                await self._compact_quietly()
        self.in_progress = False
        host.spool.end_output()
        if not adapter.reports_failures and (
            failure := model_failure(host.spool.reply, host.last_chunk, host.spool.stderr, used_tools=host.used_tools)
        ):
            raise AgentFailed(f"The agent's model failed: {failure}")

    async def _first_turn(self) -> None:
        launch, images, files = self._launch, [], []
        for number, attachment in enumerate(launch["attachments"], 1):
            if self.adapter.takes_images and attachment["mimeType"] in _IMAGES:
                images.append(attachment)
            else:
                files.append(workspace.save_attachment(self._host.work, launch["attemptId"], number, attachment))
        listed = "".join(f"\n- {path}" for path in files)
        await self.adapter.turn(launch["prompt"] + (listed and f"\n\n## Attached files\n{listed}"), images)

    async def _compact_quietly(self) -> None:
        """What the agent says about it is no summary of its work."""
        host = self._host
        host.spool.end_message()
        before, host.spool.reply = (host.spool.reply, host.last_chunk, host.rejection), ""
        try:
            await self.adapter.compact()
            host.spool.end_message()
            if failure := model_failure(host.spool.reply, "", "", used_tools=False):
                raise AgentFailed(f"The agent's model failed: {failure}")
            host.emit("conversation.compacted", {})
        except AgentFailed as failure:
            if self._launch["intent"] == "compact":
                raise
            host.emit("run.error", {"error": f"The conversation was not compacted. {failure}"})  # the work stands
        finally:
            host.spool.end_message()
            host.spool.reply, host.last_chunk, host.rejection = before

    async def obey(self) -> None:
        async with anyio.create_task_group() as orders:
            async for order in self._link.orders:
                orders.start_soon(self._settle, order)

    async def _settle(self, order: Order) -> None:
        while self._takes_orders and order["action"] == "steer" and not self.adapter.turn_begun.is_set():
            await self.adapter.turn_begun.wait()  # by when a fresh conversation may have taken its place
        delivered = self._takes_orders and await self._carry_out(order)
        self._host.emit("order.settled", {"orderId": order["id"], "delivered": delivered})

    async def _carry_out(self, order: Order) -> bool:
        match order["action"]:
            case "compact":
                self._compact = True
                return True
            case "steer":
                # Never at the very start, where an agent would take `/clear` for a command.
                if delivered := await self.adapter.steer(f"A further message:\n\n{order['text']}"):
                    self._host.spool.end_message()
                    self._host.emit("conversation.steered", {"orderId": order["id"], "text": order["text"]})
                return delivered
            case verdict:
                return self.adapter.complete(order["text"], succeeded=verdict == "succeed")
