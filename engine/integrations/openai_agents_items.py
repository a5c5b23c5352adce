"""How updates are stored among the Agents SDK's items, and how they are read again.

The SDK takes every user message for a turn, so all updates are stored as developer messages. Each
opens with a label that says how it is sent. The label is text, since a session may be stored by
OpenAI, which takes no other field, and its tag is one that no value can imitate (P6).
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.integrations.history import LabelledUpdate
from turncontext.wire.message import Message, Side
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape, is_update, mark_typed_blocks

_LABEL_START = "<context_section role="
_LABEL = re.compile(_LABEL_START + r'"(developer|user)" placement="(before|after)"/>')


def stored(role: str, texts: Sequence[str], side: Side) -> Item:
    label = f'{_LABEL_START}"{role}" placement="{side}"/>'
    return {"role": "developer", "content": list(map(RESPONSES.build_text_part, (label, *texts)))}


def viewed(items: Sequence[Any], shape: Shape) -> list[Message]:
    """An update with no label is from `to_input_list` or an earlier release, and stays in place."""
    views: list[Message] = []
    has_labels = False
    for message in mark_typed_blocks(list(map(RESPONSES.read, items))):
        if not message.texts:
            views.append(message)
        elif message.speaker == "user":
            if not has_labels and is_update(RESPONSES, message):
                views.append(replace(message, side="after"))
            else:
                views.append(replace(message, by_user=True))
        elif any(_LABEL_START in text for text in message.texts):
            views += _labelled(message, shape)
            has_labels = True
        elif not is_update(RESPONSES, message):
            views.append(message)
        elif message.speaker == shape.role:
            views.append(replace(message, side="after"))
        else:
            views.append(LabelledUpdate("developer", message.texts, "after").to_message(shape))
    return views


class FalseTurns:
    """The updates with no label that would pass for the user's messages, and stand-ins for them."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._pairs = [
            (view.raw, stored("user", view.texts, "after"))
            for view in viewed(items, Shape())
            if view.speaker == "user" and view.side
        ]

    def hidden(self, items: Iterable[Any]) -> list[Any]:
        stand_ins = {id(update): stand_in for update, stand_in in self._pairs}
        return [stand_ins.get(id(item), item) for item in items]

    def brought_back(self, items: Iterable[Any]) -> list[Any]:
        updates = {id(stand_in): update for update, stand_in in self._pairs}
        return [updates.get(id(item), item) for item in items]


def _labelled(message: Message, shape: Shape) -> Iterator[Message]:
    """A store may have joined its parts, or merged it with its neighbours."""
    groups: list[tuple[Any, Any, list[str]]] = [(None, None, [])]
    for text in message.texts:
        first, *rest = _LABEL.split(text)
        groups[-1][2].append(first)
        for role, side, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            groups.append((role, side, [after]))
    for role, side, pieces in groups:
        if not (texts := [piece.strip() for piece in pieces if piece.strip()]):
            continue
        if role is None:
            yield RESPONSES.read(RESPONSES.build_text_message(message.speaker, texts))
        else:
            yield LabelledUpdate(role, texts, side).to_message(shape)
