"""One user's machine: a home, a state directory and a repository, used only through `vk`."""

import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
import pytest

from tests.support.mcp_client import McpClient, ToolError

VK = str(Path(sys.executable).with_name("vk"))
AGENT = [sys.executable, "-I", str(Path(__file__).with_name("acp_agent.py"))]
INSTALLED = Path(__file__).parents[2] / ".agents"
PATIENCE = 60


def unavailable(reason):
    (pytest.fail if os.environ.get("VK_REQUIRE_AGENTS") else pytest.skip)(reason)


def script(code):
    return f"```python\n{textwrap.dedent(code).strip()}\n```"


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def await_exit(pid):
    if hasattr(os, "pidfd_open"):
        with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
            assert select.select([handle], [], [], PATIENCE)[0], f"process {pid} is still running"
    else:
        eventually(lambda: not alive(pid))


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    await_exit(pid)


def eventually(condition):
    """For the few things that announce themselves to nobody."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def pid_inside(pid):
    """What `os.getpid()` gives the scripted agent that was started as `pid`, which may be its sandbox."""
    if psutil.Process(pid).name() != "bwrap":
        return pid
    agent = eventually(lambda: [p for p in psutil.Process(pid).children(recursive=True) if p.name() != "bwrap"])[0]
    status = dict(line.split(":", 1) for line in Path(f"/proc/{agent.pid}/status").read_text().splitlines())
    return int(status["NSpid"].split()[-1])


class Repo:
    def __init__(self, path, env):
        self.path, self._env = Path(path), env

    def git(self, *args, check=True):
        identity = ["-c", "user.name=User", "-c", "user.email=user@example.com", "-c", "protocol.file.allow=always"]
        done = subprocess.run(["git", *identity, *args], cwd=self.path, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.rstrip("\n")

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, files):
        for name, content in files.items():
            self.write(name, content)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "The user's commit")
        return self.head

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")


class World:
    program, agent_command, as_user = VK, AGENT, ()
    sandbox = None  # of the scripted agent; by default, the default

    def __init__(self, root):
        self.root = Path(root).resolve()
        self.user_home, self.state = self.root / "user", self.root / "state"
        self.user_home.mkdir()
        git = os.path.dirname(shutil.which("git"))
        self.env = {"PATH": f"{git}:/usr/bin:/bin", "HOME": str(self.user_home), "VK_HOME": str(self.state)}
        self.repo = self.new_repo("repo")
        self._clients = []

    def pretend_landlock_is(self, abi):
        """As on an older kernel, such as Ubuntu 24.04's, which has ABI 4. Call it before the daemon starts."""
        (self.root / "older").mkdir()
        patch = f"from vk_providers.sandbox import landlock; landlock.abi = lambda: {abi}"
        (self.root / "older/sitecustomize.py").write_text(patch)
        self.env["PYTHONPATH"] = str(self.root / "older")
        self.vk("config", "set", "sandbox.backend", "landlock")

    def new_repo(self, name, branch="main"):
        repo = Repo(self.root / name, self.env)
        repo.path.mkdir()
        repo.git("init", f"--initial-branch={branch}")
        repo.commit({"app.txt": "one\ntwo\nthree\n", "other.txt": "other\n"})
        return repo

    def hand_over(self):
        """Give the files that the test has made to this world's user."""

    def vk(self, *args, check=True, env=None, program=None, **options):
        options = {"cwd": self.repo.path, "input": "", **options}
        done = subprocess.run(
            [*shlex.split(program or self.program), *args],
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def vk_json(self, *args, **options):
        return json.loads(self.vk(*args, "--json", **options).stdout)

    def refusal(self, *args, **options):
        done = self.vk(*args, check=False, **options)
        assert done.returncode != 0, done.stdout
        assert "Traceback" not in done.stderr
        return done.stderr

    def call(self, operation, **arguments):
        return json.loads(self.vk("call", operation, "-", input=json.dumps(arguments)).stdout)

    def connect(self, *args, env=None, cwd=None, program=None, **options):
        command = [*shlex.split(program or self.program), "mcp", *args]
        self._clients.append(McpClient(command, env={**self.env, **(env or {})}, cwd=cwd or self.repo.path, **options))
        return self._clients[-1]

    def editor(self, *args, **options):
        from tests.support.editor import Editor

        command = [*shlex.split(self.program), "acp", "serve", "--stdio", *args]
        self._clients.append(Editor(command, str(self.repo.path), env=self.env, cwd="/", **options))
        return self._clients[-1]

    @cached_property
    def mcp(self):
        return self.connect("--toolsets", "all")

    @cached_property
    def agent(self):
        chosen = ["--sandbox", self.sandbox] if self.sandbox else []
        self.vk(
            "profiles", "add", "scripted", "--provider", "acp-stdio", *chosen, "--", *self.agent_command, "--resumes"
        )
        return "scripted"

    def task(self, code="", **fields):
        return self.mcp.create(description=script(code), **fields)

    def start(self, code="", **fields):
        task = self.task(code, **fields)
        self.mcp.text("start_agent", id=task, agent=self.agent)
        return task

    def again(self, task, code):
        self.mcp.text("update_task", id=task, description=script(code))
        self.mcp.text("start_agent", id=task, agent=self.agent)
        return self.settle(task)

    def settle(self, task):
        """The run, once it has ended or needs a person."""
        run = self.mcp.json("get_run", id=task, waitSeconds=PATIENCE)
        assert run["status"] != "running", self.events(task)[-5:]
        return run

    def finish(self, code="", **fields):
        """The id of a task whose run is complete."""
        run = self.settle(task := self.start(code, **fields))
        assert run["status"] == "complete", run
        return task

    def race(self, tool, **arguments):
        """What each of four clients is told, when they call at once."""
        clients, answers = [self.connect() for _ in range(4)], []
        for client, call in [(client, client.begin_call(tool, **arguments)) for client in clients]:
            try:
                answers.append(client.finish_call(call)[0])
            except ToolError as error:
                answers.append(str(error))
        return answers

    def configure(self, **values):
        self.call("set_config", values=values)

    def pending(self, task):
        run = self.settle(task)
        assert run["status"] == "waiting", run
        return run["pendingApprovals"][0]

    def only_approval(self):
        [approval] = self.mcp.json("list_approvals")
        return approval["id"]

    def follow(self, task, *, wait=PATIENCE, **options):
        cursor = 0
        while True:
            page = self.mcp.json(
                "get_run_events", id=task, afterSequence=cursor, limit=1000, waitSeconds=wait, **options
            )
            yield from page["events"]
            cursor = page["nextCursor"]
            if not page["hasMore"] and (page["ended"] or not wait or not page["events"]):
                return

    def events(self, task, kind=None, **options):
        return [event for event in self.follow(task, wait=0, **options) if kind in (None, event["kind"])]

    def await_event(self, task, kind):
        return next(event["payload"] for event in self.follow(task) if event["kind"] == kind)

    def said(self, task):
        return "".join(event["payload"]["text"] for event in self.events(task, "message.delta"))

    def worktree(self, task):
        return Repo(self.mcp.json("get_task", id=task)["git"]["worktreePath"], self.env)

    def gate(self, name="gate"):
        os.mkfifo(self.root / name)
        return Gate(self.root / name)

    @property
    def daemon_pid(self):
        return self.vk_json("daemon", "status")["pid"]

    def processes(self):
        """Every live process that belongs to this world, known by the HOME that it was given."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.environ().get("HOME", "/")).is_relative_to(self.root) and alive(process.pid):
                    found.append(process)
        return found

    def runner_pid(self, task):
        return psutil.Process(self.await_event(task, "agent.started")["pid"]).ppid()

    def close(self):
        for client in self._clients:
            client.close()
        while left := self.processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()


class Gate:
    """A scripted agent waits at `gate(PATH)` until the test opens it."""

    def __init__(self, path):
        self.path = str(path)

    def __str__(self):
        return f"gate({self.path!r})"

    def open(self):
        Path(self.path).write_bytes(b"")
