"""Finds our marked blocks in a text. A store may have joined several, or other words with them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from turncontext.fragments.base import Fragment, Role
from turncontext.fragments.catalog import EVENTS, SECTIONS
from turncontext.fragments.markers import (
    EXTRA_ID,
    EXTRA_MARKERS,
    Markers,
    closes,
    enclosed,
    opens,
    tag,
)


class Block(NamedTuple):
    section: str | None  # None for an event
    role: Role | None  # None for an extra section, whose marker serves both
    text: str
    whole: bool  # false if the start marker has no end
    start: int


class _Kind(NamedTuple):
    markers: Markers
    role: Role | None
    section: str | None


def _any_of(starts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, starts)), _FLAGS)


_FLAGS = re.IGNORECASE | re.ASCII
_KINDS = {
    markers[0].lower(): _Kind(Markers(*markers), kind.role, section)
    for section, kind in SECTIONS.items()
    for markers in (kind.markers, *kind.other_markers)
} | {EXTRA_MARKERS.start: _Kind(EXTRA_MARKERS, None, None)}
# A pattern whose alternatives share their first character is searched far more quickly.
_SECTION_STARTS = tuple((first, _any_of(s for s in _KINDS if s[0] == first)) for first in "<#")
_SECTION_START = _any_of(_KINDS)
_EVENTS = {event.markers[0]: event for event in EVENTS if event.markers[0]}
_EVENT_START = _any_of(_EVENTS)
_EXTERNAL_NAME = re.compile(r"<(external_[\w-]*+>)")
# What follows a start marker to the end of its line, in a block as we write it.
_REST_OF_OPENING = re.compile(r"(?:(?<=>)|[^\n<>]{0,200}+>|(?<=s)(?: for [^\n]{0,4096}+)?)\r?\n")


def find_section_blocks(text: str) -> Sequence[Block]:
    """A marker in the middle of a sentence is a mention, and opens no block."""
    if "<" not in text and "#" not in text:
        return ()
    found = [m for first, start in _SECTION_STARTS if first in text for m in start.finditer(text)]
    if not found:
        return ()
    starts = sorted((m.start(), m[0].lower()) for m in found if _opens_a_block(text, m))
    ends = [*(start for start, _ in starts[1:]), len(text)]
    blocks = (
        _section_block(_KINDS[marker], text[start:end], start)
        for (start, marker), end in zip(starts, ends, strict=False)
    )
    return [block for block in blocks if block and (block.whole or _was_clipped(text, block))]


def read_opening_block(role: str, text: str) -> Block | None:
    """A text part taken as one block, as Codex takes it, if it opens with a marker of that role."""
    text = text.strip()
    if not (marker := _SECTION_START.match(text)):
        return None
    kind = _KINDS[marker[0].lower()]
    section = kind.section or _extra_id(text)
    if section is None or role not in ((kind.role,) if kind.role else ("developer", "user")):
        return None
    return Block(section, kind.role, text, closes(text, kind.markers.end), 0)


def find_whole_blocks(text: str) -> list[Block]:
    """The sections that have their end marker, and the events among them."""
    blocks, start = [], 0
    for block in find_section_blocks(text):
        if block.whole:
            blocks += [*_event_blocks(text, start, block.start), block]
            start = block.start + len(block.text)
    return [*blocks, *_event_blocks(text, start, len(text))]


def split_into_blocks(text: str) -> Sequence[Block]:
    """The blocks of a text that consists of whole blocks, and otherwise none."""
    if not text.lstrip().startswith(("<", "#")):
        return ()
    blocks = find_whole_blocks(text)
    return () if remove_blocks(text, blocks) else blocks


def select_edge_blocks(text: str, blocks: Sequence[Block]) -> list[Block]:
    """Those that a store can have joined to someone's words. The others are part of the words."""
    if not remove_blocks(text, blocks):
        return list(blocks)
    written = [b for b in blocks if b.text[: b.text.rfind("</")].endswith("\n")]  # as we write them
    starts = [0, *(block.start + len(block.text) for block in written)]
    ends = [*(block.start for block in written), len(text)]
    words = [
        at for at, gap in enumerate(zip(starts, ends, strict=True)) if text[slice(*gap)].strip()
    ]
    return written[: words[0]] + written[words[-1] :]


def remove_blocks(text: str, blocks: Sequence[Block]) -> str:
    """The words around those blocks of `text`."""
    starts = [0, *(block.start + len(block.text) for block in blocks)]
    ends = [*(block.start for block in blocks), len(text)]
    pieces = (text[start:end].strip() for start, end in zip(starts, ends, strict=True))
    return "\n\n".join(filter(None, pieces))


def stands_apart(text: str, at: int) -> bool:
    """Whether that place is at the start of a line or the end of a block, and not in a sentence."""
    while at and text[at - 1].isspace() and text[at - 1] != "\n":
        at -= 1
    return not at or text[at - 1] in "\n>"


def _opens_a_block(text: str, marker: re.Match[str]) -> bool:
    return stands_apart(text, marker.start()) or bool(_REST_OF_OPENING.match(text, marker.end()))


def _was_clipped(text: str, block: Block) -> bool:
    """A later line of prose that only starts with a marker is a mention too."""
    is_first = block.start == len(text) - len(text.lstrip())
    return is_first or block.text[0] == "#" or block.text.partition("\n")[0].rstrip()[-1] == ">"


def _section_block(kind: _Kind, text: str, start: int) -> Block | None:
    """`text` runs to the next block. Codex mentions end markers inside one, and users after it."""
    section, end = kind.section or _extra_id(text), kind.markers.end
    if section is None:
        return None
    if (at := text.find(f"\n{end}") + 1 or text.rfind(end)) < 0:
        at = max((found.start() for found in _any_of([end]).finditer(text)), default=-1)
    whole = at >= 0
    return Block(
        section, kind.role, text[: at + len(end)] if whole else text.rstrip(), whole, start
    )


def _extra_id(text: str) -> str | None:
    found = EXTRA_ID.match(text, len(EXTRA_MARKERS.start))
    is_id = found and text.startswith('"', found.end()) and found[0] not in SECTIONS
    return found[0] if found and is_id else None


def _event_blocks(text: str, start: int, stop: int) -> Iterator[Block]:
    """It stops at the first event that has no end, or searching would take quadratic time."""
    for marker in _EVENT_START.finditer(text, start, stop):
        if marker.start() < start or not _opens_a_block(text, marker):
            continue
        event = _EVENTS[marker[0].lower()]
        name = _EXTERNAL_NAME.match(text, marker.start())
        end = f"</{name[1]}" if name else event.markers[1]
        if (at := text.find(end, marker.end(), stop)) < 0:
            return
        start = at + len(end)
        if event.matches(found := text[marker.start() : start]):
            yield Block(None, event.role, found, True, marker.start())


_USER_EVENTS = tuple(event for event in EVENTS if event.role == "user")
_MESSAGE_BOARD = tag("agent_message_board_notification")

# Forms that older Codex releases wrote. They are case-sensitive, read and never written.
_LEGACY_USER_FORMS = (
    tag("goal_context"),
    Markers("Warning: The maximum number of unified exec processes you can keep open is", ""),
    Markers(
        "Warning: apply_patch was requested via ",
        "Use the apply_patch tool instead of exec_command.",
    ),
    Markers("Warning: Your account was flagged for potentially high-risk cyber activity", ""),
)
# Developer blocks that Codex writes and turncontext only recognises.
_FOREIGN_DEVELOPER_TAGS = (
    "managed_developer_instructions",
    "persistent_mode",
    "multi_agent_role",
    "multi_agent_mode",
    "environments_instructions",
    "git_attribution",
    "tools",
    "token_budget",
    "context_window",
    "context_window_guidance",
    "rollout_budget",
)
_OTHER_DEVELOPER_STARTS = (
    "Approved command prefix saved:",
    *(tag(name).start for name in _FOREIGN_DEVELOPER_TAGS),
)


def is_contextual_user_fragment(part: object, also: Iterable[type[Fragment]] = ()) -> bool:
    """Whether a part of a user message is injected context. `also` adds kinds of your own."""
    text = _input_text(part).strip()
    if any(kind.matches(text) for kind in also):
        return True
    if not text.startswith(("<", "#", "Warning: ")):
        return False
    section = read_opening_block("user", text)
    return (
        (section is not None and section.whole)
        or any(event.matches(text) for event in _USER_EVENTS)
        or enclosed(text, _MESSAGE_BOARD)
        or any(text.startswith(start) and text.endswith(end) for start, end in _LEGACY_USER_FORMS)
    )


def is_contextual_developer_fragment(part: object) -> bool:
    """Whether a part of a developer message is injected context. It needs no end marker."""
    text = _input_text(part).lstrip()
    return read_opening_block("developer", text) is not None or any(
        opens(text, start) for start in _OTHER_DEVELOPER_STARTS
    )


def _input_text(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Mapping):
        kind, text = part.get("type"), part.get("text")
    else:
        kind, text = getattr(part, "type", None), getattr(part, "text", None)
    return text if kind == "input_text" and isinstance(text, str) else ""
