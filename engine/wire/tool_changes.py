"""The stages of a request that follow from the `Tools` sections in its history.

A section's tools reach the model in one of two ways:

- *Listed*, with `tools="rewrite"`. `body` takes them from the context and puts them in the tool
  list. That list precedes every message, so a change unbinds all earlier replies (`binding.py`).
- *Appended*, with `tools="append"`. The kept update has the definitions in a field of ours, which
  no text can imitate. A request has the provider's own tool change in place of that field.

    kept:  [user "Hi", update + {a, b}], reply, [user "Go on", update + {b, c}]
    sent:  [update, user "Hi", add a and b], reply, [update, user "Go on", remove a and add c]

The caller's own tool changes stay as they are. Since ours are made anew for each request, they go
with their update in a compaction or a rollback.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypedDict

from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks, remove_blocks
from turncontext.fragments.markers import EXTRA_MARKERS
from turncontext.fragments.tool_blocks import (
    add_versions,
    drop_from_removals,
    is_tools_withdrawal,
    may_speak_of_tools,
    read_version,
)
from turncontext.wire.format import Format
from turncontext.wire.items import copy_record
from turncontext.wire.message import Exchange, Message
from turncontext.wire.shape import Shape, is_update
from turncontext.wire.words import edit_texts

# The field of a kept update that has an `Appended` for each of its sections. It is stored.
_FIELD = "turncontext_tools"


class Appended(TypedDict):
    """All the definitions of a section, by name, and the names that have just left the context."""

    definitions: dict[str, Item]
    removed: list[str]


class Told(NamedTuple):
    """What a history says of its tools.

    Attributes:
        listed: The version of each section whose tools belong in the tool list.
        appended: The version of each section whose tools the messages define.
        rewritten_at: The position of the first reply that was made behind the present tool list.
    """

    listed: Mapping[str, int]
    appended: Mapping[str, int]
    rewritten_at: int


NOTHING_TOLD = Told({}, {}, 0)


def attach_definitions(format: Format, update: Item, by_section: Mapping[str, Appended]) -> Item:
    """Return an update as it is kept: with the part of `by_section` that it speaks of."""
    sections = (section for section, _ in _scan(format.read(update)))
    own = {section: by_section[section] for section in sections if section in by_section}
    return update | {_FIELD: own} if own else update


def is_appended(message: Message, section: str) -> bool:
    """Return whether a kept update has the definitions of that section."""
    return section in _get_appended(message)


def read_told(history: Sequence[Message]) -> Told:
    """Return what `history` says of its tools. That is `NOTHING_TOLD` if it names none."""
    if not _speaks_of_tools(history):
        return NOTHING_TOLD
    listed: dict[str, int] = {}
    appended: dict[str, int] = {}
    rewritten_at = 0
    version = 0
    version_at_last_reply = 0
    for position, message in enumerate(history):
        if message.speaker == "model":
            if version != version_at_last_reply:
                rewritten_at = position
            version_at_last_reply = version
            continue
        for section, block in _scan(message):
            was_stated = section in listed or section in appended
            listed.pop(section, None)
            appended.pop(section, None)
            stated = read_version(block)
            has_definitions = is_appended(message, section)
            if stated is not None:
                (appended if has_definitions else listed)[section] = stated
            elif is_tools_withdrawal(section, block) and not was_stated and not has_definitions:
                rewritten_at = position  # A compaction took the statement, and the tools go here.
            version = add_versions(listed.values())
    if version != version_at_last_reply:
        rewritten_at = len(history)
    return Told(listed, appended, rewritten_at)


def unbind_replies(history: Sequence[Message], end: int) -> Sequence[Message]:
    """Return `history` with the replies before the position `end` marked as unbound."""
    if end == 0:
        return history
    earlier = [
        replace(message, is_unbound=True) if message.speaker == "model" else message
        for message in history[:end]
    ]
    return [*earlier, *history[end:]]


def add_tool_changes(shape: Shape, exchanges: Iterable[Exchange]) -> None:
    """Take our field off each update, and add the provider's tool changes if `shape` appends.

    It changes `exchanges` in place. A change follows its group of updates, or ends its run where
    the run is merged or a system turn has to be last.
    """
    format = shape.format
    ends_its_run = format.system_turn_is_last or shape.placement == "inline"
    offer = _Offer(format)
    for exchange in exchanges:
        if shape.tools != "append":
            exchange.inputs = [_detach(format, message) for message in exchange.inputs]
            continue
        for reply in exchange.replies:
            if reply.compacts:
                offer.restart(reply)
        inputs = []
        for message in exchange.inputs:
            if offer.has_news and not ends_its_run and not is_update(format, message):
                inputs += offer.settle()
            offer.read(message)
            inputs.append(_detach(format, message))
        exchange.inputs = inputs + offer.settle()


def drop_tool_statements(format: Format, message: Message) -> Message | None:
    """Return a message without what it says of `Tools`, or None if it says nothing else.

    It is for a request that offers no tools, such as a summariser's.
    """
    if message.by_user or message.speaker == "model" or not _speaks_of_tools([message]):
        return message
    rest = edit_texts(format, _detach(format, message), _remove_tool_blocks)
    return None if rest is None else format.reread(message, rest)


def unsay_removals(format: Format, message: Message, names: Collection[str]) -> Message:
    """Return a message that does not tell the model that any of those tools was removed."""
    if message.by_user or not _speaks_of_tools([message]):
        return message
    return format.reread(message, edit_texts(format, message, partial(drop_from_removals, names)))


def list_appended_names(history: Iterable[Message]) -> set[str]:
    """Return the name of each tool that an update in `history` defines or removes."""
    names: set[str] = set()
    for message in history:
        for appended in _get_appended(message).values():
            names.update(appended["definitions"], appended["removed"])
    return names


class _Offer:
    """Follows a history, and writes the tool changes that make the provider's offer true."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._sections: dict[str, Mapping[str, Item]] = {}
        self._defined: dict[str, Item] = {}  # by the request so far, whoever wrote the change
        self._leaving: set[str] = set()
        self.has_news = False

    def restart(self, compaction: Message) -> None:
        """Forget the definitions before a provider's compaction item, but for those it repeats."""
        self._defined = {}
        self._read_native(compaction)

    def read(self, message: Message) -> None:
        if message.speaker in ("system", "developer"):
            self._read_native(message)
        for section, _ in _scan(message):
            appended = _get_appended(message).get(section)
            if appended is None and section not in self._sections:
                continue
            self.has_news = True
            self._leaving.update(self._sections.pop(section, ()))
            if appended is not None:
                self._sections[section] = appended["definitions"]
                self._leaving.update(appended["removed"])

    def settle(self) -> list[Message]:
        """Return the tool change for all that was read since the last one, if it needs one."""
        if not self.has_news:
            return []
        wanted: dict[str, Item] = {}
        for definitions in self._sections.values():
            wanted.update(definitions)
        added = [wanted[name] for name in sorted(wanted) if self._defined.get(name) != wanted[name]]
        removed = sorted(self._leaving.intersection(self._defined).difference(wanted))
        self._leaving = set()
        self.has_news = False
        raw = self._format.build_tool_change(copy_record(added), removed)
        if raw is None:
            return []
        change = self._format.read(raw)
        self._read_native(change)
        return [change]

    def _read_native(self, message: Message) -> None:
        for name, definition in self._format.read_tool_changes(message.raw):
            if definition is None:
                self._defined.pop(name, None)
            else:
                self._defined[name] = definition


def _speaks_of_tools(history: Iterable[Message]) -> bool:
    for message in history:
        for text in message.texts:
            if "<" in text and may_speak_of_tools(text):
                return True
    return False


def _scan(message: Message) -> list[tuple[str, str]]:
    """Return the id and the text of each extra section's block, unless the user typed it."""
    found = []
    for text in message.texts:
        if EXTRA_MARKERS.start in text and not message.by_user:
            blocks = find_section_blocks(text)
            found += [(str(block.section), block.text) for block in blocks if block.role is None]
    return found


def _remove_tool_blocks(text: str) -> str:
    blocks = [
        block
        for block in find_section_blocks(text)
        if read_version(block.text) is not None
        or is_tools_withdrawal(str(block.section), block.text)
    ]
    return remove_blocks(text, blocks) if blocks else text


def _get_appended(message: Message) -> Mapping[str, Appended]:
    raw = message.raw
    return (raw.get(_FIELD) or {}) if isinstance(raw, dict) else {}


def _detach(format: Format, message: Message) -> Message:
    if not _get_appended(message):
        return message
    fields = dict(message.raw)
    del fields[_FIELD]
    return format.reread(message, fields)
