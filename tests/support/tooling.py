"""Tool servers in a world, and a run whose agent's place at the bridge a test can take."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.mcp_client import McpClient
from tests.support.world import AGENT, eventually

SERVER = [sys.executable, "-I", str(Path(__file__).with_name("tool_server.py"))]
SECRET = "s3cr3t/+value&that=must-stay-out"


class Server:
    def __init__(self, world, name="lab", *options, faults=(), tools=None, check=True, env=None):
        self.name, self.directory = name, world.root / f"server-{name}"
        self.directory.mkdir(exist_ok=True)
        if tools:
            self.offer(tools)
        command = [*SERVER, str(self.directory), *faults]
        self.added = world.vk("tool-servers", "add", name, *options, "--", *command, check=check, env=env)

    def offer(self, tools):
        (self.directory / "tools.json").write_text(json.dumps(tools))

    def heard(self, kind):
        log = self.directory / "heard.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [entry for entry in map(json.loads, lines) if kind in entry]

    @property
    def calls(self):
        return [entry["call"] for entry in self.heard("call")]

    def await_calls(self, count):
        eventually(lambda: len(self.calls) >= count)


def add_profile(world, *servers, name="tooled", options=(), agent=()):
    named = [word for server in servers for word in ("--tool-server", getattr(server, "name", server))]
    world.vk("profiles", "add", name, "--provider", "acp-stdio", *named, *options, "--", *AGENT, *agent)
    return name


class Run:
    """Its agent says how it was told to reach veritas-run, and then waits."""

    def __init__(self, world, *servers, options=(), agent=(), client=None, then="hang()", **fields):
        self._world = world
        profile = add_profile(world, *servers, options=options, agent=agent)
        self.task = world.task(
            f"write(os.environ['HOME'] + '/bridge', json.dumps(servers)); say('Up.')\n{then}", **fields
        )
        (client or world.mcp).text("start_agent", id=self.task, agent=profile)
        world.await_event(self.task, "message.delta")
        self.attempt = world.mcp.json("get_run", id=self.task)["attemptId"]
        [self.descriptor] = json.loads((world.state / "work" / self.task / "home/bridge").read_text())
        self.ids = {"taskId": self.task, "attemptId": self.attempt}

    @property
    def env(self):
        return {"HOME": str(self._world.user_home), **{item["name"]: item["value"] for item in self.descriptor["env"]}}

    def connect(self, **options):
        client = McpClient([self.descriptor["command"], *self.descriptor["args"]], env=self.env, **options)
        self._world._clients.append(client)
        return client

    def pending(self):
        return self._world.pending(self.task)["id"]

    def stop(self):
        self._world.mcp.text("stop_agent", id=self.task)


def names(client):
    return [tool["name"] for tool in client.request("tools/list")["result"]["tools"]]


def give_up(client, number):
    """As a client does at its own timeout."""
    client.send(method="notifications/cancelled", params={"requestId": number})
    client.request("ping")


def found_in_files(directory, secret):
    return [path for path in directory.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def described(world):
    """Each process's arguments and environment. One may exit while it is being read."""
    found = []
    for process in world.processes():
        with suppress(psutil.Error):
            found.append((process.cmdline(), process.environ()))
    return found


def running(world, word):
    return [words for words, _ in described(world) if str(word) in words]
