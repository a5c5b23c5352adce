"""`TurnContextItem`, the record of what the model has been told, and the updates that it lacks.

This is the way in for a harness that keeps its own history and stores the baseline beside it.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace
from pyrsistent import PMap, freeze, pmap, thaw

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Item, Role
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.markers import EXTRA_ID
from turncontext.rules.beliefs import Belief, apply_block, doubt_all, fold_belief, is_current
from turncontext.rules.offers import refuse_tools
from turncontext.rules.reading import read_beliefs, scan_blocks
from turncontext.rules.statements import Statement, freeze_value
from turncontext.rules.updates import find_missing_items, find_updates
from turncontext.wire.formats import find_formats, read_any
from turncontext.wire.items import require_items
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape

_JSON_VERSION = 1
_EMPTY: PMap[str, Any] = pmap()


class _Dialect(Protocol):
    """What this module needs of a `Dialect`, whose own module imports this one."""

    @property
    def _shape(self) -> Shape: ...


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    sections: dict[str, Belief]
    implied: dict[str, Any] = {}


class TurnContextItem:
    """The baseline that settings are compared with: what the model has been told so far.

    It is an immutable value, and each method returns a new one. `TurnContextItem()` has been told
    nothing.
    """

    __slots__ = ("_implied", "_sections")

    def __init__(self) -> None:
        self._sections: PMap[str, Belief] = _EMPTY
        # The values that went without saying, so that `diff` can name what they changed from.
        self._implied: Mapping[str, Any] = _EMPTY

    @property
    def sections(self) -> PMap[str, Belief]:
        """What the model believes of each section, by id. Amendments are applied to its `text`."""
        # The value of a section that can be amended may be large, and differ on every turn. So it
        # is frozen only here, when someone looks.
        sections = self._sections
        for section, belief in self._sections.items():
            if isinstance(belief.value, dict | list):
                sections = sections.set(section, replace(belief, value=freeze_value(belief.value)))
        return sections

    def advance(self, context: TurnContext) -> "TurnContextItem":
        """Return the baseline after `build_settings_update_items(self, context)` has been sent."""
        beliefs = get_beliefs(self)
        wanted = render_context(context)
        for update in find_updates(beliefs, wanted):
            section = update.section
            heard = Belief("stated", update.role, update.render(context.wording))
            beliefs[section] = apply_block(beliefs.get(section), section, heard)
        return build_baseline(beliefs, wanted)

    def observe(
        self, items: Iterable[object], *, dialect: _Dialect | None = None
    ) -> "TurnContextItem":
        """Return the baseline after the model has read `items` too.

        Use it for messages that did not come from `build_settings_update_items`. A look-alike in
        the user's input, or a provider's compaction item, puts sections in doubt.

        Args:
            items: Messages in any format.
            dialect: Says in which role and place updates travel. By default that is guessed.

        Raises:
            InvalidValue: `items` is not a list of messages, or `dialect` is no dialect.
        """
        before = get_beliefs(self)
        # A compaction forgets withdrawals, but `cleared` needs them if it is later rolled back.
        after = before | _read_items(before, items, dialect)
        if after == before:
            return self
        folded = {section: fold_belief(belief) for section, belief in after.items()}
        return _make(pmap(folded), self._implied)

    def cleared(self) -> "TurnContextItem":
        """Return the baseline to use after you compact, trim or roll back the history.

        Every section becomes unknown, so the next update states or withdraws each in full.
        """
        return _make(pmap(doubt_all(self._sections)), {})

    @classmethod
    def from_history(
        cls, items: Iterable[object], *, dialect: _Dialect | None = None
    ) -> "TurnContextItem":
        """Read a baseline from the messages themselves, as `observe` does.

        It recovers each section's text and not its value, so `diff` names fewer changed fields.
        """
        return cls().observe(items, dialect=dialect)

    def to_json(self) -> str:
        """Return the baseline as JSON that `from_json` reads, in this release and later ones."""
        stored = _Stored(_JSON_VERSION, dict(self._sections), dict(self._implied))
        return msgspec.json.encode(stored, enc_hook=thaw, order="deterministic").decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "TurnContextItem":
        """Read what `to_json` wrote.

        Raises:
            InvalidValue: It is not a baseline, or a newer release wrote it in a newer format.
        """
        try:
            version = msgspec.json.decode(text, type=_Versioned).version
            if version != _JSON_VERSION:
                raise invalid("baseline version", version, f"{_JSON_VERSION}; upgrade turncontext")
            stored = msgspec.json.decode(text, type=_Stored)
        except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError) as error:
            raise InvalidValue(f"not a baseline from TurnContextItem.to_json: {error}") from None
        beliefs = {}
        for section, belief in stored.sections.items():
            has_wrong_role = section in SECTIONS and SECTIONS[section].role != belief.role
            if has_wrong_role or not EXTRA_ID.fullmatch(section):
                raise invalid("baseline section", section, "a section's id, in that section's role")
            beliefs[section] = replace(belief, value=freeze(belief.value))
        return _make(pmap(beliefs), freeze(stored.implied))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TurnContextItem):
            return NotImplemented
        return self.sections == other.sections and self._implied == other._implied

    def __hash__(self) -> int:
        return hash(self.sections)

    def __repr__(self) -> str:
        statuses = [f"{key}: {self._sections[key].status}" for key in sorted(self._sections)]
        return f"<TurnContextItem {', '.join(statuses) or 'nothing told'}>"


def build_settings_update_items(
    baseline: TurnContextItem | None, context: TurnContext
) -> list[Item]:
    """Return the messages that make the model's picture equal `context`. Usually there are none.

    Append them to your history, after any tool results. Then keep `baseline.advance(context)`.

    Args:
        baseline: What the model has been told. None stands for nothing.
        context: The settings that are in force now.

    Returns:
        Items for OpenAI's Responses API. A dialect's `convert` gives them in another format.

    Raises:
        InvalidValue: An argument has the wrong type, or `context` has a `Tools`.
        SectionTooLarge: A section is longer than `context.max_section_bytes`.
        TemplateError: A template of your own failed.
    """
    beliefs = get_beliefs(require_baseline(baseline))
    wanted = render_context(context)
    refuse_tools(wanted, "whose tools these items would lack; use a dialect's `prepare` and `body`")
    return find_missing_items(beliefs, wanted, context.wording)


def build_initial_context(context: TurnContext) -> list[Item]:
    """Return the messages that state all of `context`, for a model that has been told nothing."""
    return build_settings_update_items(None, context)


def build_baseline(
    beliefs: Mapping[str, Belief], wanted: Mapping[str, Statement]
) -> TurnContextItem:
    """Return a baseline of `beliefs`. Each belief that is true gets its value from `wanted`."""
    sections = {section: fold_belief(belief) for section, belief in beliefs.items()}
    implied = {}
    for section, statement in wanted.items():
        belief = sections.get(section)
        if belief is None:
            if statement.implied:
                implied[section] = statement.value
        elif is_current(belief, statement):
            sections[section] = replace(
                belief, role=statement.role, value=statement.value, in_either_role=False
            )
    return _make(pmap(sections), implied)


def settle_roles(baseline: TurnContextItem, roles: Mapping[str, Role]) -> TurnContextItem:
    """Return `baseline` with each guessed role replaced by the one in `roles`, if that has one."""
    settled = {
        section: replace(belief, role=roles.get(section, belief.role), in_either_role=False)
        for section, belief in baseline._sections.items()
        if belief.in_either_role
    }
    return _make(baseline._sections.update(settled), baseline._implied)


def require_baseline(baseline: object) -> TurnContextItem:
    """Return a caller's `baseline` argument as a baseline, or raise `InvalidValue`."""
    if baseline is None:
        return TurnContextItem()
    if not isinstance(baseline, TurnContextItem):
        expected = "a TurnContextItem or None; for messages, use TurnContextItem.from_history"
        raise invalid("baseline", baseline, expected)
    return baseline


def get_beliefs(baseline: TurnContextItem) -> dict[str, Belief]:
    """Return a new dict of the baseline's beliefs. Unlike `sections`, it freezes no values."""
    return dict(baseline._sections.items())


def get_last_value(baseline: TurnContextItem, section: str) -> Any:
    """Return the value that the model believes a section has, or None if that is not known."""
    belief = baseline._sections.get(section)
    if belief is None:
        return baseline._implied.get(section)
    return belief.value


def _make(sections: PMap[str, Belief], implied: Mapping[str, Any]) -> TurnContextItem:
    baseline = TurnContextItem()
    baseline._sections = sections
    baseline._implied = implied
    return baseline


def _read_items(
    earlier: Mapping[str, Belief], items: Iterable[object], dialect: _Dialect | None
) -> dict[str, Belief]:
    items = require_items(items)
    if dialect is not None:
        if not hasattr(dialect, "_shape"):
            raise invalid("dialect", dialect, "a dialect, such as AnthropicMessages()")
        return read_beliefs(earlier, dialect._shape.read(items), dialect._shape)
    messages = list(map(read_any, items))
    positions = (sighting.position for sighting in scan_blocks(messages))
    # Each message comes once, however many blocks it has.
    telling = (messages[position] for position, _ in groupby(positions))
    # With no dialect, a whole history shows by itself whether its sections travel as user text.
    as_user_text = not earlier and all(map(_fits_the_user_role, telling))
    return read_beliefs(earlier, messages, Shape(role="user" if as_user_text else "developer"))


def _fits_the_user_role(message: Message) -> bool:
    """Other formats may send every section as user text by default. Responses never does."""
    if message.compacts:
        return True
    return message.speaker == "user" and RESPONSES not in find_formats(message.raw)
