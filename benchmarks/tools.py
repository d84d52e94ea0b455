"""An upstream call: direct, through veritas-run, and through FastMCP's proxy."""

import statistics
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.measuring import Row, milliseconds
from tests.support.mcp_client import McpClient
from tests.support.tooling import Run

HERE = Path(__file__).parent
UPSTREAM = [sys.executable, str(HERE / "upstream.py")]
PROXY = [str(HERE.parent / ".agents/python/bin/python"), str(HERE / "fastmcp_proxy.py"), *UPSTREAM]
SIZES = {"1 MB": (1_000_000, 10, 10), "100 B": (100, 12, 50)}  # characters, blocks, and calls in a block
WAYS = {
    "Read-only call": ("plain", "read"),
    "Call that may write": ("plain", "write"),
    "Read-only call with a credential": ("leased", "read"),
    "Call that may write, with a credential": ("leased", "write"),
}


def rows(world, floor):
    world.vk("credentials", "add", "token", "--from-command", "echo a-made-up-credential-0123456789")
    world.vk("tool-servers", "add", "plain", "--allow", "*", "--", *UPSTREAM)
    leased = ("--allow", "*", "--credential", "TOKEN=token")
    world.vk("tool-servers", "add", "leased", *leased, "--keep-session", "--", *UPSTREAM)
    world.vk("tool-servers", "add", "once", *leased, "--", *UPSTREAM)
    world.vk("policy", "add", "huge", "--deny", "*/*", "--arg", "size=?????????*")
    ours = Run(world, "plain", "leased", "once").connect()
    with closing(McpClient(UPSTREAM)) as direct, closing(McpClient(PROXY, stderr=subprocess.DEVNULL)) as proxy:
        for label, (size, *rounds) in SIZES.items():
            for name, (server, tool) in WAYS.items():
                routes = ((direct, tool), (ours, f"{server}__{tool}"), (proxy, tool))
                calls = [partial(client.text, tool, size=size) for client, tool in routes]
                assert len({call() for call in calls}) == 1
                alone, through_us, through_proxy = medians(calls, *rounds)
                measured = f"direct {alone:.2f} ms; Veritas {through_us:.2f}; FastMCP {through_proxy:.2f}"
                added = (through_us - alone) / (through_proxy - alone)
                yield Row(f"{name}, {label} result: time added", measured, added, 0.5, "of FastMCP's")

    def afresh():
        with closing(McpClient(UPSTREAM)) as client:
            client.text("read", size=100)

    alone, through_us = medians([afresh, partial(ours.text, "once__read", size=100)], 10, 1)
    measured = f"{through_us:.0f} ms; the server started by hand {alone:.0f} ms"
    yield Row("Call on a one-shot session", measured, through_us / alone, None, "times")


def medians(calls, blocks, block):
    times = [[] for _ in calls]
    for _ in range(blocks):
        for samples, call in zip(times, calls, strict=True):
            samples += [milliseconds(call) for _ in range(block)]
    return map(statistics.median, times)
