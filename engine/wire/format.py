"""What a provider's format has to supply, and what most formats do alike."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.settings import is_blank
from turncontext.templates.mends import UNREADABLE_ARGUMENTS
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import Call, Exchange, Message, Result
from turncontext.wire.shown import AgentMessage, Reasoning, TurnItem
from turncontext.wire.usage import Footprint

# The role in which developer sections travel.
WireRole = Literal["developer", "system", "user"]

# How long a provider keeps what a cache mark has written.
CacheLifetime = Literal["5m", "1h"]

# What separates two texts that are joined into one.
BETWEEN_TEXTS = "\n\n"

# Claude's beta for `block_binding`, at Anthropic and on Bedrock.
BINDING_BETA = "thinking-binding-controls-2026-08-01"

# It checks a JSON object without building it, since it skips every field.
_EMPTY_OBJECT = msgspec.json.Decoder(msgspec.defstruct("AnyObject", []))


class BodyPaths(NamedTuple):
    """Where a request body, or the keywords of the client, can have each part of the prompt.

    A dot leads into a nested field. `cache_keys` are the other fields that a cache is keyed on.
    `thinking` are the fields that ask for thinking which has to be sent back.
    """

    messages: tuple[str, ...] = ("messages",)
    system: tuple[str, ...] = ("system",)
    tools: tuple[str, ...] = ("tools",)
    cache_keys: tuple[str, ...] = ("model",)
    thinking: tuple[str, ...] = ()


class Format(ABC):
    """Reads and writes the single messages of one provider.

    The default methods suit a message that has a `role`, and a `content` that is a string or a
    list of parts. An argument named `raw` is a message as the caller has it: a dict, or an object
    of the provider's client. No method changes its arguments.
    """

    # The format's name in a session's log.
    name: ClassVar[str]
    # The name of the class that users pass for it.
    dialect: ClassVar[str]
    # The roles that can carry developer sections, the default first.
    roles: ClassVar[tuple[WireRole, ...]]
    # Whether updates go inline when the caller names neither a role nor a placement.
    inline_by_default: ClassVar[bool] = False
    # Every role that a message can have. None stands for a message with no role.
    speaking_roles: ClassVar[tuple[str | None, ...]]
    model_role: ClassVar[str] = "assistant"
    body_paths: ClassVar[BodyPaths] = BodyPaths()
    # The fields that hold a tool's own data, which is text even if it looks like an image.
    free_form_fields: ClassVar[tuple[str, ...]] = (
        "input",
        "arguments",
        "tools",
        "input_schema",
        "parameters",
    )
    # The `type` of a text part.
    text_type: ClassVar[str] = "text"
    # Whether `{"role": "user", "content": "Hello"}` is a message.
    takes_string_content: ClassVar[bool] = True
    # Whether a reply is one message. Otherwise each thought, text and call is an item of its own.
    whole_turns: ClassVar[bool] = True
    # Whether tool results are parts of a user message. Otherwise each is a message of its own.
    results_are_parts: ClassVar[bool] = False
    # Whether the provider refuses a reply's results unless one message holds them all.
    results_come_together: ClassVar[bool] = False
    # Whether a turn with results must hold no text.
    results_stand_alone: ClassVar[bool] = False
    # Whether the provider refuses two turns in a row from one side.
    turns_alternate: ClassVar[bool] = False
    # Whether a call's arguments are a string of JSON, which a stream may have cut off.
    arguments_are_text: ClassVar[bool] = False
    # The call ids that the provider takes. With None, ids are left as they are.
    call_id_pattern: ClassVar[re.Pattern[str] | None] = None
    # The kinds of call whose ids may be replaced. A server's own calls keep theirs.
    own_call_kinds: ClassVar[tuple[str, ...]] = ("tool",)
    # Whether a call's id must be unique in the whole request, and not just in its reply.
    call_ids_are_unique: ClassVar[bool] = False
    # The field that makes a part a cache mark, if the provider limits how many there are.
    cache_mark_field: ClassVar[str | None] = None
    # The lifetime of the marks that a body gets by default. With None, it gets none.
    default_cache: ClassVar[CacheLifetime | None] = None
    # The argument by which the provider sends a conversation's requests to one cache.
    cache_key_argument: ClassVar[str | None] = None
    # Whether a system turn must stand between a user turn and the reply.
    system_turn_is_last: ClassVar[bool] = False
    # Whether the system prompt is the first message. Otherwise it is another field of the request.
    system_prompt_is_a_message: ClassVar[bool] = True
    # Whether messages can define tools, which `tools="append"` needs.
    appends_tools: ClassVar[bool] = False
    # A function's definition in outline, for errors.
    example_tool: ClassVar[str]

    # Telling formats apart

    @abstractmethod
    def recognises(self, item: Item) -> bool:
        """Return whether a message or a part holds something that no other format has."""

    def could_hold(self, item: Item) -> bool:
        """Return whether a message or a part that no format recognises would be valid here."""
        return True

    @abstractmethod
    def is_part(self, item: Item) -> bool:
        """Return whether `item` belongs inside a message."""

    def knows_part(self, part: Item) -> bool:
        """Return whether a part within a message is laid out as this format's parts are."""
        return part.get("type") is not None

    def is_message(self, item: Item) -> bool:
        """Return whether `item` can stand in the list of messages."""
        return isinstance(item.get("role"), str)

    # Reading

    @abstractmethod
    def read(self, raw: Any) -> Message:
        """Return who speaks in `raw`, and its texts, calls and results.

        It runs for every message of every request, so formats keep a quick path for plain dicts.
        """

    def reread(self, message: Message, raw: Any) -> Message:
        """Read `raw`, an edited copy of `message`, keeping what is known of its origin."""
        edited = self.read(raw)
        return replace(edited, by_user=message.by_user, entry=message.entry, side=message.side)

    @abstractmethod
    def unpack_response(self, response: Item) -> list[Any] | None:
        """Return the messages to keep of a whole response, or None if it is none of this format."""

    def read_usage(self, response: Item) -> Footprint | None:
        """Return the tokens that a whole response reports, or None if the format reports none.

        A response without usage gives counts of 0.
        """
        return None

    def is_for_one_request(self, item: Item) -> bool:
        """Return whether the provider clears a message once a user's or a tool's follows it."""
        return False

    @abstractmethod
    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        """Return the fields that can hold an attachment's data. Other parts have none."""

    @abstractmethod
    def get_thought(self, part: Item) -> str | None:
        """Return the readable reasoning that a reply, or a part of one, holds."""

    def is_thinking(self, part: Any) -> bool:
        """Return whether a part is signed thinking, which must stay apart from other thinking."""
        return False

    def is_bare_mark(self, part: Any) -> bool:
        """Return whether a part is a cache mark and nothing else."""
        return is_record(part) and get_fields(part).keys() == {self.cache_mark_field}

    def is_error(self, result: Result) -> bool:
        """Return whether a result is flagged as its tool's failure."""
        return bool(get_fields(result.part).get("is_error"))

    def get_call_fields(self, call: Call) -> Item:
        """Return the record that holds a call's name and arguments."""
        return get_fields(call.part)

    def get_parts(self, raw: Any) -> list[Any]:
        """Return the caller's own part objects. Content that is a string counts as a text part."""
        return self.to_parts(get_fields(raw).get("content"))

    def get_text(self, part: Any) -> str | None:
        """Return the text of a text part, and None for any other part."""
        text = get_fields(part).get("text")
        return text if isinstance(text, str) else None

    def get_texts(self, content: object) -> Sequence[str]:
        """Return the text of each text part in a message's content."""
        if type(content) is str:
            return (content,)
        if type(content) is list and len(content) == 1 and type(content[0]) is dict:
            text = self.get_text(content[0])
            return () if text is None else (text,)
        texts = map(self.get_text, self.to_parts(content))
        return [text for text in texts if text is not None]

    def get_author(self, raw: Any) -> object:
        """Return which of several users wrote a message, or None if the format cannot say."""
        return None

    def get_user_parts(self, raw: Any) -> list[Any]:
        """Return the parts of a user's message that a UI shows, which excludes tool results."""
        results = {id(result.part) for result in self.read(raw).results}
        return [part for part in self.get_parts(raw) if id(part) not in results]

    def is_only_text(self, message: Message) -> bool:
        """Return whether a message has parts, and all of them are text."""
        return bool(message.texts) and len(message.texts) == len(self.get_parts(message.raw))

    def is_plain(self, raw: Any) -> bool:
        """Return whether one string can stand for the content of `raw`, with nothing lost."""
        return isinstance(get_fields(raw).get("content"), str)

    def has_options(self, raw: Any) -> bool:
        """Return whether `raw` has fields beside its role and content, which a merge would lose."""
        return get_fields(raw).keys() != {"role", "content"}

    def show(self, item: Item) -> list[TurnItem]:
        """Return what a UI shows of a reply: its reasoning, and then its words."""
        parts = [get_fields(part) for part in self.get_parts(item)]
        shown: list[TurnItem] = []
        thoughts = tuple(filter(None, map(self.get_thought, [item, *parts])))
        if thoughts:
            shown.append(Reasoning((), thoughts))
        words = [self.get_text(part) or part.get("refusal") for part in (*parts, item)]
        text = "".join(filter(None, words))
        if text:
            shown.append(AgentMessage(text))
        return shown

    # Writing

    def to_json(self, given: object) -> Item:
        """Return a message or a part as plain JSON values, which a log can store."""
        return as_dict(given)

    def from_json(self, item: Any) -> Any:
        """Return a message as the client takes it, which undoes what `to_json` had to change."""
        return item

    def to_parts(self, content: object) -> list[Any]:
        """Return content as a list of parts. Each string becomes a text part."""
        pieces = content if isinstance(content, list | tuple) else [content]
        parts: list[Any] = []
        for piece in pieces:
            if isinstance(piece, str):
                parts.append(self.build_text_part(piece))
            elif is_record(piece):
                parts.append(piece)
        return parts

    def build_text_part(self, text: str) -> Item:
        return {"type": self.text_type, "text": text}

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"role": role, "content": content}

    def build_text_message(self, role: str, texts: Iterable[str]) -> Item:
        """Return a message with a part for each text."""
        return self.build_message(role, [self.build_text_part(text) for text in texts])

    def build_input(self, pieces: Sequence[Any]) -> Item:
        """Return the user's message for some strings and parts."""
        if len(pieces) == 1 and isinstance(pieces[0], str):
            # Chat templates handle a plain string best.
            return self.build_message("user", pieces[0])
        return self.build_message("user", self.to_parts(pieces))

    @abstractmethod
    def build_aborted_result(self, call: Call) -> Item:
        """Return a message that tells the model that `call` has no result.

        It is the same every time, which keeps the prefix (P3).
        """

    # Editing

    def replace_content(self, raw: Any, content: str | list[Any]) -> Item:
        """Return a copy of `raw` with other content, and its other fields as they are."""
        return as_dict(raw) | {"content": content}

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Item | None:
        """Return a copy of `raw` without some of its part objects, or None if nothing is left.

        `unwanted` may hold `raw` itself, which drops the whole message. Thinking blocks that were
        apart must not become neighbours, so the later ones go too.
        """
        to_drop = Counter(map(id, unwanted))
        if id(raw) in to_drop:
            return None
        to_drop.update(map(id, self._find_joined_thinking(raw, to_drop)))
        kept = drop_last_uses(self.get_parts(raw), to_drop)
        if all(map(self.is_bare_mark, kept)):
            return None
        return self.replace_content(raw, kept)

    def _find_joined_thinking(self, raw: Any, to_drop: Container[int]) -> list[Any]:
        """Return the thinking that would meet earlier thinking once the parts with those ids go."""
        joined = []
        follows_thinking = False
        has_gap = False
        for part in self.get_parts(raw):
            if id(part) in to_drop:
                has_gap = True
            elif follows_thinking and has_gap and self.is_thinking(part):
                log_mend("dropped thinking that would have joined earlier thinking")
                joined.append(part)
            else:
                follows_thinking = self.is_thinking(part)
                has_gap = False
        return joined

    def replace_parts(self, raw: Any, changes: Iterable[tuple[Any, Item]]) -> Item:
        """Return a copy of `raw` with some part objects replaced. `changes` are in their order."""
        return self.replace_content(raw, replace_in_order(self.get_parts(raw), changes))

    def replace_call_id(self, part: Any, call_id: str) -> Item:
        """Return a copy of a call's or a result's part with another id.

        Only a format with a `call_id_pattern` needs it.
        """
        raise NotImplementedError

    def replace_result_kind(self, part: Any, kind: str) -> Item:
        """Return a copy of a result's part as the answer to another kind of call.

        Only a format whose results have `other_kinds` needs it.
        """
        raise NotImplementedError

    def add_cache_mark(self, parts: list[Any], lifetime: CacheLifetime) -> list[Any] | None:
        """Return the parts of a message, a system prompt or a tool list with a mark at their end.

        It returns `parts` itself if there is one already, and None if no part can carry one.
        """
        for at in reversed(range(len(parts))):
            if get_fields(parts[at]).get(str(self.cache_mark_field)):
                return parts
            if self.can_carry_cache_mark(get_fields(parts[at])):
                mark = {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "1h" else {})
                marked = as_dict(parts[at]) | {str(self.cache_mark_field): mark}
                return [*parts[:at], marked, *parts[at + 1 :]]
        return None

    def can_carry_cache_mark(self, part: Item) -> bool:
        """Return whether the provider takes a mark on a part, or on a tool's definition."""
        text = self.get_text(part)
        if text is not None and is_blank(text):
            return False
        return not self.is_thinking(part) and not part.get("defer_loading")

    def drop_cache_mark(self, part: Any) -> Item | None:
        """Return a copy of a marked part without its mark, or None if it was only a mark."""
        if self.is_bare_mark(part):
            return None
        return {key: field for key, field in as_dict(part).items() if key != self.cache_mark_field}

    @abstractmethod
    def append_to_result(self, message: Message, text: str) -> Item | None:
        """Return `message` with `text` added to its last result, or None if that takes no text."""

    def append_text(self, output: object, text: str) -> str | list[Any]:
        """Return a tool's output, followed by `text`. A string stays a string."""
        if not output:
            return text
        if isinstance(output, str):
            return output + BETWEEN_TEXTS + text
        return [*self.to_parts(output), self.build_text_part(text)]

    # Offering tools

    @abstractmethod
    def name_tool(self, definition: Item) -> str | None:
        """Return the name of one tool, or None if the definition is not of this format.

        A provider's own tool that has no name goes by its type.
        """

    def split_tools(self, entry: Item) -> list[Item]:
        """Return an entry for each tool that one entry of a tool list defines."""
        return [entry]

    def join_tools(self, definitions: list[Item]) -> list[Item]:
        """Return the entries of a tool list for what `split_tools` gave."""
        return definitions

    def name_tools(self, entry: Any) -> list[str]:
        """Return the names in one entry of the caller's tool list, which may be any object."""
        if not is_record(entry):
            return []
        return list(filter(None, map(self.name_tool, self.split_tools(get_fields(entry)))))

    def can_append_tool(self, definition: Item) -> bool:
        """Return whether a message can define this tool."""
        return self.appends_tools

    def build_tool_change(self, added: list[Item], removed: list[str]) -> Item | None:
        """Return the message that defines and removes tools, or None if none can or has to."""
        return None

    def read_tool_changes(self, raw: Any) -> Iterator[tuple[str, Item | None]]:
        """Yield the name of each tool that `raw` defines, with its definition, or removes."""
        return iter(())

    def drop_tool_changes(self, raw: Any, names: Collection[str]) -> Any:
        """Return a message without its changes of those tools, or None if nothing is left."""
        return raw

    def allow_appended_tools(self, arguments: Item) -> Item:
        """Return the client's keywords with whatever turns on tool changes in messages."""
        return arguments

    def ask_to_drop_thinking(self, arguments: Item) -> Item | None:
        """Return the client's keywords with the request to drop unbound thinking.

        It returns None if they do not turn thinking on, or if they ask for an error instead.
        """
        return None

    # Compacting, and other changes of what precedes a reply

    def find_signed_thinking(self, raw: Any) -> list[Any]:
        """Return the parts of a reply that are valid only behind what they were made after."""
        return []

    def drop_orphaned_ids(self, before: Iterable[Message], after: list[Message]) -> list[Message]:
        """Return what a compaction kept, without the ids that need reasoning which it left out."""
        return after

    def split_tool_changes(self, raw: Any) -> tuple[Item | None, Any]:
        """Return a message with only the changes of tools in `raw`, and one with the rest.

        Either is None if it would be empty. The second is `raw` itself if nothing has to go.
        """
        return None, raw

    def must_open_request(self, message: Message) -> bool:
        """Return whether it is a compaction item that the provider takes only as the first."""
        return False

    def has_failed(self, response: Item) -> bool:
        """Return whether a response that `unpack_response` takes was refused or cut off."""
        return False

    # Mending. `mending.mend` calls these in this order, and has the rules that formats share.

    def continues_a_call(self, message: Message) -> bool:
        """Return whether an odd message holds more of a call that the reply before it began."""
        return False

    def clean(self, message: Message) -> Any:
        """Return an odd message without what the provider refuses, or None if nothing is left.

        It returns `message.raw` itself if all is well.
        """
        return message.raw

    def needs_joining(self, replies: Sequence[Message], *, is_inline: bool) -> bool:
        """Return whether two or more replies in a row have to become one."""
        return self.turns_alternate

    def join_messages(self, role: str, raws: Sequence[Any]) -> Item:
        """Return one message in `role` with all that `raws` hold."""
        return self.build_message(role, [part for raw in raws for part in self.get_parts(raw)])

    def mend_exchanges(self, exchanges: list[Exchange]) -> list[Exchange]:
        """Apply the provider's own rules that span messages. It may change `exchanges` in place."""
        return exchanges

    # Playing the model and its tools, for the test kit and the probe

    def build_reply(self, text: str) -> Item:
        """Return a reply in which the model says `text`."""
        return self.build_text_message(self.model_role, [text])

    @abstractmethod
    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        """Return the messages of a reply that calls `tool` once for each id, with no arguments."""

    @abstractmethod
    def add_thinking(self, reply: list[Item], thought: str, signature: str) -> list[Item]:
        """Return the messages of a reply as a model that reasons would send them.

        A provider may send only the thought, or only the signature.
        """

    @abstractmethod
    def build_result(self, call: Call, output: str) -> Item:
        """Return the message that answers one call from `build_calls`."""

    def build_compaction(self) -> Item | None:
        """Return what the provider sends when it has compacted, or None if it never does."""
        return None


def set_drop_block(thinking: object) -> Item | None:
    """Return Claude's `thinking` argument as `Format.ask_to_drop_thinking` needs it, or None."""
    if not is_record(thinking) or get_fields(thinking).get("type") not in ("adaptive", "enabled"):
        return None
    fields = as_dict(thinking)
    binding = as_dict(fields.get("block_binding") or {})
    if binding.get("prefix_mismatch_behavior") == "error":
        return None
    return fields | {"block_binding": binding | {"prefix_mismatch_behavior": "drop_block"}}


def get_name(record: object, field: str = "name") -> str | None:
    """Return the string in a field of `record`, or None if there is none."""
    name = get_fields(record).get(field) if is_record(record) else None
    return name if isinstance(name, str) else None


def find_part_types(item: Item) -> set[str]:
    """Return the `type` of `item` and of each part of its content."""
    content = item.get("content")
    parts = [item, *content] if isinstance(content, list | tuple) else [item]
    kinds = (get_fields(part).get("type") for part in parts if is_record(part))
    return {kind for kind in kinds if isinstance(kind, str)}


def has_unusual_parts(content: object, usual_types: tuple[str, ...]) -> bool:
    """Return whether content is neither a string nor some parts that have those types."""
    if type(content) is not list:
        return type(content) is not str
    for part in content:
        if type(part) is not dict or part.get("type") not in usual_types:
            return True
    return not content


def drop_last_uses(parts: Sequence[Any], to_drop: Counter[int]) -> list[Any]:
    """Return `parts` without the objects whose identities `to_drop` counts, and count those off.

    A caller may use one part object twice. The later use is then the unwanted one.
    """
    kept = []
    for part in reversed(parts):
        if to_drop[id(part)]:
            to_drop[id(part)] -= 1
        else:
            kept.append(part)
    return kept[::-1]


def replace_in_order(parts: Iterable[Any], changes: Iterable[tuple[Any, Item]]) -> list[Any]:
    """Return `parts` with each old object of `changes` replaced once. One may occur twice."""
    pending = deque(changes)
    replaced = []
    for part in parts:
        if pending and part is pending[0][0]:
            _, part = pending.popleft()
        replaced.append(part)
    return replaced


def mend_arguments(arguments: object) -> str | None:
    """Return a JSON object to send in place of a call's arguments, or None if they are fine.

    Many servers parse the arguments of earlier calls, and refuse the request if that fails.
    """
    if not isinstance(arguments, str) or _is_json_object(arguments):
        return None
    log_mend("replaced a call's arguments, which were no JSON object")
    if is_blank(arguments):
        return "{}"
    return json.dumps({UNREADABLE_ARGUMENTS: arguments}, ensure_ascii=False)


def log_mend(what: str, *values: object) -> None:
    """Log one mend at debug level. It must name none of the conversation's text."""
    import logging  # slow to import

    logging.getLogger("turncontext.mends").debug(what, *values)


def _is_json_object(text: str) -> bool:
    try:
        _EMPTY_OBJECT.decode(text)
    except (ValueError, RecursionError):
        return False
    return True
