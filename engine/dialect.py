"""`Dialect`: the settings diff, applied to a provider's own message list."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from turncontext.baseline import TurnContextItem
from turncontext.context import TurnContext, require_context
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.reading import after_items
from turncontext.settings_diff import messages_for, updates_needed
from turncontext.statements import statements_of
from turncontext.wire.chat import CHAT
from turncontext.wire.delivery import Delivery, Placement
from turncontext.wire.format import Format, WireRole
from turncontext.wire.items import as_dict, require_items
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES, is_message
from turncontext.wire.words import users_own

MessageT = TypeVar("MessageT")


class Dialect(ABC):
    """Reads and extends one provider's message list. It holds no state, so share one freely.

    role: the role in which developer sections are kept. "user" makes them marked user text.
    placement: where `request` puts a turn's updates: "before" the user's message, "after" it, or
        "inline", inside the user's text or the last tool result.
    """

    # A subclass for another provider gives `_roles`, `_message` and `_open_calls`, and also `_said`
    # and `_is_hidden` unless its messages read like those of Chat Completions. Its `request` then
    # changes nothing.
    _roles: ClassVar[tuple[WireRole, ...]]  # the first is the default
    _format: ClassVar[Format] = CHAT
    _placements: ClassVar[tuple[Placement, ...]] = ("before", "after")

    placement: Placement = "before"

    def __init__(self, *, role: WireRole | None = None, placement: Placement = "before") -> None:
        if role is not None and role not in self._roles:
            raise invalid(f"{type(self).__name__}.role", role, " or ".join(self._roles))
        if placement not in self._placements:
            expected = " or ".join(self._placements)
            raise invalid(f"{type(self).__name__}.placement", placement, expected)
        self.role, self.placement = role or self._roles[0], placement

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        """`messages` and whatever the model has yet to be told. Keep the result.

        Call it before every request, once the user's input or the tool results are in.
        """
        history = list(require_items(messages))
        told = after_items({}, history, self)
        updates = messages_for(updates_needed(told, statements_of(context)), context.wording)
        if not updates:
            return history
        if calls := self._open_calls(history):
            raise InvalidValue(
                f"messages: no result yet for the tool call {', '.join(calls)}; append the "
                "results first, since an update may not come between a call and its result"
            )
        return self._with_updates(history, updates)

    def request(self, messages: Iterable[Any]) -> list[Any]:
        """What to send for a history from `prepare`. It changes none of your messages.

        Updates are put in their place, and each open call gets an aborted result. Stray results
        and dangling reasoning are dropped.
        """
        return list(require_items(messages))  # the shape of another provider's is not known

    def baseline(self, messages: Iterable[Any], context: TurnContext) -> TurnContextItem:
        """What `messages` have told the model. `context` gives the roles of your own sections."""
        baseline = TurnContextItem.from_history(messages, dialect=self)
        return baseline._with_roles({s: f.role for s, f in require_context(context).extra.items()})

    def convert(self, items: Iterable[object]) -> list[Any]:
        """Items from `build_settings_update_items` or `Fragment.to_item`, in this dialect."""
        converted = []
        for item in map(as_dict, require_items(items)):
            message = RESPONSES.read(item)
            is_text = RESPONSES.is_only_text(message)
            if not (is_message(item) and message.speaker in ("developer", "user") and is_text):
                raise invalid("item", item, "a developer or user message that holds only text")
            role = self.role if message.speaker == "developer" else "user"
            converted.append(self._message(role, list(message.texts)))
        return converted

    def visible(self, messages: Iterable[MessageT]) -> list[MessageT]:
        """`messages` without injected context, and without system and developer messages."""
        raws = list(require_items(messages))
        if type(self)._said is not Dialect._said or type(self)._is_hidden is not Dialect._is_hidden:
            return [raw for raw in raws if not self._is_hidden(raw)]
        shown = (users_own(self._delivery, message) for message in self._delivery.read(raws))
        return [raw for raw in shown if raw is not None]

    def __repr__(self) -> str:
        placement = "" if self.placement == "before" else f", placement={self.placement!r}"
        return f"{type(self).__name__}(role={self.role!r}{placement})"

    @property
    def _delivery(self) -> Delivery:
        return Delivery(self._format, self.role, self.placement)

    @abstractmethod
    def _message(self, role: str, texts: list[str]) -> Item: ...

    @abstractmethod
    def _open_calls(self, messages: list[Any]) -> list[str]:
        """The tool calls at the end of `messages` that have no result yet."""

    def _with_updates(self, history: list[Any], updates: list[Item]) -> list[Any]:
        return history + self.convert(updates)

    def _said(self, message: object) -> Iterator[tuple[str, str]]:
        """Each text with its role, "user" or "developer". The role "compaction" marks one."""
        read = self._format.read(message)
        if read.compacts:
            yield "compaction", ""
        yield from (("user" if read.speaker == "user" else "developer", t) for t in read.texts)

    def _is_hidden(self, message: object) -> bool:
        said = self._statements_in([message])
        return any(users_own(self._delivery, one) is not one.raw for one in said)

    def _statements_in(self, messages: Iterable[Any]) -> list[Message]:
        if type(self)._said is Dialect._said:
            return self._delivery.read(messages)
        own_role = "developer" if self.role == "user" else self.role
        return [
            Message(None, "model", compacts=True)
            if role == "compaction"
            else self._format.read(self._format.new("user" if role == "user" else own_role, text))
            for message in messages
            for role, text in self._said(message)
        ]
