"""`TurnContextItem`: the immutable record of what the model has been told."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace
from pyrsistent import PMap, freeze, pmap, thaw

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Item, Role
from turncontext.fragments.blocks import find_section_blocks
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.markers import EXTRA_ID
from turncontext.rules.beliefs import Belief, apply_block, doubt_all, fold_belief, is_current
from turncontext.rules.reading import read_beliefs
from turncontext.rules.statements import Statement, freeze_value
from turncontext.rules.updates import find_updates, render_updates
from turncontext.wire.formats import find_formats, read_any
from turncontext.wire.items import require_items
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape

_JSON_VERSION = 1
_EMPTY: PMap[str, Any] = pmap()


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    sections: dict[str, Belief]
    implied: dict[str, Any] = {}


class TurnContextItem:
    """The baseline that settings are compared with. `TurnContextItem()` has been told nothing."""

    __slots__ = ("_implied", "_sections")

    def __init__(self) -> None:
        self._sections: PMap[str, Belief] = _EMPTY
        # Values that went without saying, so that `diff` can name what they changed from.
        self._implied: Mapping[str, Any] = _EMPTY

    @property
    def sections(self) -> PMap[str, Belief]:
        """The last thing said of each section, by id. Amendments are folded into its `text`."""
        # The value of a section that can be amended is frozen only when someone looks.
        sections = self._sections
        for section, last in self._sections.items():
            if isinstance(last.value, dict | list):
                sections = sections.set(section, replace(last, value=freeze_value(last.value)))
        return sections

    def advance(self, context: TurnContext) -> "TurnContextItem":
        """What has been told once `build_settings_update_items(self, context)` is sent."""
        told, wanted = get_beliefs(self), render_context(context)
        for update in find_updates(told, wanted):
            heard = Belief("stated", update.role, update.text(context.wording))
            told[update.section] = apply_block(told.get(update.section), update.section, heard)
        return build_baseline(told, wanted)

    def observe(
        self, items: Iterable[object], *, dialect: "_Dialect | None" = None
    ) -> "TurnContextItem":
        """What has been told once `items` follow: look-alikes and compaction items count."""
        before = get_beliefs(self)
        # A compaction forgets withdrawals, but `cleared` needs them if it is later rolled back.
        told = before | after_items(before, items, dialect)
        if told == before:
            return self
        return _make(pmap({section: fold_belief(told[section]) for section in told}), self._implied)

    def cleared(self) -> "TurnContextItem":
        """The baseline after you compact, trim or roll back: everything told becomes unknown."""
        return _make(pmap(doubt_all(self._sections)), {})

    @classmethod
    def from_history(
        cls, items: Iterable[object], *, dialect: "_Dialect | None" = None
    ) -> "TurnContextItem":
        """Read the baseline from the messages themselves. It recovers text, not values."""
        return cls().observe(items, dialect=dialect)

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


def build_baseline(told: Mapping[str, Belief], wanted: Mapping[str, Statement]) -> TurnContextItem:
    """A baseline of `told`, with the value of each section whose text is current."""
    sections = {section: fold_belief(last) for section, last in told.items()}
    implied = {}
    for section, statement in wanted.items():
        last = sections.get(section)
        if last is None and statement.implied:
            implied[section] = statement.value
        elif last is not None and is_current(last, statement):
            sections[section] = Belief(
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


def get_beliefs(baseline: TurnContextItem) -> dict[str, Belief]:
    return dict(baseline._sections.items())


def get_last_value(baseline: TurnContextItem, section: str) -> Any:
    """The value that the model believes a section has, or None if that is not known."""
    last = baseline._sections.get(section)
    return baseline._implied.get(section) if last is None else last.value


def _make(sections: PMap[str, Belief], implied: Mapping[str, Any]) -> TurnContextItem:
    baseline = TurnContextItem()
    baseline._sections, baseline._implied = sections, implied
    return baseline


def build_initial_context(context: TurnContext) -> list[Item]:
    """The full bundle for a conversation that has been told nothing."""
    return build_settings_update_items(None, context)


def build_settings_update_items(
    baseline: TurnContextItem | None, context: TurnContext
) -> list[Item]:
    """The messages that make the model's picture equal `context`. Usually there are none.

    Append them after any tool outputs, then use `baseline.advance(context)` next time.
    """
    told = get_beliefs(require_baseline(baseline))
    return render_updates(find_updates(told, render_context(context)), context.wording)


def after_items(
    told: Mapping[str, Belief], items: Iterable[object], dialect: "_Dialect | None"
) -> dict[str, Belief]:
    """As `read_beliefs`, for a bare list. With no dialect, each message shows its own format."""
    items = require_items(items)
    if dialect is None:
        messages = (m for m in map(read_any, items) if m.texts or m.compacts)
        stating = [m for m in messages if m.compacts or any(map(find_section_blocks, m.texts))]
        as_user_text = not told and all(map(_is_foreign_user_text, stating))
        return read_beliefs(told, stating, Shape(role="user" if as_user_text else "developer"))
    if not hasattr(dialect, "_shape"):
        raise invalid("dialect", dialect, "a dialect, such as AnthropicMessages()")
    return read_beliefs(told, dialect._shape.read(items), dialect._shape)


def _is_foreign_user_text(message: Message) -> bool:
    """Other formats send sections as user text by default. Responses never does."""
    return message.compacts or (
        message.speaker == "user" and RESPONSES not in find_formats(message.raw)
    )


class _Dialect(Protocol):
    @property
    def _shape(self) -> Shape: ...


def settle_roles(baseline: TurnContextItem, roles: Mapping[str, Role]) -> TurnContextItem:
    told = {
        section: replace(last, role=roles.get(section, last.role), in_either_role=False)
        for section, last in baseline._sections.items()
        if last.in_either_role
    }
    return _make(baseline._sections.update(told), baseline._implied)
