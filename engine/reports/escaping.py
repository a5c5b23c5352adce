"""Makes text from a file safe to show, so that it cannot drive a terminal or reorder a line."""

import re

import msgspec

# Control characters except tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE_CHARACTER = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# Those of them that msgspec writes into JSON unescaped, as UTF-8.
_UNSAFE_UTF8 = rb"\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"


def escape_controls(text: str) -> str:
    """Return `text` with a Python escape for each character that a terminal would obey."""
    return re.sub(_UNSAFE_CHARACTER, lambda match: ascii(match[0]).strip("'"), text)


def escape_line(text: str) -> str:
    """Escape line breaks as well, so that `text` cannot start a line that looks like ours."""
    return escape_controls(text).replace("\n", "\\n")


def encode_json(document: object) -> bytes:
    """Return JSON in UTF-8, in which no unsafe character is left unescaped."""
    try:
        encoded = msgspec.json.encode(document)
    except UnicodeEncodeError:  # A file name that is not UTF-8 holds lone surrogates.
        return _encode_ascii_json(document)
    if not encoded.isascii() and re.search(_UNSAFE_UTF8, encoded):
        return _encode_ascii_json(document)
    return encoded


def _encode_ascii_json(document: object) -> bytes:
    """Escape everything outside ASCII. This is much slower than msgspec, and seldom needed."""
    import json

    return json.dumps(msgspec.to_builtins(document), separators=(",", ":")).encode()
