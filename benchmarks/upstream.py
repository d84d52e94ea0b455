"""A tool server on the official SDK, whose tools return as much text as they are asked for."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

LINE = 'def greet(name): return f"Hello, {name}!"  # naïve\n'
SCHEMA = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


async def list_tools(ctx, params):
    hints = {name: types.ToolAnnotations(read_only_hint=name == "read") for name in ("read", "write")}
    return types.ListToolsResult(
        tools=[types.Tool(name=n, input_schema=SCHEMA, annotations=h) for n, h in hints.items()]
    )


async def call_tool(ctx, params):
    size = params.arguments["size"]
    return types.CallToolResult(content=[types.TextContent(text=(LINE * (size // len(LINE) + 1))[:size])])


async def main():
    server = Server("upstream", version="1", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
