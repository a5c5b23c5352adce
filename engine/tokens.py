"""Estimates tokens with no tokenizer, in time linear in the text.

A tokenizer has one token for a common word, and many for a number or an id of the same length. So
the estimate is a weighted count of kinds of character, and of the places where one kind meets
another. The weights come from a least-squares fit to OpenAI's o200k_base and cl100k_base, and
`tests/benchmarks/bench_tokens.py` measures them against both.

    "The export drops its last row."    7 tokens, estimated as 8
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

# Weights are in hundredths of a token. In these patterns, "a" is any small letter, "A" a capital,
# "0" a digit, "." a mark and "n" a line's end.
_KIND_WEIGHTS = (
    (b"a", 2),
    (b"A", 15),
    (b" ", 3),
    (b"n", 157),
    (b" a", 92),
    (b".a", 120),
    (b"aA", 112),
    (b"0a", 193),
    (b"A0", 298),
    (b" 0", 202),
    (b"0.", 201),
    (b"..", 9),
    (b"000", 101),
    (b"AAAA", 121),
    (b"aaaaaaaa", 180),
)
# Here "q" is a letter that is rare in English and so betrays an id or another language, "a" is any
# other small letter, and "!" is a mark that seldom merges with its neighbours.
_RARITY_WEIGHTS = ((b"qa", 168), (b"!", 92))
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
_KIND_OF_BYTE = _build_table(
    dict.fromkeys(_ASCII, ord("."))
    | dict.fromkeys(string.ascii_lowercase.encode(), ord("a"))
    | dict.fromkeys(string.ascii_uppercase.encode(), ord("A"))
    | dict.fromkeys(string.digits.encode(), ord("0"))
    | dict.fromkeys(b" \t", ord(" "))
    | dict.fromkeys(b"\r\n", ord("n"))
)
_RARITY_OF_BYTE = _build_table(
    dict.fromkeys(_ASCII, ord("!"))
    | dict.fromkeys(f"{string.ascii_uppercase}{string.digits} \t\r\n\"#'()*,-./:=_{{}}".encode(), 0)
    | dict.fromkeys(string.ascii_lowercase.encode(), ord("a"))
    | dict.fromkeys(b"jkqxz", ord("q"))
)


class Tally(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The size of a request, and the parts of it that the provider will clear. Logs store it.

    Attributes:
        until_user: Reasoning that is cleared when the user speaks again.
        until_input: Messages that are cleared when a user's or a tool's message follows.
        temporary: Each `Temporary` that waits for a reply.
        expiring: Each `Temporary` that has had one. It goes unless a tool's result comes next.
    """

    tokens: int = 0
    until_user: int = 0
    until_input: int = 0
    temporary: int = 0
    expiring: int = 0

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
    weight = 0
    for table, weights in ((_KIND_OF_BYTE, _KIND_WEIGHTS), (_RARITY_OF_BYTE, _RARITY_WEIGHTS)):
        classes = data.translate(table)
        for pattern, pattern_weight in weights:
            weight += classes.count(pattern) * pattern_weight
    if not text.isascii():
        others = data.translate(None, delete=_ASCII).decode()
        high_bytes = others.encode("utf-16-be")[::2]
        weight += sum(high_bytes.translate(_WEIGHT_OF_SCRIPT))
    return math.ceil(weight / 100)
