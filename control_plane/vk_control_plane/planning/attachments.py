"""Files attached to a task. A caller sends the content, never a path, so it can attach only what it can read."""

import binascii
import hashlib
import mimetypes
from contextlib import suppress
from pathlib import PurePosixPath

from pydantic import Field
from sqlalchemy import delete, insert, select

from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Label, Name, OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.planning.parts import Part
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import files
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json, now

_ATTACHMENTS = Part("attachments", "attachment", "att", "originalName", {})


class AddAttachment(OnTask):
    name: Label
    text: str | None = None
    data: str | None = Field(None, description="Base64, for a file that is not text")


def _content(args: AddAttachment) -> bytes:
    if (args.text is None) == (args.data is None):
        raise Refusal("Give either `text` or `data`.")
    try:
        content = binascii.a2b_base64(args.data, strict_mode=True) if args.data else (args.text or "").encode()
    except ValueError as error:
        raise Refusal(f"The content could not be read: {error}.") from None
    if len(content) > limits.FILE_BYTES:
        raise Refusal(f"The file is over {limits.FILE_BYTES} bytes. Record its path as a deliverable instead.")
    return content


@operation("planning", Role.AGENT, "write")
async def add_attachment(call: Call, args: AddAttachment) -> Reply:
    """Attach a file to a task. The task's agent can read it."""
    content, name = _content(args), PurePosixPath(args.name).name
    about = {"mimeType": mimetypes.guess_type(name)[0] or "application/octet-stream", "size": len(content)}
    item = _ATTACHMENTS.new({"filename": name, "originalName": name, **about, "uploaded": now()})
    item["sha256"] = hashlib.sha256(content).hexdigest()

    def write(tx: Tx) -> None:
        task = board.find(tx, args.id)
        if len(task.details.get("attachments", [])) >= limits.TASK_FILES:
            raise Refusal(f"A task holds at most {limits.TASK_FILES} attachments. Remove one first.")
        tx.run(insert(files), task_id=task.id, id=item["id"], content=content)
        board.save(tx, task, _ATTACHMENTS.replaced(task, None, item), "attachment.added", name=name)

    await call.write(write)
    return Reply(item)


class OnAttachment(OnTask):
    attachment: Name = Field(description="Its name, id or number")


def _find(task: Task, reference: str) -> Json:
    named = [item for item in task.details.get("attachments", []) if item.get("originalName") == reference]
    if len(named) > 1:
        raise Refusal(f"Several are called `{one_line(reference)}`. Give an id: {', '.join(a['id'] for a in named)}.")
    return named[0] if named else _ATTACHMENTS.find(task, reference)


def content_of(tx: Tx, task_id: str, attachment_id: str) -> bytes | None:
    row = tx.first(select(files.c.content).where(files.c.task_id == task_id, files.c.id == attachment_id))
    return row.content if row else None


@operation("planning", Role.RUN, "read")
async def get_attachment(call: Call, args: OnAttachment) -> Reply:
    """Read an attachment: as `text` if it is UTF-8, and otherwise as base64 `data`."""

    def read(tx: Tx) -> Json:
        item = _find(task := board.find(tx, args.id, archived_too=True), args.attachment)
        if (content := content_of(tx, task.id, item["id"])) is None:
            raise Refusal("Its file was missing when the task was imported, so only its name is known.")
        with suppress(UnicodeDecodeError):
            if b"\0" not in content:
                return {**item, "text": content.decode()}
        return {**item, "data": binascii.b2a_base64(content, newline=False).decode()}

    return Reply(await call.read(read))


@operation("planning", Role.AGENT, "remove")
async def remove_attachment(call: Call, args: OnAttachment) -> Reply:
    """Remove an attachment for good."""

    def write(tx: Tx) -> Json:
        item = _find(task := board.find(tx, args.id), args.attachment)
        tx.run(delete(files).where(files.c.task_id == task.id, files.c.id == item["id"]))
        board.save(tx, task, _ATTACHMENTS.replaced(task, item, None), "attachment.removed")
        return item

    return Reply(await call.write(write))
