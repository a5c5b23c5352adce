"""Compares what a history has told the model with the settings that were true.

`find_mismatches` is given the history of one request, and the settings of its turn. It returns at
most one `Mismatch` a section. Each section is judged by its last statement:

- A value in a tag, such as `<cwd>`, is believed as written. An update may leave tags out, so each
  is judged by the last statement that has it.
- Prose is taken to state the settings in the statement's `stands_for`.
- With no statement, the model and the personality are those of the base instructions. Any other
  section that is in force is "missing".
- What the file does not show is never a mismatch: a value that is not recorded or is redacted, or
  prose that has no `turn_context` after it yet.

For example, if the last mode block stands for plan mode and the settings have the default mode,
the result is `Mismatch("stale", "collaboration_mode", {"name": "plan"}, {"name": "default"})`.
"""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from turncontext.fragments.markers import unescape_field
from turncontext.reports.codex.history import STYLE_KEY, CodexHistory
from turncontext.reports.codex.rollout import RolloutHeader
from turncontext.reports.codex.settings import CodexSettings, is_redacted
from turncontext.reports.codex.statements import CodexStatement

Fields = dict[str, Any]

_BUILT_IN_DEFAULT_MODE = "# Collaboration Mode: Default"
_FILE_SYSTEM_BY_SANDBOX: Mapping[str | None, str] = MappingProxyType(
    {
        "read-only": "restricted",
        "workspace-write": "restricted",
        "danger-full-access": "unrestricted",
    }
)


class Mismatch(NamedTuple):
    """The fields of one section in which the model's belief differs from the settings."""

    kind: Literal["stale", "missing"]
    section: str
    believed: Fields  # empty if the model was told nothing
    actual: Fields
    sources: tuple[CodexStatement, ...] = ()  # A belief with none is from the base instructions.
    has_no_text: bool = False  # The true value is one that Codex has no words for.
    was_never_true: bool = False  # The tags already differed from the settings when they were sent.


class ModelInstructions:
    """Each model's instructions, as far as a session's statements show them."""

    def __init__(self) -> None:
        self._by_model: dict[str | None, str] = {}
        # A statement's model is not known until the next `turn_context`, so the last one waits.
        self._pending: CodexStatement | None = None

    def note_statement(self, statement: CodexStatement) -> None:
        if statement.section == "model":
            self._store_pending()
            self._pending = statement

    def get(self, model: str | None) -> str | None:
        self._store_pending()
        return self._by_model.get(model)

    def _store_pending(self) -> None:
        if self._pending and self._pending.stands_for:
            self._by_model[self._pending.stands_for.model] = _extract_instructions(self._pending)
            self._pending = None


def find_mismatches(
    history: CodexHistory,
    now: CodexSettings,
    *,
    first: CodexSettings,
    header: RolloutHeader,
    instructions: ModelInstructions,
) -> list[Mismatch]:
    """Return the sections in which a history misstates or omits the settings `now`.

    Args:
        first: The session's first settings, which its base instructions were written for.
    """
    last = history.get_last_statement
    results = (
        _check_model(last("model"), now, first, header, instructions),
        _check_permissions(history, now),
        _check_mode(last("collaboration_mode"), now),
        _check_realtime(last("realtime"), now),
        _check_personality(last(STYLE_KEY), now, first),
        _check_user_instructions(last("user_instructions"), now),
        _check_environment(history, now),
    )
    return [mismatch for mismatch in results if mismatch]


# One check for each section. `then` is the settings that the statement stands for.


def _check_model(
    statement: CodexStatement | None,
    now: CodexSettings,
    first: CodexSettings,
    header: RolloutHeader,
    instructions: ModelInstructions,
) -> Mismatch | None:
    if statement is None:
        believed = header.base_model or first.model
    elif statement.stands_for:
        believed = statement.stands_for.model
    else:
        return None
    if not believed or not now.model or believed == now.model:
        return None

    if statement is None:
        given = (header.base_instructions or "").strip()
    else:
        given = _extract_instructions(statement)
    needed = instructions.get(now.model)
    # The user's own base instructions serve every model.
    if given == needed or (needed is None and header.has_custom_instructions):
        return None
    sources = (statement,) if statement else ()
    return Mismatch("stale", "model", {"name": believed}, {"name": now.model}, sources)


def _extract_instructions(statement: CodexStatement) -> str:
    """Return a model's instructions without the markers and the paragraph that leads in."""
    text = statement.text.strip()
    if text.startswith("<model_"):
        text = text.partition("\n\n")[2].rpartition("</")[0]
    return text.strip()


def _check_permissions(history: CodexHistory, now: CodexSettings) -> Mismatch | None:
    statement = history.get_last_statement("permissions")
    if statement is None:
        if not now.sandbox:
            return None
        actual = {"sandbox": now.sandbox, "approval": now.approval}
        return Mismatch("missing", "permissions", {}, actual)
    if statement.is_in_environment:
        sources = {
            name: history.get_last_statement(f"permissions.{name}") or statement
            for name in _select_permissions(now)
        }
        return _compare_tags("permissions", sources, _select_permissions, now)
    then = statement.stands_for
    if then is None or then is now:
        return None
    # A permissions block lists the cwd among the writable roots, and the early tags do not.
    believed = _select_permissions(then, with_cwd=True)
    return _compare_prose(statement, believed, _select_permissions(now, with_cwd=True))


def _select_permissions(settings: CodexSettings, *, with_cwd: bool = False) -> Fields:
    writable_roots = None
    if settings.sandbox == "workspace-write" and settings.cwd:
        roots = set(settings.writable_roots)
        if with_cwd:
            roots.add(settings.cwd)
        writable_roots = sorted(roots)
    return {
        "sandbox": settings.sandbox,
        "approval": settings.approval,
        "approval_categories": settings.approval_categories or None,
        "network_access": settings.network_access,
        "writable_roots": writable_roots,
    }


def _check_mode(statement: CodexStatement | None, now: CodexSettings) -> Mismatch | None:
    body = ""
    if statement:
        body = statement.text.partition(">")[2].rpartition("</")[0].strip()
    if statement is None or not body:  # An empty block ends the mode.
        needs_block = now.mode not in (None, "default") and now.mode_instructions
        may_be_current = statement is not None and statement.stands_for in (None, now)
        if needs_block and not may_be_current:
            return Mismatch("missing", "collaboration_mode", {}, {"name": now.mode})
        return None

    then = statement.stands_for
    if then is None or then.mode is None or now.mode is None:
        return None
    has_same_instructions = then.mode_instructions == now.mode_instructions
    has_no_text = not now.mode_instructions
    if then.mode != now.mode:
        if has_same_instructions and not has_no_text:
            return None  # A block holds only the instructions, so it is true of both modes.
        believed = {"name": then.mode}
        actual = {"name": now.mode}
    else:
        is_harmless = has_no_text and body.startswith(_BUILT_IN_DEFAULT_MODE)
        if has_same_instructions or is_harmless:
            return None
        believed = {"instructions": then.mode_instructions or ""}
        actual = {"instructions": now.mode_instructions or ""}
    return Mismatch("stale", "collaboration_mode", believed, actual, (statement,), has_no_text)


def _check_realtime(statement: CodexStatement | None, now: CodexSettings) -> Mismatch | None:
    actual = {"active": now.realtime}
    if statement is None and now.realtime:
        return Mismatch("missing", "realtime", {}, actual)
    if statement and statement.stands_for:
        return _compare_prose(statement, {"active": statement.stands_for.realtime}, actual)
    return None


def _check_personality(
    statement: CodexStatement | None, now: CodexSettings, first: CodexSettings
) -> Mismatch | None:
    then = statement.stands_for if statement else first
    if then is None:
        return None
    believed = then.personality or "none"
    if now.personality in (None, believed):
        return None
    return Mismatch(
        "stale",
        "personality",
        believed={"name": believed},
        actual={"name": now.personality},
        sources=(statement,) if statement else (),
        has_no_text=now.personality == "none",
    )


def _check_user_instructions(
    statement: CodexStatement | None, now: CodexSettings
) -> Mismatch | None:
    actual = {"text": now.user_instructions}
    if statement is None and now.user_instructions:
        return Mismatch("missing", "user_instructions", {}, actual)
    if statement and statement.stands_for:
        return _compare_prose(statement, {"text": statement.stands_for.user_instructions}, actual)
    return None


def _check_environment(history: CodexHistory, now: CodexSettings) -> Mismatch | None:
    actual = _select_environment(now)
    sources = {}
    for name in actual:
        statement = history.get_last_statement(f"environment.{name}")
        if statement:
            sources[name] = statement
    stale = _compare_tags("environment", sources, _select_environment, now)
    if stale:
        return stale
    # Only the cwd shows that the block is missing. A release may record a date and not state it.
    if not now.cwd or "cwd" in sources:
        return None
    unstated = {
        name: actual[name]
        for name in ("cwd", "current_date", "timezone")
        if actual[name] and name not in sources
    }
    return Mismatch("missing", "environment", {}, unstated)


def _select_environment(settings: CodexSettings) -> Fields:
    return {
        "cwd": settings.cwd or None,
        "current_date": settings.current_date or None,
        "timezone": settings.timezone or None,
        "allowed_domains": settings.allowed_domains or None,
        "denied_domains": settings.denied_domains or None,
        "file_system": _FILE_SYSTEM_BY_SANDBOX.get(settings.sandbox),
    }


# Comparing fields


def _compare_prose(statement: CodexStatement, believed: Fields, actual: Fields) -> Mismatch | None:
    """Compare the fields that both sides know."""
    wrong = [
        name
        for name, value in actual.items()
        if value is not None and believed[name] is not None and value != believed[name]
    ]
    if not wrong:
        return None
    return Mismatch(
        "stale",
        statement.section,
        believed={name: believed[name] for name in wrong},
        actual={name: actual[name] for name in wrong},
        sources=(statement,),
    )


def _compare_tags(
    section: str,
    sources: dict[str, CodexStatement],
    select_fields: Callable[[CodexSettings], Fields],
    now: CodexSettings,
) -> Mismatch | None:
    """Judge each field by its own statement in `sources`.

    Where its tag is absent or redacted, the statement is judged as prose is.
    """
    actual = select_fields(now)
    believed = {}
    was_never_true = True
    for name, statement in sources.items():
        value_then = None
        if statement.stands_for:
            value_then = select_fields(statement.stands_for)[name]
        stated = statement.facts.get(name)
        if stated is None or is_redacted(name, stated):
            stated = value_then
        if _could_be_same(name, stated, actual[name], now.cwd):
            continue
        believed[name] = unescape_field(stated) if isinstance(stated, str) else stated
        if _could_be_same(name, stated, value_then, now.cwd):
            was_never_true = False
    if not believed:
        return None
    by_position = {sources[name].position: sources[name] for name in believed}
    return Mismatch(
        "stale",
        section,
        believed,
        actual={name: actual[name] for name in believed},
        sources=tuple(by_position[position] for position in sorted(by_position)),
        was_never_true=was_never_true,
    )


def _could_be_same(field: str, stated: Any, actual: Any, cwd: str | None) -> bool:
    """Return whether a tag's value is the actual one, or either is unknown."""
    if stated == actual or stated in (None, "") or actual is None:
        return True
    if is_redacted(field, stated) or is_redacted(field, actual):
        return True
    if isinstance(stated, list | tuple):
        return _normalise_list(stated, cwd) == _normalise_list(actual, cwd)
    if isinstance(stated, str):
        # The text in a tag may or may not be escaped.
        spellings = (_normalise_path(stated), _normalise_path(unescape_field(stated)))
        return _normalise_path(actual) in spellings
    return False


def _normalise_list(values: Iterable[str], cwd: str | None) -> set[str]:
    """Leave out the cwd, which a list of roots may or may not repeat."""
    members = {_normalise_path(unescape_field(value)) for value in values}
    return members - {_normalise_path(cwd or "")}


def _normalise_path(path: str) -> str:
    path = path.strip().removeprefix("\\\\?\\")
    is_windows = path[1:2] == ":" or path.startswith("\\")
    if is_windows:
        path = path.replace("\\", "/").lower()
    return path.rstrip("/")
