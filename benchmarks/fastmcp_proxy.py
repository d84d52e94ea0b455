"""FastMCP's proxy in front of a command, on one session that it keeps. It runs on the Python of `make agents`."""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main():
    async with Client(StdioTransport(sys.argv[1], sys.argv[2:])) as connected:
        await create_proxy(connected).run_async(show_banner=False, log_level="ERROR")


asyncio.run(main())
