"""Dialects: the settings diff, applied to a provider's own message list."""

from collections.abc import Iterable
from types import EllipsisType
from typing import Any, ClassVar, TypeVar, get_args

from msgspec.structs import replace

from turncontext.baseline import TurnContextItem, settle_roles
from turncontext.context import TurnContext, render_context, render_tools, require_context
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.tool_blocks import add_versions
from turncontext.rules.offers import attach_tools, build_offer, build_refusal
from turncontext.rules.reading import read_beliefs
from turncontext.rules.updates import find_updates, render_updates
from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.bodies import Offer, build_body, parse_arguments
from turncontext.wire.chat import CHAT
from turncontext.wire.converse import CONVERSE
from turncontext.wire.format import CacheLifetime, Format, WireRole
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import copy_record, require_items
from turncontext.wire.message import Message
from turncontext.wire.pairing import read_history_end
from turncontext.wire.parsing import parse_fragment_item, require_format
from turncontext.wire.placing import append_updates, convert_updates
from turncontext.wire.request import build_request
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import PLACEMENTS, Placement, Shape, ToolMode
from turncontext.wire.tool_changes import read_told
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
        tools: How `body` offers the tools of a context's `Tools`. "rewrite", the default, puts them
            in the tool list, and each change costs one cache miss. "append" puts the changes in
            the messages, and costs none. Only Anthropic and Responses have it, on some models.

    Raises:
        InvalidValue: The provider has no such role, no cache marks or no appended tools, or a
            value is none of these.
    """

    _format: ClassVar[Format]

    def __init__(
        self,
        *,
        role: WireRole | None = None,
        placement: Placement | None = None,
        cache: CacheLifetime | EllipsisType | None = ...,
        tools: ToolMode | None = None,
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
        if tools is not None and tools not in get_args(ToolMode):
            raise invalid(f"{name}.tools", tools, "rewrite or append")
        if tools == "append" and not self._format.appends_tools:
            raise invalid(f"{name}.tools", tools, "rewrite, since this API cannot append tools")
        self._cache = cache
        self._names_tools = tools is not None
        self._names_shape = role is not None or placement is not None
        if self._format.inline_by_default and not self._names_shape:
            placement = "inline"
        self._shape = Shape(
            self._format, role or roles[0], placement or "before", tools or "rewrite"
        )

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

    @property
    def tools(self) -> ToolMode:
        """How `body` offers the tools of a context's `Tools`."""
        return self._shape.tools

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        """Return `messages`, followed by whatever the model has yet to be told.

        Call it before every request, once the user's input or the tool results are in. Keep the
        result as your history, and send `request` of it.

        Raises:
            InvalidValue: A message or a tool is in another format, or an update is due while a
                tool call has no result.
        """
        history = list(require_items(messages))
        beliefs = read_beliefs({}, self._read(history), self._shape)
        wanted = render_context(context)
        updates = find_updates(beliefs, wanted)
        if not updates:
            return history
        build_offer(self._shape, wanted)  # It refuses a tool that no body could offer.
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
        kept = convert_updates(self._shape, items, has_input=ending.has_input)
        return append_updates(self._format, history, attach_tools(self._shape, kept, updates))

    def request(self, messages: Iterable[Any]) -> list[Any]:
        """Return the messages to send for a history from `prepare`. Do not keep them.

        Updates are put in their place, and what the provider would refuse is mended. For example,
        each open call gets an aborted result. The messages are copies, which you may edit.

        Raises:
            InvalidValue: A message is in another format, or the history has a `Tools` whose tools
                belong in the tool list. Use `body` for that.
        """
        history = self._read(messages)
        told = read_told(history)
        if told.listed:
            raise build_refusal(min(told.listed), "whose tools a request would lack; use `body`")
        request = build_request(self._shape, history, kept="after", told=told)
        return [copy_record(message) for message in request]

    def body(self, messages: Iterable[Any], context: TurnContext, /, **arguments: Any) -> Item:
        """Return the keywords for the provider's official client, for a history from `prepare`.

        They are the messages of `request`, your `arguments`, the context's tools and the cache
        marks. Pass them with `**`, and do not keep them. None of your arguments is changed.

        Args:
            context: The one that you gave to `prepare`.
            arguments: The client's other keywords, such as the model and the system prompt.

        Raises:
            InvalidValue: A message or a tool is in another format, an argument would replace the
                messages, a tool's name is used twice, or appended tools are not the context's.
        """
        offer = build_offer(self._shape, render_tools(context))
        arguments = parse_arguments(self._shape, arguments, offer)
        history = self._read(map(copy_record, require_items(messages)))
        if self.tools == "append":
            self._require_appended(history, offer)
        return build_body(self._shape, history, "after", arguments, offer, self._cache)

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
        if self.tools != "rewrite":
            arguments += f", tools={self.tools!r}"
        return f"{type(self).__name__}({arguments})"

    def _require_appended(self, history: list[Message], offer: Offer) -> None:
        """Only during a server's own call may a change of tools wait, since none is taken then."""
        if add_versions(read_told(history).appended.values()) == offer.version:
            return
        waiting = read_history_end(self._format, [message.raw for message in history]).waiting
        if not any(call.answered == "paused" for call in waiting):
            raise InvalidValue(
                "messages: they define other tools than the context has; pass what `prepare` "
                "returned for this context"
            )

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


def choose_shape(dialect: Dialect | None, logged: Shape) -> Shape:
    """Return the shape in which a stored session goes on: its own, but for what `dialect` names."""
    if dialect is None:
        return logged
    shape = dialect._shape if dialect._names_shape else logged
    return replace(shape, tools=dialect.tools if dialect._names_tools else logged.tools)


def build_dialect(shape: Shape, like: Dialect | None = None) -> Dialect:
    """Return the dialect that has this shape, and the other options of `like` if that is given."""
    kind = next(kind for kind in DIALECTS if kind._format is shape.format)
    cache = ... if like is None else like.cache
    return kind(role=shape.role, placement=shape.placement, cache=cache, tools=shape.tools)


def _list_dialects() -> str:
    *others, last = (f"{kind.__name__}()" for kind in DIALECTS)
    return f"{', '.join(others)} or {last}"
