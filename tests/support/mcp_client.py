"""A raw JSON-RPC client for an MCP server on stdio, which can also send what no SDK would."""

import itertools
import json
import subprocess
from contextlib import suppress

LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN = "2026-07-28"


class ToolError(Exception):
    pass


class McpClient:
    def __init__(self, command, *, version=LEGACY[-1], capabilities=None, **options):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.unclaimed = []
        self._ids = itertools.count(1)
        self._meta = {}
        if version == MODERN:
            prefix = "io.modelcontextprotocol/"
            meta = {f"{prefix}protocolVersion": version, f"{prefix}clientCapabilities": capabilities or {}}
            self._meta = {"_meta": meta}
        elif version:
            hello = {"protocolVersion": version, "capabilities": capabilities or {}}
            self.hello = self.request("initialize", **hello, clientInfo={"name": "test", "version": "1"})["result"]
            self.send(method="notifications/initialized")

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def read(self):
        return json.loads(self.process.stdout.readline())

    def receive(self, wanted=lambda message: True):
        for message in self.unclaimed:
            if wanted(message):
                self.unclaimed.remove(message)
                return message
        while not wanted(message := self.read()):
            self.unclaimed.append(message)
        return message

    def begin(self, method, /, **params):
        self.send(id=(number := next(self._ids)), method=method, params={**params, **self._meta})
        return number

    def finish(self, number):
        return self.receive(lambda message: message.get("id") == number and "method" not in message)

    def request(self, method, /, **params):
        return self.finish(self.begin(method, **params))

    def begin_call(self, tool, /, **arguments):
        return self.begin("tools/call", name=tool, arguments=arguments)

    def finish_call(self, number):
        """The result's text blocks."""
        answer = self.finish(number)
        if "error" in answer:
            raise ToolError(answer["error"]["message"])
        texts = [block["text"] for block in answer["result"]["content"]]
        if answer["result"].get("isError"):
            raise ToolError(texts[0])
        return texts

    def texts(self, tool, /, **arguments):
        return self.finish_call(self.begin_call(tool, **arguments))

    def text(self, tool, /, **arguments):
        return self.texts(tool, **arguments)[0]

    def json(self, tool, /, **arguments):
        return json.loads(self.text(tool, **arguments))

    def refusal(self, tool, /, **arguments):
        try:
            result = self.text(tool, **arguments)
        except ToolError as error:
            return str(error)
        raise AssertionError(f"{tool} was not refused: {result}")

    def create(self, title="A task", **fields):
        return self.text("create_task", title=title, **fields).split()[2]

    def close(self):
        self.process.kill()
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                pipe.close()
