"""Reads what was true: the settings that `turn_context` and `world_state` records hold.

A `turn_context` is complete in itself. A `world_state` is either full or a merge patch on the one
before, and gives the date, the timezone and the project instructions. Where both kinds of record
hold a value, the later one is right.
"""

import re
from collections import deque
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec

from turncontext.reports.codex.line_file import Line
from turncontext.reports.codex.records import DamagedLine, as_table, as_text, as_texts, strip_bom

_DEFAULT_MODE_ALIASES = ("code", "pair_programming", "execute", "custom")
_WORLD_SECTIONS = ("environments", "agents_md")
_WORLDS_KEPT = 256  # for rollbacks; further back than this, the world state is unknown

_ABSOLUTE_PATH = re.compile(r"(?:[/\\]|[A-Za-z]:[/\\]).*", re.DOTALL)
_DOMAIN = re.compile(
    r"(?!redacted$|removed$)(?:\*|\[[\da-f:.]+\]|(?=.*\w)[\w*.:-]+)", re.IGNORECASE
)
# The form that Codex gives each of these fields. A value of another form is a placeholder.
_FIELD_FORMS = MappingProxyType(
    {
        "cwd": _ABSOLUTE_PATH,
        "writable_roots": _ABSOLUTE_PATH,
        "current_date": re.compile(r"\d{4}-\d\d-\d\d"),
        "timezone": re.compile(r"(?!redacted$|removed$)[\w/+:-]+", re.IGNORECASE),
        "allowed_domains": _DOMAIN,
        "denied_domains": _DOMAIN,
    }
)


class CodexSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The settings at one point of a rollout. None means that the file does not say."""

    model: str | None = None
    effort: str | None = None
    sandbox: str | None = None
    approval: str | None = None
    approval_categories: tuple[str, ...] = ()  # those that a granular policy allows
    network_access: bool | None = None
    writable_roots: tuple[str, ...] = ()
    mode: str | None = None
    mode_instructions: str | None = None
    realtime: bool | None = None
    personality: str | None = None
    developer_instructions: str | None = None
    user_instructions: str | None = None  # empty if the file says that there are none
    cwd: str | None = None
    current_date: str | None = None
    timezone: str | None = None
    allowed_domains: tuple[str, ...] = ()
    denied_domains: tuple[str, ...] = ()
    output_limit: tuple[str, int] | None = None  # for a tool: "tokens" or "bytes", and how many

    def to_sections(self) -> dict[str, dict[str, Any]]:
        """Return the recorded values by section and field, named as in a `TurnContext`."""
        sections: dict[str, dict[str, Any]] = {
            "model": {"name": self.model, "effort": self.effort},
            "permissions": {
                "sandbox": self.sandbox,
                "approval": self.approval,
                "approval_categories": self.approval_categories,
                "network_access": self.network_access,
                "writable_roots": self.writable_roots,
            },
            "collaboration_mode": {"name": self.mode, "instructions": self.mode_instructions},
            "realtime": {"active": self.realtime or None},
            "personality": {"name": self.personality},
            "developer_instructions": {"text": self.developer_instructions},
            "user_instructions": {"text": self.user_instructions or None},
            "environment": {
                "cwd": self.cwd,
                "current_date": self.current_date,
                "timezone": self.timezone,
                "allowed_domains": self.allowed_domains,
                "denied_domains": self.denied_domains,
            },
        }
        recorded = {}
        for section, fields in sections.items():
            known = {name: value for name, value in fields.items() if value not in (None, ())}
            if known:
                recorded[section] = known
        return recorded

    def find_redacted_fields(self) -> list[str]:
        return [field for field in _FIELD_FORMS if is_redacted(field, getattr(self, field))]


def is_redacted(field: str, value: object) -> bool:
    """Return whether a value, or one in a list, is a placeholder such as "[removed]"."""
    form = _FIELD_FORMS.get(field)
    if form is None or not value:
        return False
    members = value if isinstance(value, list | tuple) else (value,)
    return not all(form.fullmatch(str(member).strip()) for member in members)


class _ContextPayload(msgspec.Struct):
    """The fields of a `turn_context` that are read. Redaction can leave any type in each."""

    model: Any = None
    effort: Any = None
    cwd: Any = None
    approval_policy: Any = None
    sandbox_policy: Any = None
    collaboration_mode: Any = None
    realtime_active: Any = None
    personality: Any = None
    developer_instructions: Any = None
    user_instructions: Any = None
    current_date: Any = None
    timezone: Any = None
    network: Any = None
    truncation_policy: Any = None


class _ContextRecord(msgspec.Struct):
    payload: _ContextPayload


_decode_context = msgspec.json.Decoder(_ContextRecord, float_hook=float).decode


class _World(NamedTuple):
    """The world state from a position on. It is None from a compaction to the next full record."""

    position: int
    state: dict[str, Any] | None


class SettingsTracker:
    """Follows the settings through one session.

    Attributes:
        current: None until the first `turn_context`. It stays the same object for as long as the
            settings are equal, so callers can compare it with `is`.
    """

    def __init__(self) -> None:
        self.current: CodexSettings | None = None
        # Another `turn_context` equal to this one changes nothing, unless the world state has.
        self._last_context: _ContextPayload | None = None
        self._worlds: deque[_World] = deque(maxlen=_WORLDS_KEPT)
        self._ignores_personality = False

    def read_context(self, line: Line) -> None:
        """Apply a `turn_context` record. Raises `DamagedLine` if it cannot be decoded."""
        try:
            context = _decode_context(strip_bom(line)).payload
        except ValueError:
            raise DamagedLine("its settings cannot be decoded") from None
        if context != self._last_context:
            self._last_context = context
            self._set_current(_read_world_fields(self._world) | _read_context_fields(context))

    def read_world(self, position: int, payload: dict[str, Any]) -> None:
        """Apply a `world_state` record. A patch on an unknown state is ignored."""
        state = as_table(payload.get("state"))
        sections = {key: state[key] for key in _WORLD_SECTIONS if key in state}
        if payload.get("full") is True:
            # "model" and "personality" joined the state in the same release. So one without the
            # other shows a release that has dropped personalities. Some of those still copy the
            # setting into `turn_context`, where it has no effect.
            self._ignores_personality = "model" in state and "personality" not in state
            self._set_world(position, sections)
        elif self._world is not None and sections:
            self._set_world(position, merge_patch(self._world, sections))
        else:
            return
        if self.current is not None:
            fields = msgspec.structs.asdict(self.current)
            self._set_current(fields | _read_world_fields(self._world))

    def forget_world(self, position: int) -> None:
        """Note a compaction, after which the world state is unknown until a full record."""
        if self._world is not None:
            self._set_world(position, None)

    def roll_back_world(self, position: int) -> None:
        """Go back to the world state before `position`, on which the next patch builds."""
        while self._worlds and self._worlds[-1].position >= position:
            self._worlds.pop()
            self._last_context = None

    @property
    def _world(self) -> dict[str, Any] | None:
        return self._worlds[-1].state if self._worlds else None

    def _set_world(self, position: int, state: dict[str, Any] | None) -> None:
        self._worlds.append(_World(position, state))
        self._last_context = None

    def _set_current(self, fields: dict[str, Any]) -> None:
        if self._ignores_personality:
            fields = fields | {"personality": None}
        settings = CodexSettings(**fields)
        if settings != self.current:
            self.current = settings


def merge_patch(target: Any, patch: Any) -> Any:
    """Return `target` with a JSON merge patch (RFC 7386) applied. Neither is changed."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(as_table(target))
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def _read_world_fields(world: dict[str, Any] | None) -> dict[str, Any]:
    if world is None:
        return {}
    environment = as_table(world.get("environments"))
    fields = {key: as_text(environment.get(key)) for key in ("current_date", "timezone")}
    agents_md = world.get("agents_md")
    if isinstance(agents_md, dict):
        fields["user_instructions"] = as_text(agents_md.get("text")) or ""
    return {name: value for name, value in fields.items() if value is not None}


def _read_context_fields(context: _ContextPayload) -> dict[str, Any]:
    network = as_table(context.network)
    fields = {
        "model": as_text(context.model),
        "effort": as_text(context.effort),
        "personality": as_text(context.personality),
        "developer_instructions": as_text(context.developer_instructions),
        "user_instructions": as_text(context.user_instructions),
        "cwd": as_text(context.cwd),
        "current_date": as_text(context.current_date),
        "timezone": as_text(context.timezone),
        "allowed_domains": as_texts(network.get("allowed_domains")),
        "denied_domains": as_texts(network.get("denied_domains")),
        "output_limit": _read_output_limit(as_table(context.truncation_policy)),
        **_read_approval(context.approval_policy),
        **_read_sandbox(as_table(context.sandbox_policy)),
        **_read_mode(context),
    }
    if isinstance(context.realtime_active, bool):
        fields["realtime"] = context.realtime_active
    return {name: value for name, value in fields.items() if value is not None}


def _read_output_limit(policy: dict[str, Any]) -> tuple[str, int] | None:
    unit = policy.get("mode")
    limit = policy.get("limit")
    if unit in ("tokens", "bytes") and type(limit) is int and 0 < limit < 2**62:
        return unit, limit
    return None


def _read_approval(policy: object) -> dict[str, Any]:
    """A policy is a word, or else a table whose one value has a switch for each category."""
    if not isinstance(policy, dict):
        return {"approval": as_text(policy)}
    categories = as_table(next(iter(policy.values()), None))
    allowed = sorted(name for name, is_on in categories.items() if is_on is True)
    return {"approval": "granular", "approval_categories": tuple(allowed)}


def _read_sandbox(policy: dict[str, Any]) -> dict[str, Any]:
    sandbox = as_text(policy.get("type")) or as_text(policy.get("mode"))
    if sandbox is None:
        return {}
    has_network = policy.get("network_access") in (True, "enabled")
    return {
        "sandbox": sandbox,
        "network_access": has_network or sandbox == "danger-full-access",
        "writable_roots": as_texts(policy.get("writable_roots")),
    }


def _read_mode(context: _ContextPayload) -> dict[str, Any]:
    if context.collaboration_mode is None:
        # Codex leaves the default mode out. A record that lacks the model too was stripped.
        if as_text(context.model):
            return {"mode": "default"}
        return {}
    mode = as_table(context.collaboration_mode)
    name = as_text(mode.get("mode"))
    if name in _DEFAULT_MODE_ALIASES:
        name = "default"
    mode_settings = as_table(mode.get("settings")) or mode
    instructions = as_text(mode_settings.get("developer_instructions"))
    return {"mode": name, "mode_instructions": instructions or None}
