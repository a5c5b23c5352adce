"""What every provider dialect does, given how its provider spells a message."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from turncontext.baseline import TurnContextItem
from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.integrations.reading import Said, WireRole, as_items, is_injected, missing_from
from turncontext.items import as_dict, is_message, parts_of, require_items

MessageT = TypeVar("MessageT")


class Dialect(ABC):
    """Reads and extends one provider's message list. It holds no state, so share one freely.

    role: the role in which developer sections are sent. "user" sends them as marked user text.
    """

    _roles: ClassVar[tuple[WireRole, ...]]  # the first is the default

    def __init__(self, *, role: WireRole | None = None) -> None:
        if role is not None and role not in self._roles:
            raise invalid(f"{type(self).__name__}.role", role, " or ".join(self._roles))
        self.role = role or self._roles[0]

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        """`messages` and whatever the model has yet to be told. Send the result, and keep it.

        Call it before every request, once the user's input or the tool results are in.
        """
        history = list(require_items(messages))
        updates = self._missing(history, context)
        return history + self.convert(updates)

    def baseline(self, messages: Iterable[Any], context: TurnContext) -> TurnContextItem:
        """What `messages` have told the model. `context` gives the roles of your own sections."""
        return TurnContextItem.from_history(self._as_items(require_items(messages), context))

    def convert(self, items: Iterable[object]) -> list[Any]:
        """Items from `build_settings_update_items` or `Fragment.to_item`, in this dialect."""
        converted = []
        for item in map(as_dict, require_items(items)):
            texts: list[Any] = [part.get("text") for part in parts_of(item)]
            is_text = texts and all(isinstance(text, str) for text in texts)
            if not (is_message(item) and item["role"] in ("developer", "user") and is_text):
                raise invalid("item", item, "a developer or user message that holds only text")
            role = self.role if item["role"] == "developer" else "user"
            converted.append(self._message(role, texts))
        return converted

    def visible(self, messages: Iterable[MessageT]) -> list[MessageT]:
        """`messages` without injected context, and without system and developer messages."""
        return [message for message in require_items(messages) if not self._is_hidden(message)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(role={self.role!r})"

    @abstractmethod
    def _message(self, role: str, texts: list[str]) -> Item: ...

    @abstractmethod
    def _open_calls(self, messages: list[Any]) -> list[str]:
        """The tool calls at the end of `messages` that have no result yet."""

    def _said(self, message: object) -> Iterator[Said]:
        role = field(message, "role")
        if role in ("user", "developer", "system"):
            for text in texts_of(field(message, "content")):
                yield "user" if role == "user" else "developer", text

    def _as_items(self, messages: Iterable[Any], context: TurnContext) -> Iterable[Any]:
        said = (part for message in messages for part in self._said(message))
        return as_items(said, context, self.role)

    def _missing(self, messages: list[Any], context: TurnContext) -> list[Item]:
        updates = missing_from(self._as_items(messages, context), context)
        if updates and (calls := self._open_calls(messages)):
            raise InvalidValue(
                f"messages: no result yet for the tool call {', '.join(calls)}; append the "
                "results first, since an update may not come between a call and its result"
            )
        return updates

    def _is_hidden(self, message: object) -> bool:
        return field(message, "role") in ("developer", "system") or self._holds_context(message)

    def _holds_context(self, message: object) -> bool:
        return any(is_injected(text, self.role) for _, text in self._said(message))


def is_record(value: object) -> bool:
    """Whether it is a dict, or one of the objects that the providers' clients return."""
    return isinstance(value, Mapping) or hasattr(value, "model_dump")


def field(record: object, name: str) -> Any:
    if type(record) is dict or isinstance(record, Mapping):
        return record.get(name)
    if not is_record(record):
        raise invalid("message", record, "a dict, or an object of the provider's client")
    return getattr(record, name, None)


def blocks_of(content: object) -> list[Any]:
    """The parts of a message's content, with text given as a string counted as a text part."""
    if content is None:
        return []
    parts = content if isinstance(content, list | tuple) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def texts_of(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [text for part in blocks_of(content) if isinstance(text := field(part, "text"), str)]
