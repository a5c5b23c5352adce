"""Takes a Codex thread over as a `Session`."""

import os
import re
import warnings
from typing import Any, NamedTuple

from msgspec.structs import replace

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Item
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.markers import unescape_field
from turncontext.reports.codex.entries import MODEL_KINDS, CodexEntry
from turncontext.reports.codex.line_file import LineFile
from turncontext.reports.codex.mismatches import ModelInstructions
from turncontext.reports.codex.records import STAMP_KEY
from turncontext.reports.codex.request import build_request
from turncontext.reports.codex.rollout import Rollout
from turncontext.reports.codex.settings import CodexSettings
from turncontext.reports.codex.statements import ENVIRONMENT_FACTS, CodexStatement
from turncontext.reports.codex.thread import Observer, Thread, ThreadEvent
from turncontext.session.entries import get_entry, parse_items, read_messages
from turncontext.session.errors import LogDamageWarning
from turncontext.session.given_lists import adopt
from turncontext.session.records import encode_header, encode_record
from turncontext.session.session import Session
from turncontext.session.state import build_empty_state
from turncontext.session.stores.access import create_log
from turncontext.session.stores.interface import Store
from turncontext.wire.shape import Shape
from turncontext.wire.words import looks_injected

_PROJECT_INSTRUCTIONS = re.compile("<(?:INSTRUCTIONS|user_instructions)>(.*)", re.DOTALL)


class Imported(NamedTuple):
    """What `import_rollout` returns."""

    session: Session
    context: TurnContext
    base_instructions: str | None  # the system prompt, which is not part of the history


def import_rollout(
    path: str | os.PathLike[str],
    name: str | os.PathLike[str] | None = None,
    *,
    store: Store | None = None,
) -> Imported:
    """Make a session that continues a Codex thread. The rollout is only read.

    The session holds the history that `replay` gives, less any tool calls that a provider may
    refuse, with their outputs. Its next request states whatever that history lacks or has wrong.
    Damaged lines are left out, with a `LogDamageWarning`.

    Args:
        path: A rollout, plain or compressed with zstd.
        name: Where to keep the session: a new file, or a new name in `store`. With none, the
            session lives in memory.
        store: The store to keep it in. It needs a `name`.

    Returns:
        The open session; the last recorded settings, which are its context; and the base
        instructions, to send as the system prompt, or None if the file has none.

    Raises:
        NotARollout: The file is not a Codex rollout.
        UnreadableRollout: The file is past a limit, or a parent is missing or unusable.
        InvalidValue: A recorded setting cannot be used, or `store` comes without a `name`.
        SessionExists: The name is taken.
        OSError: The file cannot be opened.
    """
    thread = Thread(Rollout(LineFile(os.fspath(path))))
    stated = _StatedSettings()
    thread.read(stated)
    if thread.damaged_lines:
        lost = f"{thread.rollout.path}: left out {thread.damaged_lines} damaged line(s)"
        warnings.warn(f"{lost}; `turncontext audit` names them", LogDamageWarning, stacklevel=2)
    items = build_request(thread, _remove_flawed_calls(thread.history.entries))
    context = _build_context(thread, stated)
    lines = _write_log([_remove_private_fields(item) for item in items], context)
    name, store = create_log(name, store, lines)
    session = Session.open(name, store=store)
    return Imported(session, context, thread.header.base_instructions)


def _write_log(items: list[Item], context: TurnContext) -> list[bytes]:
    """Return the log of a session that has adopted `items`.

    `Session.adopt` would take the text that only Codex injects for the user's own words.
    """
    shape = Shape()
    entries = []
    for message in read_messages(shape, parse_items(shape, items)):
        entry = get_entry(message)
        is_injected = bool(message.texts) and all(
            looks_injected(shape, text) for text in message.texts
        )
        if entry.by == "user" and is_injected and shape.format.is_only_text(message):
            entry = replace(entry, by="harness")
        entries.append(entry)
    adoption = adopt(build_empty_state(shape, shape), entries, render_context(context))
    return [encode_header(shape), encode_record(adoption)]


class _StatedSettings(Observer):
    """Gathers the last session's statements, also those that a compaction has since dropped.

    Some releases record a setting nowhere else.
    """

    def __init__(self) -> None:
        self.instructions = ModelInstructions()
        self.sections: dict[str, dict[str, Any]] = {}

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self.instructions.note_statement(statement)
        fields = _read_fields(statement)
        if fields:
            self.sections.setdefault(statement.section, {}).update(fields)

    def on_event(self, event: ThreadEvent) -> None:
        if event.kind == "session":
            self.instructions = ModelInstructions()
            self.sections = {}


def _read_fields(statement: CodexStatement) -> dict[str, Any]:
    """Return the fields of a `TurnContext` section that can be read from a statement."""
    facts = statement.facts
    if statement.section == "environment":
        return {name: unescape_field(facts[name]) for name in ENVIRONMENT_FACTS if facts.get(name)}
    if statement.section == "permissions":
        names = ("sandbox", "approval", "network_access")
        return {name: facts[name] for name in names if facts.get(name) is not None}
    if statement.section == "user_instructions":
        found = _PROJECT_INSTRUCTIONS.search(statement.text)
        if found:
            return {"text": found[1].rpartition("</")[0].strip()}
    return {}


def _build_context(thread: Thread, stated: _StatedSettings) -> TurnContext:
    """Return the last recorded settings, with what only statements show filled in."""
    settings = thread.settings or CodexSettings()
    sections = settings.to_sections()
    sections.get("permissions", {}).pop("approval_categories", None)

    sections.pop("model", None)
    if settings.model:
        first_settings = thread.first_settings or settings
        is_base_model = settings.model == (thread.header.base_model or first_settings.model)
        if is_base_model:
            instructions = thread.header.base_instructions
        else:
            instructions = stated.instructions.get(settings.model)
        sections["model"] = {
            "name": settings.model,
            "instructions": instructions,
            "in_system_prompt": is_base_model,
        }

    for section, fields in stated.sections.items():
        # A record that there are no project instructions outranks an earlier statement of some.
        if section == "user_instructions" and settings.user_instructions is not None:
            continue
        sections[section] = fields | sections.get(section, {})

    try:
        return TurnContext.from_dict(sections)
    except InvalidValue as error:
        problem = f"{thread.rollout.path} has a setting that cannot be used: {error}"
        raise InvalidValue(problem) from None


def _remove_flawed_calls(entries: list[CodexEntry]) -> list[CodexEntry]:
    """Leave out each flawed call and its output.

    Reasoning that led to nothing else goes too, since a provider refuses it on its own.
    """
    kept: list[CodexEntry] = []
    flawed_ids: set[str] = set()
    follows_flawed_call = False
    for entry in entries:
        if follows_flawed_call and entry.kind not in MODEL_KINDS:
            _remove_trailing_reasoning(kept)
        follows_flawed_call = entry.flaw is not None
        if entry.kind == "call" and entry.pair_id:
            if entry.flaw:
                flawed_ids.add(entry.pair_id)
            else:
                flawed_ids.discard(entry.pair_id)  # A later call may use the same id.
        if not entry.flaw and entry.pair_id not in flawed_ids:
            kept.append(entry)
    if follows_flawed_call:
        _remove_trailing_reasoning(kept)
    return kept


def _remove_trailing_reasoning(entries: list[CodexEntry]) -> None:
    while entries and entries[-1].kind == "reasoning":
        entries.pop()


def _remove_private_fields(item: Item) -> Item:
    """Remove Codex's own notes on an item, and the fields that it recorded as null."""
    return {key: value for key, value in item.items() if value is not None and key != STAMP_KEY}
