"""A request as it was sent, read in its format."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from turncontext.dialects import Dialect, get_shape
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.wire.chat import CHAT
from turncontext.wire.format import Format
from turncontext.wire.formats import find_formats, guess_format
from turncontext.wire.items import is_record, iter_strings, require_items
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape
from turncontext.wire.shown import AgentMessage


class SentRequest(NamedTuple):
    """With no dialect, `shape` is the default one, in the format that the messages show."""

    messages: list[Message]
    shape: Shape
    has_dialect: bool

    @property
    def items(self) -> list[Item]:
        return [message.raw for message in self.messages]

    @property
    def is_inline(self) -> bool:
        return self.shape.placement == "inline"

    @property
    def has_one_system_turn(self) -> bool:
        """Whether all developer sections between two replies make one message, which comes last."""
        is_system = self.shape.role == "system" and not self.is_inline
        return is_system and self.shape.format.system_turn_is_last

    def stating_texts(self, message: Message) -> Iterable[str]:
        """Those in which the harness can speak. Only inline is that a tool's output too."""
        if self.is_inline and message.speaker != "model":
            return (*output_texts(message), *message.texts)
        return message.texts

    def all_texts(self, at: int) -> list[str]:
        """The words of one message, whether they are a person's, the model's or a tool's."""
        message = self.messages[at]
        if message.speaker == "model":
            return reply_texts(self.shape.format, message)
        return [*output_texts(message), *message.texts]


def read_request(request: Iterable[object], dialect: Dialect | None) -> SentRequest:
    shape, given = get_shape(dialect), list(require_items(request))
    if dialect is None:
        items = list(map(RESPONSES.to_json, given))
        shown = (formats[0] for formats in map(find_formats, items) if _is_foreign(formats))
        shape = Shape(next(shown, RESPONSES))
        return SentRequest([guess_format(item).read(item) for item in items], shape, False)
    format = shape.format
    items = list(map(format.to_json, given))
    for index, item in enumerate(items):
        if is_record(item) and format not in (possible := find_formats(item)):
            expected = f"a message of {format.dialect}; this one needs {_options(possible)}"
            raise invalid(f"request[{index}]", item, expected)
    return SentRequest(list(map(format.read, items)), shape, True)


def with_known_roles(sent: SentRequest) -> SentRequest:
    """Outside OpenAI's formats, only a dialect can say in which role the settings travel."""
    if not sent.has_dialect and sent.shape.format is not RESPONSES:
        raise dialect_needed(f"this one needs {_options([sent.shape.format])}")
    return sent


def dialect_needed(why: str) -> InvalidValue:
    return InvalidValue(
        f"request: expected a dialect, as an argument or as an attribute of the harness; {why}"
    )


def is_surely_responses(items: Iterable[object]) -> bool:
    formats = [find_formats(item) if is_record(item) else () for item in items]
    return (RESPONSES,) in formats and all(RESPONSES in possible for possible in formats)


def dialect_of(items: Iterable[object], claimed: Dialect | None) -> Dialect | None:
    """A harness may keep a `dialect` for its own use, and convert what it hands to the kit."""
    is_converted = get_shape(claimed).format is not RESPONSES and is_surely_responses(items)
    return None if is_converted else claimed


def output_texts(message: Message) -> Iterator[str]:
    return iter_strings([result.output for result in message.results])


def reply_texts(format: Format, message: Message) -> list[str]:
    return [shown.text for shown in format.show(message.raw) if isinstance(shown, AgentMessage)]


def _is_foreign(formats: tuple[Format, ...]) -> bool:
    return RESPONSES not in formats and CHAT not in formats


def _options(formats: Iterable[Format]) -> str:
    return " or ".join(f"dialect={format.dialect}()" for format in formats)
