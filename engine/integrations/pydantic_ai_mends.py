"""Mends what pydantic-ai leaves in a history: bad call ids, empty replies and blank text.

pydantic-ai answers open calls, drops stray results and wraps cut-off arguments by itself. A history
that has none of the other faults is returned as it is.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)

from turncontext.fragments.base import Item
from turncontext.fragments.settings import is_blank
from turncontext.integrations.pydantic_ai_parts import restore_item, view_content
from turncontext.integrations.servers import Server
from turncontext.integrations.view import Original, ViewFormat, build_view
from turncontext.templates.mends import NO_OUTPUT
from turncontext.wire.chat import CHAT
from turncontext.wire.format import log_mend, replace_in_order
from turncontext.wire.message import Call, Message
from turncontext.wire.request import build_request
from turncontext.wire.shape import Shape

# The ids that Chat Completions takes, and those that have the id of OpenAI's item after a bar.
_CALL_ID = re.compile(r".{1,40}|.+?__thought__.+|.+\|fc_.+")


class _PartsFormat(ViewFormat):
    """A view for each part of a request, and each `ModelResponse` as it is."""

    call_id_pattern = _CALL_ID

    def read(self, raw: Any) -> Message:
        if type(raw) is dict:
            return super().read(raw)
        if _is_empty(raw):
            return Message(raw, "model", unfinished=(raw,))
        calls = [
            Call("tool", part.tool_call_id or None, part.tool_name, part)
            for part in raw.parts
            if part.part_kind == "tool-call"
        ]
        is_odd = self.refuses_blank_text and any(map(_is_blank_text, raw.parts))
        return Message(raw, "model", calls=calls, is_odd=is_odd)

    def clean(self, message: Message) -> Any:
        if type(message.raw) is dict:
            return super().clean(message)
        log_mend("dropped blank text")
        return self.drop_parts(message.raw, filter(_is_blank_text, message.raw.parts))

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Any:
        to_drop = Counter(map(id, unwanted))
        if id(raw) in to_drop:
            return None
        kept = []
        for part in reversed(raw.parts):
            if to_drop[id(part)]:
                to_drop[id(part)] -= 1
            else:
                kept.append(part)
        return replace(raw, parts=kept[::-1]) if kept else None

    def replace_call_id(self, part: Any, call_id: str) -> Any:
        if type(part) is dict:
            return super().replace_call_id(part, call_id)
        return replace(part, tool_call_id=call_id)

    def replace_parts(self, raw: Any, changes: Iterable[tuple[Any, Item]]) -> Any:
        if type(raw) is dict:
            return super().replace_parts(raw, changes)
        return replace(raw, parts=replace_in_order(raw.parts, changes))

    def build_aborted_result(self, call: Call) -> Item:
        return super().build_aborted_result(call) | {"name": call.name}


def mend_messages(messages: list[ModelMessage], server: Server, system: str) -> list[ModelMessage]:
    """Return `messages` mended. Updates stay where they are.

    Args:
        system: pydantic-ai's name for the provider. That of a `FallbackModel` lists all of its own.
    """
    format = _PartsFormat(
        refuses_blank_text=server == "other", needs_opening_turn="google" in system
    )
    refuses_blank_output = "anthropic" in system
    if not _has_fault(messages, format, refuses_blank_output):
        return messages
    last = messages[-1]
    if last.kind == "response":  # A paused turn has to go back as it came.
        return [*mend_messages(messages[:-1], server, system), last]
    history = []
    owners: dict[int, ModelRequest] = {}  # The request of each part, by the part's id.
    for message in messages:
        if message.kind == "response":
            history.append(format.read(message))
            continue
        for part in message.parts:
            if refuses_blank_output and _is_blank_output(part):
                log_mend("replaced a tool's blank output")
                part = _fill_output(part)
            owners[id(part)] = message
            history.append(_view_part(format, part))

    runs: list[Any] = []  # Each reply, and a list of the views between two replies.
    for view in build_request(Shape(format, "user", "after"), history, kept="after"):
        if isinstance(view, ModelResponse):
            runs.append(view)
        elif runs and isinstance(runs[-1], list):
            runs[-1].append(view)
        else:
            runs.append([view])
    mended = [_restore_request(run, owners) if isinstance(run, list) else run for run in runs]
    # The last request has the instructions, even if it has no parts of its own.
    last_parts = mended.pop().parts if mended and mended[-1].kind == "request" else []
    return [*mended, replace(last, parts=last_parts)]


def _has_fault(
    messages: list[ModelMessage], format: ViewFormat, refuses_blank_output: bool
) -> bool:
    if format.needs_opening_turn and messages and messages[0].kind == "response":
        return True
    used = set()
    for message in messages:
        if message.kind == "response" and _is_empty(message):
            return True
        for part in message.parts:
            if part.part_kind == "tool-call":
                if part.tool_call_id in used or not _CALL_ID.fullmatch(part.tool_call_id or ""):
                    return True
                used.add(part.tool_call_id)
            elif format.refuses_blank_text and _is_blank_text(part):
                return True
            if refuses_blank_output and _is_blank_output(part):
                return True
    return False


def _is_empty(reply: ModelResponse) -> bool:
    return all(part.part_kind == "text" and not part.content for part in reply.parts)


def _is_blank_text(part: Any) -> bool:
    """Whether a part is blank text of the model's, or a user prompt that has any."""
    if part.part_kind == "text":
        # Gemini may put a signature on an empty part, and wants it back.
        return is_blank(part.content) and not part.provider_details
    if part.part_kind != "user-prompt":
        return False
    if isinstance(part.content, str):
        return is_blank(part.content)
    return not part.content or any(map(is_blank, CHAT.get_texts(view_content(part.content))))


def _is_blank_output(part: Any) -> bool:
    if part.part_kind != "tool-return" or part.tool_kind:
        return False
    return part.content is None or (isinstance(part.content, str) and is_blank(part.content))


def _fill_output(part: Any) -> Any:
    return replace(part, content=NO_OUTPUT)


def _view_part(format: ViewFormat, part: Any) -> Message:
    if part.part_kind == "user-prompt":
        return build_view(format, "user", Original(part, view_content(part.content)))
    if part.part_kind in ("tool-return", "retry-prompt") and part.tool_name:
        return build_view(format, "tool", Original(part, ()), part.tool_call_id)
    return build_view(format, "developer", Original(part, ()))


def _restore_request(views: list[Item], owners: dict[int, ModelRequest]) -> ModelRequest:
    parts = [_restore_part(view) for view in views]
    for view in reversed(views):
        if original := view.get("original"):
            return replace(owners[id(original.value)], parts=parts)
    return ModelRequest(parts)


def _restore_part(view: Item) -> Any:
    content = view["content"]
    original = view.get("original")
    if original is None and view["role"] == "tool":
        return ToolReturnPart(view["name"], content, view["tool_call_id"])
    if original is None:
        return UserPromptPart(content)
    if view["role"] == "tool":
        return replace(original.value, tool_call_id=view["tool_call_id"])
    if content is original.content:
        return original.value
    return replace(original.value, content=[restore_item(block) for block in content])
