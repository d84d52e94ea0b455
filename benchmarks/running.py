"""Many runs at once, with scripted agents."""

import json
import statistics
import time

import psutil

from benchmarks.measuring import Row, milliseconds

CHUNKS, STREAMS, LIVE = 20_000, 10, 100


def rows(world, floor):
    yield throughput(world, floor.median())
    task = world.finish("write('a.txt')")
    world.again(task, "write('b.txt')")
    shown = world.mcp.text("get_task", id=task)
    beyond = len(shown) - len(json.loads(shown)["description"])
    yield Row("`get_task` reply after two attempts, beyond its text", "", beyond / 1000, 3, "KB")
    yield from live(world, floor.median())


def throughput(world, floor):
    gates = [world.gate(f"stream-{n}") for n in range(STREAMS)]
    tasks = [world.start(f"say('Go.'); {gate}\nfor n in range({CHUNKS}): say(f'{{n}} ')") for gate in gates]
    for task in tasks:
        world.await_event(task, "message.delta")

    def stream():
        for gate in gates:
            gate.open()
        for task in tasks:
            world.settle(task)

    taken = milliseconds(stream)
    assert all(len(world.said(task).split()) == CHUNKS for task in tasks)
    measured = f"{STREAMS * CHUNKS:,} chunks in {taken / 1000:.1f} s; floor {floor:.2f} ms"
    name = f"Output journalled, {STREAMS} runs at once"
    return Row(name, measured, STREAMS * CHUNKS / (taken / floor), 10, "chunks per floor", at_least=True)


def live(world, floor):
    """Each agent says something twice a second, as a model's stream might, until it is told to fall silent."""
    quiet = world.root / "quiet"
    chatter = f"while not os.path.exists({str(quiet)!r}): say('word '); __import__('time').sleep(0.5)"
    tasks = [world.start(f"{chatter}\nupdate('plan', entries=[]); hang()") for _ in range(LIVE)]
    runners = [psutil.Process(world.runner_pid(task)) for task in tasks]
    times = [milliseconds(lambda task=task: world.mcp.text("get_task", id=task)) for task in tasks * 30]
    p95 = statistics.quantiles(times, n=20)[-1]
    yield Row(f"`get_task` p95, {LIVE} live runs", f"{p95:.2f} ms; floor {floor:.2f} ms", p95 / floor, 20, "floors")
    yield Row("Memory of a runner", "", max(runner.memory_info().rss for runner in runners) / 1e6, 40, "MB")

    quiet.touch()
    for task in tasks:
        world.await_event(task, "progress")
    ours = [psutil.Process(world.daemon_pid), *runners]
    time.sleep(3)
    before = sum(sum(process.cpu_times()[:2]) for process in ours)
    time.sleep(5)
    used = sum(sum(process.cpu_times()[:2]) for process in ours) - before
    yield Row(f"CPU in 5 s, daemon and {LIVE} idle runners", "", round(used, 3), 0, "s")
