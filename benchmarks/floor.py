"""The floor: a tool that does nothing, on the official MCP SDK, over stdio."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


async def call_tool(ctx, params):
    return types.CallToolResult(content=[types.TextContent(text=params.arguments["text"])])


async def main():
    server = Server("floor", version="1", on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
