"""Writes JSON as the model reads it, with one spelling for each value and for each path into one.

Keys are sorted, and whatever looks like a marker or a line break is written as a JSON escape. So
equal values give equal text, and the text decodes to the value.
"""

import re
from collections.abc import Iterable

import msgspec

from turncontext.fragments.markers import defuse_value

# A path is a series of keys, as in `cart.A1.qty` or `hosts["a.b"].port`.
_BARE_KEY = re.compile(r"\w[\w-]*+")
_QUOTED_KEY = r'\[("(?:[^"\\]|\\.)*+")\]'
_ANY_KEY = re.compile(rf"({_BARE_KEY.pattern})|{_QUOTED_KEY}")
PATH_PATTERN = rf"(?:{_BARE_KEY.pattern}|{_QUOTED_KEY})(?:\.{_BARE_KEY.pattern}|{_QUOTED_KEY})*+"

_MOST_BYTES_ON_ONE_LINE = 120  # a longer table gets a line for each entry
_UNESCAPED_LINE_BREAKS = "\x85\u2028\u2029"  # JSON escapes all the others itself

encode_sorted = msgspec.json.Encoder(order="sorted").encode
# These two decode one level of a table or a list, and leave each value in it as JSON text.
split_table = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def format_on_one_line(value: object) -> str:
    """Return `value` as one line of JSON."""
    return _escape(_encode_with_spaces(value))


def format_table(table: object) -> str:
    """Return a table as JSON with a line for each entry. Long tables in it are spread likewise.

    Only the first line is a bare `{`, so the JSON can be told from any prose before it.
    """
    out = bytearray()
    _spread_over_lines(_encode_with_spaces(table), b"", out)
    return _escape(out)


def format_path(steps: Iterable[str | int]) -> str:
    """Return a path such as `cart.A1.qty`. An index, or a key that is no word, is in brackets."""
    pieces = []
    for step in steps:
        if isinstance(step, str) and _BARE_KEY.fullmatch(step):
            pieces.append(f".{step}")
        else:
            pieces.append(f"[{format_on_one_line(step)}]")
    return "".join(pieces).removeprefix(".")


def parse_path(path: str) -> list[str]:
    """Return the keys of a path that matches `PATH_PATTERN`."""
    return [bare or msgspec.json.decode(quoted) for bare, quoted in _ANY_KEY.findall(path)]


def _encode_with_spaces(value: object) -> bytes:
    """Return one line of JSON with a space after each comma and colon."""
    return msgspec.json.format(encode_sorted(value), indent=0)


def _spread_over_lines(json: bytes | msgspec.Raw, indent: bytes, out: bytearray) -> None:
    """Write a one-line table with a line for each entry, or a list with one for each member.

    All levels read views of the same bytes and write to one buffer, so depth costs no memory.
    """
    view = memoryview(json)
    inner = indent + b" "
    if bytes(view[:1]) == b"[":
        rows = [(b"", member) for member in _split_list(json)]
    else:
        rows = [(encode_sorted(key) + b": ", value) for key, value in split_table(json).items()]
    out += view[:1]
    separator = b"\n"
    for label, value in rows:
        out += separator + inner + label
        separator = b",\n"
        # Only a long table, or a long list of tables, is spread in turn.
        is_long = len(value) > _MOST_BYTES_ON_ONE_LINE
        if is_long and bytes(memoryview(value)[:2]) in (b'{"', b"[{"):
            _spread_over_lines(value, inner, out)
        else:
            out += value
    out += b"\n" + indent + view[-1:]


def _escape(json: bytes | bytearray) -> str:
    """Write look-alikes of markers, and unusual line breaks, as JSON escapes."""
    text = json.decode()
    if "<" in text or "#" in text:
        # `defuse_value` writes XML entities, which become JSON escapes here. The value's own
        # ampersands are hidden as NUL meanwhile, which JSON never holds, so that its "&lt;" stays.
        text = defuse_value(text.replace("&", "\0"))
        text = text.replace("&lt;", r"\u003c").replace("&#35;", r"\u0023")
        text = text.replace("\0", "&")
    for line_break in _UNESCAPED_LINE_BREAKS:
        text = text.replace(line_break, rf"\u{ord(line_break):04x}")
    return text
