"""Every marker, and the escaping that keeps a value from imitating one (P6)."""

import re
from functools import cache
from typing import NamedTuple


class Markers(NamedTuple):
    start: str
    end: str


def tag(name: str) -> Markers:
    return Markers(f"<{name}>", f"</{name}>")


UNMARKED = Markers("", "")
PROJECT_INSTRUCTIONS = Markers("# AGENTS.md instructions", "</INSTRUCTIONS>")

# These open the body of a withdrawal and of an amendment. They are added after `defuse`, so
# nothing else can contain them.
WITHDRAWN = "<withdrawn/>"
AMENDED = "<amended/>"

# Patterns for the names of our tags. Two are everyday words, as in `Vec<Skill>`, so they count in
# another case only inside their own fragment.
_RESERVED_TAGS = (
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
    r"amended(?=\s*+/)",  # only the token, as `<amended>` is a tag in legal XML
    "user_shell_command",
    "turn_aborted",
    "subagent_notification",
    "hook_prompt",
    "recommended_plugins",
    "agent_message_board_notification",
    "codex_internal_context",
    "goal_context",
    r"external_[\w-]*+",
)


@cache
def _look_alikes(tags: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    name = f"(?:{'|'.join((*_RESERVED_TAGS, *map(re.escape, tags)))})"
    closing, opening = rf"\s*+/[\s/]*+{name}(?![\w-])", rf"{name}(?![\w.-])"
    padded = rf"\s++{name}\s*+/?>"  # but not a comparison, such as `n < external_limit`
    return (
        re.compile(f"<(?={closing}|{opening}|{padded})", re.IGNORECASE),
        re.compile(r"#(?= AGENTS\.md instructions)", re.IGNORECASE),
    )


def defuse(prose: str, *more_tags: str) -> str:
    """Escape the first character of whatever looks like a marker, and nothing else."""
    bracket, heading = _look_alikes(more_tags)
    return heading.sub("&#35;", bracket.sub("&lt;", prose))


def needs_defusing(prose: str) -> bool:
    bracket, heading = _look_alikes(())
    return bool(
        ("<" in prose and bracket.search(prose)) or ("#" in prose and heading.search(prose))
    )


def escape_text(value: object) -> str:
    """XML-escape text that stands between two tags."""
    return str(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_line(value: object) -> str:
    """XML-escape an entry of a list, so that it also stays on one line."""
    return escape_text(value).replace("\n", "&#10;").replace("\r", "&#13;")


def escape_field(value: object) -> str:
    """XML-escape a structured field, so that it also stays on one line and inside quotes."""
    return escape_line(value).replace('"', "&quot;").replace("'", "&apos;")


def opens(text: str, marker: str) -> bool:
    """Whether `text` starts with `marker`, ignoring ASCII case."""
    return bool(marker) and _same(text[: len(marker)], marker)


def closes(text: str, marker: str) -> bool:
    return bool(marker) and _same(text[-len(marker) :], marker)


def enclosed(text: str, markers: Markers) -> bool:
    """Whether stripped `text` is one whole block. The inside is not examined."""
    return opens(text, markers.start) and closes(text, markers.end)


def _same(found: str, marker: str) -> bool:
    return found == marker or (found.isascii() and found.lower() == marker.lower())


EXTRA_MARKERS = Markers('<context_section id="', "</context_section>")
EXTRA_ID = re.compile(r"[\w.:/-]{1,128}")


def frame_extra(section: str) -> tuple[str, str]:
    return f'{EXTRA_MARKERS.start}{section}">\n', f"\n{EXTRA_MARKERS.end}"
