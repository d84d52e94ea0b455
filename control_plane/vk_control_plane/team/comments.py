"""The operations on comments, and the one that edits any note."""

from pydantic import Field

from vk_control_plane.board import notes
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Label, Lenient, Name, Remark
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import Tx
from vk_schemas.values import Json, now


class OnComments(Lenient):
    task_id: Name


class AddComment(OnComments):
    text: Remark
    agent: Label = "agent"


@operation("board", Role.AGENT, "write")
async def add_comment(call: Call, args: AddComment) -> Reply:
    """Comment on a task. Its next agent is told, and so is any @agent that the text names."""
    task, note = await call.write(
        lambda tx: notes.add(tx, board.find(tx, args.task_id), "comment", args.agent, args.text)
    )
    text = f"Comment added to task {task.id}; comment: {note.id}; comments: {task.comments}"
    return Reply({"taskId": task.id, **note.view}, text)


@operation("board", Role.AGENT, "read")
async def list_comments(call: Call, args: OnComments) -> Reply:
    """List a task's comments, oldest first."""
    found = await call.read(lambda tx: notes.latest(tx, board.find(tx, args.task_id).id, "comment"))
    return Reply(
        [
            # Veritas Kanban sends the first set of names, and its manual promises the second.
            {
                **note.view,
                "content": note.text,
                "createdAt": note.created,
                "updatedAt": note.details.get("updated", note.created),
            }
            for note in found
        ]
    )


class DeleteComment(OnComments):
    comment_id: Name


@operation("board", Role.AGENT, "remove")
async def delete_comment(call: Call, args: DeleteComment) -> Reply:
    """Delete a comment for good."""

    def write(tx: Tx) -> Reply:
        task = board.find(tx, args.task_id)
        notes.remove(tx, task, note := notes.find(tx, task.id, args.comment_id, "comment"))
        text = f"Comment deleted from task {task.id}; comment: {note.id}; comments: {task.comments - 1}"
        return Reply({"taskId": task.id, "id": note.id, "deleted": True}, text)

    return await call.write(write)


class EditNote(Arguments):
    note_id: Name
    task_id: Name | None = Field(None, description="For a comment or an observation")
    text: Remark | None = None
    pinned: bool | None = None
    decision: bool | None = Field(None, description="Mark it as a decision")
    reaction: Label | None = Field(None, description="Such as `ack`. It is added in the name of `agent`")
    agent: Label = "agent"
    remove: bool = False


def _edited(note: notes.Note, args: EditNote, actor: str) -> notes.Note:
    details = note.details | args.model_dump(include={"pinned", "decision"}, exclude_none=True)
    if args.text is not None:
        details |= {"revision": details.get("revision", 1) + 1, "updated": now(), "updatedBy": actor}
    reactions = details.get("reactions", [])
    if args.reaction and (args.agent, args.reaction) not in ((r.get("actor"), r.get("reaction")) for r in reactions):
        details["reactions"] = [*reactions, {"actor": args.agent, "reaction": args.reaction, "createdAt": now()}]
    return note._replace(details=details, text=args.text or note.text)


@operation("team", Role.AGENT, "remove")
async def edit_note(call: Call, args: EditNote) -> Reply:
    """Reword, pin, react to or delete a comment, observation, chat message or broadcast."""

    def write(tx: Tx) -> Json:
        task = None if args.task_id is None else board.find(tx, args.task_id)
        note = notes.find(tx, task.id if task else None, args.note_id)
        if args.remove:
            notes.remove(tx, task, note)
            return {"id": note.id, "deleted": True}
        notes.change(tx, task, note, note := _edited(note, args, tx.actor))
        return note.view

    return Reply(await call.write(write))
