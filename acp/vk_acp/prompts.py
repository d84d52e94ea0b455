"""An editor's prompt, as the text and files that any agent can be given. Pure."""

import mimetypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from acp import RequestError, schema
from vk_acp.content import fenced
from vk_schemas.values import Json


@dataclass(frozen=True)
class Prompt:
    typed: str  # without what an editor may have embedded unasked
    text: str
    files: list[Json]
    linked: list[str]  # the paths of the links that lead into a checkout


def read(blocks: Sequence[object], checkouts: Sequence[str]) -> Prompt:
    """A link into one of `checkouts` becomes a relative path, which names the same file in the agent's worktree."""
    typed = words = ""
    context, files, linked, after_text = [], [], [], False
    for block in blocks:
        match block:
            case schema.TextContentBlock(text=text):
                gap = "\n\n" if after_text else " " if text[:1].isalnum() else ""
                typed, words = _joined(typed, gap, text), _joined(words, gap, text)
            case schema.ResourceContentBlock(uri=uri):
                name = _name(uri, checkouts)
                typed, words = _joined(typed, " ", f"`{name}`"), _joined(words, " ", f"`{name}`")
                linked += [name.partition("#")[0]] if name != uri and not os.path.isabs(name) else []
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text)):
                name = _name(uri, checkouts)
                words = words and _joined(words, " ", f"`{name}`")
                context.append(f"`{name}`, as the editor has it:\n\n{fenced(text)}")
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                kind = blob.mime_type or "application/octet-stream"
                files.append(
                    {"name": os.path.basename(_name(blob.uri, ())) or "file", "mimeType": kind, "data": blob.blob}
                )
            case schema.ImageContentBlock(mime_type=kind, data=data):
                files.append({"name": f"image{mimetypes.guess_extension(kind) or ''}", "mimeType": kind, "data": data})
            case _:
                raise RequestError(-32602, "A prompt can hold text, links, files and images, but no audio.")
        after_text = isinstance(block, schema.TextContentBlock)
    if not (words.strip() or files or context):
        raise RequestError(-32602, "The prompt is empty.")
    return Prompt(typed, "\n\n".join([words if words.strip() else "See what is attached.", *context]), files, linked)


def _joined(before: str, gap: str, after: str) -> str:
    return before + (gap if before[-1:].strip() and after[:1].strip() else "") + after


def _name(uri: str, checkouts: Sequence[str]) -> str:
    if not uri.startswith("file://") or "[" in uri.split("/")[2]:
        return uri
    parts = urlsplit(uri)
    path = PurePosixPath(unquote(parts.path))
    inside = next((path.relative_to(top) for top in checkouts if path.is_relative_to(top)), path)
    return f"{inside}#{parts.fragment}" if parts.fragment else str(inside)
