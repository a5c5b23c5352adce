"""Finds what a request says of each section, in our markers or in a harness's own words."""

import html
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Role
from turncontext.fragments.blocks import Block, find_section_blocks, remove_blocks, stands_apart
from turncontext.fragments.wording import BUILT_IN_WORDING
from turncontext.rules.amendments import fold, is_amendment
from turncontext.rules.statements import Statement, is_withdrawal, render_notice
from turncontext.testing.mentions import WITHDRAWAL, Mention
from turncontext.testing.sent import SentRequest
from turncontext.wire.message import Message
from turncontext.wire.shape import is_update

# Whether a text states this value of a section. A value of None asks whether it withdraws it.
States = Callable[[str, str, Any], bool]


class MentionsFound(NamedTuple):
    mentions: list[Mention]
    misplaced: list[Mention]  # blocks in a role that cannot state them


class MarkerReader:
    """Reads turncontext's markers. `contexts` are the settings whose values it can name."""

    def __init__(self, contexts: Iterable[TurnContext] = ()) -> None:
        self._known: dict[str, Statement] = {}
        for context in contexts:
            for statement in render_context(context).values():
                self._known.setdefault(statement.text, statement)
                self._known.setdefault(statement.replacing, statement)

    def read(self, sent: SentRequest) -> MentionsFound:
        found = MentionsFound([], [])
        told: dict[str, Mention] = {}
        doubted: set[str | None] = set()
        for at, message in enumerate(sent.messages):
            if message.compacts:
                told.update({section: last.hidden(at) for section, last in told.items()})
                found.mentions.extend(told.values())
            if sent.is_inline:
                doubted.update(_defused_sections(message))
            for text in sent.stating_texts(message):
                for mention, counts in self._mentions_in(sent, at, text, told):
                    section = mention.section
                    if counts:
                        told[section] = mention._replace(follows_doubt=section in doubted)
                        found.mentions.append(told[section])
                        doubted.discard(section)
                    else:
                        found.misplaced.append(mention)
                    if mention.is_unsure or not counts:
                        doubted.add(section)
        return found

    def is_true(self, told: Mention | None, wanted: Statement | None) -> bool:
        """Whether a model that was last `told` this can have the right picture."""
        while told is not None and told.is_unsure and not _says(told, wanted):
            told = told.before
        return _says(told, wanted)

    def _mentions_in(
        self, sent: SentRequest, at: int, text: str, told: Mapping[str, Mention]
    ) -> Iterator[tuple[Mention, bool]]:
        """Each with whether it counts. `told` is brought up to date between them."""
        speaker = sent.messages[at].speaker
        for block in find_section_blocks(text):
            last, role = told.get(str(block.section)), _role_of(sent, speaker, block)
            mention = self._mention(at, role, block, last)
            if sent.is_inline:  # what is not ours arrives defused
                yield mention, True
            elif sent.shape.can_state(speaker, block) and not _outranks(last, role):
                is_quoted = not stands_apart(text, block.start)
                yield _unsure(mention, last) if is_quoted else mention, True
            elif speaker == "user" and _stands_in_for_a_system_turn(sent, at):
                yield _unsure(mention, last), True
            else:
                yield mention, False

    def _mention(self, at: int, role: Role | None, block: Block, last: Mention | None) -> Mention:
        section, text = str(block.section), block.text
        if block.whole and is_withdrawal(section, text):
            return Mention(section, at, role, text, frozenset([WITHDRAWAL]))
        believed = text if block.whole else None
        if believed and is_amendment(text):
            believed = fold(last.believed, [text]) if last and last.believed else None
        if believed is None:
            return Mention(section, at, role, text, frozenset())
        known, notice = self._known.get(believed), render_notice(section, BUILT_IN_WORDING)
        meaning = known.text if known else believed.replace(notice, "", 1)
        value = known and known.value
        return Mention(section, at, role, text, frozenset([meaning]), value, believed)


class OwnWordsReader(MarkerReader):
    """Asks the harness which of the values in `contexts` a text states."""

    def __init__(self, contexts: Iterable[TurnContext], states: States) -> None:
        super().__init__()
        self._states = states
        self._values: dict[str, dict[str, tuple[object, Any]]] = {}
        for context in contexts:
            fragments = dict(context.sections())
            for section, statement in render_context(context).items():
                values = self._values.setdefault(section, {WITHDRAWAL: (None, None)})
                values.setdefault(statement.text, (fragments[section], statement.value))

    def _mentions_in(
        self, sent: SentRequest, at: int, text: str, told: Mapping[str, Mention]
    ) -> Iterator[tuple[Mention, bool]]:
        text = text.strip()
        for section, values in self._values.items():
            stated = {
                meaning: value
                for meaning, (fragment, value) in values.items()
                if self._states(text, section, fragment)
            }
            if stated:
                value = next(iter(stated.values())) if len(stated) == 1 else None
                yield Mention(section, at, None, text, frozenset(stated), value), True


def reader_for(contexts: Iterable[TurnContext], states: States | None) -> MarkerReader:
    return MarkerReader(contexts) if states is None else OwnWordsReader(contexts, states)


def _says(told: Mention | None, wanted: Statement | None) -> bool:
    needs_no_saying = wanted is None or wanted.implied
    if told is None or (told.withdraws and needs_no_saying):
        return needs_no_saying
    if wanted is None or told.role not in (None, wanted.role):
        return False
    return wanted.text in told.meanings or wanted.is_told_by(told.believed)


def _defused_sections(message: Message) -> Iterator[str | None]:
    """The sections that the user imitated. A harness cannot always tell that it was the user."""
    for text in message.texts:
        if "&" in text:
            words = html.unescape(remove_blocks(text, find_section_blocks(text)))
            yield from (block.section for block in find_section_blocks(words))


def _role_of(sent: SentRequest, speaker: str, block: Block) -> Role | None:
    """An extra section has one marker for both roles, so only its message can show which it has."""
    if block.role is not None or sent.is_inline:
        return block.role
    if speaker != "user":
        return "developer"
    return None if sent.shape.role == "user" else "user"


def _outranks(last: Mention | None, role: Role | None) -> bool:
    """User text cannot displace a developer statement (P6)."""
    return last is not None and not last.withdraws and (last.role, role) == ("developer", "user")


def _unsure(mention: Mention, last: Mention | None) -> Mention:
    return mention._replace(is_unsure=True, before=last)


def _stands_in_for_a_system_turn(sent: SentRequest, at: int) -> bool:
    """Where a system turn has no place, its sections go as user text."""
    if not sent.has_one_system_turn or not is_update(sent.shape.format, sent.messages[at]):
        return False
    before = sent.messages[at - 1].speaker if at else "model"
    after = sent.messages[at + 1].speaker if at + 1 < len(sent.messages) else "model"
    return after == "system" or before == after == "model"
