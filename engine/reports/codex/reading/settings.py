"""What was true: the settings that `turn_context` and `world_state` records hold."""

from collections import deque
from typing import Any

import msgspec

from turncontext.reports.codex.reading.line_file import Line
from turncontext.reports.codex.reading.records import DamagedLine, table, text, texts, without_bom

_DEFAULT_MODE_ALIASES = ("code", "pair_programming", "execute", "custom")
_WORLD_SECTIONS = ("environments", "agents_md")
_WORLDS_KEPT = 256  # for rollbacks; further back than this, the world is unknown


class CodexSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """None means that the file does not say."""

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
    user_instructions: str | None = None
    cwd: str | None = None
    current_date: str | None = None
    timezone: str | None = None
    allowed_domains: tuple[str, ...] = ()
    denied_domains: tuple[str, ...] = ()
    output_limit: tuple[str, int] | None = None  # "tokens" or "bytes", and how many

    def sections(self) -> dict[str, dict[str, Any]]:
        """The recorded values, under the names of `TurnContext`'s fields and of theirs."""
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
        return {
            section: known
            for section, fields in sections.items()
            if (known := {name: v for name, v in fields.items() if v not in (None, ())})
        }


class _ContextPayload(msgspec.Struct):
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


class _ContextLine(msgspec.Struct):
    payload: _ContextPayload


_decode_context = msgspec.json.Decoder(_ContextLine, float_hook=float).decode


class RecordedSettings:
    """Follows both kinds of record. Where both hold a fact, the later one is right."""

    def __init__(self) -> None:
        self.current: CodexSettings | None = None
        self._context: _ContextPayload | None = None
        self._ignores_personality = False
        self._worlds: deque[tuple[int, dict[str, Any] | None]] = deque(maxlen=_WORLDS_KEPT)

    def read_context(self, line: Line) -> None:
        try:
            context = _decode_context(without_bom(line)).payload
        except ValueError:
            raise DamagedLine("its settings cannot be decoded") from None
        if context != self._context:
            self._context = context
            self._update(_world_facts(self._world()) | _context_facts(context))

    def read_world(self, position: int, payload: dict[str, Any]) -> None:
        state, before = table(payload.get("state")), self._world()
        patch = {key: state[key] for key in _WORLD_SECTIONS if key in state}
        if payload.get("full") is True:
            # The two sections arrived together. Releases that have dropped personalities still
            # copy the setting into `turn_context` for a while, where it has no effect.
            self._ignores_personality = "model" in state and "personality" not in state
            self._set_world(position, patch)
        elif before is not None and patch:
            self._set_world(position, merge_patch(before, patch))
        else:
            return
        if self.current is not None:
            self._update(msgspec.structs.asdict(self.current) | _world_facts(self._world()))

    def compacted(self, position: int) -> None:
        if self._world() is not None:
            self._set_world(position, None)

    def roll_back_to(self, position: int) -> None:
        """The next patch is against the world of the turns that survive."""
        while self._worlds and self._worlds[-1][0] >= position:
            self._worlds.pop()
            self._context = None

    def _world(self) -> dict[str, Any] | None:
        return self._worlds[-1][1] if self._worlds else None

    def _set_world(self, position: int, world: dict[str, Any] | None) -> None:
        self._worlds.append((position, world))
        self._context = None

    def _update(self, facts: dict[str, Any]) -> None:
        """Equal settings stay the same object, so that an unchanged turn costs one `is`."""
        if self._ignores_personality:
            facts = facts | {"personality": None}
        settings = CodexSettings(**facts)
        if settings != self.current:
            self.current = settings


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(table(target))
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def _world_facts(world: dict[str, Any] | None) -> dict[str, Any]:
    environment = table(table(world).get("environments"))
    facts = {key: text(environment.get(key)) for key in ("current_date", "timezone")}
    if isinstance(agents_md := table(world).get("agents_md"), dict):
        facts["user_instructions"] = text(agents_md.get("text")) or ""
    return {key: value for key, value in facts.items() if value is not None}


def _context_facts(context: _ContextPayload) -> dict[str, Any]:
    plain = ("model", "effort", "cwd", "personality", "current_date", "timezone")
    prose = ("developer_instructions", "user_instructions")
    network, policy = table(context.network), table(context.truncation_policy)
    unit, limit = policy.get("mode"), policy.get("limit")
    is_limit = unit in ("tokens", "bytes") and type(limit) is int and 0 < limit < 2**62
    facts = {
        **{key: text(getattr(context, key)) for key in (*plain, *prose)},
        **_approval(context.approval_policy),
        **_sandbox(table(context.sandbox_policy)),
        **_mode(context),
        "realtime": context.realtime_active if type(context.realtime_active) is bool else None,
        "allowed_domains": texts(network.get("allowed_domains")),
        "denied_domains": texts(network.get("denied_domains")),
        "output_limit": (unit, limit) if is_limit else None,
    }
    return {key: value for key, value in facts.items() if value is not None}


def _approval(policy: object) -> dict[str, Any]:
    if not isinstance(policy, dict):
        return {"approval": text(policy)}
    categories = table(next(iter(policy.values()), None))
    allowed = tuple(sorted(name for name, is_on in categories.items() if is_on is True))
    return {"approval": "granular", "approval_categories": allowed}


def _sandbox(policy: dict[str, Any]) -> dict[str, Any]:
    sandbox = text(policy.get("type")) or text(policy.get("mode"))
    if sandbox is None:
        return {}
    has_network = policy.get("network_access") in (True, "enabled")
    return {
        "sandbox": sandbox,
        "network_access": has_network or sandbox == "danger-full-access",
        "writable_roots": texts(policy.get("writable_roots")),
    }


def _mode(context: _ContextPayload) -> dict[str, Any]:
    if context.collaboration_mode is None:  # left out when it is the default
        return {"mode": "default"} if text(context.model) else {}
    mode = table(context.collaboration_mode)
    name, settings = text(mode.get("mode")), table(mode.get("settings")) or mode
    return {
        "mode": "default" if name in _DEFAULT_MODE_ALIASES else name,
        "mode_instructions": text(settings.get("developer_instructions")) or None,
    }
