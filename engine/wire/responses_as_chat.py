"""Responses items that a client goes on to convert to Chat Completions messages.

The Agents SDK keeps every history as Responses items, whichever API its model speaks. Chat
Completions refuses two things that Responses takes: a long call id, and an empty reply.
"""

import re
from typing import Any, cast

from msgspec.structs import replace

from turncontext.wire.chat import CHAT
from turncontext.wire.format import log_mend
from turncontext.wire.items import get_fields
from turncontext.wire.message import Message
from turncontext.wire.responses import ResponsesFormat, get_parts, is_message


class _ResponsesAsChatFormat(ResponsesFormat):
    call_id_pattern = cast(re.Pattern[str], CHAT.call_id_pattern)

    def mark_empty(self, message: Message) -> Message:
        """Return a message that `RESPONSES` has read, as odd if it is an empty reply."""
        if message.speaker == "model" and _is_empty_reply(message.raw):
            return replace(message, is_odd=True)
        return message

    def clean(self, message: Message) -> Any:
        if message.speaker == "model" and _is_empty_reply(message.raw):
            log_mend("dropped an empty reply")
            return None
        return super().clean(message)


RESPONSES_AS_CHAT = _ResponsesAsChatFormat()


def _is_empty_reply(raw: Any) -> bool:
    item = get_fields(raw)
    if not is_message(item):
        return False
    return not any(part.get("text") or part.get("refusal") for part in get_parts(item))
