"""Writing to the terminal. Text that came from a file must pass through `printable`."""

import re
import sys

import msgspec

# Control characters but tab and newline, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_UNPRINTABLE_UTF8 = rb"\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey instead of showing."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `printable`, and a line break cannot start a line that looks like one of ours."""
    return printable(text).replace("\n", "\\n")


def to_json(document: object) -> bytes:
    """JSON that is safe on a terminal, even if it holds a file name that is not UTF-8."""
    try:
        data = msgspec.json.encode(document)
        if data.isascii() or not re.search(_UNPRINTABLE_UTF8, data):
            return data
    except UnicodeEncodeError:
        pass
    import json  # which writes ASCII alone, but slowly

    return json.dumps(msgspec.to_builtins(document), separators=(",", ":")).encode()


def print_json(document: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines((to_json(document), b"\n"))


def print_problem(message: str) -> None:
    if sys.stderr is not None:  # else `print` would put it into the output
        print(f"turncontext: {printable(message)}", file=sys.stderr)
