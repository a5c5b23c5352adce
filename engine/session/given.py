"""Turns what callers pass into entries: text, parts, messages, whole responses and fragments."""

from typing import Any

from msgspec.structs import replace

from turncontext.fragments.base import Fragment
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.internal import Ending, InternalContext
from turncontext.fragments.wording import Wording
from turncontext.session.entries import entry
from turncontext.session.records import Author, LogEntry
from turncontext.wire.items import is_record, require_items
from turncontext.wire.mending import split_results
from turncontext.wire.message import Message
from turncontext.wire.parsing import parse_input
from turncontext.wire.shape import Shape
from turncontext.wire.words import strip_context


def from_fragment(shape: Shape, fragment: object, wording: Wording) -> LogEntry:
    if not isinstance(fragment, Fragment):
        raise invalid("fragment", fragment, "a Fragment, such as InternalContext(source, text)")
    if isinstance(fragment, tuple(SECTIONS.values())):
        raise invalid("fragment", fragment, "an event; a setting belongs in the TurnContext")
    new = entry("harness", shape.convert(fragment.to_item(wording)))
    if isinstance(fragment, Ending):
        return replace(new, ends=fragment.source)
    if isinstance(fragment, InternalContext) and fragment.durable:
        return replace(new, durable=fragment.source)
    return new


def from_input(shape: Shape, given: object, wording: Wording) -> list[LogEntry]:
    """A turn's input. Whatever has the user's role is the user's, however it looks (P6)."""
    pieces = [] if given is None else _one_or_many(given)
    has_fragments = any(isinstance(piece, Fragment) for piece in pieces)
    entries = []
    for group in [[piece] for piece in pieces] if has_fragments else [pieces]:
        if has_fragments and isinstance(group[0], Fragment):
            entries.append(from_fragment(shape, group[0], wording))
            continue
        for message in map(shape.format.read, parse_input(shape, group, "user")):
            for one in split_results(shape.format, message):  # the turn's updates go between
                by = "user" if one.speaker == "user" else _author(shape, one)
                entries.append(entry(by, one.raw))
    return entries


def from_items(shape: Shape, given: object) -> list[LogEntry]:
    """Messages whose authors have to be told from their roles and markers."""
    messages = shape.read(parse_input(shape, _one_or_many(given), "model"))
    return [entry(_author(shape, message), message.raw) for message in messages]


def _one_or_many(given: Any) -> list[Any]:
    is_one = isinstance(given, str | Fragment) or is_record(given)
    return [given] if is_one else list(require_items(given))


def _author(shape: Shape, message: Message) -> Author:
    if message.speaker in ("model", "tool"):
        return "model"
    return "user" if strip_context(shape, message) is message.raw else "harness"
