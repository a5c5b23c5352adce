"""The markers around a fragment, and the escaping that keeps a value from imitating one (P6).

Structured fields, such as names and paths, are XML-escaped by the `escape_…` functions. Prose goes
through `defuse`, which escapes only what looks like a marker:

    a < b && <skill>    becomes    a < b && &lt;skill>
"""

import re
from functools import cache
from typing import NamedTuple


class Markers(NamedTuple):
    """The texts by which the start and the end of a fragment are recognised."""

    start: str
    end: str


class Frame(NamedTuple):
    """The exact text before and after a body: the markers, with any attribute and line break."""

    head: str
    tail: str


def make_tags(name: str) -> Markers:
    """Return the markers `<name>` and `</name>`."""
    return Markers(f"<{name}>", f"</{name}>")


UNMARKED = Markers("", "")
PROJECT_INSTRUCTIONS = Markers("# AGENTS.md instructions", "</INSTRUCTIONS>")

# An extra section carries its id in its start marker, so reading it back needs no registry.
EXTRA_MARKERS = Markers('<context_section id="', "</context_section>")
EXTRA_ID = re.compile(r"[\w.:/-]{1,128}")

# These tokens open the body of a withdrawal and of an amendment. They are added after `defuse`,
# which escapes them anywhere else.
WITHDRAWN = "<withdrawn/>"
AMENDED = "<amended/>"

# Patterns for the names of the tags that `defuse` escapes, in any case.
_RESERVED_TAGS = (
    # These two are everyday words, as in `Vec<Skill>`, so only this spelling is reserved.
    # The fragments that they close escape the other spellings too.
    "(?-i:skill|INSTRUCTIONS)",
    "model_(?:switch|instructions)",
    r"permissions\s++instructions",
    "collaboration_mode",
    "realtime_conversation",
    "personality_spec",
    "(?:developer|user|skills|plugins|apps)_instructions",
    "environment_context",
    "context_section",
    "withdrawn",
    r"amended(?=\s*+/)",  # only the token, since `<amended>` is a tag in legal XML
    "user_shell_command",
    "developer_event",
    "turn_aborted",
    "subagent_notification",
    "hook_prompt",
    "recommended_plugins",
    "agent_message_board_notification",
    "codex_internal_context",
    "goal_context",
    r"external_[\w-]*+",
)
_HEADING_LOOK_ALIKE = re.compile(r"#(?= AGENTS\.md instructions)", re.IGNORECASE)


def frame_extra(section: str) -> Frame:
    """Return the frame of the extra section with that id."""
    return Frame(f'{EXTRA_MARKERS.start}{section}">\n', f"\n{EXTRA_MARKERS.end}")


def defuse(prose: str, *more_tags: str) -> str:
    """Escape the first character of whatever looks like a marker. Doing it twice changes nothing.

    Args:
        more_tags: Names of further tags to escape, in any case.
    """
    prose = _compile_tag_look_alike(more_tags).sub("&lt;", prose)
    return _HEADING_LOOK_ALIKE.sub("&#35;", prose)


def needs_defusing(prose: str) -> bool:
    """Return whether `defuse` would change `prose`."""
    if "<" in prose and _compile_tag_look_alike(()).search(prose):
        return True
    return "#" in prose and _HEADING_LOOK_ALIKE.search(prose) is not None


@cache
def _compile_tag_look_alike(more_tags: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for the `<` of anything that a model could read as a reserved tag."""
    names = [*_RESERVED_TAGS, *map(re.escape, more_tags)]
    name = f"(?:{'|'.join(names)})"
    closing = rf"\s*+/[\s/]*+{name}(?![\w-])"  # `</skill` or `< / skill`
    opening = rf"{name}(?![\w.-])"  # `<skill`, but not `<skill.md`
    padded = rf"\s++{name}\s*+/?>"  # `< skill >`, but not the comparison `n < external_limit`
    return re.compile(f"<(?={closing}|{opening}|{padded})", re.IGNORECASE)


def escape_text(value: object) -> str:
    """XML-escape text that stands between two tags."""
    return str(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_line(value: object) -> str:
    """XML-escape an entry of a list, so that it also stays on one line."""
    return escape_text(value).replace("\n", "&#10;").replace("\r", "&#13;")


def escape_field(value: object) -> str:
    """XML-escape a structured field, so that it also stays on one line and inside quotes."""
    return escape_line(value).replace('"', "&quot;").replace("'", "&apos;")


def starts_with_marker(text: str, marker: str) -> bool:
    """Return whether `text` starts with `marker`, in any ASCII case. An empty one never matches."""
    return bool(marker) and _is_marker(text[: len(marker)], marker)


def ends_with_marker(text: str, marker: str) -> bool:
    """Return whether `text` ends with `marker`, in any ASCII case. An empty one never matches."""
    return bool(marker) and _is_marker(text[-len(marker) :], marker)


def is_enclosed(text: str, markers: tuple[str, str]) -> bool:
    """Return whether `text` starts and ends with these markers, whatever lies between them."""
    start, end = markers
    return starts_with_marker(text, start) and ends_with_marker(text, end)


def _is_marker(found: str, marker: str) -> bool:
    # `lower` alone would turn some other letters into ASCII, such as the Kelvin sign into "k".
    return found == marker or (found.isascii() and found.lower() == marker.lower())
