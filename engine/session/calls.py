"""Which items are tool calls and outputs, and what stands in for an output that never came."""

from typing import NamedTuple

from turncontext.fragments.base import Item

_ABORTED = "aborted"
# One transparent pixel: a computer call can only be answered with a screenshot.
_BLANK_SCREEN = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)
# A call's type, then the types that answer it. Codex answers local shell calls as functions.
_ANSWERS = (
    ("function_call", ("function_call_output",)),
    ("custom_tool_call", ("custom_tool_call_output",)),
    ("local_shell_call", ("function_call_output", "local_shell_call_output")),
    ("shell_call", ("shell_call_output",)),
    ("apply_patch_call", ("apply_patch_call_output",)),
    ("computer_call", ("computer_call_output",)),
    ("tool_search_call", ("tool_search_output",)),
)
_CALL_TYPES = tuple(call for call, _ in _ANSWERS)
_OUTPUT_TYPES = tuple(output for _, outputs in _ANSWERS for output in outputs)


class Call(NamedTuple):
    kind: str
    call_id: str

    def is_answered_by(self, output: Item) -> bool:
        return output_id(output) == self.call_id and output.get("type") in self._output_types()

    def aborted_output(self) -> Item:
        """The same every time, so that a resumed request keeps its prefix (P3)."""
        output: Item = {"type": self._output_types()[0], "call_id": self.call_id}
        match self.kind:
            case "shell_call":
                outcome = {"type": "exit", "exit_code": 1}
                return output | {"output": [{"stdout": "", "stderr": _ABORTED, "outcome": outcome}]}
            case "apply_patch_call":
                return output | {"status": "failed", "output": _ABORTED}
            case "computer_call":
                screen = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
                return output | {"status": "incomplete", "output": screen}
            case "tool_search_call":
                return output | {"status": "completed", "execution": "client", "tools": []}
        return output | {"output": _ABORTED}

    def _output_types(self) -> tuple[str, ...]:
        return _ANSWERS[_CALL_TYPES.index(self.kind)][1]


def call_in(item: Item) -> Call | None:
    """The call that `item` opens, if the harness has to answer it."""
    call_id = item.get("call_id")
    if item.get("type") in _CALL_TYPES and isinstance(call_id, str) and not _is_hosted(item):
        return Call(item["type"], call_id)
    return None


def is_output(item: Item) -> bool:
    return item.get("type") in _OUTPUT_TYPES and not _is_hosted(item)


def output_id(output: Item) -> object:
    return output.get("call_id") or output.get("id")  # a local shell output has only `id`


def _is_hosted(item: Item) -> bool:
    return item.get("execution") == "server"
