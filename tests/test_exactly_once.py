"""No call runs without its approval, and none twice, whatever the order of asking, deciding, retrying and crashing."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import pytest

from tests.support.mcp_client import ToolError
from tests.support.tooling import Run, Server, give_up
from tests.support.world import kill

OUTCOMES = {"approve": "write done", "reject": "rejected"}


@dataclass
class Open:
    """An approval whose outcome no caller has heard."""

    id: str
    decision: str | None = None
    callers: list = field(default_factory=list)


class Calls:
    """Makes moves on a real daemon, and holds it to a model of what they may lead to."""

    def __init__(self, world, server):
        self.world, self.server, self.seen = world, server, Counter()
        self.least, self.most = Counter(), Counter()  # how often each call may have run
        self.approved = set()
        self.start()

    def start(self):
        self.run = Run(self.world, self.server)
        self.agent, self.open, self.named = self.run.connect(), {}, {}
        self.daemon = self.world.daemon_pid

    def outcome(self, call):
        return self.agent.finish(call)["result"]["content"][0]["text"]

    def delivered(self, n):
        approval = self.open.pop(n)
        self.least[n] += approval.decision == "approve"
        self.most[n] += approval.decision == "approve"
        return OUTCOMES[approval.decision]

    def joined(self, n, approval_id):
        self.seen["joined" if n in self.open else "asked"] += 1
        assert approval_id not in self.approved
        assert self.open.setdefault(n, Open(approval_id)).id == approval_id

    def pending(self):
        return [n for n, approval in self.open.items() if not approval.decision]

    def ask(self, n):
        token = f"{self.run.attempt}-{self.seen.total()}"
        call = self.agent.begin("tools/call", name="lab__write", arguments={"n": n}, _meta={"progressToken": token})
        if n in self.open and self.open[n].decision:
            self.seen["retried"] += 1
            assert self.delivered(n) in self.outcome(call)
        else:
            waiting = self.agent.receive(lambda message: message.get("params", {}).get("progressToken") == token)
            self.joined(n, re.search(r"runapproval_\w+", waiting["params"]["message"])[0])
            self.open[n].callers.append(call)

    def ask_by_name(self, n, name):
        call = {**self.run.ids, "serverId": "lab", "tool": "write", "arguments": {"n": n}, "operationId": name}
        try:
            said = self.world.mcp.text("call_run_tool", **call)
        except ToolError as error:
            said = str(error)
        earlier, approval = self.named.get(name, (n, self.open.get(n)))
        if earlier != n:
            assert "Conflict" in said
            return
        if not (approval and approval.decision):
            self.joined(n, re.search(r"runapproval_\w+", said)[0])
            approval = self.open[n]
        elif self.open.get(n) is approval:
            assert self.delivered(n) in said
        else:
            self.seen["repeated"] += 1
            assert OUTCOMES[approval.decision] in said or "unknown" in said
        self.named[name] = n, approval

    def give_up(self):
        for approval in self.open.values():
            while approval.callers:
                give_up(self.agent, approval.callers.pop())

    def decide(self, n, decision, crash):
        approval = self.open[n]
        self.world.call("decide_approval", approvalId=approval.id, decision=decision)
        approval.decision = decision
        self.approved |= {approval.id} if decision == "approve" else set()
        if crash:
            self.restart()
        if approval.callers:
            expected, outcomes = self.delivered(n), {self.outcome(call) for call in approval.callers}
            [said] = outcomes
            assert expected in said or (crash and "outcome is unknown" in said)
            self.least[n] -= expected not in said

    def expire(self):
        self.seen["expired"] += 1
        self.world.call("set_config", values={"approvals.expirySeconds": 0.01})
        assert "expired" in self.agent.refusal("lab__write", n="late")
        self.world.call("set_config", values={"approvals.expirySeconds": 0})

    def restart(self):
        self.seen["restarted"] += 1
        kill(self.daemon)
        self.world.mcp.json("list_approvals")
        self.daemon = self.world.daemon_pid

    def stop(self):
        self.seen["stopped"] += 1
        self.teardown()
        for n in self.pending():
            assert "already cancelled" in self.world.refusal("approvals", "approve", self.open[n].id)
        self.start()

    def each_run_had_its_own_approval(self):
        ran = Counter(entry["arguments"]["n"] for entry in self.server.heard("call"))
        assert self.least <= ran <= self.most
        used = [event["payload"]["approvalId"] for event in self.world.events(self.run.task, "tool.dispatched")]
        assert len(used) == len(set(used))
        assert set(used) <= self.approved

    def teardown(self):
        self.run.stop()
        self.each_run_had_its_own_approval()
        self.agent.close()


@pytest.mark.parametrize("seed", [1, 2])
def test_no_call_runs_without_its_approval_and_none_twice(world, seed):
    calls, choose = Calls(world, Server(world)), random.Random(seed).choice
    for _ in range(120):
        n, decision = choose([0, 1]), choose(["approve", "approve", "reject"])
        moves = [partial(calls.ask, n)] * 8 + [partial(calls.ask_by_name, n, choose("abc"))] * 5 + [calls.give_up] * 5
        if n in calls.pending():
            moves += [partial(calls.decide, n, decision, crash=False)] * 12 + [
                partial(calls.decide, n, decision, crash=True)
            ] * 3
        choose([*moves, calls.expire, calls.restart, calls.stop])()
        calls.each_run_had_its_own_approval()
    calls.teardown()
    assert len(calls.server.calls) > 5
    assert set(calls.seen) == {"asked", "joined", "retried", "repeated", "expired", "restarted", "stopped"}
