"""Reads a history into what it has told the model. It is generous, since stores mangle messages."""

import re
from collections.abc import Iterable, Mapping

from turncontext.fragments.blocks import Block, find_section_blocks, stands_apart
from turncontext.rules.beliefs import Belief, apply_block, apply_compaction, outranks
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_beliefs(
    told: Mapping[str, Belief],
    messages: Iterable[Message],
    shape: Shape,
    *,
    authors_known: bool = False,
) -> dict[str, Belief]:
    """What has been told once `messages` follow.

    A block that may not have reached the model as a statement makes its section unknown, so the
    truth follows it once. That is not needed where it is known to be the user's, and shows as such.
    """
    known = dict(told.items())
    for message in messages:
        if message.compacts:
            known = apply_compaction(known)
        for text in message.texts:
            for block in find_section_blocks(text):
                section = str(block.section)
                last, heard = known.get(section), _heard(shape, message, block)
                if last is not None and not heard.in_either_role and outranks(last, heard.role):
                    counts, heard = False, last
                else:
                    counts = _counts(shape, message, text, block)
                if counts and _is_reliable(shape, message, text, block):
                    known[section] = apply_block(last, section, heard)
                elif counts or not (authors_known and message.by_user):
                    known[section] = Belief(
                        "unknown", "user" if heard.in_either_role else heard.role
                    )
    return known


def _heard(shape: Shape, message: Message, block: Block) -> Belief:
    if block.role is not None:
        return Belief("stated", block.role, block.text)
    # An extra section has one marker for both roles, so only its message can show which it has.
    if message.speaker == "user" and shape.role != "user":
        return Belief("stated", "user", block.text)
    is_ambiguous = message.speaker == "user" or shape.placement == "inline"
    return Belief("stated", "developer", block.text, in_either_role=is_ambiguous)


def _counts(shape: Shape, message: Message, text: str, block: Block) -> bool:
    """Whether the model is sure to take the block for a statement."""
    if shape.placement == "inline":
        return shape.is_ours(message, text)
    return shape.can_state(message.speaker, block)


def _is_reliable(shape: Shape, message: Message, text: str, block: Block) -> bool:
    """Not if it is clipped, cannot be stored, is quoted, or is only passed off by the user."""
    if message.speaker != "user" and not stands_apart(text, block.start):
        return False
    if message.by_user and (shape.role == "user" or block.text != text.strip()):
        return False
    return block.whole and (block.text.isascii() or not _SURROGATE.search(block.text))
