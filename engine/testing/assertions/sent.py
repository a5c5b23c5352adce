"""A request as it was sent, read in its format."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from turncontext.dialect import Dialect
from turncontext.dialects import delivery_of
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.wire.chat import CHAT
from turncontext.wire.delivery import Delivery
from turncontext.wire.format import Format
from turncontext.wire.formats import format_of, formats_of
from turncontext.wire.items import is_record, require_items, strings_in
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shown import AgentMessage


class SentRequest(NamedTuple):
    """With no dialect, `delivery` is the default one, in the format that the messages show."""

    messages: list[Message]
    delivery: Delivery
    has_dialect: bool

    @property
    def items(self) -> list[Item]:
        return [message.raw for message in self.messages]

    @property
    def is_inline(self) -> bool:
        return self.delivery.placement == "inline"

    @property
    def has_one_system_turn(self) -> bool:
        """Whether all developer sections between two replies make one message, which comes last."""
        is_system = self.delivery.role == "system" and not self.is_inline
        return is_system and self.delivery.format.system_turn_is_last

    def stating_texts(self, message: Message) -> Iterable[str]:
        """Those in which the harness can speak. Only inline is that a tool's output too."""
        if self.is_inline and message.speaker != "model":
            return (*output_texts(message), *message.texts)
        return message.texts

    def all_texts(self, at: int) -> list[str]:
        """The words of one message, whether they are a person's, the model's or a tool's."""
        message = self.messages[at]
        if message.speaker == "model":
            return reply_texts(self.delivery.format, message)
        return [*output_texts(message), *message.texts]


def read_request(request: Iterable[object], dialect: Dialect | None) -> SentRequest:
    delivery, given = delivery_of(dialect), list(require_items(request))
    if dialect is None:
        items = list(map(RESPONSES.storable, given))
        shown = (formats[0] for formats in map(formats_of, items) if _is_foreign(formats))
        delivery = Delivery(next(shown, RESPONSES))
        return SentRequest([format_of(item).read(item) for item in items], delivery, False)
    format = delivery.format
    items = list(map(format.storable, given))
    for index, item in enumerate(items):
        if is_record(item) and format not in (possible := formats_of(item)):
            expected = f"a message of {format.dialect}; this one needs {_options(possible)}"
            raise invalid(f"request[{index}]", item, expected)
    return SentRequest(list(map(format.read, items)), delivery, True)


def with_known_roles(sent: SentRequest) -> SentRequest:
    """Outside OpenAI's formats, only a dialect can say in which role the settings travel."""
    if not sent.has_dialect and sent.delivery.format is not RESPONSES:
        raise dialect_needed(f"this one needs {_options([sent.delivery.format])}")
    return sent


def dialect_needed(why: str) -> InvalidValue:
    return InvalidValue(
        f"request: expected a dialect, as an argument or as an attribute of the harness; {why}"
    )


def is_surely_responses(items: Iterable[object]) -> bool:
    formats = [formats_of(item) if is_record(item) else () for item in items]
    return (RESPONSES,) in formats and all(RESPONSES in possible for possible in formats)


def dialect_of(items: Iterable[object], claimed: Dialect | None) -> Dialect | None:
    """A harness may keep a `dialect` for its own use, and convert what it hands to the kit."""
    is_converted = delivery_of(claimed).format is not RESPONSES and is_surely_responses(items)
    return None if is_converted else claimed


def output_texts(message: Message) -> Iterator[str]:
    return strings_in([result.output for result in message.results])


def reply_texts(format: Format, message: Message) -> list[str]:
    return [shown.text for shown in format.shown(message.raw) if isinstance(shown, AgentMessage)]


def _is_foreign(formats: tuple[Format, ...]) -> bool:
    return RESPONSES not in formats and CHAT not in formats


def _options(formats: Iterable[Format]) -> str:
    return " or ".join(f"dialect={format.dialect}()" for format in formats)
