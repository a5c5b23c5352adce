"""Reads a history into what the model believes.

Stores clip, join and re-role messages, and users paste our markers. So a block in a history is not
always a statement of ours. Each block gets one of three verdicts:

- *Trusted.* The model is sure to take it for a statement, and it is whole. It sets the belief.
- *Ignored.* The user is known to have typed it, and the model can see that it is no statement.
- *Doubted.* Anything else. The section becomes "unknown", so the truth is stated once after it.

A user may also quote a block, where sections travel as user text. One in the middle of other words
is doubted. One at their start or end is trusted, since stores join messages in that way, but no
amendment is built on it.

For example, a developer message with a whole permissions block is trusted. The same block in a user
message is ignored in a session, which knows its author, and doubted in a list, which does not.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from turncontext.fragments.blocks import (
    Block,
    find_section_blocks,
    find_whole_blocks,
    select_edge_blocks,
    split_into_blocks,
    stands_apart,
)
from turncontext.fragments.tool_blocks import read_names
from turncontext.rules.beliefs import Belief, apply_block, apply_compaction, doubt, outranks
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape, is_update
from turncontext.wire.tool_changes import is_appended

_SURROGATE = re.compile("[\ud800-\udfff]")


class Sighting(NamedTuple):
    """A section's block in a history, or a compaction, which has no block and no text."""

    position: int  # The index of `message` in the history.
    message: Message
    text: str  # The text of `message` that holds the block.
    block: Block | None


@dataclass
class _Passage:
    """One text of a message, and the facts about it that the verdict on each block needs.

    Each fact takes a pass over the whole text, and a user can paste thousands of blocks. So each is
    worked out at most once.
    """

    shape: Shape
    message: Message
    text: str

    @cached_property
    def is_ours(self) -> bool:
        return self.shape.is_ours(self.message, self.text)

    @cached_property
    def edge_blocks(self) -> set[Block]:
        return set(select_edge_blocks(self.text, find_whole_blocks(self.text)))

    @cached_property
    def stripped(self) -> str:
        return self.text.strip()


def scan_blocks(messages: Iterable[Message]) -> Iterator[Sighting]:
    """Yield each compaction and each section's block in `messages`, in order, whoever wrote it."""
    for position, message in enumerate(messages):
        if message.compacts:
            yield Sighting(position, message, "", None)
        for text in message.texts:
            for block in find_section_blocks(text):
                yield Sighting(position, message, text, block)


def read_beliefs(
    earlier: Mapping[str, Belief],
    messages: Sequence[Message],
    shape: Shape,
    *,
    authors_known: bool = False,
) -> dict[str, Belief]:
    """Return what the model believes of each section once it has read `messages`.

    Args:
        earlier: What it believed before them.
        authors_known: Whether `by_user` is a record, and not a guess.
    """
    beliefs = dict(earlier.items())
    may_be_quoted: dict[int, bool] = {}  # by position, so that no message is read for each block
    # By section, the tools that doubted blocks have named since its last trusted one. The model may
    # know them. They join the belief at the end, since doing so for each block would be quadratic.
    doubted_tools: dict[str, set[str]] = {}
    passage: _Passage | None = None
    for position, message, text, block in scan_blocks(messages):
        if block is None:
            beliefs = apply_compaction(beliefs)
            continue
        if passage is None or passage.message is not message or passage.text is not text:
            passage = _Passage(shape, message, text)
        section = str(block.section)
        last = beliefs.get(section)
        heard = _take_at_face_value(shape, message, block)
        names = read_names(block.text)
        if last is not None and last.tools:
            heard = replace(heard, tools=last.tools)
        # A statement of tools counts only if its tools travel as the shape has them.
        has_stray_tools = names and is_appended(message, section) != (shape.tools == "append")
        is_ignorable = authors_known and message.by_user
        looks_stated = _passes_for_a_statement(passage, block)
        if last is not None and not heard.in_either_role and outranks(last, heard.role):
            # The doubt keeps the developer's role, so the correction is sent in that role.
            if not is_ignorable:
                beliefs[section] = doubt(last)
        elif looks_stated and _is_reliable(passage, block) and not has_stray_tools:
            if message.speaker == "user" and position not in may_be_quoted:
                may_be_quoted[position] = _may_be_the_users(shape, messages, position, block)
            if may_be_quoted.get(position):
                heard = replace(heard, may_be_quoted=True)
            beliefs[section] = apply_block(last, section, heard)
            if beliefs[section].status != "unknown":
                doubted_tools.pop(section, None)
        elif looks_stated or not is_ignorable:
            beliefs[section] = doubt(heard)
            if names:
                doubted_tools.setdefault(section, set()).update(names)
    for section, tools in doubted_tools.items():
        belief = beliefs[section]
        beliefs[section] = replace(belief, tools=tuple(sorted(tools.union(belief.tools))))
    return beliefs


def _take_at_face_value(shape: Shape, message: Message, block: Block) -> Belief:
    """Return what the model would believe if it trusted the block."""
    if block.role is not None:
        return Belief("stated", block.role, block.text)
    # An extra section has one marker for both roles, so only its message can show which it has.
    if message.speaker == "user" and shape.role != "user":
        return Belief("stated", "user", block.text)
    is_user_text = message.speaker == "user" or shape.placement == "inline"
    return Belief("stated", "developer", block.text, in_either_role=is_user_text)


def _passes_for_a_statement(passage: _Passage, block: Block) -> bool:
    """Whether the block reaches the model in a form that a statement of ours could have."""
    if passage.shape.placement == "inline":
        return passage.is_ours
    return passage.shape.can_state(passage.message.speaker, block)


def _is_reliable(passage: _Passage, block: Block) -> bool:
    """Whether we can build on the block, and send nothing while it is true."""
    if not block.whole:
        return False
    if _is_amid_words(passage, block):
        return False
    # What the user typed counts only if it is a user's section, with no other words around it.
    if passage.message.by_user and (passage.shape.role == "user" or block.text != passage.stripped):
        return False
    # A baseline could not store a lone surrogate.
    return block.text.isascii() or not _SURROGATE.search(block.text)


def _is_amid_words(passage: _Passage, block: Block) -> bool:
    """Whether the words around the block may be quoting it."""
    if len(block.text) == len(passage.text):
        return False
    if passage.message.speaker == "user":
        return block not in passage.edge_blocks
    return not stands_apart(passage.text, block.start)


def _may_be_the_users(
    shape: Shape, messages: Sequence[Message], position: int, block: Block
) -> bool:
    """Whether the user may have written a whole block in a message that has the user's role."""
    message = messages[position]
    if message.side is not None and not message.by_user:
        return False  # An adapter labels only its own updates.
    other_texts = [text for text in message.texts if text != block.text]
    if message.by_user or not all(map(split_into_blocks, other_texts)):
        return True
    if message.entry is not None:
        return False  # A session knows that it is ours.
    # After a reply, an update usually goes with some input. With none, it may be the user's input.
    if position == 0 or messages[position - 1].speaker != "model":
        return False
    for at in range(position + 1, len(messages)):
        if messages[at].speaker == "model":
            break
        if not is_update(shape.format, messages[at]):
            return False
    return True
