"""How long things take to start."""

import itertools
import subprocess
import time

from benchmarks.measuring import Row, milliseconds, python, side_by_side
from tests.support.mcp_client import McpClient
from tests.support.world import AGENT


def rows(world, floor):
    task = world.call("create_task", title="A task")["id"]

    def to_tool_list():
        clients = []
        taken = milliseconds(lambda: clients.append(world.connect()) or clients[0].request("tools/list"))
        clients[0].close()
        return taken

    def from_cold():
        world.vk("daemon", "stop")
        return to_tool_list()

    def command():
        world.vk("show", task)

    for name, work, code, rounds, target in [
        ("`vk mcp` to tool list, daemon up", to_tool_list, "pass", 40, 4),
        ("`vk mcp` to tool list, daemon down", from_cold, "import mcp.server", 7, 1.7),
        ("`vk show ID`", command, "import typer", 30, 1.25),
        ("`vk list`, a command that loads Typer", lambda: world.vk("list"), "import typer", 30, None),
    ]:
        ours, yardstick = side_by_side(work, python(code), rounds)
        yield Row(name, f"{ours:.0f} ms; `python -c '{code}'` {yardstick:.0f} ms", ours / yardstick, target, "times")
    yield launch(world)


def launch(world):
    world.repo.commit({f"src/{n // 50}/{n}.py": f"value = {n}\n" * 50 for n in range(500)})
    numbers, agent = itertools.count(), world.agent

    def ours():
        task = world.task("say(str(__import__('time').time()), ' ')")
        start = time.time()
        world.mcp.text("start_agent", id=task, agent=agent)
        return (float(world.settle(task)["summary"]) - start) * 1000

    def unavoidable():
        world.repo.git("worktree", "add", "--detach", str(world.root / f"plain-{next(numbers)}"))
        started = McpClient(AGENT, version=None, stderr=subprocess.DEVNULL)
        started.request("initialize")
        started.close()

    launched, bare = side_by_side(ours, unavoidable, 11)
    unit, _ = side_by_side(python("pass"), lambda: None, 30)
    measured = f"{launched:.0f} ms; worktree and agent {bare:.0f} ms; `python -c pass` {unit:.1f} ms"
    return Row("`start_agent` to the prompt, time added", measured, (launched - bare) / unit, 25, "times")
