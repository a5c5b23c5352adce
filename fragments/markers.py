"""The markers around a fragment, and the escaping that keeps a value from imitating one.

A *fragment* is a text that we write for the model. It states a setting (it is then a *section*), or
reports something that happened, such as a shell command (an *event*). Its *markers* are the tags at
its start and end, and a *block* is any text in a history that has such markers. Escaping ensures
that no value can end its own block or open another.

In prose, only what looks like a marker is escaped:

    a < b && <model_switch>    becomes    a < b && &lt;model_switch>

Which function to call depends on where the text will stand:

    escape_field, _line, _text   a name, a path or the like: all of XML's special characters
    defuse_value                 prose between a fragment's markers
    defuse_unmarked              after `defuse_value`, the body of a fragment that has no markers
    defuse                       any other text with no markers around it, such as a user's message

Some of our tags are also everyday XML, such as `<external_id>` or `<skill>Python</skill>`. Between
a fragment's markers they are never taken for a block, so `defuse_value` leaves them. `defuse`
escapes them too.

What `defuse` escapes must never change. With the placement "inline", where updates share a message
with the user's words or a tool's output, each request applies it anew to the whole history. A
change would alter messages that were already sent, and so spoil the provider's cache.
"""

import re
from functools import lru_cache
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

# An extra section is one that the caller defines, such as a `State`. Its id is in its start marker,
# so reading it back needs no registry.
EXTRA_MARKERS = Markers('<context_section id="', "</context_section>")
EXTRA_ID = re.compile(r"[\w.:/-]{1,128}")

# These tokens open the body of a block that says that its section has ended (a withdrawal), or that
# gives only what changed in it (an amendment). They are added after `defuse_value`, which escapes
# them anywhere else.
WITHDRAWN = "<withdrawn/>"
AMENDED = "<amended/>"

# Patterns for the names of the tags that are escaped in any text.
_RESERVED_TAGS = (
    "(?-i:INSTRUCTIONS)",  # an everyday word, so only this spelling counts
    "model_(?:switch|instructions)",
    r"permissions\s++instructions",
    "collaboration_mode",
    "realtime_conversation",
    "personality_spec",
    "(?:developer|user|skills|plugins|apps)_instructions",
    "environment_context",
    "context_(?:section|for_this_turn)",
    r"(?:withdrawn|amended)(?=\s*+/)",  # only the tokens, since `<amended>` is a tag in legal XML
    "user_shell_command",
    "developer_event",
    "turn_aborted",
    "subagent_notification",
    "hook_prompt",
    "recommended_plugins",
    "agent_message_board_notification",
    "codex_internal_context",
    "goal_context",
)
_SKILL_TAG = "(?-i:skill)"  # an everyday word, as in `Vec<Skill>`, so only this spelling counts
# What `defuse` escapes. It includes `<withdrawn>` with no slash, and not `<amended>`. Neither is a
# marker, so the difference is harmless, and removing it would change requests already sent.
_TAGS_IN_BARE_TEXT = (*_RESERVED_TAGS, _SKILL_TAG, "withdrawn", r"external_[\w-]*+")
# A whole element such as `<skill>Python</skill>`, which cannot be taken for our event that loads a
# skill. That event opens with `<skill><name>…</name><path>`.
_EVERYDAY_SKILL = re.compile(
    r"(<skill(?:\s[^<>]*+)?>"  # the start tag, with any attributes
    r"(?!\s*+<name>[^<]*+</name>\s*+<path>)"  # not the opening of our event
    r"(?:[^<]++|<(?![\s/]*+skill\b))*+"  # content with no other skill tag
    r"</skill>)"
)
_EVENT_TAG_AT_AN_EDGE = re.compile(
    r"\A\s*+<(?:skill>|external_)|</(?:skill|external_[^<>]*+)>\s*+\Z", re.IGNORECASE
)
_HEADING_LOOK_ALIKE = re.compile(r"#(?= AGENTS\.md instructions)", re.IGNORECASE)

_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # all that `str.splitlines` splits at
_LINE_BREAK_REFERENCES = {character: f"&#{ord(character)};" for character in _LINE_BREAKS}


def frame_extra(section: str) -> Frame:
    """Return the frame of the extra section with that id."""
    return Frame(f'{EXTRA_MARKERS.start}{section}">\n', f"\n{EXTRA_MARKERS.end}")


def defuse(prose: str) -> str:
    """Escape the first character of each look-alike of a marker. A second call changes nothing."""
    return _escape_look_alikes(prose, _TAGS_IN_BARE_TEXT)


def defuse_value(prose: str, *more_tags: str) -> str:
    """Do as `defuse` does for text that will stand between markers, and leave everyday XML.

    Args:
        more_tags: Names of further tags to escape, whether in upper or lower case. A fragment
            whose own tag is everyday XML must name that tag, or the value could end the fragment.
    """
    prose = _escape_look_alikes(prose, (*_RESERVED_TAGS, *map(re.escape, more_tags)))
    if "skill" not in prose:
        return prose
    pieces = _EVERYDAY_SKILL.split(prose)  # the elements are at the odd indexes
    pieces[::2] = [_escape_look_alikes(piece, (_SKILL_TAG,)) for piece in pieces[::2]]
    return "".join(pieces)


def defuse_unmarked(body: str) -> str:
    """Escape the body of a fragment that has no markers, if it could pass for another event.

    Args:
        body: Text that has been through `defuse_value`, as `Fragment.body` returns it. So only the
            everyday tags are left, and they can be taken for markers only at its start or end.
    """
    if _EVENT_TAG_AT_AN_EDGE.search(body):
        return _escape_look_alikes(body, (*_TAGS_IN_BARE_TEXT, "skill"))
    return body


def needs_defusing(prose: str) -> bool:
    """Return whether `defuse` would change `prose`."""
    if "<" in prose and _compile_tag_look_alike(_TAGS_IN_BARE_TEXT).search(prose):
        return True
    return "#" in prose and _HEADING_LOOK_ALIKE.search(prose) is not None


def _escape_look_alikes(prose: str, names: tuple[str, ...]) -> str:
    if "<" in prose:
        prose = _compile_tag_look_alike(names).sub("&lt;", prose)
    return _HEADING_LOOK_ALIKE.sub("&#35;", prose)


@lru_cache(maxsize=256)
def _compile_tag_look_alike(names: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for the `<` of a start or end tag with one of these names.

    After `<` and a space, a name counts only if the tag ends right there, so that the comparison
    `n < model_switch and n > 0` is left alone. So is `< model_switch a="1">`, which is no marker.
    """
    # Code is full of `<`, so two parts of the pattern are there only for speed. The names with an
    # underscore are tried only if the next word has one. And `has_a_name` tries the names once, so
    # that most `<` fail before the three forms of a tag each try them again.
    compounds = [name for name in names if re.match("[a-z]+_", name)]
    others = [name for name in names if name not in compounds]
    if compounds:
        others.append(f"(?=[a-z]++_)(?:{'|'.join(compounds)})")
    name = f"(?:{'|'.join(others)})"
    has_a_name = rf"(?=[\s/]*+(?=[^\s<]){name})"
    closing = rf"\s*+/[\s/]*+{name}(?![\w-])"  # `</skill` or `< / skill`
    opening = rf"{name}(?![\w.-])"  # `<skill`, but not `<skill.md`
    padded = rf"\s++{name}\s*+/?>"  # `< skill >`, but not the comparison `n < external_limit`
    return re.compile(f"<{has_a_name}(?={closing}|{opening}|{padded})", re.IGNORECASE)


def escape_text(value: object) -> str:
    """XML-escape text that stands between two tags."""
    return str(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_line(value: object) -> str:
    """XML-escape an entry of a list, so that it also stays on one line."""
    text = escape_text(value)
    if not text.isprintable():
        for line_break, reference in _LINE_BREAK_REFERENCES.items():
            text = text.replace(line_break, reference)
    return text


def escape_field(value: object) -> str:
    """XML-escape a structured field, so that it also stays on one line and inside quotes."""
    return escape_line(value).replace('"', "&quot;").replace("'", "&apos;")


def unescape_field(text: str) -> str:
    """Undo XML escaping, such as that of the `escape_…` functions."""
    import html  # its table of entities is slow to load and rarely needed

    # `html.unescape` would drop some of these references, and read `&#133;` as an ellipsis.
    if "&#" in text:
        for line_break, reference in _LINE_BREAK_REFERENCES.items():
            text = text.replace(reference, line_break)
    return html.unescape(text)


def starts_with_marker(text: str, marker: str) -> bool:
    """Return whether `text` starts with `marker`, which is not empty. ASCII case is ignored."""
    return bool(marker) and _is_marker(text[: len(marker)], marker)


def ends_with_marker(text: str, marker: str) -> bool:
    """Return whether `text` ends with `marker`, which is not empty. ASCII case is ignored."""
    return bool(marker) and _is_marker(text[-len(marker) :], marker)


def is_enclosed(text: str, markers: tuple[str, str]) -> bool:
    """Return whether `text` starts and ends with these markers, whatever lies between them."""
    start, end = markers
    return starts_with_marker(text, start) and ends_with_marker(text, end)


def _is_marker(found: str, marker: str) -> bool:
    # `lower` alone would turn some other letters into ASCII, such as the Kelvin sign into "k".
    return found == marker or (found.isascii() and found.lower() == marker.lower())
