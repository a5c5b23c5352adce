"""Writes messages as text for a terminal.

A message is a heading in brackets, and then its content. Every line of content is indented, so
none can pose as a heading:

    [user]
      Plan a fix.
"""

import re
from collections.abc import Iterable, Iterator

from turncontext import visibility
from turncontext.fragments.base import Item
from turncontext.reports.escaping import escape_controls, escape_line
from turncontext.wire.formats import FORMATS
from turncontext.wire.outline import as_text, outline_message, part_as_text
from turncontext.wire.responses import RESPONSES

_BASE64 = re.compile(
    r"""
    (?<=;base64,) [A-Za-z0-9+/=_-]{40,}+            # the data of a data URL
    | (?<![\w+/-])                                  # or a whole word of 400 characters or more,
      (?: [A-Za-z0-9+/]{400,}+ (?![_-])             # in the standard alphabet,
        | (?=\S{0,99}[A-Z]) [A-Za-z0-9_-]{400,}+    # or in the one for URLs, as Gemini's client
      ) =*                                          # writes it: a rule of dashes has no capital
    """,
    re.VERBOSE,
)


def format_history(items: Iterable[Item], dialect: str | None) -> Iterator[str]:
    """Yield escaped text to print for each message, with base64 elided.

    Args:
        dialect: The format of the items, as a log names it. None means Responses.
    """
    # Imported here, so that `diff` and `demo` load no part of the Codex reader.
    from turncontext.reports.codex.records import STAMP_KEY

    format = next((known for known in FORMATS if known.name == dialect), RESPONSES)
    for item in items:
        unstamped = {key: value for key, value in item.items() if key != STAMP_KEY}
        for heading, texts in outline_message(format, unstamped):
            yield from _format_block(heading, texts)


def format_visible(items: Iterable[visibility.TurnItem]) -> Iterator[str]:
    """Yield escaped text to print for each item that a person saw, with base64 elided."""
    for item in items:
        match item:
            case visibility.UserMessage():
                yield from _format_block("user", map(part_as_text, item.content))
            case visibility.AgentMessage():
                yield from _format_block("assistant", [item.text])
            case visibility.Reasoning() if item.summary or item.content:
                yield from _format_block("reasoning", [*item.summary, *item.content])
            case visibility.HookPrompts():
                yield from _format_block("hook", [prompt.text for prompt in item.prompts])
            case visibility.Summary():
                yield from _format_block("summary", [item.text])
            case visibility.WebSearch():
                yield from _format_block("web search", [as_text(item.action)])
            case visibility.ImageGeneration():
                prompt = item.revised_prompt or item.id
                yield from _format_block("generated image", [as_text(prompt)])


def format_updates(items: Iterable[Item]) -> Iterator[str]:
    """Yield the lines of settings updates, with nothing elided. The caller escapes them."""
    for message in map(RESPONSES.read, items):
        yield f"[{message.speaker}]"
        for text in message.texts:
            for line in text.split("\n"):
                yield f"  {line}".rstrip()


def _format_block(heading: str, texts: Iterable[str]) -> Iterator[str]:
    yield f"[{escape_line(heading)}]"
    for text in texts:
        shortened = _BASE64.sub(_describe_base64, text)
        lines = shortened.replace("\r\n", "\n").rstrip("\n").split("\n")
        indented = "\n".join(f"  {line}".rstrip(" ") for line in lines)
        yield escape_controls(indented)


def _describe_base64(match: re.Match[str]) -> str:
    return f"…{len(match[0]):,} characters of base64…"
