"""Turns what callers pass into entries: text, parts, messages, whole responses and fragments."""

from typing import Any

from msgspec.structs import replace

from turncontext.fragments.base import Fragment
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.internal import Ending, InternalContext
from turncontext.fragments.wording import Wording
from turncontext.session.entries import entry
from turncontext.session.records import Author, LoggedItem
from turncontext.wire.accepting import accepted
from turncontext.wire.delivery import Delivery
from turncontext.wire.items import is_record, require_items
from turncontext.wire.message import Message
from turncontext.wire.repair import results_apart
from turncontext.wire.words import users_own


def from_fragment(delivery: Delivery, fragment: object, wording: Wording) -> LoggedItem:
    if not isinstance(fragment, Fragment):
        raise invalid("fragment", fragment, "a Fragment, such as InternalContext(source, text)")
    if isinstance(fragment, tuple(SECTIONS.values())):
        raise invalid("fragment", fragment, "an event; a setting belongs in the TurnContext")
    new = entry("harness", delivery.converted(fragment.to_item(wording)))
    if isinstance(fragment, Ending):
        return replace(new, ends=fragment.source)
    if isinstance(fragment, InternalContext) and fragment.durable:
        return replace(new, durable=fragment.source)
    return new


def from_input(delivery: Delivery, given: object, wording: Wording) -> list[LoggedItem]:
    """A turn's input. Whatever has the user's role is the user's, however it looks (P6)."""
    pieces = [] if given is None else _one_or_many(given)
    has_fragments = any(isinstance(piece, Fragment) for piece in pieces)
    entries = []
    for group in [[piece] for piece in pieces] if has_fragments else [pieces]:
        if has_fragments and isinstance(group[0], Fragment):
            entries.append(from_fragment(delivery, group[0], wording))
            continue
        for message in map(delivery.format.read, accepted(delivery, group, "user")):
            for one in results_apart(delivery.format, message):  # the turn's updates go between
                by = "user" if one.speaker == "user" else _author(delivery, one)
                entries.append(entry(by, one.raw))
    return entries


def from_items(delivery: Delivery, given: object) -> list[LoggedItem]:
    """Messages whose authors have to be told from their roles and markers."""
    messages = delivery.read(accepted(delivery, _one_or_many(given), "model"))
    return [entry(_author(delivery, message), message.raw) for message in messages]


def _one_or_many(given: Any) -> list[Any]:
    is_one = isinstance(given, str | Fragment) or is_record(given)
    return [given] if is_one else list(require_items(given))


def _author(delivery: Delivery, message: Message) -> Author:
    if message.speaker in ("model", "tool"):
        return "model"
    return "user" if users_own(delivery, message) is message.raw else "harness"
