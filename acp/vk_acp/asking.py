"""Puts an approval, or a question, to the person in the editor. Only an answer that they choose decides it."""

from contextlib import suppress

from acp.schema import ElicitationSchema

from acp import RequestError
from vk_acp import content
from vk_acp.editor import Editor
from vk_schemas import Refusal
from vk_schemas.runner import Action
from vk_schemas.values import Json

_OPTIONS = {
    "allow_once": ("Allow", "approve"),
    "allow_always": ("Allow this for the rest of this turn", "approve_for_run"),
    "reject_once": ("Reject", "reject"),
}


async def ask(editor: Editor, session_id: str, approval_id: str, action: Action, card: str) -> str | None:
    """If it is left undecided, returns what to tell the person."""
    approval, why = (await editor.perform("get_approval", "/", approvalId=approval_id)).data, ""
    about = {"sessionId": session_id, "_meta": {"veritas/approvalId": approval_id}}
    choice = None
    with suppress(RequestError, ValueError):
        if action["kind"] != "question":
            choice = await _permission(editor, about, approval, action, card)
        elif editor.shows_forms:
            choice = await _form(editor, about, approval)
    try:
        if choice:
            await editor.perform("decide_approval", "/", approvalId=approval_id, **choice)
    except Refusal as refusal:
        why = f"\n\n{refusal}"
    if (await editor.perform("get_approval", "/", approvalId=approval_id)).data["status"] != "pending":
        return None
    how = f"Use `vk approvals approve {approval_id}`"
    if action["kind"] == "question":
        how = f"If you can type here, that is your answer. Otherwise use `vk approvals answer {approval_id} TEXT`"
    return f"{content.fenced(approval['review'] + why)}\n\nThe run is waiting. {how}, or `reject`."


async def _permission(editor: Editor, about: Json, approval: Json, action: Action, card: str) -> Json | None:
    call = {
        "toolCallId": card,
        "title": approval["action"],  # the real command, where the call's own title may be the model's description
        "kind": content.kind(action["kind"]),
        "status": "pending",
        "rawInput": action["input"] or {"command": action["summary"]},
        "locations": [{"path": path} for path in action["paths"]],
        "content": [content.note(content.fenced(approval["review"]))],
    }
    offered = [kind for kind in _OPTIONS if kind != "allow_always" or action["kind"] != "verify"]
    options = [{"optionId": kind, "name": _OPTIONS[kind][0], "kind": kind} for kind in offered]
    match await editor.request("session/request_permission", {**about, "toolCall": call, "options": options}):
        case {"outcome": {"outcome": "selected", "optionId": str(chosen)}} if chosen in offered:
            return {"decision": _OPTIONS[chosen][1]}
    return None  # `cancelled` is also what an editor says as it closes


async def _form(editor: Editor, about: Json, approval: Json) -> Json | None:
    schema = ElicitationSchema.model_validate(approval["form"]).model_dump(by_alias=True, exclude_none=True)
    form = {"mode": "form", "message": approval["review"], "requestedSchema": schema}
    match await editor.request("elicitation/create", {**about, **form}):
        case {"action": "accept"} as filled:
            return {"decision": "approve", "answer": filled.get("content") or {}}
        case {"action": "decline"}:
            return {"decision": "reject"}
    return None
