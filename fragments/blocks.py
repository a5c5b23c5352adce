r"""Finds fragments in a text by their markers.

A block is a fragment as it stands in a text, from its start marker to its end marker. The text is
one content part of a message. It need not be what we wrote, since a store may have joined several
parts, with or without a separator, or clipped the end.

The rules:

- A start marker opens a block if it follows a line break or a `>`, or if its line ends as we would
  end it. Anywhere else it is a mention in a sentence.
- A section's block ends at its end marker, which must come before the next section starts.
- A section with no end marker was clipped, and its block is not `whole`. An event counts only if it
  is whole.
- A section's markers match in any ASCII case.
- The time taken is linear in the length of the text.

For example, this text has one block, for the section `collaboration_mode`:

    "What is <personality_spec> for?\n<collaboration_mode>\nPlan.\n</collaboration_mode>"

Markers cannot tell who wrote a block. The two `is_contextual_…` functions at the end judge a whole
content part, by the looser rules that Codex has.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from turncontext.fragments.base import ROLES, Fragment, Role, read_input_text
from turncontext.fragments.catalog import EVENTS, SECTIONS
from turncontext.fragments.events import DeveloperEvent
from turncontext.fragments.markers import (
    EXTRA_ID,
    EXTRA_MARKERS,
    Markers,
    defuse,
    defuse_value,
    ends_with_marker,
    is_enclosed,
    make_tags,
    starts_with_marker,
)


class Block(NamedTuple):
    """A fragment that was found in a text.

    Attributes:
        section: The section's id, or None for an event.
        role: The role that may state it, or None for an extra section, which may have either.
        text: The block, with its markers.
        whole: False if it has no end marker.
        start: Its offset in the text.
    """

    section: str | None
    role: Role | None
    text: str
    whole: bool
    start: int


class _SectionKind(NamedTuple):
    """What a start marker tells of its block. An extra section's tells no role and no id."""

    end_marker: str
    role: Role | None
    section: str | None


def _index_section_kinds() -> dict[str, _SectionKind]:
    """Return the kinds of section by their start markers, in lower case."""
    kinds = {}
    for section, setting in SECTIONS.items():
        for start, end in (setting.markers, *setting._other_markers):
            kinds[start.lower()] = _SectionKind(end, setting.role, section)
    kinds[EXTRA_MARKERS.start] = _SectionKind(EXTRA_MARKERS.end, None, None)
    return kinds


def _compile_any_of(markers: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)), re.IGNORECASE | re.ASCII)


_SECTION_KINDS = _index_section_kinds()
_SECTION_START = _compile_any_of(_SECTION_KINDS)
# The same markers in two patterns. A search is far quicker if all alternatives start alike.
_TAG_START = _compile_any_of(start for start in _SECTION_KINDS if start.startswith("<"))
_HEADING_START = _compile_any_of(start for start in _SECTION_KINDS if start.startswith("#"))

_ALL_EVENTS: tuple[type[Fragment], ...] = (*EVENTS, DeveloperEvent)
_EVENT_KINDS = {event.markers[0]: event for event in _ALL_EVENTS if event.markers[0]}
_EVENT_START = _compile_any_of(_EVENT_KINDS)
_EXTERNAL_START_TAG = re.compile(r"<(?P<name>external_[\w-]*+)>")
_CODE_FENCE = re.compile(r"`{3,}|~{3,}")
_MORE_WORDS = re.compile(r"[ \t]*+[^\s<#]")  # on the same line, and no other block

# What follows a start marker to the end of its line, in a block as we write it.
_REST_OF_OPENING_LINE = re.compile(
    r"""
    (?: (?<=>)                              # nothing, after a complete tag
      | [^\n<>]{0,200}+>                    # the rest of a tag that has attributes
      | (?<=s)(?:[ ]for[ ][^\n]{0,4096}+)?  # perhaps a directory, after "AGENTS.md instructions"
    )\r?\n
    """,
    re.VERBOSE,
)


def find_section_blocks(text: str) -> Sequence[Block]:
    """Return the blocks of the sections in `text`, whole or clipped, in order."""
    markers: list[re.Match[str]] = []
    if "<" in text:
        markers += _TAG_START.finditer(text)
    if "#" in text:
        markers += _HEADING_START.finditer(text)
    if not markers:
        return ()

    openings = [marker for marker in markers if _opens_block(text, marker)]
    openings.sort(key=re.Match.start)
    limits = [opening.start() for opening in openings[1:]] + [len(text)]
    blocks = []
    for opening, limit in zip(openings, limits, strict=False):
        start = opening.start()
        block = _read_section_block(_SECTION_KINDS[opening[0].lower()], text[start:limit], start)
        if block is not None and (block.whole or _was_clipped(text, block)):
            blocks.append(block)
    return blocks


def find_whole_blocks(text: str) -> list[Block]:
    """Return the sections that have their end marker, and the events between them, in order."""
    blocks: list[Block] = []
    position = 0
    for section in find_section_blocks(text):
        if section.whole:
            blocks += _find_event_blocks(text, position, section.start)
            blocks.append(section)
            position = section.start + len(section.text)
    blocks += _find_event_blocks(text, position, len(text))
    return blocks


def split_into_blocks(text: str) -> Sequence[Block]:
    """Return the blocks of a text that is only whole blocks and white space, and otherwise none."""
    if not text.lstrip().startswith(("<", "#")):
        return ()
    blocks = find_whole_blocks(text)
    if any(_split_around(text, blocks)):
        return ()
    return blocks


def select_edge_blocks(text: str, blocks: Sequence[Block]) -> list[Block]:
    """Return those of `blocks` that a store may have joined to someone's words.

    They stand before the first word or after the last, and are laid out as we write them. Any other
    block is part of the words. If the text has no words, all of the blocks are returned.
    """
    if not any(_split_around(text, blocks)):
        return list(blocks)
    candidates = [block for block in blocks if _has_end_tag_on_own_line(block)]
    # Gap N is the text just before candidate N, and the last gap follows the last candidate.
    gaps = _split_around(text, candidates)
    gaps_with_words = [index for index, gap in enumerate(gaps) if gap]
    return candidates[: gaps_with_words[0]] + candidates[gaps_with_words[-1] :]


def find_injected_blocks(text: str) -> list[Block]:
    """Return the blocks in a user's text that we may have written, and a store joined to it.

    Any other block is part of the user's own words:

    - one that is not laid out as we write it;
    - one that is quoted in a code fence;
    - one on a single line, unless the text is nothing but blocks;
    - one in the middle of a sentence. A developer's counts only if it is also in mid-line.
    """
    blocks = [block for block in find_whole_blocks(text) if _could_be_ours(block)]
    gaps = _split_around(text, blocks)
    if not any(gaps):
        return blocks
    injected = []
    fences = 0
    in_mid_line = _find_blocks_in_mid_line(text, blocks)
    for block, (before, after) in zip(blocks, pairwise(gaps), strict=True):
        fences += len(_CODE_FENCE.findall(before))
        is_in_a_sentence = block.role == "user" and before[-1:].isalpha() and after[:1].islower()
        is_quoted = fences % 2 == 1 or is_in_a_sentence or block in in_mid_line
        if _has_end_tag_on_own_line(block) and not is_quoted:
            injected.append(block)
    return injected


def defuse_typed_blocks(text: str) -> str:
    """Escape the markers in a user's text, if a model could take any part of it for our block.

    Everyday XML stays as it is, and so does a marker that is only mentioned, with no end tag.
    """
    if find_injected_blocks(text):
        return defuse(text)
    if "</" in text or find_section_blocks(text):
        return defuse_value(text)
    return text


def remove_blocks(text: str, blocks: Sequence[Block]) -> str:
    """Return the words around those blocks of `text`, with a blank line between the pieces."""
    return "\n\n".join(filter(None, _split_around(text, blocks)))


def read_opening_block(role: str, text: str) -> Block | None:
    """Take all of `text` as one block, as Codex does, if it starts with a section's marker.

    Returns None if it does not, or if a message of that role cannot state the section.
    """
    text = text.strip()
    marker = _SECTION_START.match(text)
    if marker is None:
        return None
    kind = _SECTION_KINDS[marker[0].lower()]
    section = kind.section or _read_extra_id(text)
    if section is None or role not in ROLES or kind.role not in (None, role):
        return None
    return Block(section, kind.role, text, ends_with_marker(text, kind.end_marker), 0)


def stands_apart(text: str, at: int) -> bool:
    """Return whether only blanks lie between the offset `at` and the start of a line or a `>`."""
    while at and text[at - 1].isspace() and text[at - 1] != "\n":
        at -= 1
    return at == 0 or text[at - 1] in "\n>"


def _opens_block(text: str, marker: re.Match[str]) -> bool:
    """Return whether a start marker opens a block, and is not a mention in a sentence."""
    if stands_apart(text, marker.start()):
        return True
    return _REST_OF_OPENING_LINE.match(text, marker.end()) is not None


def _was_clipped(text: str, block: Block) -> bool:
    """Tell a clipped block from a later line of prose that only starts with a marker."""
    starts_the_text = block.start == len(text) - len(text.lstrip())
    if starts_the_text or block.text.startswith("#"):
        return True
    first_line = block.text.partition("\n")[0]
    return first_line.rstrip().endswith(">")


def _read_section_block(kind: _SectionKind, text: str, start: int) -> Block | None:
    """Return the block that opens `text`, or None if it is an extra section with a bad id.

    Args:
        text: From the block's start marker up to the next section's.
        start: The offset of `text` in the whole content part.
    """
    section = kind.section or _read_extra_id(text)
    if section is None:
        return None
    marker_at = _find_end_marker(text, kind.end_marker)
    if marker_at < 0:
        return Block(section, kind.role, text.rstrip(), False, start)
    return Block(section, kind.role, text[: marker_at + len(kind.end_marker)], True, start)


def _find_end_marker(text: str, marker: str) -> int:
    """Return the offset of the end marker that closes the block, or -1.

    Codex's own prose mentions end markers inside a block, and a user may mention one after it. So
    take the first that starts a line. Failing that take the last, and then the last in any case.
    """
    line_break_at = text.find(f"\n{marker}")
    if line_break_at >= 0:
        return line_break_at + 1
    last_at = text.rfind(marker)
    if last_at >= 0:
        return last_at
    return max((match.start() for match in _compile_any_of([marker]).finditer(text)), default=-1)


def _read_extra_id(text: str) -> str | None:
    """Return the id in the extra section's marker that opens `text`, if an extra can have it."""
    match = EXTRA_ID.match(text, len(EXTRA_MARKERS.start))
    if match is None or not text.startswith('"', match.end()) or match[0] in SECTIONS:
        return None
    return match[0]


def _find_event_blocks(text: str, start: int, stop: int) -> Iterator[Block]:
    """Yield the whole events between two offsets of `text`."""
    position = start
    for marker in _EVENT_START.finditer(text, start, stop):
        is_inside_last_event = marker.start() < position
        if is_inside_last_event or not _opens_block(text, marker):
            continue
        event = _EVENT_KINDS[marker[0].lower()]
        end_marker = event.markers[1]
        external_tag = _EXTERNAL_START_TAG.match(text, marker.start())
        if external_tag:
            end_marker = f"</{external_tag['name']}>"
        marker_at = text.find(end_marker, marker.end(), stop)
        if marker_at < 0:
            return  # to search on after each event that has no end would take quadratic time
        position = marker_at + len(end_marker)
        block_text = text[marker.start() : position]
        if event.matches(block_text):
            yield Block(None, event.role, block_text, True, marker.start())


def _split_around(text: str, blocks: Sequence[Block]) -> list[str]:
    """Return the stripped text before each block, and then the text after the last."""
    gaps = []
    position = 0
    for block in blocks:
        gaps.append(text[position : block.start].strip())
        position = block.start + len(block.text)
    gaps.append(text[position:].strip())
    return gaps


def _find_blocks_in_mid_line(text: str, blocks: Sequence[Block]) -> set[Block]:
    """Return the blocks that an unfinished sentence leads into, and whose line then goes on.

    Blocks with no words between them count as one.
    """
    found: set[Block] = set()
    neighbours: list[Block] = []
    is_in_a_sentence = False
    position = 0
    for block in blocks:
        before = text[position : block.start]
        position = block.start + len(block.text)
        if before.strip():
            neighbours = []
            is_in_a_sentence = before.rstrip(" \t")[-1] not in "\n.!?"
        neighbours.append(block)
        if is_in_a_sentence and _MORE_WORDS.match(text, position):
            found.update(neighbours)
            neighbours = []
    return found


def _could_be_ours(block: Block) -> bool:
    if block.section is not None:
        return _has_end_tag_on_own_line(block)
    marker = _EVENT_START.match(block.text)
    return marker is not None and _EVENT_KINDS[marker[0].lower()]._could_render(block.text)


def _has_end_tag_on_own_line(block: Block) -> bool:
    before_end_tag = block.text[: block.text.rfind("</")]
    return before_end_tag.endswith("\n")


_USER_EVENTS = tuple(event for event in EVENTS if event.role == "user")

# Text that Codex injects, and that turncontext recognises but never writes.
_CODEX_MESSAGE_BOARD = make_tags("agent_message_board_notification")
_OLDER_CODEX_USER_FORMS = (  # these are case-sensitive
    make_tags("goal_context"),
    Markers("Warning: The maximum number of unified exec processes you can keep open is", ""),
    Markers(
        "Warning: apply_patch was requested via ",
        "Use the apply_patch tool instead of exec_command.",
    ),
    Markers("Warning: Your account was flagged for potentially high-risk cyber activity", ""),
)
_OTHER_DEVELOPER_STARTS = (
    "Approved command prefix saved:",  # `CommandPrefixSaved` starts so too, and has no markers
    "<managed_developer_instructions>",
    "<persistent_mode>",
    "<multi_agent_role>",
    "<multi_agent_mode>",
    "<environments_instructions>",
    "<git_attribution>",
    "<tools>",
    "<token_budget>",
    "<context_window>",
    "<context_window_guidance>",
    "<rollout_budget>",
)


def is_contextual_user_fragment(part: object, also: Iterable[type[Fragment]] = ()) -> bool:
    """Return whether a content part of a user message is injected context.

    It goes by markers alone, so a look-alike that a person typed counts too.

    Args:
        part: A string, or a content part of the Responses API.
        also: Fragment classes of your own to recognise.
    """
    text = read_input_text(part).strip()
    if any(kind.matches(text) for kind in also):
        return True
    if not text.startswith(("<", "#", "Warning: ")):  # a quick answer for most typed text
        return False
    section = read_opening_block("user", text)
    if section is not None and section.whole:
        return True
    if any(event.matches(text) for event in _USER_EVENTS):
        return True
    if is_enclosed(text, _CODEX_MESSAGE_BOARD):
        return True
    return any(
        text.startswith(start) and text.endswith(end) for start, end in _OLDER_CODEX_USER_FORMS
    )


def is_contextual_developer_fragment(part: object) -> bool:
    """Return whether a content part of a developer message is injected context.

    A start marker is enough, with no end marker.

    Args:
        part: A string, or a content part of the Responses API.
    """
    text = read_input_text(part).lstrip()
    if read_opening_block("developer", text) is not None:
        return True
    return any(starts_with_marker(text, start) for start in _OTHER_DEVELOPER_STARTS)
