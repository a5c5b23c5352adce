"""Reads a request, as it was sent to the provider, into messages that the checks can inspect."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from turncontext.dialects import Dialect, get_shape
from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.wire.bodies import RequestBody, parse_body
from turncontext.wire.chat import CHAT
from turncontext.wire.format import Format
from turncontext.wire.formats import find_formats, guess_format
from turncontext.wire.items import as_dict, is_record, iter_strings, require_items
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape
from turncontext.wire.shown import AgentMessage

# A list of messages, or a whole body.
Request = Iterable[object] | Mapping[str, Any]


class SentRequest(NamedTuple):
    """The messages of one request, and the shape in which its updates travel.

    With no dialect, `shape` has the default role and placement, and the format that the messages
    show. `body` is None if the request was only a list of messages.
    """

    messages: list[Message]
    shape: Shape
    has_dialect: bool
    body: RequestBody | None = None

    @property
    def items(self) -> list[Item]:
        """The messages as plain JSON values."""
        return [message.raw for message in self.messages]

    @property
    def is_inline(self) -> bool:
        """Whether updates travel inside the user's text and the tools' output."""
        return self.shape.placement == "inline"

    @property
    def has_one_system_turn(self) -> bool:
        """Whether all developer sections between two replies make one message, which comes last."""
        uses_system_turns = self.shape.role == "system" and not self.is_inline
        return uses_system_turns and self.shape.format.system_turn_is_last

    @property
    def joins_inputs(self) -> bool:
        """Whether the user's messages between two replies become one, updates included."""
        return self.is_inline or self.shape.format.turns_alternate

    def get_format(self, message: Message) -> Format:
        """Return the format in which a message was read."""
        if self.has_dialect:
            return self.shape.format
        return guess_format(message.raw)

    def find_unanswered_start(self) -> int:
        """Return the index just after the model's last message, or 0 if it has none."""
        for index in reversed(range(len(self.messages))):
            if self.messages[index].speaker == "model":
                return index + 1
        return 0

    def list_system_texts(self) -> Sequence[str]:
        """Return the texts of the system prompt that a body has beside its messages."""
        if self.body is None:
            return ()
        format = self.shape.format
        prompt = self.body.system["content"]
        if is_record(prompt):
            prompt = format.get_parts(prompt)
        return format.get_texts(prompt)

    def list_stating_texts(self, message: Message) -> Iterable[str]:
        """Return the texts that can hold an update. Only inline does that include tool output."""
        if self.is_inline and message.speaker != "model":
            return (*iter_output_texts(message), *message.texts)
        return message.texts

    def list_all_texts(self, index: int) -> list[str]:
        """Return the words of one message, whether they are a person's, the model's or a tool's."""
        message = self.messages[index]
        if message.speaker == "model":
            return list_reply_texts(self.shape.format, message)
        return [*iter_output_texts(message), *message.texts]


def read_request(request: Request, dialect: Dialect | None) -> SentRequest:
    """Read a body or a list of messages, which may be a client's own objects.

    Raises:
        InvalidValue: It is neither of those, or a message is not in the dialect's format.
    """
    if isinstance(request, Mapping):
        body = parse_body(request)
        return read_request(require_items(body.messages), dialect)._replace(body=body)
    shape = get_shape(dialect)
    items = [shape.format.to_json(item) for item in require_items(request)]
    if dialect is None:
        messages = [guess_format(item).read(item) for item in items]
        return SentRequest(messages, Shape(_guess_request_format(items)), has_dialect=False)
    for index, item in enumerate(items):
        _require_format(shape.format, item, index)
    return SentRequest([shape.format.read(item) for item in items], shape, has_dialect=True)


def require_known_roles(request: SentRequest) -> None:
    """Refuse a request that has no dialect and is in neither of OpenAI's formats.

    In any other format, only a dialect can say in which role the settings travel.
    """
    if not request.has_dialect and request.shape.format is not RESPONSES:
        raise _build_dialect_error(f"this one needs {_name_dialects([request.shape.format])}")


def reread_as_inline(request: SentRequest) -> SentRequest | None:
    """Return the second way to read a request with no dialect, or None if it has only one.

    Anthropic's text messages look like Chat's. A developer section in the user's role is a
    statement in the first, and a look-alike in the second.
    """
    if request.has_dialect or _is_surely_responses(request.items):
        return None
    for message in request.messages:
        if message.speaker != "user" and any(map(find_section_blocks, message.texts)):
            return None
    return request._replace(shape=replace(request.shape, placement="inline"))


def build_ambiguity_error() -> InvalidValue:
    """Return the error for a request whose two readings get different verdicts."""
    return _build_dialect_error(
        "the verdict depends on whether settings travel as user text, as they do with "
        'dialect=AnthropicMessages(), or not, as with dialect=ChatCompletions(role="developer")'
    )


def iter_output_texts(message: Message) -> Iterator[str]:
    """Yield every string in the tool results that a message holds."""
    return iter_strings([result.output for result in message.results])


def list_reply_texts(format: Format, message: Message) -> list[str]:
    """Return what a message of the model's says to the user, without reasoning or calls."""
    shown = format.show(as_dict(message.raw))
    return [item.text for item in shown if isinstance(item, AgentMessage)]


def dump_json(value: object, *, sort_keys: bool = False) -> str:
    """Return the JSON by which the checks compare and search messages."""
    return json.dumps(value, ensure_ascii=False, default=_make_serialisable, sort_keys=sort_keys)


def _make_serialisable(value: object) -> object:
    if is_record(value):
        return as_dict(value)
    return repr(value)


def _guess_request_format(items: Iterable[Item]) -> Format:
    """Return Responses, which stands for both of OpenAI's formats, unless an item is in neither."""
    for item in items:
        possible = find_formats(item)
        if RESPONSES not in possible and CHAT not in possible:
            return possible[0]
    return RESPONSES


def _is_surely_responses(items: Iterable[Item]) -> bool:
    """Whether every item can be a Responses item, and at least one can be nothing else."""
    possible_formats = [find_formats(item) for item in items]
    all_fit = all(RESPONSES in possible for possible in possible_formats)
    return all_fit and (RESPONSES,) in possible_formats


def _require_format(format: Format, item: Item, index: int) -> None:
    if not is_record(item):
        return
    possible = find_formats(item)
    if format not in possible:
        expected = f"a message of {format.dialect}; this one needs {_name_dialects(possible)}"
        raise invalid(f"request[{index}]", item, expected)


def _build_dialect_error(reason: str) -> InvalidValue:
    return InvalidValue(
        f"request: expected a dialect, as an argument or as an attribute of the harness; {reason}"
    )


def _name_dialects(formats: Iterable[Format]) -> str:
    return " or ".join(f"dialect={format.dialect}()" for format in formats)
