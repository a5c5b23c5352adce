"""Writes JSON as the model reads it, with one spelling for each value and for each path into one.

Keys are sorted, and whatever looks like a marker or a line break is written as a JSON escape. So
equal values give equal text, and the text decodes to the value.
"""

import re
from collections.abc import Iterable

import msgspec

from turncontext.fragments.markers import defuse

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
    return _escape(_spread_over_lines(_encode_with_spaces(table), indent=b""))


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


def _spread_over_lines(json: bytes, indent: bytes) -> bytes:
    """Give each entry of a one-line table, or each member of a list, a line of its own."""
    inner = indent + b" "
    rows = []
    if json.startswith(b"["):
        for member in _split_list(json):
            rows.append(b"\n%b%b" % (inner, _spread_if_long(member, inner)))
    else:
        for key, value in split_table(json).items():
            rows.append(b"\n%b%b: %b" % (inner, encode_sorted(key), _spread_if_long(value, inner)))
    opening_bracket = json[:1]
    closing_bracket = json[-1:]
    return opening_bracket + b",".join(rows) + b"\n" + indent + closing_bracket


def _spread_if_long(json: msgspec.Raw, indent: bytes) -> bytes | msgspec.Raw:
    """Spread a long table, or a long list of tables. Any other value stays on one line."""
    if len(json) > _MOST_BYTES_ON_ONE_LINE and bytes(json).startswith((b'{"', b"[{")):
        return _spread_over_lines(bytes(json), indent)
    return json


def _escape(json: bytes) -> str:
    """Write look-alikes of markers, and unusual line breaks, as JSON escapes."""
    text = json.decode()
    if "<" in text or "#" in text:
        # `defuse` writes XML entities, which become JSON escapes here. The value's own ampersands
        # are hidden as NUL meanwhile, which JSON never holds, so that its own "&lt;" stays.
        text = defuse(text.replace("&", "\0"))
        text = text.replace("&lt;", r"\u003c").replace("&#35;", r"\u0023")
        text = text.replace("\0", "&")
    for line_break in _UNESCAPED_LINE_BREAKS:
        text = text.replace(line_break, rf"\u{ord(line_break):04x}")
    return text
