"""`TurnContextItem`: the immutable record of what the model has been told."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from pyrsistent import PMap, freeze, pmap, thaw

from turncontext.context import TurnContext
from turncontext.fragments.base import Role
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.extras import EXTRA_ID
from turncontext.reading import after_items
from turncontext.settings_diff import (
    Told,
    after_block,
    folded,
    in_doubt,
    is_current,
    updates_needed,
)
from turncontext.statements import Statement, frozen_value, statements_of

if TYPE_CHECKING:
    from turncontext.dialect import Dialect

_JSON_VERSION = 1
_EMPTY: PMap[str, Any] = pmap()


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    sections: dict[str, Told]
    implied: dict[str, Any] = {}


class TurnContextItem:
    """The baseline that settings are compared with. `TurnContextItem()` has been told nothing."""

    __slots__ = ("_implied", "_sections")

    def __init__(self) -> None:
        self._sections: PMap[str, Told] = _EMPTY
        # Values that went without saying, so that `diff` can name what they changed from.
        self._implied: Mapping[str, Any] = _EMPTY

    @property
    def sections(self) -> PMap[str, Told]:
        """The last thing said of each section, by id. Amendments are folded into its `text`."""
        # The value of a section that can be amended is frozen only when someone looks.
        sections = self._sections
        for section, last in self._sections.items():
            if isinstance(last.value, dict | list):
                sections = sections.set(section, replace(last, value=frozen_value(last.value)))
        return sections

    def advance(self, context: TurnContext) -> "TurnContextItem":
        """What has been told once `build_settings_update_items(self, context)` is sent."""
        told, wanted = told_by(self), statements_of(context)
        for update in updates_needed(told, wanted):
            heard = Told("stated", update.role, update.text(context.wording))
            told[update.section] = after_block(told.get(update.section), update.section, heard)
        return baseline_of(told, wanted)

    def observe(
        self, items: Iterable[object], *, dialect: "Dialect | None" = None
    ) -> "TurnContextItem":
        """What has been told once `items` follow: look-alikes and compaction items count."""
        before = told_by(self)
        # A compaction forgets withdrawals, but `cleared` needs them if it is later rolled back.
        told = before | after_items(before, items, dialect)
        if told == before:
            return self
        return _make(pmap({section: folded(told[section]) for section in told}), self._implied)

    def cleared(self) -> "TurnContextItem":
        """The baseline after you compact, trim or roll back: everything told becomes unknown."""
        return _make(pmap(in_doubt(self._sections)), {})

    @classmethod
    def from_history(
        cls, items: Iterable[object], *, dialect: "Dialect | None" = None
    ) -> "TurnContextItem":
        """Read the baseline from the messages themselves. It recovers text, not values."""
        return cls().observe(items, dialect=dialect)

    def _with_roles(self, roles: Mapping[str, Role]) -> "TurnContextItem":
        """Settle the role of each extra section that travelled as user text."""
        told = {
            section: replace(last, role=roles.get(section, last.role), in_either_role=False)
            for section, last in self._sections.items()
            if last.in_either_role
        }
        return _make(self._sections.update(told), self._implied)

    def to_json(self) -> str:
        stored = _Stored(_JSON_VERSION, dict(self._sections), dict(self._implied))
        return msgspec.json.encode(stored, enc_hook=thaw, order="deterministic").decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "TurnContextItem":
        try:
            version = msgspec.json.decode(text, type=_Versioned).version
            if version != _JSON_VERSION:
                raise invalid("baseline version", version, f"{_JSON_VERSION}; upgrade turncontext")
            stored = msgspec.json.decode(text, type=_Stored)
        except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError) as error:
            raise InvalidValue(f"not a baseline from TurnContextItem.to_json: {error}") from None
        told = {}
        for section, last in stored.sections.items():
            kind = SECTIONS.get(section)
            if not EXTRA_ID.fullmatch(section) or (kind and kind.role != last.role):
                raise invalid("baseline section", section, "a section's id, in that section's role")
            told[section] = replace(last, value=freeze(last.value))
        return _make(pmap(told), freeze(stored.implied))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TurnContextItem):
            return NotImplemented
        return (self.sections, self._implied) == (other.sections, other._implied)

    def __hash__(self) -> int:
        return hash(self.sections)

    def __repr__(self) -> str:
        sections = ", ".join(
            f"{key}: {self._sections[key].status}" for key in sorted(self._sections)
        )
        return f"<TurnContextItem {sections or 'nothing told'}>"


def baseline_of(told: Mapping[str, Told], wanted: Mapping[str, Statement]) -> TurnContextItem:
    """A baseline of `told`, with the value of each section whose text is current."""
    sections = {section: folded(last) for section, last in told.items()}
    implied = {}
    for section, statement in wanted.items():
        last = sections.get(section)
        if last is None and statement.implied:
            implied[section] = statement.value
        elif last is not None and is_current(last, statement):
            sections[section] = Told(
                "stated", statement.role, last.text, statement.value, amended=last.amended
            )
    return _make(pmap(sections), implied)


def require_baseline(baseline: object) -> TurnContextItem:
    if baseline is None:
        return TurnContextItem()
    if not isinstance(baseline, TurnContextItem):
        expected = "a TurnContextItem or None; for messages, use TurnContextItem.from_history"
        raise invalid("baseline", baseline, expected)
    return baseline


def told_by(baseline: TurnContextItem) -> dict[str, Told]:
    return dict(baseline._sections.items())


def last_value(baseline: TurnContextItem, section: str) -> Any:
    """The value that the model believes a section has, or None if that is not known."""
    last = baseline._sections.get(section)
    return baseline._implied.get(section) if last is None else last.value


def _make(sections: PMap[str, Told], implied: Mapping[str, Any]) -> TurnContextItem:
    baseline = TurnContextItem()
    baseline._sections, baseline._implied = sections, implied
    return baseline
