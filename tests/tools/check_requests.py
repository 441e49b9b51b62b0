"""Checks Chat Completions request bodies against the official SDK's types: check_requests.py FILE..."""

import json
import sys
from pathlib import Path

from openai.types.chat import (
    ChatCompletionFunctionToolParam,
    ChatCompletionMessageFunctionToolCallParam,
    ChatCompletionMessageParam,
)
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

MESSAGES = TypeAdapter(list[ChatCompletionMessageParam])
CALLS = TypeAdapter(list[ChatCompletionMessageFunctionToolCallParam])
TOOLS = TypeAdapter(list[ChatCompletionFunctionToolParam])

for name in sys.argv[1:]:
    request = json.loads(Path(name).read_text())
    assert {"model", "messages"} <= set(request) <= set(CompletionCreateParamsNonStreaming.__annotations__), name
    TOOLS.validate_python(request.get("tools", []), strict=True)
    MESSAGES.validate_python(request["messages"], strict=True)
    unanswered: list[str] = []
    for message in [*request["messages"], {"role": "user"}]:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered, f"{name}: {unanswered} have no result"
            calls = CALLS.validate_python(message.get("tool_calls", []), strict=True)
            assert all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls), name
            unanswered = [call["id"] for call in calls]
