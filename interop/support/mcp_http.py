"""usage: mcp_http.py URL TOOL, with an API key on stdin. Prints the tool's result."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, tool: str, key: str) -> None:
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        listed = await client.list_tools()
        assert tool in [each.name for each in listed.tools]
        result = await client.call_tool(tool, {})
        print(json.dumps(result.structured_content))


asyncio.run(main(sys.argv[1], sys.argv[2], sys.stdin.read()))
