"""Compares what a history has told the model with the settings that were true."""

import html
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from turncontext.reports.codex.judging.placeholders import is_redacted
from turncontext.reports.codex.reading.header import RolloutHeader
from turncontext.reports.codex.reading.settings import CodexSettings
from turncontext.reports.codex.reading.statements import CodexStatement
from turncontext.reports.codex.replaying.history import CodexHistory

Fields = dict[str, Any]

_BUILT_IN_DEFAULT_MODE = "# Collaboration Mode: Default"
_FILE_SYSTEMS: Mapping[str | None, str] = MappingProxyType(
    {
        "read-only": "restricted",
        "workspace-write": "restricted",
        "danger-full-access": "unrestricted",
    }
)


class Mismatch(NamedTuple):
    """The fields that differ. `believed` is empty if the model was told nothing."""

    kind: Literal["stale", "missing"]
    section: str
    believed: Fields
    actual: Fields
    sources: tuple[CodexStatement, ...] = ()  # if a belief has none, the base instructions
    has_no_text: bool = False  # the true value is one that Codex has no words for
    was_never_true: bool = False  # its tags disagreed with the settings when it was sent


class Beliefs:
    """A statement that has no `turn_context` after it yet is given the benefit of the doubt."""

    def __init__(self, header: RolloutHeader) -> None:
        self._header = header
        self._instructions: dict[str | None, str] = {}  # by model, as far as the file shows
        self._last: CodexStatement | None = None  # whose model is not known until later

    def learn(self, statement: CodexStatement) -> None:
        if statement.section == "model":
            self._file_last()
            self._last = statement

    def instructions_of(self, model: str | None) -> str | None:
        self._file_last()
        return self._instructions.get(model)

    def _file_last(self) -> None:
        if self._last and (settings := self._last.stands_for):
            self._instructions[settings.model] = _model_instructions(self._last)
            self._last = None

    def mismatches(
        self, history: CodexHistory, first: CodexSettings, now: CodexSettings
    ) -> list[Mismatch]:
        found = (
            self._model(history.last_told("model"), first, now),
            _permissions(history, now),
            _mode(history.last_told("collaboration_mode"), now),
            _realtime(history.last_told("realtime"), now),
            _personality(history.last_told("style"), first, now),
            _user_instructions(history.last_told("user_instructions"), now),
            _environment(history, now),
        )
        return [mismatch for mismatch in found if mismatch]

    def _model(
        self, told: CodexStatement | None, first: CodexSettings, now: CodexSettings
    ) -> Mismatch | None:
        if told is None:
            name = self._header.base_model or first.model
        else:
            name = told.stands_for.model if told.stands_for else None
        if not name or not now.model or name == now.model:
            return None
        held = _model_instructions(told) if told else (self._header.base_instructions or "").strip()
        wanted = self.instructions_of(now.model)
        if held == wanted or (wanted is None and self._header.has_custom_instructions):
            return None  # the two models share their instructions
        return Mismatch(
            "stale", "model", {"name": name}, {"name": now.model}, (told,) if told else ()
        )


def _model_instructions(statement: CodexStatement) -> str:
    """Without the markers and the paragraph that leads in."""
    text = statement.text.strip()
    if text.startswith("<model_"):
        text = text.partition("\n\n")[2].rpartition("</")[0]
    return text.strip()


def _permissions(history: CodexHistory, now: CodexSettings) -> Mismatch | None:
    told = history.last_told("permissions")
    if told is None:
        actual = {"sandbox": now.sandbox, "approval": now.approval}
        return Mismatch("missing", "permissions", {}, actual) if now.sandbox else None
    if told.is_in_environment:
        fields = partial(_permission_fields, with_cwd=False)
        sources = {name: history.last_told(f"permissions.{name}") or told for name in fields(now)}
        return _stale_facts("permissions", sources, fields, now)
    if told.stands_for is None or told.stands_for is now:
        return None
    believed, actual = (_permission_fields(s, with_cwd=True) for s in (told.stands_for, now))
    return _stale("permissions", believed, actual, told)


def _permission_fields(settings: CodexSettings, with_cwd: bool) -> Fields:
    roots = None
    if settings.sandbox == "workspace-write" and settings.cwd:
        roots = sorted({*settings.writable_roots, *([settings.cwd] if with_cwd else [])})
    return {
        "sandbox": settings.sandbox,
        "approval": settings.approval,
        "approval_categories": settings.approval_categories or None,
        "network_access": settings.network_access,
        "writable_roots": roots,
    }


def _mode(told: CodexStatement | None, now: CodexSettings) -> Mismatch | None:
    body = told.text.partition(">")[2].rpartition("</")[0].strip() if told else ""
    if told is None or not body:  # an empty pair of tags withdraws
        if now.mode in (None, "default") or not now.mode_instructions:
            return None
        if told is not None and told.stands_for in (None, now):
            return None
        return Mismatch("missing", "collaboration_mode", {}, {"name": now.mode})
    then = told.stands_for
    if then is None or then.mode is None or now.mode is None:
        return None
    if then.mode_instructions and then.mode_instructions == now.mode_instructions:
        return None
    has_no_text = not now.mode_instructions
    believed, actual = {"name": then.mode}, {"name": now.mode}
    if then.mode == now.mode:
        is_harmless = has_no_text and body.startswith(_BUILT_IN_DEFAULT_MODE)
        if is_harmless or then.mode_instructions == now.mode_instructions:
            return None
        believed, actual = ({"instructions": s.mode_instructions or ""} for s in (then, now))
    return Mismatch("stale", "collaboration_mode", believed, actual, (told,), has_no_text)


def _realtime(told: CodexStatement | None, now: CodexSettings) -> Mismatch | None:
    if told is None:
        return Mismatch("missing", "realtime", {}, {"active": True}) if now.realtime else None
    if (then := told.stands_for) is None:
        return None
    return _stale("realtime", {"active": then.realtime}, {"active": now.realtime}, told)


def _personality(
    told: CodexStatement | None, first: CodexSettings, now: CodexSettings
) -> Mismatch | None:
    then = told.stands_for if told else first
    if then is None:
        return None
    believed, actual = then.personality or "none", now.personality
    if actual in (None, believed):
        return None
    sources = (told,) if told else ()
    return Mismatch(
        "stale", "personality", {"name": believed}, {"name": actual}, sources, actual == "none"
    )


def _user_instructions(told: CodexStatement | None, now: CodexSettings) -> Mismatch | None:
    actual = {"text": now.user_instructions}
    if told is None:
        return Mismatch("missing", "user_instructions", {}, actual) if actual["text"] else None
    if (then := told.stands_for) is None:
        return None
    return _stale("user_instructions", {"text": then.user_instructions}, actual, told)


def _environment(history: CodexHistory, now: CodexSettings) -> Mismatch | None:
    actual = _environment_fields(now)
    sources = {name: told for name in actual if (told := history.last_told(f"environment.{name}"))}
    if stale := _stale_facts("environment", sources, _environment_fields, now):
        return stale
    if now.cwd and "cwd" not in sources:  # a release may record a date that it does not yet state
        unsaid = {n: actual[n] for n in ("cwd", "current_date", "timezone") if n not in sources}
        return Mismatch("missing", "environment", {}, {n: v for n, v in unsaid.items() if v})
    return None


def _environment_fields(settings: CodexSettings) -> Fields:
    return {
        "cwd": settings.cwd or None,
        "current_date": settings.current_date or None,
        "timezone": settings.timezone or None,
        "allowed_domains": settings.allowed_domains or None,
        "denied_domains": settings.denied_domains or None,
        "file_system": _FILE_SYSTEMS.get(settings.sandbox),
    }


def _stale_facts(
    section: str,
    sources: dict[str, CodexStatement],
    fields_of: Callable[[CodexSettings], Fields],
    now: CodexSettings,
) -> Mismatch | None:
    """Judges each field by the last statement that has it, and by its tag wherever it has one."""
    actual, believed, was_true = fields_of(now), {}, False
    for name, source in sources.items():
        value = source.facts.get(name)
        then = fields_of(source.stands_for)[name] if source.stands_for else None
        value = then if value is None or is_redacted(name, value) else value
        if not _agree(name, value, actual[name], now):
            believed[name] = html.unescape(value) if isinstance(value, str) else value
            was_true = was_true or _agree(name, value, then, now)
    if not believed:
        return None
    cited = {sources[name].position: sources[name] for name in believed}
    in_order = tuple(cited[position] for position in sorted(cited))
    wrong = {name: actual[name] for name in believed}
    return Mismatch("stale", section, believed, wrong, in_order, was_never_true=not was_true)


def _agree(name: str, told: Any, actual: Any, now: CodexSettings) -> bool:
    if told == actual or told in (None, "") or actual is None:
        return True
    if is_redacted(name, told) or is_redacted(name, actual):
        return True
    if isinstance(told, list | tuple):
        return _members(told, now.cwd) == _members(actual, now.cwd)
    return isinstance(told, str) and _is_same_text(told, actual)


def _members(values: Iterable[str], cwd: str | None) -> set[str]:
    """A list of roots may or may not repeat the cwd."""
    return {_plain_path(html.unescape(value)) for value in values} - {_plain_path(cwd or "")}


def _is_same_text(told: str, actual: str) -> bool:
    return _plain_path(actual) in (_plain_path(told), _plain_path(html.unescape(told)))


def _plain_path(path: str) -> str:
    path = path.strip().removeprefix("\\\\?\\")
    is_windows = path[1:2] == ":" or path.startswith("\\")
    return (path.replace("\\", "/").lower() if is_windows else path).rstrip("/")


def _stale(section: str, believed: Fields, actual: Fields, told: CodexStatement) -> Mismatch | None:
    names = [
        name
        for name, value in actual.items()
        if value is not None and believed[name] is not None and value != believed[name]
    ]
    if not names:
        return None
    return Mismatch(
        "stale", section, {n: believed[n] for n in names}, {n: actual[n] for n in names}, (told,)
    )
