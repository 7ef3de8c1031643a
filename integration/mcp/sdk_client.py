"""Drives an MCP server with the official SDK. The arguments are the server's command.

Each line of input asks for `tools/list` or `tools/call`, and a line of output gives what the SDK made of the answer.
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def main() -> None:
    async with Client(StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            if request["method"] == "tools/list":
                result = await client.list_tools()
            else:
                result = await client.call_tool(request["params"]["name"], request["params"]["arguments"])
            print(json.dumps({"id": request["id"], "result": result.model_dump(mode="json", by_alias=True)}), flush=True)


asyncio.run(main())
