"""The demo's agent: real ACP, following a fixed script in place of a model. Its argument is the test command."""

import json
import subprocess
import sys
from pathlib import Path

from vk_schemas.values import Json

_SESSION = {"sessionId": "demo"}


def _send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def _update(kind: str, **fields: object) -> None:
    _send(method="session/update", params={**_SESSION, "update": {"sessionUpdate": kind, **fields}})


def _say(text: str) -> None:
    _update("agent_message_chunk", content={"type": "text", "text": text})


def _allowed(call: Json) -> bool:
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
    _send(
        id=call["toolCallId"],
        method="session/request_permission",
        params={**_SESSION, "toolCall": call, "options": options},
    )
    answer = next(message for message in map(json.loads, sys.stdin) if message.get("id") == call["toolCallId"])
    return bool(answer["result"]["outcome"].get("optionId") == "allow_once")


def _fix_the_test(test_command: str) -> None:
    source = Path("tags.py").resolve()
    _say("The test is flaky because a set has no order, and string hashes change from run to run.")
    if _allowed({"toolCallId": "edit", "title": "Edit tags.py", "kind": "edit", "locations": [{"path": str(source)}]}):
        source.write_text(source.read_text().replace("set(tags)", "dict.fromkeys(tags)"))
        _update("tool_call_update", toolCallId="edit", status="completed")
    _say("A dict keeps the order. I will run the test.")
    if not _allowed({"toolCallId": "test", "title": "Test", "kind": "execute", "rawInput": {"command": test_command}}):
        return _say("I changed unique() to keep the order of first appearance. I was not allowed to run the test.")
    passed = subprocess.run(test_command, shell=True, capture_output=True).returncode == 0
    _update("tool_call_update", toolCallId="test", status="completed" if passed else "failed")
    return _say(f"unique() now keeps the order of first appearance, and the test {'passes' if passed else 'fails'}.")


def main() -> None:
    for request in map(json.loads, sys.stdin):
        match request.get("method"):
            case "initialize":
                _send(id=request["id"], result={"protocolVersion": 1})
            case "session/new":
                _send(id=request["id"], result=_SESSION)
            case "session/prompt":
                _fix_the_test(sys.argv[1])
                _send(id=request["id"], result={"stopReason": "end_turn"})


if __name__ == "__main__":
    main()
