"""Where everything lives in the state directory. Standard library only: relays import this.

private/    the database, tokens, sockets, logs, spools and artifacts; never for agents
work/TASK/  that task's worktree, agent home, temporary directory and bridge socket
"""

import os
import sys
from pathlib import Path

HANDLE_VARIABLE = "VK_RUN_TOOL_BRIDGE_HANDLE"  # how an agent is given its run's identity


class Home:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(os.path.realpath(root))
        self.private = self.root / "private"
        self.database = self.private / "veritas.db"
        self.socket = self.private / "daemon.sock"
        self.daemon_lock = self.private / "daemon.lock"
        self.start_lock = self.private / "start.lock"
        self.daemon_record = self.private / "daemon.json"
        self.log = self.private / "daemon.log"
        self.backups = self.private / "backups"

    @classmethod
    def from_environment(cls) -> "Home":
        if chosen := os.environ.get("VK_HOME"):
            return cls(os.path.expanduser(chosen))
        if sys.platform == "darwin":
            return cls(Path.home() / "Library/Application Support/veritas")
        return cls(Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "veritas"))

    def create(self) -> None:
        for directory in (self.root, self.private, self.root / "work"):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def token(self, role: str) -> Path:
        return self.private / f"{role}.token"

    def repository_lock(self, name: str) -> Path:
        return self.private / f"repository-{name[:16]}.lock"

    def start_up_record(self, task_id: str) -> Path:
        return self.private / "homes" / f"{task_id}.json"

    def run(self, attempt_id: str) -> "RunFiles":
        return RunFiles(self.private / "runs" / attempt_id)

    def work(self, task_id: str) -> "WorkFiles":
        return WorkFiles(self.root / "work" / task_id)


class RunFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.socket = directory / "runner.sock"
        self.key = directory / "runner.key"  # the first line that a daemon says to the runner
        self.spool = directory / "spool.jsonl"
        self.outcome = directory / "outcome.json"
        self.log = directory / "runner.log"
        self.intents = directory / "intents.jsonl"
        self.logins = directory / "logins.json"
        self.pointers = directory / "pointers.json"

    def attachment(self, number: int) -> Path:
        return self.directory / f"attachment-{number}"

    def artifact(self, artifact_id: str) -> Path:
        return self.directory / f"{artifact_id}.json"


class WorkFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.worktree = directory / "worktree"
        self.agent_home = directory / "home"
        self.temporary = directory / "tmp"
        self.bridge = directory / "bridge"
        self.bridge_socket = self.bridge / "bridge.sock"

    def create(self, *also: Path) -> None:
        for directory in (self.agent_home, self.temporary, self.bridge, *also):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_private(path: Path, data: bytes) -> None:
    """Replace a file all at once, readable by this user alone."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
