"""Finds what a request says of each section, in our markers or in a harness's own words.

A reader is given a request and returns its *mentions*, in order. The last mention of a section is
what the model believes of it. The rules:

- A block counts only in a role that can state it. A developer section in the user's text is a
  look-alike, and user text never displaces a developer statement (P6).
- Inline, every block counts, since the markers of a look-alike arrive escaped.
- A block that is quoted within a sentence is *unsure*: the model may go by it or the one before.
- An amendment is folded into the statement before it.
- A body's system prompt comes before the messages, and every block in it counts.
- A provider's compaction hides every earlier message's statement. A withdrawal still holds.

For example, a request that states permissions at item 0 and has a compaction at item 3 has two
mentions of permissions. The second has no meaning, so the section has to be stated again.

The kit shares the library's scanner, but not its verdicts in `rules/reading.py`. The library asks
whether it is safe to stay silent, and the kit whether a harness can be blamed.
"""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Role
from turncontext.fragments.blocks import Block, find_section_blocks, remove_blocks, stands_apart
from turncontext.fragments.wording import BUILT_IN_WORDING
from turncontext.rules.amendments import fold, is_amendment
from turncontext.rules.reading import scan_blocks
from turncontext.rules.statements import Statement, is_withdrawal, render_move, render_notice
from turncontext.testing.requests import SentRequest
from turncontext.wire.message import Message
from turncontext.wire.shape import is_update

# Whether a text states this value of a section. A value of None asks whether it withdraws it.
States = Callable[[str, str, Any], bool]

# The index of a mention that is in a body's system prompt, and so in no message.
IN_SYSTEM_PROMPT = -1

_WITHDRAWAL = "withdrawal"


class Mention(Struct, frozen=True):
    """One text about one section, or the place where a compaction hid the section.

    Attributes:
        index: The position of its message in the request, or `IN_SYSTEM_PROMPT`.
        role: The section's role, or None where the request does not show it.
        text: The block or the harness's own text. It is empty for a compaction.
        meanings: The statements that it can stand for, each without its "supersedes" line, or the
            word "withdrawal". Empty if it is cut short, amends nothing or is hidden.
        value: The setting behind it as plain data, where that is known.
        believed: The whole statement that the model has after it. For an amendment, the fold.
        follows_doubt: Something that only looks like a statement came since the last real one.
        is_unsure: The model may not take it for a statement, and go by `previous`.
    """

    section: str
    index: int
    role: Role | None
    text: str
    meanings: frozenset[str]
    value: Any = None
    believed: str | None = None
    follows_doubt: bool = False
    is_unsure: bool = False
    previous: "Mention | None" = None

    @property
    def withdraws(self) -> bool:
        """Whether it says that the section does not apply."""
        return _WITHDRAWAL in self.meanings

    @property
    def is_compaction(self) -> bool:
        """Whether it only marks where a compaction hid the section."""
        return not self.text

    @property
    def place(self) -> str:
        """What a failure calls its message, such as "item 3"."""
        if self.index == IN_SYSTEM_PROMPT:
            return "the system prompt"
        return f"item {self.index}"

    def says(self, wanted: Statement | None) -> bool:
        """Whether its words are those of `wanted` or, for None, a withdrawal, in whatever role."""
        if wanted is None:
            return self.withdraws
        return wanted.text in self.meanings or wanted.is_told_by(self.believed)

    def repeats(self, earlier: "Mention") -> bool:
        """Whether it surely tells the model nothing that `earlier` did not."""
        if self.is_compaction or earlier.is_compaction or self.follows_doubt:
            return False
        roles_are_known = self.role is not None and earlier.role is not None
        if roles_are_known and self.role != earlier.role:
            return False
        if not self.meanings or self.meanings != earlier.meanings:
            return False
        # Where a text could mean several values, only the same text is surely the same value.
        return len(self.meanings) == 1 or self.text == earlier.text


class Reading:
    """What one request says of its sections. A reader fills it in, message by message.

    Attributes:
        mentions: Those that count.
        misplaced: Blocks in a role that cannot state them.
        latest: The last of `mentions` for each section.
        in_doubt: The sections that were imitated since their latest mention.
    """

    def __init__(self) -> None:
        self.mentions: list[Mention] = []
        self.misplaced: list[Mention] = []
        self.latest: dict[str, Mention] = {}
        self.in_doubt: set[str] = set()

    def add(self, mention: Mention) -> None:
        """Add a mention that counts."""
        mention = replace(mention, follows_doubt=mention.section in self.in_doubt)
        self.mentions.append(mention)
        self.latest[mention.section] = mention
        self.in_doubt.discard(mention.section)

    def add_unsure(self, mention: Mention) -> None:
        """Add a mention that the model may or may not go by."""
        self.add(replace(mention, is_unsure=True, previous=self.latest.get(mention.section)))
        self.in_doubt.add(mention.section)

    def add_misplaced(self, mention: Mention) -> None:
        """Add a block that does not count."""
        self.misplaced.append(mention)
        self.in_doubt.add(mention.section)

    def add_compaction(self, index: int) -> None:
        """Hide all that was stated so far. A withdrawal keeps its meaning."""
        for section, last in self.latest.items():
            if last.index == IN_SYSTEM_PROMPT:
                continue
            hidden = Mention(section, index, last.role, "", last.meanings & {_WITHDRAWAL})
            self.mentions.append(hidden)
            self.latest[section] = hidden


class Reader(ABC):
    """Finds the mentions in a request."""

    def read(self, request: SentRequest) -> Reading:
        """Return what the request says of each section."""
        reading = Reading()
        if texts := request.list_system_texts():
            # The index -1 finds the only message here, and inline every block counts.
            shape = replace(request.shape, placement="inline")
            prompt = SentRequest([Message({}, "system", texts)], shape, request.has_dialect)
            self._read_message(prompt, IN_SYSTEM_PROMPT, reading)
        for index, message in enumerate(request.messages):
            if message.compacts:
                reading.add_compaction(index)
            if request.is_inline:
                reading.in_doubt.update(_find_escaped_sections(message))
            self._read_message(request, index, reading)
        return reading

    @abstractmethod
    def _read_message(self, request: SentRequest, index: int, reading: Reading) -> None:
        """Add the mentions of one message to `reading`."""


class MarkerReader(Reader):
    """Reads turncontext's markers. It can name the values of the settings in `contexts`."""

    def __init__(self, contexts: Iterable[TurnContext] = ()) -> None:
        self._statements_by_text: dict[str, Statement] = {}
        self._wordings = {BUILT_IN_WORDING}
        for context in contexts:
            self._wordings.add(context.wording)
            for statement in render_context(context).values():
                self._statements_by_text.setdefault(statement.text, statement)
                self._statements_by_text.setdefault(statement.replacing, statement)

    def _read_message(self, request: SentRequest, index: int, reading: Reading) -> None:
        message = request.messages[index]
        if request.is_inline:  # a tool's output can hold updates too
            message = replace(message, texts=tuple(request.list_stating_texts(message)))
        for sighting in scan_blocks([message]):
            block = sighting.block
            if block is None:
                continue  # a compaction, which `read` has added
            last = reading.latest.get(str(block.section))
            role = _find_role(request, message.speaker, block)
            if request.has_one_system_turn and _outranks(last, role):
                # A section's move to the user's role takes effect before the turn that it follows.
                move = self._find_move(request, index, str(block.section))
                if move is not None:
                    last = self._interpret(move, index, "developer", last)
                    reading.latest[last.section] = last
            has_moved = last is not None and last.role == "user" and role == "developer"
            if request.has_one_system_turn and has_moved and self._is_move(block):
                continue
            mention = self._interpret(block, index, role, last)
            if request.is_inline:
                reading.add(mention)
            elif request.shape.can_state(message.speaker, block) and not _outranks(last, role):
                if stands_apart(sighting.text, block.start):
                    reading.add(mention)
                else:
                    reading.add_unsure(mention)
            elif _stands_in_for_a_system_turn(request, index):
                reading.add_unsure(mention)
            else:
                reading.add_misplaced(mention)

    def _find_move(self, request: SentRequest, index: int, section: str) -> Block | None:
        """Return the block that moves `section` in the system turn after message `index`."""
        run = takewhile(lambda message: message.speaker != "model", request.messages[index:])
        for _, message, _, block in scan_blocks(run):
            if message.speaker == "system" and block and block.section == section:
                return block if self._is_move(block) else None
        return None

    def _is_move(self, block: Block) -> bool:
        section = str(block.section)
        return any(block.text == render_move(section, wording) for wording in self._wordings)

    def _interpret(
        self, block: Block, index: int, role: Role | None, last: Mention | None
    ) -> Mention:
        """Return what a block means after the `last` mention of its section."""
        section = str(block.section)
        if block.whole and is_withdrawal(section, block.text):
            return Mention(section, index, role, block.text, frozenset([_WITHDRAWAL]))
        believed = _find_whole_statement(block, last)
        if believed is None:
            return Mention(section, index, role, block.text, frozenset())
        known = self._statements_by_text.get(believed)
        if known is not None:
            meaning = known.text
            value = known.value
        else:
            meaning = believed.replace(render_notice(section, BUILT_IN_WORDING), "", 1)
            value = None
        return Mention(section, index, role, block.text, frozenset([meaning]), value, believed)


class _Candidate(NamedTuple):
    """A value that a text may state: as the harness is asked about it, and as plain data."""

    fragment: object
    data: Any


class OwnWordsReader(Reader):
    """Asks the harness's `states` which of the values in `contexts` each text states."""

    def __init__(self, contexts: Iterable[TurnContext], states: States) -> None:
        self._states = states
        # By section, and then by meaning.
        self._candidates: dict[str, dict[str, _Candidate]] = {}
        for context in contexts:
            fragments = dict(context.sections())
            for section, statement in render_context(context).items():
                known = self._candidates.setdefault(section, {_WITHDRAWAL: _Candidate(None, None)})
                known.setdefault(statement.text, _Candidate(fragments[section], statement.value))

    def _read_message(self, request: SentRequest, index: int, reading: Reading) -> None:
        for text in map(str.strip, request.list_stating_texts(request.messages[index])):
            for section, candidates in self._candidates.items():
                meanings = [
                    meaning
                    for meaning, candidate in candidates.items()
                    if self._states(text, section, candidate.fragment)
                ]
                if meanings:
                    value = candidates[meanings[0]].data if len(meanings) == 1 else None
                    reading.add(Mention(section, index, None, text, frozenset(meanings), value))


def choose_reader(contexts: Iterable[TurnContext], states: States | None) -> Reader:
    """Return the reader for a harness's own words if it has `states`, and else for our markers."""
    if states is None:
        return MarkerReader(contexts)
    return OwnWordsReader(contexts, states)


def find_latest(mentions: Iterable[Mention]) -> dict[str, Mention]:
    """Return the last mention of each section."""
    return {mention.section: mention for mention in mentions}


def find_in_force(mentions: Iterable[Mention]) -> frozenset[str]:
    """Return the sections that are mentioned, and whose last mention is no withdrawal."""
    return frozenset(last.section for last in find_latest(mentions).values() if not last.withdraws)


def is_believed(wanted: Statement | None, latest: Mention | None) -> bool:
    """Whether a model can have the `wanted` picture of a section after its `latest` mention.

    `wanted` is None if the section does not apply, and `latest` if it was never mentioned.
    """
    while not _conveys(latest, wanted):
        if latest is None or not latest.is_unsure:
            return False
        latest = latest.previous
    return True


def _conveys(mention: Mention | None, wanted: Statement | None) -> bool:
    goes_without_saying = wanted is None or wanted.implied
    if mention is None:
        return goes_without_saying
    if mention.withdraws and goes_without_saying:
        return True
    if wanted is None or mention.role not in (None, wanted.role):
        return False
    return mention.says(wanted)


def _find_whole_statement(block: Block, last: Mention | None) -> str | None:
    """Return the statement that the model has after a block, or None if it has no whole one."""
    if not block.whole:
        return None
    if not is_amendment(block.text):
        return block.text
    if last is None or not last.believed:
        return None
    return fold(last.believed, [block.text])


def _find_escaped_sections(message: Message) -> Iterator[str]:
    """Yield the sections whose markers are in the text in escaped form, as a look-alike's are.

    A harness cannot always tell that the user wrote them, so it may restate those sections.
    """
    for text in message.texts:
        if "&" in text:
            words = html.unescape(remove_blocks(text, find_section_blocks(text)))
            for block in find_section_blocks(words):
                yield str(block.section)


def _find_role(request: SentRequest, speaker: str, block: Block) -> Role | None:
    """An extra section has one marker for both roles, so only its message can show which it has."""
    if block.role is not None or request.is_inline:
        return block.role
    if speaker != "user":
        return "developer"
    if request.shape.role == "user":
        return None  # both roles travel as user text
    return "user"


def _outranks(last: Mention | None, role: Role | None) -> bool:
    """Whether `last` is a developer statement, which a block in the user's role cannot displace."""
    if last is None or last.withdraws:
        return False
    return last.role == "developer" and role == "user"


def _stands_in_for_a_system_turn(request: SentRequest, index: int) -> bool:
    """Whether a user message carries developer sections because no system turn may stand there.

    The one system turn must come between a user's turn and the reply. So there is no place for it
    between two replies, or ahead of another system turn.
    """
    messages = request.messages
    if not request.has_one_system_turn or messages[index].speaker != "user":
        return False
    if not is_update(request.shape.format, messages[index]):
        return False
    # Either end of the request counts as a reply.
    before = messages[index - 1].speaker if index > 0 else "model"
    after = messages[index + 1].speaker if index + 1 < len(messages) else "model"
    return after == "system" or before == after == "model"
