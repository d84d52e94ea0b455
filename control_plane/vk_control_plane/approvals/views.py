"""An approval as a reviewer sees it: the real action, with nothing able to hide in it."""

import json

from vk_control_plane.approvals import questions
from vk_control_plane.store.database import AnyRow
from vk_schemas.text import clip, one_line, visible
from vk_schemas.values import Json, present

_BRIEF_CHARS = 1000
_NO_SECRETS = "Your answer goes on the record. Do not give a password or a token."
_CLASSES = {"verify": "shell", "read": "filesystem", "edit": "filesystem", "catalog": "tool", "question": "elicitation"}
_VERBS = {
    "shell": "run this command",
    "verify": "verify its work with this command",
    "read": "read",
    "edit": "write",
    "network": "fetch",
    "tool": "use this tool",
    "catalog": "call this tool",
}


def brief(approval: AnyRow) -> Json:
    action = approval.action
    return {
        "id": approval.id,
        "actionClass": _CLASSES.get(action["kind"], action["kind"]),
        "action": clip(visible(action["summary"]), _BRIEF_CHARS),
        "riskClass": approval.risk,
        "policyReason": approval.policy_reason,
    }


def record(approval: AnyRow) -> Json:
    """`run-approval/v1`. The row must carry its attempt's `agent` and `provider`."""
    resolution = present(
        decision=approval.status,
        actor=approval.decided_by,
        decidedAt=approval.decided,
        note=approval.note,
        grants=approval.grants,
        responseData=approval.answer,
    )
    return present(
        schemaVersion="run-approval/v1",
        **brief(approval),
        status=approval.status,
        taskId=approval.task_id,
        attemptId=approval.attempt_id,
        agentId=approval.agent,
        provider=approval.provider,
        requestKind="elicitation" if approval.action["kind"] == "question" else "approval",
        providerRequestId=approval.request_id,
        actionHash=approval.action_hash,
        resourceScope=approval.action["paths"],
        workingDirectory=None if approval.action["kind"] == "catalog" else approval.directory,
        revision=2 if approval.decided else 1,
        createdAt=approval.created,
        updatedAt=approval.decided or approval.created,
        expiresAt=approval.expires,
        resolution=resolution if approval.decided else None,
    )


def whole(approval: AnyRow) -> Json:
    """The record with nothing shortened, and `review`: the text that every surface shows before it asks."""
    action = approval.action
    quoted = ["", *(f"  | {line}" for line in visible(action["summary"]).split("\n")), ""]  # none can pass for ours
    details, form = None, action["input"] if action["kind"] == "question" else None
    if form:
        asker = f"The tool server {action['tool']}" if action["tool"] else approval.agent
        fields = [f"Field: {line}" for line in questions.fields(form)]
        lines = [f"{asker} asks you:", *quoted, *fields, f"Task: {approval.task_id}", _NO_SECRETS]
    else:
        arguments = {key: value for key, value in action["input"].items() if value != action["summary"]}
        if action["kind"] == "catalog":  # whose summary only repeats the arguments
            arguments, quoted = action["input"], ["", f"  | {one_line(action['tool'])}", ""]
        details = visible(json.dumps(arguments, indent=2, ensure_ascii=False)) if arguments else None
        lines = [
            f"{approval.agent} asks to {_VERBS[action['kind']]}:",
            *quoted,
            *([f"Arguments: {details}"] if details else []),
            *([] if action["kind"] == "catalog" else [f"In: {visible(approval.directory)}"]),
            f"Task: {approval.task_id}",
            f"Why you are asked: {one_line(approval.policy_reason)}",
        ]
    return {
        **record(approval),
        **present(action=visible(action["summary"]), details=details, form=form),
        "review": "\n".join(lines),
    }
