"""Shows a history as text. Every line of content is indented, so none can pose as a heading."""

import re
from collections.abc import Iterable

from turncontext import visibility
from turncontext.cli.output import one_line, printable
from turncontext.fragments.base import Item
from turncontext.reports.codex.reading.records import STAMP_KEY
from turncontext.wire.formats import FORMATS
from turncontext.wire.outline import as_text, outline_message, part_as_text
from turncontext.wire.responses import RESPONSES

# Gemini's client uses the alphabet for URLs. A capital tells that from a long rule of dashes.
_BASE64 = re.compile(
    r"(?<=;base64,)[A-Za-z0-9+/=_-]{40,}+"
    r"|(?<![\w+/-])(?:[A-Za-z0-9+/]{400,}+(?![_-])|(?=\S{0,99}[A-Z])[A-Za-z0-9_-]{400,}+)=*"
)


def print_items(items: Iterable[Item], dialect: str | None) -> None:
    format = next((known for known in FORMATS if known.name == dialect), RESPONSES)
    for item in items:
        unstamped = {key: value for key, value in item.items() if key != STAMP_KEY}
        for heading, texts in outline_message(format, unstamped):
            _print_block(heading, texts)


def print_visible(items: Iterable[visibility.TurnItem]) -> None:
    for item in items:
        match item:
            case visibility.UserMessage():
                _print_block("user", map(part_as_text, item.content))
            case visibility.AgentMessage():
                _print_block("assistant", [item.text])
            case visibility.Reasoning() if item.summary or item.content:
                _print_block("reasoning", (*item.summary, *item.content))
            case visibility.HookPrompts():
                _print_block("hook", (prompt.text for prompt in item.prompts))
            case visibility.Summary():
                _print_block("summary", [item.text])
            case visibility.WebSearch():
                _print_block("web search", [as_text(item.action)])
            case visibility.ImageGeneration():
                _print_block("generated image", [as_text(item.revised_prompt or item.id)])


def _print_block(heading: str, texts: Iterable[str]) -> None:
    print(f"[{one_line(heading)}]")
    for text in texts:
        text = _BASE64.sub(lambda found: f"…{len(found[0]):,} characters of base64…", text)
        lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
        print(printable("\n".join(f"  {line}".rstrip(" ") for line in lines)))
