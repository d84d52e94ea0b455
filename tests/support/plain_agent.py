"""The least that an agent can be, for the provider `custom`: a prompt in, a model with one tool, text out."""

import json
import subprocess
import sys
import urllib.request

messages = [{"role": "user", "content": sys.stdin.read()}]
while True:
    body = {"model": "scripted", "messages": messages, "tools": [{"type": "function", "function": {"name": "sh"}}]}
    with urllib.request.urlopen(f"{sys.argv[1]}/chat/completions", json.dumps(body).encode()) as answer:
        messages.append(message := json.load(answer)["choices"][0]["message"])
    print(message["content"] or "", end="", flush=True)
    if "tool_calls" not in message:
        break
    line = json.loads(message["tool_calls"][0]["function"]["arguments"])["command"]
    messages.append({"role": "tool", "content": subprocess.getoutput(line)})
