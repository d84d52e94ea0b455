"""A scripted model endpoint on loopback, for testing real agent binaries offline.

    with ScriptedModel(turns) as model: ...                # model.url

Serves /v1/messages, /v1/responses, /v1/chat/completions and Gemini's generateContent, streamed or not.
A script is a JSON list of turns; each main request takes the next one:

    {"say": "text"}
    {"call": "echo", "args": {"text": "hi"}}   tool matched by name suffix; may add "say"
    {"call": "apply_patch", "args": "..."}     a string, for a Responses free-form tool
    {"status": 401, "say": "message"}          an HTTP error (each retry takes a turn)

Any turn may add "repeat": true (never used up), or "hold": a `Hold`, which keeps the answer back.
A request that offers no tools (title, summary) is a side request and takes no turn.
An exhausted script or an unknown tool gives HTTP 400, so that the test fails loudly.
"""

from __future__ import annotations

import json
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]
Answer = tuple[Json, list[Json]]  # the same reply: whole, and as stream events
TOKENS_IN, TOKENS_OUT = 100, 20
COMPACTION = {"type": "compaction_trigger"}  # how Codex asks OpenAI for one


class Hold:
    def __init__(self) -> None:
        self.reached, self.released = threading.Event(), threading.Event()


@dataclass(frozen=True)
class Tool:
    name: str
    kind: str
    namespace: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.namespace.rstrip('_')}__{self.name}" if self.namespace else self.name


def offered_tools(specs: Iterable[Json], namespace: str = "") -> Iterator[Tool]:
    for spec in specs:
        kind = spec.get("type", "function")
        if "functionDeclarations" in spec:
            yield from offered_tools(spec["functionDeclarations"])
        elif kind == "namespace":
            yield from offered_tools(spec["tools"], spec["name"])
        else:
            yield Tool(spec.get("function", spec).get("name", kind), kind, namespace)


def request_tools(body: Json) -> list[Tool]:
    """Tools come in "tools" and, in the Responses API, inside input items too."""
    holders = [body, *(item for item in body.get("input", []) if isinstance(item, dict))]
    if not any(h.get("tools") for h in holders if h.get("type") != "tool_search_output"):
        return []  # old search results in the history do not make this a main request
    return [tool for holder in holders for tool in offered_tools(holder.get("tools") or [])]


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def messages(model: str, text: str, tool: Tool | None, args: Any) -> Answer:
    parts: list[tuple[Json, Json, Json]] = []  # finished block, opening block, delta
    if text:
        block: Json = {"type": "text", "text": text}
        parts.append((block, {**block, "text": ""}, {"type": "text_delta", "text": text}))
    if tool:
        block = {"type": "tool_use", "id": new_id("toolu"), "name": tool.name, "input": args}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(args)}
        parts.append((block, {**block, "input": {}}, delta))
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
    stop = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": model}
    opening: Json = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": opening}]
    for index, (_, start, delta) in enumerate(parts):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return {**head, **stop, "content": [part[0] for part in parts], "usage": usage}, events


def responses(model: str, text: str, tool: Tool | None, args: Any) -> Answer:
    items: list[Json] = []
    if text and args == COMPACTION:
        items.append({"type": "compaction", "id": new_id("cmp"), "encrypted_content": text})
    elif text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        items.append(
            {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed", "content": content}
        )
    if tool:
        call: Json = {"id": new_id("fc"), "call_id": new_id("call"), "status": "completed"}
        named = {"name": tool.name, **({"namespace": tool.namespace} if tool.namespace else {})}
        if tool.kind == "tool_search":
            items.append({**call, "type": "tool_search_call", "execution": "client", "arguments": args})
        elif tool.kind == "custom":
            items.append({**call, **named, "type": "custom_tool_call", "input": args})
        else:
            items.append({**call, **named, "type": "function_call", "arguments": json.dumps(args)})
    head = {"id": new_id("resp"), "object": "response", "created_at": int(time.time()), "model": model}
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {**head, "status": "completed", "output": items, "usage": usage}
    events: list[Json] = [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            events += [
                {"type": "response.output_item.added", **at, "item": {**item, "content": [{**content[0], "text": ""}]}},
                {"type": "response.output_text.delta", **at, "content_index": 0, "delta": text},
            ]
        else:
            events.append({"type": "response.output_item.added", **at, "item": item})
        events.append({"type": "response.output_item.done", **at, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": n} for n, event in enumerate(events)]


def chat(model: str, text: str, tool: Tool | None, args: Any) -> Answer:
    message: Json = {"role": "assistant", "content": text or None}
    if tool:
        function = {"name": tool.name, "arguments": json.dumps(args)}
        message["tool_calls"] = [{"index": 0, "id": new_id("call"), "type": "function", "function": function}]
    end = {"index": 0, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": int(time.time()), "model": model}
    whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
    return whole, [
        {**head, "choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {**head, "choices": [{**end, "delta": {}}], "usage": usage},
    ]


def gemini(model: str, text: str, tool: Tool | None, args: Any) -> Answer:
    parts: list[Json] = [{"text": text}] if text else []
    if tool:
        parts.append({"functionCall": {"name": tool.name, "args": args}})
    usage = {
        "promptTokenCount": TOKENS_IN,
        "candidatesTokenCount": TOKENS_OUT,
        "totalTokenCount": TOKENS_IN + TOKENS_OUT,
    }
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": new_id("resp")}
    return whole, [whole]


APIS = {"/v1beta/models": gemini, "/v1/messages": messages, "/v1/responses": responses, "/v1/chat/completions": chat}


class ScriptedModel(ThreadingHTTPServer):
    """`turns` holds what is left of the script; `requests` holds what was logged."""

    block_on_close = False  # an answer may be held for ever

    def __init__(self, turns: Iterable[Json] = ()) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.turns, self.lock = list(turns), threading.Lock()
        self.requests: list[Json] = []
        self.aside = "Scripted side reply."
        self.models = ["scripted"]
        self.bearers: set[str] = set()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def take_turn(self, path: str, body: Json, tools: list[Tool]) -> Json:
        """Choose the turn for a request and log it."""
        with self.lock:
            if path not in APIS:
                turn = {"status": 404, "say": "not scripted", "side": True}
            elif not tools or [t.name for t in tools] == ["session_title"]:
                turn = {"say": self.aside, "side": True}
            elif not self.turns:
                turn = {"status": 400, "say": "script exhausted"}
            else:
                turn = self.turns[0] if self.turns[0].get("repeat") else self.turns.pop(0)
            entry = {"path": path, "turn": turn, "tools": [t.full_name for t in tools], "body": body}
            self.requests.append(entry)
            return turn


class Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        except ValueError:
            return self.fail(400, "the body must be uncompressed JSON")
        if path == "/v1/models":
            return self.send(
                200, "application/json", json.dumps({"data": [{"id": name} for name in self.server.models]})
            )
        if named := re.fullmatch(r"(/v1beta/models)/(.+):(streamG|g)enerateContent", path):
            path, body = named[1], {**body, "model": named[2], "stream": named[3] == "streamG"}
        tools = request_tools(body)
        turn = self.server.take_turn(path, body, tools)
        self.server.bearers.add(self.headers.get("Authorization", "").removeprefix("Bearer "))
        if hold := turn.get("hold"):
            hold.reached.set()
            hold.released.wait(300)
        if "status" in turn:
            return self.fail(turn["status"], turn.get("say", "scripted error"))
        tool = None
        if wanted := turn.get("call"):
            found = {t for t in tools if t.name == wanted} or {t for t in tools if t.full_name.endswith(wanted)}
            if len(found) != 1:
                problem = f"{wanted!r} matches {len(found)} of {[t.full_name for t in tools]}"
                with self.server.lock:  # keep failing: a retry must not skip to the next turn
                    self.server.turns.insert(0, {"status": 400, "say": problem, "repeat": True})
                return self.fail(400, problem)
            tool = found.pop()
        args = COMPACTION if COMPACTION in body.get("input", []) else turn.get("args", {})
        whole, events = APIS[path](body.get("model", ""), turn.get("say", ""), tool, args)
        if not body.get("stream"):
            return self.send(200, "application/json", json.dumps(whole))
        if APIS[path] is chat:
            stream = "".join(f"data: {json.dumps(e)}\n\n" for e in events) + "data: [DONE]\n\n"
        elif APIS[path] is gemini:
            stream = "".join(f"data: {json.dumps(e)}\n\n" for e in events)
        else:
            stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        self.send(200, "text/event-stream", stream)

    do_GET = do_HEAD = do_POST  # probes are logged and answered with 404

    def fail(self, status: int, message: str) -> None:
        error = {"type": "invalid_request_error", "message": f"scripted model: {message}"}
        self.send(status, "application/json", json.dumps({"type": "error", "error": error}))

    def send(self, status: int, content_type: str, text: str) -> None:
        data = text.encode()
        try:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data)
        except ConnectionError:
            pass  # the agent was interrupted and hung up

    def log_message(self, format: str, *args: Any) -> None:
        pass
