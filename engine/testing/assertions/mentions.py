"""Finds what a request says of each section, in our markers or in a harness's own words."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.fragments.blocks import section_blocks
from turncontext.fragments.checks import invalid
from turncontext.fragments.recognition import section_of
from turncontext.fragments.wording import BUILT_IN_WORDING
from turncontext.statements import Statement, is_withdrawal, notice_for, statements_of
from turncontext.wire.chat import CHAT
from turncontext.wire.formats import formats_of
from turncontext.wire.items import as_dict, require_items
from turncontext.wire.responses import COMPACTION_TYPES, RESPONSES, parts_of, texts_of

# Whether a text states this value of a section. A value of None asks whether it withdraws it.
States = Callable[[str, str, Any], bool]

WITHDRAWAL = "withdrawal"
# Where a provider has no developer role, a system message stands for it.
_ROLES = {"system": "developer", "developer": "developer", "user": "user"}


class Mention(NamedTuple):
    """One text about one section.

    meanings: the statements that it can stand for, in their first form, or `WITHDRAWAL`.
        Empty if it is cut short, or if it marks where a compaction hid the section.
    value: the setting behind it as plain data, where known.
    """

    section: str
    at: int
    role: str
    text: str
    meanings: frozenset[str]
    value: Any = None
    follows_doubt: bool = False  # a block of this section came before it in the wrong role

    @property
    def withdraws(self) -> bool:
        return WITHDRAWAL in self.meanings

    @property
    def is_compaction(self) -> bool:
        return not self.text

    def repeats(self, earlier: "Mention") -> bool:
        if self.is_compaction or earlier.is_compaction or self.follows_doubt:
            return False
        # Where a text could mean several values, only the same text is surely the same value.
        is_certain = len(self.meanings) == 1 or self.text == earlier.text
        return bool(self.meanings) and self.meanings == earlier.meanings and is_certain


def items_of(request: Iterable[object]) -> list[Item]:
    return [as_dict(item) for item in require_items(request)]


def readable_items(request: Iterable[object]) -> list[Item]:
    """Refuses the shapes in which nothing would be found, so that they do not pass unread."""
    items = items_of(request)
    for index, item in enumerate(items):
        if {RESPONSES, CHAT}.isdisjoint(formats_of(item)):
            expected = "an item of OpenAI Responses or Chat Completions; convert the request first"
            raise invalid(f"request[{index}]", item, expected)
    return items


def texts_in(item: Item) -> tuple[str, ...]:
    return texts_of(parts_of(item))


def latest(mentions: Iterable[Mention]) -> dict[str, Mention]:
    return {mention.section: mention for mention in mentions}


def _hidden(last: Mention, index: int) -> Mention:
    """After a compaction item a withdrawal still holds, and a statement is in doubt."""
    return Mention(last.section, index, last.role, "", last.meanings & {WITHDRAWAL})


class MarkerReader:
    """Reads turncontext's markers. `contexts` are the settings whose values it can name."""

    def __init__(self, contexts: Iterable[TurnContext] = ()) -> None:
        self._known: dict[str, Statement] = {}
        for context in contexts:
            for statement in statements_of(context).values():
                self._known.setdefault(statement.text, statement)
                self._known.setdefault(statement.replacing, statement)

    def mentions(self, request: list[Item]) -> list[Mention]:
        found: list[Mention] = []
        told: dict[str, Mention] = {}
        doubted: set[str | None] = set()
        for index, item in enumerate(request):
            role = _ROLES.get(str(item.get("role")), "")
            if item.get("type") in COMPACTION_TYPES:
                told = {section: _hidden(last, index) for section, last in told.items()}
                found += told.values()
            for text in texts_in(item) if role else ():
                blocks = {block.section for block in section_blocks(text)}
                for mention in self._read(index, role, text.strip()):
                    if not self._is_outranked(mention, told.get(mention.section)):
                        found.append(mention._replace(follows_doubt=mention.section in doubted))
                        told[mention.section] = found[-1]
                        doubted.discard(mention.section)
                        blocks.discard(mention.section)
                doubted |= blocks
        return found

    def is_true(self, told: Mention | None, wanted: Statement | None) -> bool:
        """Whether a model that was last `told` this has the right picture."""
        needs_no_saying = wanted is None or wanted.implied
        if told is None or (told.withdraws and needs_no_saying):
            return needs_no_saying
        return wanted is not None and wanted.text in told.meanings and self._in_role(told, wanted)

    def _in_role(self, told: Mention, wanted: Statement) -> bool:
        return told.role == wanted.role

    def _is_outranked(self, mention: Mention, last: Mention | None) -> bool:
        """User text cannot displace a developer statement (P6)."""
        return (
            last is not None
            and not last.withdraws
            and (last.role, mention.role) == ("developer", "user")
        )

    def _read(self, index: int, role: str, text: str) -> Iterator[Mention]:
        found = section_of(role, text)
        if found is None:
            return
        known = self._known.get(text)
        if not found.whole:
            meanings = []
        elif is_withdrawal(found.section, text):
            meanings = [WITHDRAWAL]
        else:
            notice = notice_for(found.section, BUILT_IN_WORDING)
            meanings = [known.text if known else text.replace(notice, "", 1)]
        yield Mention(found.section, index, role, text, frozenset(meanings), known and known.value)


class OwnWordsReader(MarkerReader):
    """Asks the harness which of the values in `contexts` a text states."""

    def __init__(self, contexts: Iterable[TurnContext], states: States) -> None:
        super().__init__()
        self._states = states
        self._values: dict[str, dict[str, tuple[object, Any]]] = {}
        for context in contexts:
            fragments = dict(context.sections())
            for section, statement in statements_of(context).items():
                values = self._values.setdefault(section, {WITHDRAWAL: (None, None)})
                values.setdefault(statement.text, (fragments[section], statement.value))

    def _in_role(self, told: Mention, wanted: Statement) -> bool:
        return True

    def _is_outranked(self, mention: Mention, last: Mention | None) -> bool:
        return False

    def _read(self, index: int, role: str, text: str) -> Iterator[Mention]:
        for section, values in self._values.items():
            stated = {
                meaning: value
                for meaning, (fragment, value) in values.items()
                if self._states(text, section, fragment)
            }
            if stated:
                value = next(iter(stated.values())) if len(stated) == 1 else None
                yield Mention(section, index, role, text, frozenset(stated), value)


def reader_for(contexts: Iterable[TurnContext], states: States | None) -> MarkerReader:
    return MarkerReader(contexts) if states is None else OwnWordsReader(contexts, states)
