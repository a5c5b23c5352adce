"""Takes a Codex thread over as a `Session`."""

import html
import os
import re
from typing import Any, NamedTuple

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.fragments.errors import InvalidValue
from turncontext.reports.codex.judging.beliefs import Beliefs
from turncontext.reports.codex.reading.entries import MODEL_MADE, CodexEntry
from turncontext.reports.codex.reading.line_file import LineFile
from turncontext.reports.codex.reading.records import STAMP_KEY
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.reading.settings import CodexSettings
from turncontext.reports.codex.reading.statements import ENVIRONMENT_FACTS, CodexStatement
from turncontext.reports.codex.replaying.observer import Observer, ThreadEvent
from turncontext.reports.codex.replaying.request import request_items
from turncontext.reports.codex.replaying.thread import Thread
from turncontext.session.session import Session
from turncontext.session.stores.interface import Store

_PROJECT_TEXT = re.compile("<(?:INSTRUCTIONS|user_instructions)>(.*)", re.DOTALL)


class Imported(NamedTuple):
    session: Session
    context: TurnContext
    base_instructions: str | None  # the system prompt, which is not part of the history


class _StatedSettings(Observer):
    """Gathers what some releases record nowhere but in the history, compacted parts included."""

    def __init__(self, rollout: Rollout) -> None:
        self.thread = Thread(rollout, self)
        self.beliefs = Beliefs(rollout.header)
        self.stated: dict[str, dict[str, Any]] = {}

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self.beliefs.learn(statement)
        section, fields = statement.section, {}
        if section == "environment":
            fields = {
                n: html.unescape(v) for n in ENVIRONMENT_FACTS if (v := statement.facts.get(n))
            }
        elif section == "user_instructions" and (found := _PROJECT_TEXT.search(statement.text)):
            fields = {"text": found[1].rpartition("</")[0].strip()}
        elif section == "permissions":
            named = ("sandbox", "approval", "network_access")
            fields = {n: v for n in named if (v := statement.facts.get(n)) is not None}
        if fields:
            self.stated[section] = self.stated.get(section, {}) | fields

    def on_event(self, event: ThreadEvent) -> None:
        if event.kind == "session":
            self.beliefs, self.stated = Beliefs(self.thread.header), {}


def import_rollout(
    path: str | os.PathLike[str],
    name: str | os.PathLike[str] | None = None,
    *,
    store: Store | None = None,
) -> Imported:
    """A session with the rollout's history and its last recorded settings.

    It lives in memory unless it has a `name`, which is as for `Session.open` and must be new.
    Its next request states whatever the history lacks or has wrong. Tool calls that a provider
    may refuse are left out, with their outputs.
    """
    rollout = Rollout(LineFile(os.fspath(path)))
    reader = _StatedSettings(rollout)
    thread = reader.thread
    thread.read()
    items = request_items(thread, _without_flawed_calls(thread.history.entries))
    try:
        context = TurnContext.from_dict(_sections(reader, thread.settings or CodexSettings()))
    except InvalidValue as error:
        raise InvalidValue(f"{rollout.path} has a setting that cannot be used: {error}") from None
    session = Session()
    session.adopt(map(_sendable, items), context)
    if name is not None or store is not None:
        with session:
            session = session._saved_as(name, store)
    return Imported(session, context, thread.header.base_instructions)


def _sections(reader: _StatedSettings, settings: CodexSettings) -> dict[str, Any]:
    sections = settings.sections()
    if settings.model:
        thread = reader.thread
        base_model = thread.header.base_model or (thread.first_settings or settings).model
        is_base = settings.model == base_model
        instructions = reader.beliefs.instructions_of(settings.model)
        sections["model"] = {
            "name": settings.model,
            "instructions": thread.header.base_instructions if is_base else instructions,
            "in_system_prompt": is_base,
        }
    else:
        sections.pop("model", None)
    sections.get("permissions", {}).pop("approval_categories", None)
    for section, fields in reader.stated.items():
        if section != "user_instructions" or settings.user_instructions is None:
            sections[section] = fields | sections.get(section, {})
    return sections


def _without_flawed_calls(entries: list[CodexEntry]) -> list[CodexEntry]:
    """Reasoning goes too if it led to nothing else, since a provider refuses it on its own."""
    kept: list[CodexEntry] = []
    dropped: set[str | None] = set()
    follows_flaw = False
    for entry in entries:
        if follows_flaw and entry.kind not in MODEL_MADE:
            _drop_last_reasoning(kept)
        follows_flaw = entry.flaw is not None
        if entry.kind == "call":
            (dropped.add if entry.flaw else dropped.discard)(entry.pair)
        if not (entry.flaw or (entry.pair and entry.pair in dropped)):
            kept.append(entry)
    if follows_flaw:
        _drop_last_reasoning(kept)
    return kept


def _drop_last_reasoning(entries: list[CodexEntry]) -> None:
    while entries and entries[-1].kind == "reasoning":
        entries.pop()


def _sendable(item: Item) -> Item:
    return {key: value for key, value in item.items() if value is not None and key != STAMP_KEY}
