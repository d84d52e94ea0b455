"""An MCP server on stdio, for faults that a real one will not produce on demand.

    tool_server.py DIRECTORY [FAULT...]

It appends what it hears to DIRECTORY/heard.jsonl, and adds the tools in DIRECTORY/tools.json to its own.
Faults: banner, paged, modern, exits, silent, needs-token, forks.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from urllib.parse import quote

directory, faults = Path(sys.argv[1]), sys.argv[2:]
token = os.environ.get("TOKEN", "")
output, answers = threading.Lock(), SimpleQueue()
ANYTHING = {"type": "object"}
READ_ONLY = {"annotations": {"readOnlyHint": True}}
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
FORM = {"type": "object", "properties": {"colour": {"enum": ["red", "blue"]}, "count": {"type": "integer"}}}
ENCODINGS = {
    "plain": lambda: f"the token is {token}.",
    "base64": lambda: base64.b64encode(f"user:{token}!".encode()).decode(),
    "wrapped": lambda: base64.encodebytes(f"{'x' * 50}{token}".encode()).decode(),
    "hex": lambda: token.encode().hex(),
    "url": lambda: quote(token, safe=""),
    "json": lambda: json.dumps({"nested": json.dumps(token)}),
}


def tools():
    own = [{"name": "echo", "inputSchema": TEXT, **READ_ONLY}]
    own += [{"name": name, "inputSchema": ANYTHING} for name in ("write", "destroy")]
    own += [{"name": name, "inputSchema": ANYTHING, **READ_ONLY} for name in ("look", "ask", "leak", "whoami", "big")]
    extra = json.loads(path.read_text()) if (path := directory / "tools.json").exists() else []
    return list({tool["name"]: tool for tool in own + extra}.values())


def send(**message):
    with output:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear(**entry):
    with (directory / "heard.jsonl").open("a") as log:
        log.write(json.dumps({"pid": os.getpid(), **entry}) + "\n")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def call(name, arguments, params):
    """Any tool takes `progress`, `wait` (a FIFO), `kill` (a pid), `crash` and `raw`."""
    progress_token = params.get("_meta", {}).get("progressToken")
    for step in arguments.get("progress", []):
        update = {"progressToken": progress_token, "progress": step, "total": 10, "message": f"step {step}"}
        send(method="notifications/progress", params=update)
    if "wait" in arguments:
        Path(arguments["wait"]).read_bytes()
    if "kill" in arguments:
        os.kill(arguments["kill"], signal.SIGKILL)
    if "crash" in arguments:
        print(f"dying, with {token}\nout of luck", file=sys.stderr, flush=True)
        os._exit(3)
    question = {"message": arguments.get("message", "Which colour?"), "requestedSchema": FORM}
    match name, arguments:
        case _, {"raw": result}:
            return result
        case "echo", _:
            return text(arguments["text"])
        case "big", _:
            return text("x" * arguments["size"])
        case "whoami", _:
            readable = {path: os.access(path, os.R_OK) and read(path) for path in arguments.get("read", [])}
            knows = token and token[::2]
            return text({"knows": knows, "cwd": os.getcwd(), "env": sorted(os.environ), "readable": readable})
        case "leak", {"how": "error"}:
            raise ValueError(f"bad token {token}")
        case "leak", {"how": "progress"}:
            send(
                method="notifications/progress",
                params={"progressToken": progress_token, "progress": 1, "message": token},
            )
            print(token, flush=True)
            return text("quiet")
        case "leak", {"how": "split"}:
            return {"content": text(token[:9])["content"] + text(token[9:])["content"]}
        case "leak", {"how": "structured"}:
            return {"content": [], "structuredContent": {token: 1}}
        case "leak", _:
            return text(ENCODINGS[arguments["how"]]())
        case "ask", _ if "modern" not in faults:
            send(id="question", method="elicitation/create", params=question)
            return text(answers.get())
        case "ask", _ if params.get("requestState") == "asked":
            return text(params["inputResponses"]["q"])
        case "ask", _:
            requests = {"q": {"method": "elicitation/create", "params": question}}
            return {"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}
    return text(f"{name} done")


def read(path):
    try:
        return bool(Path(path).read_bytes())
    except OSError:
        return False


def result(method, params):
    if ("modern" in faults) != ("io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})):
        raise ValueError("wrong era")
    about = {"name": "faulty", "version": "1.2.3"}
    match method:
        case "initialize":
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        case "server/discover":
            return {"supportedVersions": ["2026-07-28"], "_meta": {"io.modelcontextprotocol/serverInfo": about}}
        case "tools/list" if "paged" in faults:
            page = int(params.get("cursor", 0))
            return {
                "tools": tools()[page : page + 1],
                **({"nextCursor": str(page + 1)} if page + 1 < len(tools()) else {}),
            }
        case "tools/list":
            return {"tools": tools()}
    return call(params["name"], params["arguments"], params)


def respond(request):
    try:
        send(id=request["id"], result=result(request["method"], request.get("params", {})))
    except ValueError as error:
        send(id=request["id"], error={"code": -32000, "message": str(error)})


def main():
    hear(started=True, has_token=bool(token))
    if "exits" in faults or (directory / "broken").exists() or ("needs-token" in faults and not token):
        sys.exit("cannot start today")
    if "silent" in faults:
        signal.pause()
    if "forks" in faults:
        subprocess.Popen(["sleep", "1000"], start_new_session=True)
    if "banner" in faults:
        os.write(1, b"Welcome to the server!\n\xff\xfe\x00junk\n[1]\n")
    for message in map(json.loads, sys.stdin):
        params = message.get("params", {})
        if message.get("method") == "tools/call":
            hear(call=params["name"], arguments=params["arguments"] if len(str(params)) < 9999 else "long")
        if message.get("method") == "notifications/cancelled":
            hear(cancelled=True)
        elif "method" not in message:
            answers.put(message["result"])
        elif "id" in message:
            threading.Thread(target=respond, args=[message], daemon=True).start()
    if "forks" in faults:
        signal.pause()


main()
