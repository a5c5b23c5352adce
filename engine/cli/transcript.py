"""Shows a history as text. Every line of content is indented, so none can pose as a heading."""

import json
import re
from collections.abc import Iterable, Iterator

from turncontext import visibility
from turncontext.cli.output import one_line, printable
from turncontext.codex.reading.records import STAMP_KEY
from turncontext.fragments.base import Item
from turncontext.wire.responses import parts_of

_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=_-]{40,}+|(?<![\w+/])[A-Za-z0-9+/]{400,}+=*")
_IDENTIFYING = ("type", "role", "name", "call_id")
_UNINTERESTING = ("id", "status", "phase", STAMP_KEY)


def print_items(items: Iterable[Item]) -> None:
    for item in items:
        names = [item[key] for key in _IDENTIFYING if item.get(key) not in (None, "message")]
        _print_block(" ".join(map(str, names)), _contents(item))


def print_visible(items: Iterable[visibility.TurnItem]) -> None:
    for item in items:
        match item:
            case visibility.UserMessage():
                _print_block("user", map(_part, item.content))
            case visibility.AgentMessage():
                _print_block("assistant", [item.text])
            case visibility.Reasoning() if item.summary or item.content:
                _print_block("reasoning", (*item.summary, *item.content))
            case visibility.HookPrompts():
                _print_block("hook", (prompt.text for prompt in item.prompts))
            case visibility.Summary():
                _print_block("summary", [item.text])
            case visibility.WebSearch():
                _print_block("web search", [_as_text(item.action)])
            case visibility.ImageGeneration():
                _print_block("generated image", [_as_text(item.revised_prompt or item.id)])


def _contents(item: Item) -> Iterator[str]:
    for key, value in item.items():
        if key in _IDENTIFYING or key in _UNINTERESTING or value in (None, [], ""):
            continue
        if key == "encrypted_content":
            yield f"({len(str(value)):,} encrypted characters)"
        elif key in ("content", "output", "summary") and isinstance(value, list):
            yield from map(_part, parts_of({"content": value}))
        elif key in ("content", "output", "arguments", "input"):
            yield _as_text(value)
        else:
            yield f"{key}: {_as_text(value)}"


def _part(part: Item) -> str:
    text = part.get("text")
    if isinstance(text, str):
        return text
    return "(" + " ".join(_as_text(value) for value in part.values() if value is not None) + ")"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _print_block(heading: str, texts: Iterable[str]) -> None:
    print(f"[{one_line(heading)}]")
    for text in texts:
        text = _BASE64.sub(lambda found: f"…{len(found[0]):,} characters of base64…", text)
        lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
        print(printable("\n".join(f"  {line}".rstrip(" ") for line in lines)))
