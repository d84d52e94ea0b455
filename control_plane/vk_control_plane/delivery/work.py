"""A task's work as it stands."""

from dataclasses import dataclass

from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.runs import attempts
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.workspaces import changes
from vk_control_plane.workspaces.git import Git, listed
from vk_control_plane.workspaces.worktrees import Worktree, repository_of, workspace_of
from vk_schemas import Refusal


@dataclass(frozen=True)
class TaskWork:
    task: Task
    workspace: AnyRow
    attempt: AnyRow  # the latest
    commit_forbidden: bool
    gates: list[str]  # the verification that the latest attempt was held to

    @classmethod
    def load(cls, tx: Tx, reference: str) -> "TaskWork":
        attempt = attempts.on_the_work(tx, attempts.find(tx, reference).task_id)[0]
        workspace, envelope = workspace_of(tx, attempt.task_id), attempts.envelope_of(tx, attempt.id)
        assert workspace
        task = board.find(tx, attempt.task_id, archived_too=True)
        gates = [gate.command for gate in envelope.verification_gates]
        return cls(task, workspace, attempt, envelope.commit_policy == "forbidden", gates)

    @property
    def repo(self) -> Git:
        return repository_of(self.task, self.workspace)

    @property
    def worktree(self) -> Worktree | None:
        return Worktree.on_disk(self.repo, self.workspace)

    async def notes(self, shown: str) -> list[str]:
        """Points out edits made in the worktree since its run, which neither the diff nor a merge includes."""
        since = await changes.files(self.repo, shown, await worktree.tree()) if (worktree := self.worktree) else []
        names = listed(file["path"] for file in since)
        return [f"Left out, because they are uncommitted in {self.workspace.path}: {names}."] if since else []

    async def tip(self) -> str:
        """The branch's tip. The branch is deleted once it has been merged and cleaned up."""
        tip = await self.repo.commit_at(f"refs/heads/{self.workspace.branch}")
        if not (tip := tip or (self.attempt.result or {}).get("commit")):
            raise Refusal(f"The branch {self.workspace.branch} is gone. Start an agent on the task to make it again.")
        return str(tip)
