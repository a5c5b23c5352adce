"""The three changes to earlier messages that P3 allows, as they look in requests that were sent.

1. A `Temporary` may be left out once it has expired: the user's own words follow a later reply that
   calls no tool. The replies after it may then lose their signed thinking.
2. The replies before the news of a rewritten tool list may lose their signed thinking.
3. So may those of an open tool round, if their body asked the provider to drop unbound thinking.

`apply_excused_changes` makes those changes to the earlier request wherever the later one has them.
What still differs then is a breach. A `Temporary` may have been merged into another message, so
the run that held it is compared by its values, and not by its layout. For example:

    before    "TEMPORARY\\n\\nWhy?", [thinking, call], result
    after     "Why?", [call], result, reply, "And then?"
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import Any

from turncontext.fragments.blocks import find_whole_blocks, remove_blocks
from turncontext.templates.mends import NO_INPUT
from turncontext.testing.requests import SentRequest, iter_output_texts
from turncontext.testing.tool_checks import find_last_rewrite
from turncontext.wire.binding import find_open_round
from turncontext.wire.cache_marks import strip_cache_marks
from turncontext.wire.expiry import TEMPORARY_START, ends_turn
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.items import as_dict, is_record
from turncontext.wire.mending import drop_parts
from turncontext.wire.message import Message

# One reply of the model's, or the run of other messages between two replies.
_Group = list[Message]


def apply_excused_changes(before: SentRequest, after: SentRequest) -> SentRequest:
    """Return `before` with those of the allowed changes that `after` has made."""
    old_groups = _split_into_groups(before)
    new_groups = _split_into_groups(after)
    turn_ends = [
        at for at in range(1, len(new_groups)) if ends_turn(new_groups[at - 1], new_groups[at])
    ]
    expired_before = max(turn_ends, default=0)
    rewritten_at = find_last_rewrite(after)
    dropped_from = len(before.messages)
    if before.body is not None and before.body.drops_unbound_thinking:
        dropped_from = find_open_round(before.messages)

    excused: list[Message] = []
    follows_expiry = False
    for at, old in enumerate(old_groups):
        new = new_groups[at] if at < len(new_groups) else []
        if old[0].speaker == "model":
            index = len(excused)
            is_unbound = follows_expiry or index < rewritten_at or index >= dropped_from
            excused += _drop_thinking(before, old, new) if is_unbound else old
        elif at < expired_before and (gone := find_temporaries(old) - find_temporaries(new)):
            follows_expiry = True
            excused += _drop_temporaries(before, old, new, gone)
        else:
            excused += old
    return before._replace(messages=excused)


def has_lost_temporary(before: SentRequest, after: SentRequest) -> bool:
    """Whether a `Temporary` has left its place. A later turn may have one with the same text."""
    groups = zip(_split_into_groups(before), _split_into_groups(after), strict=False)
    return any(find_temporaries(old) - find_temporaries(new) for old, new in groups)


def find_temporaries(messages: list[Message]) -> set[str]:
    """Return the text of each `Temporary` in the user's messages or, inline, in a tool's output."""
    found = set()
    for message in messages:
        if message.speaker not in ("user", "tool"):
            continue
        for text in (*iter_output_texts(message), *message.texts):
            for block in find_whole_blocks(text):
                if block.text.startswith(TEMPORARY_START):
                    found.add(block.text)
    return found


def _split_into_groups(request: SentRequest) -> list[_Group]:
    groups = groupby(request.messages, lambda message: message.speaker == "model")
    return [list(group) for _, group in groups]


def _drop_thinking(before: SentRequest, old: _Group, new: _Group) -> _Group:
    """Return an unbound reply without its signed thinking, unless the later request has it."""
    kept = []
    for message in old:
        format = before.get_format(message)
        thinking = format.find_signed_thinking(message.raw)
        if thinking and not any(format.find_signed_thinking(one.raw) for one in new):
            kept += drop_parts(format, [message], [(message, part) for part in thinking])
        else:
            kept.append(message)
    return kept


def _drop_temporaries(before: SentRequest, old: _Group, new: _Group, gone: set[str]) -> _Group:
    """Return `new` if it is `old` without those blocks, and else what it should have been."""
    expected = _remove_from_run(before, old, gone)
    # A run that held nothing else is given these words, since a reply needs something to answer.
    given = _remove_from_run(before, new, [NO_INPUT])
    if _list_values(expected) in (_list_values(new), _list_values(given)):
        return new
    return expected


def _remove_from_run(request: SentRequest, run: _Group, texts: Collection[str]) -> _Group:
    kept = []
    for message in run:
        format = request.get_format(message)
        rest = _remove_texts(format, message.raw, texts)
        has_content = any(format.get_text(part) != "" for part in format.get_parts(rest))
        if message.speaker != "user" or has_content:
            kept.append(format.reread(message, rest))
    return kept


def _remove_texts(format: Format, value: Any, texts: Collection[str]) -> Any:
    """Return a copy of `value` without those texts, whether each is a part or a paragraph."""
    if isinstance(value, str):
        for text in texts:
            value = _remove_paragraph(value, text)
        return value
    if isinstance(value, list | tuple):
        parts = [one for one in value if not (is_record(one) and format.get_text(one) in texts)]
        return [_remove_texts(format, part, texts) for part in parts]
    if is_record(value):
        return {key: _remove_texts(format, field, texts) for key, field in as_dict(value).items()}
    return value


def _remove_paragraph(whole: str, text: str) -> str:
    if whole == text:
        return ""
    for joined in (text + BETWEEN_TEXTS, BETWEEN_TEXTS + text):
        whole = whole.replace(joined, "")
    # The caller may have joined a block to its own words in some other way.
    blocks = [block for block in find_whole_blocks(whole) if block.text == text]
    return remove_blocks(whole, blocks) if blocks else whole


def _list_values(run: _Group) -> list[object]:
    return list(_iter_values([strip_cache_marks(message.raw) for message in run]))


def _iter_values(value: object) -> Iterator[object]:
    """Yield each string, number and truth value within `value`, apart from empty strings."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        for one in value:
            yield from _iter_values(one)
    elif value not in (None, ""):
        yield value
