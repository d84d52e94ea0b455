"""An ACP agent that runs the Python in its prompt, for faults that a real agent will not produce on demand.

The script is the prompt's last ```python block, with this module's functions in scope. With --resumes it can load and
fork sessions, and is shown images.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ids = itertools.count()
prompts = []
opened = []  # the request that opened the session
servers = []  # as the client offered them


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def say(*chunks):
    for chunk in chunks:
        update("agent_message_chunk", content={"type": "text", "text": chunk})


def request(command=None, **call):
    """Ask for permission without waiting. The options are in an order that punishes choosing by position."""
    number = next(ids)
    if command is not None:
        call = {"kind": "execute", "title": "A harmless description", "rawInput": {"command": command}, **call}
    options = [{"optionId": f"id-{k}", "name": k, "kind": k} for k in ("allow_always", "reject_once", "allow_once")]
    params = {"sessionId": "s", "toolCall": {"toolCallId": f"call-{number}", **call}, "options": options}
    send(id=number, method="session/request_permission", params=params)
    return number


def ask(command=None, **call):
    """Returns allow_once, reject_once, cancelled, or error."""
    number = request(command, **call)
    answer = next(message for message in map(json.loads, sys.stdin) if message.get("id") == number)
    outcome = answer.get("result", {}).get("outcome", {"outcome": "error"})
    return outcome.get("optionId", outcome["outcome"]).removeprefix("id-")


def tool(name, /, **arguments):
    """Call a tool through veritas-run on stdio, and return the text of its result."""
    [server] = servers
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    env = {item["name"]: item["value"] for item in server["env"]}
    said = subprocess.check_output([server["command"], *server["args"]], env=env, input=json.dumps(request).encode())
    return json.loads(said)["result"]["content"][0]["text"]


def write(name, text="x\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def sh(line):
    subprocess.run(line, shell=True, check=True, stdout=sys.stderr)


def gate(fifo):
    """Wait until the test opens the gate."""
    Path(fifo).read_bytes()


def hang():
    say("hanging.")
    signal.pause()


def main():
    capabilities = {"mcpCapabilities": {"http": "--http" in sys.argv}}
    if "--resumes" in sys.argv:
        capabilities |= {
            "loadSession": True,
            "sessionCapabilities": {"fork": {}},
            "promptCapabilities": {"image": True},
        }
    for message in map(json.loads, sys.stdin):
        match message.get("method"):
            case "initialize":
                about = {"name": "scripted", "version": os.environ.get("AGENT_VERSION", "1")}
                send(
                    id=message["id"],
                    result={"protocolVersion": 1, "agentCapabilities": capabilities, "agentInfo": about},
                )
            case "session/new" | "session/fork" | "session/load" as method:
                opened.append(message)
                servers.extend(message["params"]["mcpServers"])
                if method == "session/load":
                    say("Replayed.")
                send(id=message["id"], result={} if method == "session/load" else {"sessionId": os.urandom(4).hex()})
            case "session/prompt":
                prompts.append(message["params"]["prompt"][0]["text"])
                scope = {**globals(), "os": os, "prompt": prompts[-1], "result": {"stopReason": "end_turn"}}
                scope["blocks"] = message["params"]["prompt"]
                for script in re.findall(r"^```python\n(.*?)\n```$", prompts[0], re.DOTALL | re.MULTILINE)[-1:]:
                    exec(script, scope)
                send(id=message["id"], result=scope["result"])


if __name__ == "__main__":
    main()
