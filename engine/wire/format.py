"""What a provider's format has to supply, and what most of them do alike."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

from turncontext.fragments.base import Item
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import Call, Message
from turncontext.wire.shown import AgentMessage, Reasoning, TurnItem

# The role in which developer sections travel.
WireRole = Literal["developer", "system", "user"]

ABORTED = "aborted"
BETWEEN_TEXTS = "\n\n"


class Format(ABC):
    """Reads and writes single messages. The defaults are for a `role` with `content`."""

    name: ClassVar[str]  # as a session's log states it
    dialect: ClassVar[str]  # the name of the class that users pass
    roles: ClassVar[tuple[WireRole, ...]]  # for developer sections, the default first
    speaking_roles: ClassVar[tuple[str | None, ...]]  # all that a message can have
    model_role: ClassVar[str] = "assistant"
    text_type: ClassVar[str] = "text"
    whole_turns: ClassVar[bool] = True  # a reply is one message, and not a run of items
    results_are_parts: ClassVar[bool] = False  # of a user message, which holds all of a reply's
    results_come_together: ClassVar[bool] = False  # or the provider refuses the request
    calls_follow_the_user: ClassVar[bool] = False  # directly, and in one turn
    system_turn_is_last: ClassVar[bool] = False  # one only, between a user turn and the reply

    @abstractmethod
    def read(self, raw: Any) -> Message: ...

    @abstractmethod
    def recognises(self, item: Item) -> bool:
        """Whether a message or a part holds something that no other format has."""

    @abstractmethod
    def unpack_response(self, response: Item) -> list[Any] | None:
        """What to keep of a whole response, or None if this is no response of this format."""

    @abstractmethod
    def is_part(self, item: Item) -> bool:
        """Whether it belongs inside a message."""

    @abstractmethod
    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        """The fields that can hold an attachment's data, or none if `part` is no attachment."""

    @abstractmethod
    def build_aborted_result(self, call: Call) -> Item:
        """A message that answers `call`. It is the same every time, which keeps the prefix (P3)."""

    @abstractmethod
    def append_to_result(self, message: Message, text: str) -> Item | None:
        """`message` with `text` at the end of its last result, or None if that takes no text."""

    @abstractmethod
    def get_thought(self, part: Item) -> str | None:
        """The readable reasoning that a part of a reply holds."""

    def is_message(self, item: Item) -> bool:
        return isinstance(item.get("role"), str)

    def to_json(self, given: object) -> Item:
        """A message or a part as plain JSON values."""
        return as_dict(given)

    def get_parts(self, raw: Any) -> list[Any]:
        """The caller's own part objects. Text that is given as a string counts as a text part."""
        return self.to_parts(get_fields(raw).get("content"))

    def to_parts(self, content: object) -> list[Any]:
        given = content if isinstance(content, list | tuple) else [content]
        parts = (self.build_text_part(part) if isinstance(part, str) else part for part in given)
        return list(filter(is_record, parts))

    def get_text(self, part: Any) -> str | None:
        text = get_fields(part).get("text")
        return text if isinstance(text, str) else None

    def get_texts(self, content: object) -> Sequence[str]:
        if type(content) is str:
            return (content,)
        if type(content) is list and len(content) == 1 and type(content[0]) is dict:
            text = self.get_text(content[0])  # by far the commonest list
            return () if text is None else (text,)
        texts = map(self.get_text, self.to_parts(content))
        return [text for text in texts if text is not None]

    def get_author(self, raw: Any) -> object:
        """Which of several users wrote a message, in a format that can say."""
        return None

    def is_only_text(self, message: Message) -> bool:
        return bool(message.texts) and len(message.texts) == len(self.get_parts(message.raw))

    def is_plain(self, raw: Any) -> bool:
        """Whether its content is a string, and not a list of parts."""
        return isinstance(get_fields(raw).get("content"), str)

    def build_text_part(self, text: str) -> Item:
        return {"type": self.text_type, "text": text}

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"role": role, "content": content}

    def build_text_message(self, role: str, texts: Iterable[str]) -> Item:
        return self.build_message(role, list(map(self.build_text_part, texts)))

    def build_input(self, pieces: Sequence[Any]) -> Item:
        """The user's message for strings and parts. Chat templates take a plain string best."""
        is_text = len(pieces) == 1 and isinstance(pieces[0], str)
        return self.build_message("user", pieces[0] if is_text else self.to_parts(pieces))

    def replace_content(self, raw: Any, content: str | list[Any]) -> Item:
        return as_dict(raw) | {"content": content}

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Item | None:
        """`raw` without those of its part objects, or None if nothing is left."""
        gone, kept = Counter(map(id, unwanted)), []
        # A caller may use one object twice. It is then the later use that is unwanted.
        for part in reversed([] if id(raw) in gone else self.get_parts(raw)):
            gone[id(part)] -= 1
            kept += [part] * (gone[id(part)] < 0)
        return self.replace_content(raw, kept[::-1]) if kept else None

    def append_text(self, content: object, text: str) -> str | list[Any]:
        """A tool's output and then `text`. A string stays a string."""
        if not content or isinstance(content, str):
            return f"{content}{BETWEEN_TEXTS}{text}" if content else text
        return [*self.to_parts(content), self.build_text_part(text)]

    def get_user_parts(self, raw: Any) -> list[Any]:
        """What a UI shows of a user's message."""
        results = {id(result.part) for result in self.read(raw).results}
        return [part for part in self.get_parts(raw) if id(part) not in results]

    def show(self, item: Item) -> list[TurnItem]:
        """What a UI shows of a message of the model's."""
        parts = list(map(get_fields, self.get_parts(item)))
        thoughts = tuple(filter(None, map(self.get_thought, [item, *parts])))
        words = [self.get_text(part) or part.get("refusal") for part in (*parts, item)]
        text = "".join(filter(None, words))
        shown: list[TurnItem] = [Reasoning((), thoughts)] if thoughts else []
        return [*shown, AgentMessage(text)] if text else shown


def part_types(item: Item) -> set[str]:
    """The `type` of `item` and of each part of its content."""
    content = item.get("content")
    parts = [item, *content] if isinstance(content, list | tuple) else [item]
    kinds = (get_fields(part).get("type") for part in parts if is_record(part))
    return {kind for kind in kinds if isinstance(kind, str)}
