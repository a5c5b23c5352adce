"""How a tool's output in a request differs from the recorded one."""

import re
from collections.abc import Sequence

import msgspec

from turncontext.fragments.base import Item
from turncontext.reports.codex.reading.entries import BYTES_PER_TOKEN
from turncontext.reports.codex.reading.records import text

_SHELL_TOOLS = ("shell", "container.exec", "apply_patch")
_LINE_COUNT = re.compile(r"(Total output lines: \d+\n)\n?")


class _ShellRun(msgspec.Struct):
    exit_code: int
    duration_seconds: float


class _ShellResult(msgspec.Struct):
    output: str
    metadata: _ShellRun


def aborted_output(call: Item) -> Item:
    if call["type"] == "tool_search_call":
        rest = {"status": "completed", "execution": "client", "tools": []}
        return {"type": "tool_search_output", "call_id": call["call_id"], **rest}
    family = "custom_tool_call" if call["type"] == "custom_tool_call" else "function_call"
    return {"type": f"{family}_output", "call_id": call["call_id"], "output": "aborted"}


def cut_middle(whole: str, limit: int, unit: str) -> str:
    """Keep both ends of a text that is over a limit in "tokens" or "bytes"."""
    data, budget = whole.encode(), limit * BYTES_PER_TOKEN if unit == "tokens" else limit
    if len(data) <= budget:
        return whole
    head = data[: budget // 2].decode(errors="ignore")
    tail = data[len(data) - (budget - budget // 2) :].decode(errors="ignore")
    if unit == "tokens":
        return f"{head}…{-(-(len(data) - budget) // BYTES_PER_TOKEN)} tokens truncated…{tail}"
    return f"{head}…{len(whole) - len(head) - len(tail)} chars truncated…{tail}"


def with_shell_results_as_text(items: Sequence[Item]) -> list[Item]:
    """Some releases record JSON, and send text to a model that has the free-form patch tool.

    A file does not list the tools, so only a call of that one shows that the model had it.
    """
    calls = [i for i in items if i["type"] == "local_shell_call" or i.get("name") in _SHELL_TOOLS]
    if not any(c["type"] == "custom_tool_call" and c["name"] == "apply_patch" for c in calls):
        return list(items)
    ids = {text(call.get("call_id")) for call in calls} - {None}
    return [
        item | {"output": _as_text(output)}
        if (output := text(item.get("output"))) and text(item.get("call_id")) in ids
        else item
        for item in items
    ]


def _as_text(output: str) -> str:
    try:
        result = msgspec.json.decode(output, type=_ShellResult)
    except (ValueError, RecursionError):
        return output
    seconds = repr(result.metadata.duration_seconds).removesuffix(".0")
    head = f"Exit code: {result.metadata.exit_code}\nWall time: {seconds} seconds\n"
    if count := _LINE_COUNT.match(result.output):
        return f"{head}{count[1]}Output:\n{result.output[count.end() :]}"
    return f"{head}Output:\n{result.output}"
