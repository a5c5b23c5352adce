"""Estimates tokens with no tokenizer, in time linear in the text.

A tokenizer has one token for a common word, and many for a number or an id of the same length. So
each character weighs by its own kind and by the kind before it. The weights come from a
least-squares fit to OpenAI's o200k_base and cl100k_base, and `tests/benchmarks/bench_tokens.py`
measures them against both. The fit has lower bounds: wherever those tokenizers begin a new token,
as at a word or a number, the pair weighs a good part of one.

    "The export drops its last row."    7 tokens, estimated as 9
    "2026-01-09,63352,248.08,8"        15 tokens, estimated as 18
"""

import math
import string
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from turncontext.fragments.errors import InvalidValue
from turncontext.wire.content import clears_what_came_before, is_for_one_request, read_content
from turncontext.wire.expiry import has_users_words, list_temporaries
from turncontext.wire.formats import guess_format, read_any
from turncontext.wire.items import as_dict, refusing_malformed
from turncontext.wire.message import Message

# Providers charge for media by pixels, pages or seconds, not by the length of its base64.
_TOKENS_PER_ATTACHMENT = 1_800
# The model reads what was encrypted, which takes far fewer tokens than its base64 would.
_ENCRYPTED_CHARACTERS_PER_TOKEN = 4

# The kinds of byte. Each is named by one character, and a later line overrides an earlier one.
_BYTES_OF_KIND = (
    ("+", bytes(range(128, 256))),  # part of a character outside ASCII
    ("!", bytes(range(128))),  # a mark that seldom merges with its neighbours
    (".", b"\"#'()*,-./:=_{}"),  # a mark that often does
    ("a", string.ascii_lowercase.encode()),
    ("q", b"jkqxz"),  # rare in English, and so a sign of an id or another language
    ("A", string.ascii_uppercase.encode()),
    ("0", string.digits.encode()),
    (" ", b" "),
    ("t", b"\t"),
    ("n", b"\r\n"),
)
# Weights are in hundredths of a token. A byte's kind is the column, and the kind before it the row.
_PAIR_WEIGHTS = {
    #       a    q    A    0  " "    n    .    !    +    t
    "a": (  1, 132, 118,  70,   0,  81,  60,  60,   3,  55),
    "q": (109,  13, 124,  95,  26, 136, 129,  69,  31,  50),
    "A": ( 25,  58,  15, 162,   0, 100,  60,  81,  32,  44),
    "0": (117, 104, 100,  34,   0,  80, 106,  83,  30,  86),
    " ": ( 85, 127,  85, 175,   1, 100,  92,  94,  17,  50),
    "n": (135, 138,  85,  77,  63,   6,  60, 166,   2,  90),
    ".": ( 43,  33,  30,  90,   0,  29,   4, 101,  31,  50),
    "!": ( 30,  69,  59,  89,   5,   0,  41,  89,  29,  50),
    "+": (  0,  34,  34, 101,   0,  80,  91,  99,   0,  50),
    "t": ( 67,  70,  72,  96, 100, 100, 100, 100,  30,   6),
}  # fmt: skip
# A long word, letters too many for a word, capitals and a second space before a word add to that.
_RUN_WEIGHTS = (("a" * 8, 90), ("a" * 24, 700), ("AAAA", 121), ("  a", 45))
# So does a run of marks, such as "-.-.-.", since only a few merge into one token. But a ruled line
# of one mark, such as "------", merges at almost any length.
_RUN_OF_MARKS = "......"
_RUN_OF_MARKS_WEIGHT = 330
_RULED_LINES = tuple(bytes([mark]) * len(_RUN_OF_MARKS) for mark in b"#*-./=_")
# Characters outside ASCII, by the high byte of their UTF-16 code unit, from the first to the last.
_SCRIPT_WEIGHTS = (
    (0x00, 0xFF, 212),  # any script that tokenizers have seen little of
    (0x00, 0x02, 76),  # accented Latin
    (0x03, 0x04, 43),  # Greek and Cyrillic
    (0x05, 0x06, 56),  # Armenian, Hebrew and Arabic
    (0x09, 0x0E, 58),  # the scripts of India, and Thai
    (0x10, 0x10, 75),  # Burmese and Georgian
    (0x17, 0x17, 75),  # Khmer
    (0x1E, 0x1E, 76),  # Vietnamese
    (0x20, 0x27, 141),  # punctuation, arrows, mathematics and boxes
    (0x30, 0x30, 88),  # kana
    (0x4E, 0x9F, 88),  # Chinese characters
    (0xAC, 0xD7, 88),  # Hangul
    (0xD8, 0xDF, 108),  # half of an emoji
    (0xFE, 0xFF, 88),  # full-width forms
)


def _build_table(values: Mapping[int, int]) -> bytes:
    """Return a table for `bytes.translate`, with 0 for each byte that `values` lacks."""
    return bytes(values.get(byte, 0) for byte in range(256))


_ASCII = bytes(range(128))
_WEIGHT_OF_SCRIPT = _build_table(
    {byte: weight for first, last, weight in _SCRIPT_WEIGHTS for byte in range(first, last + 1)}
)
# A kind's number is its place in `_PAIR_WEIGHTS`. A pair's two numbers are the halves of one byte.
_KINDS = tuple(_PAIR_WEIGHTS)
_KIND_OF_BYTE = _build_table(
    {byte: _KINDS.index(kind) for kind, members in _BYTES_OF_KIND for byte in members}
)
_WEIGHT_OF_PAIR = _build_table(
    {
        first << 4 | second: weight
        for first, row in enumerate(_PAIR_WEIGHTS.values())
        for second, weight in enumerate(row)
    }
)
_NUMBERED_RUNS = tuple((bytes(map(_KINDS.index, run)), weight) for run, weight in _RUN_WEIGHTS)
_NUMBERED_MARKS = bytes(map(_KINDS.index, _RUN_OF_MARKS))


class Tally(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The size of a request, and the parts of it that the provider will clear. Logs store it.

    Attributes:
        until_user: Reasoning that is cleared when the user speaks again.
        until_input: Messages that are cleared when a user's or a tool's message follows.
        temporary: Each `Temporary` that waits for a reply.
        expiring: Each `Temporary` that has had one. It goes unless a tool's result comes next.
        tools: The estimated part of `tokens` that a context's `Tools` took in the tool list.
    """

    tokens: int = 0
    until_user: int = 0
    until_input: int = 0
    temporary: int = 0
    expiring: int = 0
    tools: int = 0

    def add(self, message: Message, tokens: int) -> "Tally":
        """Return the tally once a message of that many tokens has followed."""
        tally = self._age_temporaries(message) if self.temporary or self.expiring else self
        if message.speaker in ("user", "tool") and tally.until_input:
            tally = replace(tally, tokens=max(tally.tokens - tally.until_input, 0), until_input=0)
        if message.by_user and tally.until_user:
            tally = replace(tally, tokens=max(tally.tokens - tally.until_user, 0), until_user=0)
        if clears_what_came_before(message):
            tally = Tally()
        if is_for_one_request(message):
            tally = replace(tally, until_input=tally.until_input + tokens)
        if blocks := list_temporaries(message):
            share = sum(len(block.text) for block in blocks) / sum(map(len, message.texts))
            tally = replace(tally, temporary=tally.temporary + int(tokens * share))
        return replace(tally, tokens=tally.tokens + tokens)

    def _age_temporaries(self, message: Message) -> "Tally":
        if message.speaker == "model":
            return replace(self, temporary=0, expiring=self.temporary + self.expiring)
        if message.results:
            return replace(self, temporary=self.temporary + self.expiring, expiring=0)
        if has_users_words(message):
            return replace(self, tokens=max(self.tokens - self.expiring, 0), expiring=0)
        return self


def estimate_tokens(items: Iterable[object]) -> int:
    """Return an estimate of the tokens in some messages of any format.

    An attached text file counts by its text, and any other image, file or sound at a flat rate.
    What the provider clears by the end of the messages does not count.

    Raises:
        InvalidValue: An item is no message, or holds a value that JSON cannot.
    """
    tally = Tally()
    for item in items:
        tokens = estimate_item_tokens(item)
        with refusing_malformed():
            # `read_any` may miss a tool's result, which keeps a `Temporary` from expiring.
            read = guess_format(item).read if tally.expiring else read_any
            tally = tally.add(read(item), tokens)
    return tally.tokens


def estimate_item_tokens(item: object) -> int:
    """Return `estimate_tokens` of one message."""
    item = as_dict(item)
    try:
        content = read_content(item)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"cannot count the tokens of this item: {error}") from None
    return (
        estimate_text_tokens("\n".join(content.texts))
        + content.encrypted_length // _ENCRYPTED_CHARACTERS_PER_TOKEN
        + content.media * _TOKENS_PER_ATTACHMENT
    )


def estimate_text_tokens(text: str) -> int:
    """Return an estimate of the tokens in `text`."""
    data = b" " + text.encode(errors="replace")  # The space begins the first word.
    kinds = data.translate(_KIND_OF_BYTE)
    weight = sum(_pair_up(kinds).translate(_WEIGHT_OF_PAIR))
    for run, run_weight in _NUMBERED_RUNS:
        weight += kinds.count(run) * run_weight
    if runs := kinds.count(_NUMBERED_MARKS):
        weight += (runs - sum(map(data.count, _RULED_LINES))) * _RUN_OF_MARKS_WEIGHT
    if not text.isascii():
        others = data.translate(None, delete=_ASCII).decode()
        high_bytes = others.encode("utf-16-be")[::2]
        weight += sum(high_bytes.translate(_WEIGHT_OF_SCRIPT))
    return math.ceil(weight / 100)


def _pair_up(kinds: bytes) -> bytes:
    """Return a byte for each two neighbours: 01 02 03 gives 12 23, in hexadecimal.

    Shifting all the bytes as one integer is many times quicker than a loop over them.
    """
    number = int.from_bytes(kinds)
    return (number >> 4 | number).to_bytes(len(kinds))[1:]
