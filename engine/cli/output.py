"""Writing to the terminal. Text that came from a file must pass through `printable`."""

import re
import sys

import msgspec

# Control characters but tab and newline, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey instead of showing."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `printable`, and a line break cannot start a line that looks like one of ours."""
    return printable(text).replace("\n", "\\n")


def print_json(document: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")


def print_problem(message: str) -> None:
    print(f"turncontext: {printable(message)}", file=sys.stderr)
