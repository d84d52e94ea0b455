import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.mcp_client import McpClient


@dataclass
class Row:
    work: str
    measured: str
    value: float
    target: float | None = None
    unit: str = ""
    at_least: bool = False

    @property
    def met(self):
        return self.target is None or (self.value >= self.target if self.at_least else self.value <= self.target)

    def __str__(self):
        target = "" if self.target is None else f"{'≥' if self.at_least else '≤'} {self.target:g}"
        verdict = "" if self.target is None else "met" if self.met else "MISSED"
        return f"| {self.work} | {self.measured} | {self.value:.2f} {self.unit} | {target} | {verdict} |"


def milliseconds(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def side_by_side(work, yardstick, rounds, block=1):
    """The median time of each, taken in alternating blocks so that both meet the same conditions.

    Either may return its own time, if it has set-up to leave out.
    """
    times = [], []
    for _ in range(rounds):
        for samples, measured in zip(times, (work, yardstick), strict=True):
            for _ in range(block):
                start = time.perf_counter()
                own = measured()
                samples.append(own if isinstance(own, float) else (time.perf_counter() - start) * 1000)
    return tuple(map(statistics.median, times))


def python(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


class Floor:
    def __init__(self):
        self._client = McpClient([sys.executable, str(Path(__file__).with_name("floor.py"))])

    def __call__(self):
        self._client.text("echo", text="x")

    def median(self):
        return statistics.median(milliseconds(self) for _ in range(500))

    def row(self, name, work, target=None):
        ours, floor = side_by_side(work, self, rounds=12, block=50)
        return Row(name, f"{ours:.2f} ms; floor {floor:.2f} ms", ours / floor, target, "floors")

    def close(self):
        self._client.close()
