"""A mock model server for Anthropic's Messages API and OpenAI's Responses API. A test supplies each response.

    model.py ADDRESS PORT DIRECTORY

The server writes the Nth request that declares a shell tool to DIRECTORY/request-N, together with the request's last
tool result. It responds when the test has written DIRECTORY/response-N, which contains one of these JSON objects:

    {"tool": NAME, "input": {...}}    calls the tool NAME
    {"shell": COMMAND}                calls the agent's shell tool
    {}                                ends the turn
"""

import itertools
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# The names of the shell tools of Claude Code, OpenCode and Codex.
SHELL_TOOL_NAMES = ("Bash", "bash", "exec")
TURN_COUNTER = itertools.count()


def list_tool_names(parents: list[Json]) -> list[str]:
    """Return the names in the "tools" list of each parent, recursively, because a tool can contain other tools."""
    tools = [tool for parent in parents for tool in parent.get("tools", [])]
    if not tools:
        return []
    return [tool.get("name", "") for tool in tools] + list_tool_names(tools)


def get_last_tool_result(request: Json) -> str:
    """Return the text of the last tool result in the request, or an empty string if the request has none."""
    blocks = list(request.get("input", []))
    for message in request.get("messages", []):
        if isinstance(message["content"], list):
            blocks += message["content"]

    results = [block for block in blocks if block.get("type") in ("tool_result", "custom_tool_call_output")]
    if not results:
        return ""

    content = results[-1].get("content", results[-1].get("output", ""))
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def build_shell_input(shell_tool: str, command: str) -> str:
    if shell_tool == "exec":
        # The input of Codex's tool is a JavaScript program.
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        return f"text((await tools.exec_command({arguments})).output)"
    return json.dumps({"command": command, "description": "Run a command"})


def wait_for_tool_call(directory: Path, request: Json) -> Json | None:
    """Pass the request to the test, and return the tool call that the test responds with, if any."""
    # Codex declares its tools inside the "input" items.
    tool_names = list_tool_names([request, *request.get("input", [])])
    shell_tool = next((name for name in tool_names if name in SHELL_TOOL_NAMES), None)
    if shell_tool is None:
        # The test does not see auxiliary requests, such as the one that generates the session's title.
        return None

    turn_index = next(TURN_COUNTER)
    temporary_path = directory / f"request-{turn_index}.tmp"
    temporary_path.write_text(json.dumps({"body": request, "result": get_last_tool_result(request)}))
    temporary_path.rename(directory / f"request-{turn_index}")

    response_path = directory / f"response-{turn_index}"
    while not response_path.exists():
        time.sleep(0.02)
    response = json.loads(response_path.read_text())

    call_id = f"call_{turn_index}"
    if "shell" in response:
        return {"id": call_id, "name": shell_tool, "input": build_shell_input(shell_tool, response["shell"])}
    if "tool" in response:
        return {"id": call_id, "name": response["tool"], "input": json.dumps(response["input"])}
    return None


def build_messages_api_events(model: str, call: Json | None) -> list[Json]:
    """Return the server-sent events of a Messages API response that makes the tool call, or else ends the turn."""
    if call:
        block = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call["input"]}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "Done."}

    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{time.time_ns()}", "type": "message", "role": "assistant", "model": model, "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def build_responses_api_events(call: Json | None) -> list[Json]:
    """Return the server-sent events of a Responses API response that makes the tool call, or else ends the turn."""
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call:
        item = {"type": "custom_tool_call", "call_id": call["id"], "name": call["name"], "input": call["input"]}

    response = {"id": f"resp_{time.time_ns()}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        route = self.path.partition("?")[0]
        if route not in ("/v1/messages", "/v1/responses"):
            self.send_error(404)
            return

        request = json.loads(body)
        call = wait_for_tool_call(Path(sys.argv[3]), request)
        if route == "/v1/messages":
            events = build_messages_api_events(request["model"], call)
        else:
            events = build_responses_api_events(call)

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), ModelRequestHandler).serve_forever()
