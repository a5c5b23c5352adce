"""Leaves a `Temporary` out of requests once its turn is over.

A turn is over when the user's own words follow a reply that calls no tool. So a `Temporary` lasts
through a tool loop, through words that the user adds during one, and through a retry.

    kept    Temporary 1, "Why?", call, result, reply, Temporary 2, "And then?"
    sent    "Why?", call, result, reply, Temporary 2, "And then?"

The replies of that turn were made with the `Temporary` before them, so they become unbound. A
message that the user is known to have typed is never touched.
"""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from turncontext.fragments.blocks import Block, find_injected_blocks, remove_blocks
from turncontext.fragments.events import Temporary
from turncontext.templates.mends import NO_INPUT
from turncontext.wire.format import Format
from turncontext.wire.message import Message
from turncontext.wire.words import edit_texts

TEMPORARY_START = Temporary.markers.start


def drop_expired(format: Format, history: Sequence[Message]) -> Sequence[Message]:
    """Return `history` without each `Temporary` that has expired, and with its turn unbound."""
    if not any(TEMPORARY_START in text for message in history for text in message.texts):
        return history
    # The model's replies and the runs between them, in turn.
    groups = [list(group) for _, group in groupby(history, lambda one: one.speaker == "model")]
    live_since: int | None = None
    for at, group in enumerate(groups):
        if live_since is not None and ends_turn(groups[at - 1], group):
            groups[live_since:at] = [_expire(format, one) for one in groups[live_since:at]]
            live_since = None
        if live_since is None and any(map(list_temporaries, group)):
            live_since = at
    return [message for group in groups for message in group]


def list_temporaries(message: Message) -> list[Block]:
    """Return the blocks of each `Temporary` in a message."""
    if message.speaker != "user" or message.by_user:
        return []
    return [block for text in message.texts for block in _find_temporaries(text)]


def has_users_words(message: Message) -> bool:
    """Return whether a message holds something of the user's own, and not only injected context."""
    if message.speaker != "user":
        return False
    if message.by_user or not message.texts:
        return True
    return any(remove_blocks(text, find_injected_blocks(text)) for text in message.texts)


def ends_turn(reply: list[Message], run: list[Message]) -> bool:
    """Return whether the run after a reply ends the turn, so that each `Temporary` expires."""
    calls = (call for message in reply for call in message.calls)
    return all(call.answered == "hosted" for call in calls) and any(map(has_users_words, run))


def _expire(format: Format, group: list[Message]) -> list[Message]:
    """Return a reply as unbound, or a run without its temporaries."""
    if group[0].speaker == "model":
        return [replace(message, is_unbound=True) for message in group]
    kept = []
    for message in group:
        if not list_temporaries(message):
            kept.append(message)
        elif (rest := edit_texts(format, message, _remove_temporaries)) is not None:
            kept.append(format.reread(message, rest))
    if not any(message.speaker in ("user", "tool") for message in kept):
        # The next reply needs something to answer.
        emptied = next(filter(list_temporaries, group), None)
        if emptied is not None:
            kept.append(format.reread(emptied, format.build_input([NO_INPUT])))
    return kept


def _find_temporaries(text: str) -> list[Block]:
    if TEMPORARY_START not in text:
        return []
    return [one for one in find_injected_blocks(text) if one.text.startswith(TEMPORARY_START)]


def _remove_temporaries(text: str) -> str:
    blocks = _find_temporaries(text)
    return remove_blocks(text, blocks) if blocks else text
