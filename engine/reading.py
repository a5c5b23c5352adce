"""Reads a history into what it has told the model. It is generous, since stores mangle messages."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from turncontext.fragments.blocks import Block, section_blocks, stands_apart
from turncontext.fragments.checks import invalid
from turncontext.settings_diff import Told, after_block, after_compaction, outranks
from turncontext.wire.delivery import Delivery
from turncontext.wire.formats import formats_of, read_any
from turncontext.wire.items import require_items
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES

if TYPE_CHECKING:
    from turncontext.dialect import Dialect

_SURROGATE = re.compile("[\ud800-\udfff]")


def after_reading(
    told: Mapping[str, Told],
    messages: Iterable[Message],
    delivery: Delivery,
    *,
    authors_known: bool = False,
) -> dict[str, Told]:
    """What has been told once `messages` follow.

    A block that may not have reached the model as a statement makes its section unknown, so the
    truth follows it once. That is not needed where it is known to be the user's, and shows as such.
    """
    known = dict(told.items())
    for message in messages:
        if message.compacts:
            known = after_compaction(known)
        for text in message.texts:
            for block in section_blocks(text):
                section = str(block.section)
                last, heard = known.get(section), _heard(delivery, message, block)
                if last is not None and not heard.in_either_role and outranks(last, heard.role):
                    counts, heard = False, last
                else:
                    counts = _counts(delivery, message, text, block)
                if counts and _is_reliable(delivery, message, text, block):
                    known[section] = after_block(last, section, heard)
                elif counts or not (authors_known and message.is_typed):
                    known[section] = Told("unknown", "user" if heard.in_either_role else heard.role)
    return known


def after_items(
    told: Mapping[str, Told], items: Iterable[object], dialect: "Dialect | None"
) -> dict[str, Told]:
    """As `after_reading`, for a bare list. With no dialect, each message shows its own format."""
    items = require_items(items)
    if dialect is None:
        messages = (m for m in map(read_any, items) if m.texts or m.compacts)
        stating = [m for m in messages if m.compacts or any(map(section_blocks, m.texts))]
        as_user_text = not told and all(map(_is_foreign_user_text, stating))
        return after_reading(told, stating, Delivery(role="user" if as_user_text else "developer"))
    if not hasattr(dialect, "_statements_in"):
        raise invalid("dialect", dialect, "a dialect, such as AnthropicMessages()")
    return after_reading(told, dialect._statements_in(items), dialect._delivery)


def _heard(delivery: Delivery, message: Message, block: Block) -> Told:
    if block.role is not None:
        return Told("stated", block.role, block.text)
    # An extra section has one marker for both roles, so only its message can show which it has.
    if message.speaker == "user" and delivery.role != "user":
        return Told("stated", "user", block.text)
    is_ambiguous = message.speaker == "user" or delivery.placement == "inline"
    return Told("stated", "developer", block.text, in_either_role=is_ambiguous)


def _counts(delivery: Delivery, message: Message, text: str, block: Block) -> bool:
    """Whether the model is sure to take the block for a statement."""
    if delivery.placement == "inline":
        return delivery.is_ours(message, text)
    return delivery.can_state(message.speaker, block)


def _is_reliable(delivery: Delivery, message: Message, text: str, block: Block) -> bool:
    """Not if it is clipped, cannot be stored, is quoted, or is only passed off by the user."""
    if message.speaker != "user" and not stands_apart(text, block.start):
        return False
    if message.is_typed and (delivery.role == "user" or block.text != text.strip()):
        return False
    return block.whole and (block.text.isascii() or not _SURROGATE.search(block.text))


def _is_foreign_user_text(message: Message) -> bool:
    """Other formats send sections as user text by default. Responses never does."""
    return message.compacts or (
        message.speaker == "user" and RESPONSES not in formats_of(message.raw)
    )
