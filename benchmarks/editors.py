"""An attached editor: how soon it sees an agent's output, and what loading a long session costs."""

import statistics
import threading
import time

import psutil

from benchmarks.measuring import Row, milliseconds, python, side_by_side
from tests.support.world import script

CHUNKS = 400
# Thoughts and words take turns, so that no two are joined and each is an event.
LONG = """
for n in range({events} // 2):
    say(f'Word {{n}} of an answer that goes on and on. ')
    update('agent_thought_chunk', content={{'type': 'text', 'text': f'Thought {{n}}. '}})
"""


def rows(world, floor):
    assert world.agent
    yield delivery(world, floor)
    ours, bare = side_by_side(lambda: world.editor(checked=False).close(), python("pass"), 30)
    yield Row(
        "`vk acp serve` to `initialize`", f"{ours:.0f} ms; `python -c pass` {bare:.1f} ms", ours / bare, None, "times"
    )
    tasks = {events: world.finish(LONG.format(events=events)) for events in (10_000, 100_000)}
    (short, little), (long, grown) = (load(world, task, events) for events, task in tasks.items())
    measured = f"{long:.0f} ms; 10,000 events {short:.0f} ms"
    yield Row(
        "`session/load` of 100,000 events, time for each against 10,000", measured, long / short / 10, 1.25, "times"
    )
    measured = f"{grown:.1f} MB; 10,000 events {little:.1f} MB"
    yield Row("The same, growth of the daemon and the relay against 10,000", measured, grown / little, 1.5, "times")


def delivery(world, floor):
    """The agent says the time, a hundred times a second."""
    editor, before, delays = world.editor(checked=False), floor.median(), []
    code = f"import time\nfor _ in range({CHUNKS}): time.sleep(0.01); say(f'{{time.time()}} ')"
    prompt = editor.ask(editor.new(), script(code))
    while (frame := editor.read()).get("id") != prompt:
        arrived = time.time()
        if (update := frame["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
            delays += [(arrived - float(said)) * 1000 for said in update["content"]["text"].split()]
    assert len(delays) == CHUNKS
    median, unit = statistics.median(delays), (before + floor.median()) / 2
    measured = f"{median:.2f} ms, p95 {statistics.quantiles(delays, n=20)[-1]:.2f} ms; floor {unit:.2f} ms"
    return Row("An agent's output to an attached editor", measured, median / unit, 10, "floors")


def load(world, task, events):
    """The median time, and how far memory rose, from a daemon that has loaded nothing."""
    world.vk("daemon", "stop")
    editor = world.editor("--task", task, checked=False)
    session, done = editor.new(), threading.Event()
    ours = [psutil.Process(world.daemon_pid), psutil.Process(editor.process.pid)]
    sizes = [sum(process.memory_info().rss for process in ours)]

    def sample():
        while not done.wait(0.02):
            sizes.append(sum(process.memory_info().rss for process in ours))

    def replay():
        editor.begin("session/load", sessionId=session, cwd=editor.folder, mcpServers=[])
        chunks = 0
        while b'"result"' not in (line := editor.process.stdout.readline()):
            chunks += b'"agent_' in line
        assert chunks == events

    threading.Thread(target=sample).start()
    taken = statistics.median(milliseconds(replay) for _ in range(3))
    done.set()
    return taken, (max(sizes) - sizes[0]) / 1e6
