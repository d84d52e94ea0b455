"""A raw ACP client. Each frame that it is sent must fit the official schema's definition for its method."""

import json
from functools import cache

import jsonschema_rs

from tests.support.mcp_client import McpClient
from tests.support.world import INSTALLED, unavailable

SCHEMA = INSTALLED / "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"


@cache
def validator(method, kind):
    """The root schema would take almost anything. `kind` is Request, Notification, Response or Error."""
    if not SCHEMA.exists():
        unavailable("the ACP schema is not installed; run `make agents`")
    known = json.loads(SCHEMA.read_text())["$defs"]
    [name] = [name for name, shape in known.items() if shape.get("x-method") == method and name.endswith(kind)] or [
        kind
    ]
    return jsonschema_rs.validator_for({"$defs": known, "$ref": f"#/$defs/{name}"})


def check(frame, methods):
    """`methods` are those of the client's requests, by id."""
    assert frame["jsonrpc"] == "2.0"
    if "method" in frame:
        validator(frame["method"], "Request" if "id" in frame else "Notification").validate(frame["params"])
    elif "error" in frame:
        validator("", "Error").validate(frame["error"])
    else:
        validator(methods[frame["id"]], "Response").validate(frame["result"])


def words(updates, speaker="agent_message"):
    return "".join(u["content"].get("text", "") for u in updates if u["sessionUpdate"] == f"{speaker}_chunk")


def calls(updates):
    """The tool calls, as an editor would have them once it had applied every update."""
    shown = {}
    for update in updates:
        if update["sessionUpdate"] == "tool_call":
            assert update["toolCallId"] not in shown
            shown[update["toolCallId"]] = dict(update)
        elif update["sessionUpdate"] == "tool_call_update":
            shown[update["toolCallId"]].update(update)
    return list(shown.values())


class Editor(McpClient):
    def __init__(self, command, folder, *, capabilities=None, checked=True, **options):
        super().__init__(command, version=None, **options)
        self.folder, self.checked, self.methods, self.heard = folder, checked, {}, []
        self.hello = self.result("initialize", protocolVersion=1, clientCapabilities=capabilities or {})

    def begin(self, method, /, **params):
        self.methods[number := super().begin(method, **params)] = method
        return number

    def read(self):
        frame = super().read()
        if self.checked:
            check(frame, self.methods)
        if frame.get("method") == "session/update":
            self.heard.append(frame["params"])
        return frame

    def result(self, method, /, **params):
        answer = self.request(method, **params)
        assert "result" in answer, answer
        return answer["result"]

    def error(self, method, /, **params):
        return self.request(method, **params)["error"]

    def new(self, **params):
        return self.result("session/new", **{"cwd": self.folder, "mcpServers": [], **params})["sessionId"]

    def load(self, session, method="session/load", **meta):
        meta = {f"veritas/{name}": value for name, value in meta.items()}
        return self.result(method, sessionId=session, cwd=self.folder, mcpServers=[], _meta=meta)

    def ask(self, session, *blocks):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return self.begin("session/prompt", sessionId=session, prompt=blocks)

    def prompt(self, session, *blocks):
        """Its stop reason, or its error's message."""
        return self.outcome(self.ask(session, *blocks))

    def outcome(self, number):
        answer = self.finish(number)
        return answer["result"]["stopReason"] if "result" in answer else answer["error"]["message"]

    def command(self, session, text):
        before = len(self.heard)
        assert self.prompt(session, text) == "end_turn"
        return words(params["update"] for params in self.heard[before:])

    def asked(self, method="session/request_permission"):
        return self.receive(lambda frame: frame.get("method") == method)

    def choose(self, request, kind):
        [option] = [option["optionId"] for option in request["params"]["options"] if option["kind"] == kind]
        self.send(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": option}})

    def hear(self, text):
        """Read until the agent has said it."""
        while text not in words(self.updates()):
            self.unclaimed.append(self.read())

    def updates(self, session=None):
        return [params["update"] for params in self.heard if session in (None, params["sessionId"])]

    def transcript(self):
        """What came from the journal."""
        return [params for params in self.heard if "_meta" in params]
