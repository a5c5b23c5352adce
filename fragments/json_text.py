"""JSON as the model reads it: one spelling for each value, and for each path into a value."""

import re
from collections.abc import Iterable

import msgspec

from turncontext.fragments.markers import defuse

_BARE_KEY = re.compile(r"\w[\w-]*+")
_QUOTED_KEY = r'\[("(?:[^"\\]|\\.)*+")\]'
_STEP = re.compile(rf"({_BARE_KEY.pattern})|{_QUOTED_KEY}")
PATH = rf"(?:{_BARE_KEY.pattern}|{_QUOTED_KEY})(?:\.{_BARE_KEY.pattern}|{_QUOTED_KEY})*+"

_WIDEST = 120  # a longer table gets a line for each entry

encode_sorted = msgspec.json.Encoder(order="sorted").encode
entries_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_members_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


def on_one_line(value: object) -> str:
    return _escaped(_spaced(value))


def laid_out(table: object) -> str:
    """Only its first line is a bare `{`, which tells it from any prose that comes before."""
    return _escaped(_spread(_spaced(table), b""))


def format_path(steps: Iterable[str | int]) -> str:
    """Such as `cart.A1.qty`. Any key that is not one word is quoted, as in `hosts["a.b"]`."""
    return "".join(
        f".{step}"
        if isinstance(step, str) and _BARE_KEY.fullmatch(step)
        else f"[{on_one_line(step)}]"
        for step in steps
    ).removeprefix(".")


def keys_in(path: str) -> list[str]:
    """The keys of a text that matches `PATH`."""
    return [bare or msgspec.json.decode(quoted) for bare, quoted in _STEP.findall(path)]


def _spaced(value: object) -> bytes:
    return msgspec.json.format(encode_sorted(value), indent=0)


def _spread(line: bytes, indent: bytes) -> bytes:
    inner = indent + b" "

    def fitted(part: msgspec.Raw) -> bytes | msgspec.Raw:
        is_long = len(part) > _WIDEST and bytes(part).startswith((b'{"', b"[{"))
        return _spread(bytes(part), inner) if is_long else part

    if line.startswith(b"["):
        rows = [b"\n%b%b" % (inner, fitted(member)) for member in _members_of(line)]
    else:
        entries = entries_of(line).items()
        rows = [b"\n%b%b: %b" % (inner, encode_sorted(key), fitted(part)) for key, part in entries]
    return line[:1] + b",".join(rows) + b"\n" + indent + line[-1:]


def _escaped(json: bytes) -> str:
    """Defuse look-alikes of markers with JSON's own escapes, so that no two values read alike."""
    text = json.decode()
    if "<" in text or "#" in text:
        text = defuse(text.replace("&", "\0"))  # JSON holds no NUL
        text = text.replace("&lt;", r"\u003c").replace("&#35;", r"\u0023").replace("\0", "&")
    for line_break in "\x85\u2028\u2029":
        text = text.replace(line_break, rf"\u{ord(line_break):04x}")
    return text
