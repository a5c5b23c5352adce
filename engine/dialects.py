"""Dialects: the settings diff, applied to a provider's own message list."""

from collections.abc import Iterable
from types import EllipsisType
from typing import Any, ClassVar, TypeVar, get_args

from turncontext.baseline import TurnContextItem, settle_roles
from turncontext.context import TurnContext, render_context, require_context
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.rules.reading import read_beliefs
from turncontext.rules.updates import find_updates, render_updates
from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.bodies import build_body, require_arguments
from turncontext.wire.chat import CHAT
from turncontext.wire.converse import CONVERSE
from turncontext.wire.format import CacheLifetime, Format, WireRole
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import copy_record, require_items
from turncontext.wire.message import Message
from turncontext.wire.pairing import read_history_end
from turncontext.wire.parsing import parse_fragment_item, require_format
from turncontext.wire.placing import append_updates
from turncontext.wire.request import build_request
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import PLACEMENTS, Placement, Shape
from turncontext.wire.words import strip_context

MessageT = TypeVar("MessageT")


class Dialect:
    """Reads and extends one provider's message list. Use one of the subclasses.

    A dialect holds no state and changes none of your messages, so share one freely.

    Args:
        role: The role in which developer sections are kept. "user" makes them marked user text.
            The default is "developer" where the provider has that role, and otherwise "user".
        placement: Where `request` puts a turn's updates: "before" the user's message, "after"
            it, or "inline", inside the user's text or the last tool result. The default is
            "before", except for a bare `ChatCompletions()`.
        cache: How long the provider is asked to cache what `body` marks: "5m" or "1h". With None,
            `body` adds no marks. The default is "5m" for Anthropic, and otherwise None. Converse
            and Chat Completions take it for models and gateways that want marks.

    Raises:
        InvalidValue: The provider has no such role or no cache marks, or a value is none of these.
    """

    _format: ClassVar[Format]

    def __init__(
        self,
        *,
        role: WireRole | None = None,
        placement: Placement | None = None,
        cache: CacheLifetime | EllipsisType | None = ...,
    ) -> None:
        name = type(self).__name__
        if not hasattr(self, "_format"):
            raise invalid("dialect", name, _list_dialects())
        roles = self._format.roles
        if role is not None and role not in roles:
            raise invalid(f"{name}.role", role, " or ".join(roles))
        if placement is not None and placement not in PLACEMENTS:
            raise invalid(f"{name}.placement", placement, " or ".join(PLACEMENTS))
        if cache is ...:
            cache = self._format.default_cache
        if cache is not None and self._format.cache_mark_field is None:
            raise invalid(f"{name}.cache", cache, "None, since this provider caches by itself")
        if cache is not None and cache not in get_args(CacheLifetime):
            raise invalid(f"{name}.cache", cache, "5m, 1h or None")
        self._cache = cache
        self._names_shape = role is not None or placement is not None
        if self._format.inline_by_default and not self._names_shape:
            placement = "inline"
        self._shape = Shape(self._format, role or roles[0], placement or "before")

    @property
    def role(self) -> WireRole:
        """The role in which developer sections are kept."""
        return self._shape.role

    @property
    def placement(self) -> Placement:
        """Where `request` puts a turn's updates."""
        return self._shape.placement

    @property
    def cache(self) -> CacheLifetime | None:
        """The lifetime of the cache marks that `body` adds, or None if it adds none."""
        return self._cache

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        """Return `messages`, followed by whatever the model has yet to be told.

        Call it before every request, once the user's input or the tool results are in. Keep the
        result as your history, and send `request` of it.

        Raises:
            InvalidValue: A message is in another format, or an update is due while a tool call
                has no result.
        """
        history = list(require_items(messages))
        beliefs = read_beliefs({}, self._read(history), self._shape)
        updates = find_updates(beliefs, render_context(context))
        if not updates:
            return history
        ending = read_history_end(self._format, history)
        open_calls = [call.label for call in ending.waiting if call.answered == "now"]
        if open_calls:
            raise InvalidValue(
                f"messages: no result yet for the tool call {', '.join(open_calls)}; append the "
                "results first, since an update may not come between a call and its result"
            )
        if ending.waiting:
            return history  # The server is in the middle of its own call, and takes no text.
        items = render_updates(updates, context.wording)
        return append_updates(self._shape, history, items, has_input=ending.has_input)

    def request(self, messages: Iterable[Any]) -> list[Any]:
        """Return the messages to send for a history from `prepare`. Do not keep them.

        Updates are put in their place, and what the provider would refuse is mended. For example,
        each open call gets an aborted result. The messages are copies, which you may edit.

        Raises:
            InvalidValue: A message is in another format.
        """
        request = build_request(self._shape, self._read(messages), kept="after")
        return [copy_record(message) for message in request]

    def body(self, messages: Iterable[Any], context: TurnContext, /, **arguments: Any) -> Item:
        """Return the keywords for the provider's official client, for a history from `prepare`.

        They are `request(messages)`, your `arguments` and the cache marks. Pass them with `**`, and
        do not keep them. None of your arguments is changed.

        Args:
            context: The one that you gave to `prepare`.
            arguments: The client's other keywords, such as the model and the system prompt.

        Raises:
            InvalidValue: As for `request`, or an argument would replace the messages.
        """
        require_context(context)
        require_arguments(self._format, arguments)
        return build_body(self._format, self.request(messages), arguments, self._cache)

    def baseline(self, messages: Iterable[Any], context: TurnContext) -> TurnContextItem:
        """Return what `messages` have told the model, for `diff`.

        `context` supplies the roles of your own sections, which user text does not show.
        """
        extras = require_context(context).extra
        roles = {section: fragment.role for section, fragment in extras.items()}
        return settle_roles(TurnContextItem.from_history(messages, dialect=self), roles)

    def convert(self, items: Iterable[object]) -> list[Any]:
        """Return items from `build_settings_update_items` or `Fragment.to_item` in this dialect.

        Raises:
            InvalidValue: An item is not a developer or user message that holds only text.
        """
        return [self._shape.convert(parse_fragment_item(item)) for item in require_items(items)]

    def visible(self, messages: Iterable[MessageT]) -> list[MessageT]:
        """Return `messages` without injected context, and without system and developer messages."""
        stripped = (strip_context(self._shape, message) for message in self._read(messages))
        return [raw for raw in stripped if raw is not None]

    def __repr__(self) -> str:
        arguments = f"role={self.role!r}"
        if self.placement != "before":
            arguments += f", placement={self.placement!r}"
        if self._cache != self._format.default_cache:
            arguments += f", cache={self._cache!r}"
        return f"{type(self).__name__}({arguments})"

    def _read(self, messages: Iterable[Any]) -> list[Message]:
        history = self._shape.read(require_items(messages))
        require_format(self._format, history)
        return history


class Responses(Dialect):
    """The `input` list of OpenAI's Responses API. A `compaction` item hides what precedes it."""

    _format = RESPONSES


class ChatCompletions(Dialect):
    """The `messages` list of the Chat Completions API, which has no compaction of its own.

    With no arguments it puts updates inline, which every server carries. For OpenAI itself, pass
    `role="developer"`.
    """

    _format = CHAT


class AnthropicMessages(Dialect):
    """The `messages` list of Anthropic's API. Pass `role="system"` if your model has system turns.

    A system turn must follow a user turn, and be last or precede an assistant turn. `request` sees
    to that.
    """

    _format = ANTHROPIC


class Gemini(Dialect):
    """Gemini's `contents` list. It has only user and model turns, and no compaction of its own."""

    _format = GEMINI


class BedrockConverse(Dialect):
    """The `messages` list of Amazon Bedrock's Converse API, as boto3's `converse` takes it.

    Its turns must alternate, so `request` joins all that stands between two replies into one.
    """

    _format = CONVERSE


DIALECTS = (Responses, ChatCompletions, AnthropicMessages, Gemini, BedrockConverse)


def get_shape(dialect: object) -> Shape:
    """Return the shape of a caller's `dialect=` argument. None stands for `Responses()`."""
    if dialect is None:
        return Shape()
    if not isinstance(dialect, Dialect):
        raise invalid("dialect", dialect, _list_dialects())
    return dialect._shape


def names_shape(dialect: Dialect | None) -> bool:
    """Return whether the caller chose a role or a placement, and did not just take the defaults."""
    return dialect is not None and dialect._names_shape


def build_dialect(shape: Shape, like: Dialect | None = None) -> Dialect:
    """Return the dialect that has this shape, and the other options of `like` if that is given."""
    kind = next(kind for kind in DIALECTS if kind._format is shape.format)
    cache = ... if like is None else like.cache
    return kind(role=shape.role, placement=shape.placement, cache=cache)


def _list_dialects() -> str:
    *others, last = (f"{kind.__name__}()" for kind in DIALECTS)
    return f"{', '.join(others)} or {last}"
