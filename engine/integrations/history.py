"""The steps that every framework adapter takes on its history.

Before each model call, an adapter:

1. reads the framework's history into `Message`s, with the updates that it stored among them;
2. asks `find_due_updates` what the model has yet to be told, and stores that;
3. sends `wire.request.build_request` of the messages.

An update is stored after the input that it was sent with, and is labelled with the side of that
input on which it went. So a turn stays as it was sent, whatever the placement of later turns (P3).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Role
from turncontext.rules.beliefs import Belief, apply_compaction
from turncontext.rules.offers import refuse_tools
from turncontext.rules.reading import read_beliefs
from turncontext.rules.updates import find_missing_items
from turncontext.wire.format import Format
from turncontext.wire.message import Message, Side
from turncontext.wire.pairing import pair_calls
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape


class LabelledUpdate(NamedTuple):
    """One message of sections, as every adapter stores it in its own way."""

    role: Role  # The sections' own role. The shape of each request decides in which they travel.
    texts: Sequence[str]
    side: Side

    def to_message(self, shape: Shape) -> Message:
        """Return the update as it travels in `shape`."""
        speaker = shape.role if self.role == "developer" else "user"
        content: object
        if len(self.texts) == 1:
            content = self.texts[0]  # Clients handle a string far more quickly than a list.
        else:
            content = [shape.format.build_text_part(text) for text in self.texts]
        return Message({"role": speaker, "content": content}, speaker, self.texts, side=self.side)


def read_history(
    shape: Shape, history: Sequence[Message], earlier: Mapping[str, Role] | None = None
) -> dict[str, Belief]:
    """Return what the model believes once it has read `history`.

    Args:
        earlier: What `find_in_force` gave before the framework trimmed or summarised the history.
            A summary may still speak of those sections, so each that the history has lost is in
            doubt.
    """
    in_doubt = {section: Belief("unknown", role) for section, role in (earlier or {}).items()}
    # Inline, a look-alike is defused and needs no correction. But if no update has its label, a
    # store may have dropped the labels, and what looks like the user's may be ours.
    authors_known = shape.placement == "inline" and any(message.side for message in history)
    return read_beliefs(in_doubt, history, shape, authors_known=authors_known)


def find_in_force(beliefs: Mapping[str, Belief]) -> dict[str, Role]:
    """Return the role of each section that has been spoken of, and not withdrawn."""
    return {section: belief.role for section, belief in apply_compaction(beliefs).items()}


def find_due_updates(
    shape: Shape, history: Sequence[Message], beliefs: Mapping[str, Belief], context: TurnContext
) -> list[LabelledUpdate]:
    """Return the updates to append to `history`, given what the model believes after it.

    There are none while a call is open, such as one that the server is in the middle of. They are
    still missing at the next request, and go then.

    Raises:
        InvalidValue: `context` has a `Tools`. The framework builds the tool list itself.
    """
    wanted = render_context(context)
    refuse_tools(wanted, "which an adapter cannot offer; give the tools to the framework's agent")
    items = find_missing_items(beliefs, wanted, context.wording)
    if not items or _has_open_call(shape.format, history):
        return []
    side: Side = "after" if shape.placement == "after" else "before"
    return [LabelledUpdate(item["role"], RESPONSES.read(item).texts, side) for item in items]


def _has_open_call(format: Format, history: Sequence[Message]) -> bool:
    """A call from before the user's last message has been given up, and does not count."""
    start = len(history)
    while start > 0 and history[start - 1].speaker != "user":
        start -= 1
    return bool(pair_calls(format, history[start:]).waiting)
