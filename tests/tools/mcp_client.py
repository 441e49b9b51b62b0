"""Drives an MCP server with the official SDK: mcp_client.py CALLS COMMAND...

CALLS is a JSON list of {"tool", "arguments"}; a call with "cancel_on" is cancelled once that file exists.
Prints the tools, and then each call's outcome, as JSON lines.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import anyio

from mcp import Client, StdioServerParameters


async def call(client: Client, request: dict[str, Any]) -> dict[str, Any]:
    messages: list[str] = []
    outcome: dict[str, Any] = {"type": "call", "cancelled": True, "progress": messages}

    async def note(progress: float, total: float | None, message: str | None) -> None:
        messages.append(message or "")

    async with anyio.create_task_group() as group:

        async def cancel_on(path: Path) -> None:
            while not path.exists():
                await anyio.sleep(0.02)
            group.cancel_scope.cancel()

        if "cancel_on" in request:
            group.start_soon(cancel_on, Path(request["cancel_on"]))
        result = await client.call_tool(request["tool"], request["arguments"], progress_callback=note)
        text = "".join(getattr(block, "text", "") for block in result.content)
        outcome |= {"cancelled": False, "error": result.is_error, "text": text, "value": result.structured_content}
        group.cancel_scope.cancel()
    return outcome


async def main() -> None:
    async with Client(StdioServerParameters(command=sys.argv[2], args=sys.argv[3:], env=dict(os.environ))) as client:
        print(json.dumps({"type": "tools", "names": [tool.name for tool in (await client.list_tools()).tools]}))
        for request in json.loads(sys.argv[1]):
            print(json.dumps(await call(client, request)), flush=True)


if __name__ == "__main__":
    anyio.run(main)
