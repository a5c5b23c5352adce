"""Fragments that report something that happened. They are sent once and never diffed."""

import re
from typing import Annotated

import msgspec

from turncontext.fragments import checks
from turncontext.fragments.base import Fragment
from turncontext.fragments.checks import Flag, Name, PathText, Text, checked_by
from turncontext.fragments.markers import (
    Markers,
    defuse,
    escape_field,
    escape_line,
    escape_text,
    tag,
)
from turncontext.fragments.settings import Entries, escaped_entries

_EXTERNAL_KEY = re.compile(r"[A-Za-z0-9_-]+")
_MOST_RECOMMENDED_PLUGINS = 50


def _external_key(value: object) -> str:
    if not isinstance(value, str) or not _EXTERNAL_KEY.fullmatch(value):
        raise checks.Expected("letters, digits, _ and -")
    return checks.text(value)


def _json(value: object) -> object:
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError):
        raise checks.Expected("a value that JSON can hold") from None


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise checks.Expected("a number")
    return value


_Number = Annotated[float, checked_by(_number)]


class InvokedSkill(Fragment, frozen=True):
    """The contents of a skill that the user invoked."""

    role = "user"
    markers = tag("skill")
    template_name = "invoked_skill"

    name: Name
    path: PathText
    contents: Text

    def variables(self) -> dict[str, object]:
        return {
            "name": escape_field(self.name),
            "path": escape_field(self.path),
            "contents": defuse(self.contents, "skill"),
        }


class UserShellCommand(Fragment, frozen=True):
    """A command that the user ran by hand, with its result."""

    role = "user"
    markers = tag("user_shell_command")
    template_name = "user_shell_command"

    command: Annotated[str, checked_by(checks.command)]
    exit_code: _Number
    duration_seconds: _Number
    output: Text

    def variables(self) -> dict[str, object]:
        inner_tags = ("command", "result")
        return super().variables() | {
            "command": defuse(self.command, *inner_tags),
            "output": defuse(self.output, *inner_tags),
        }


class TurnAborted(Fragment, frozen=True):
    """The user interrupted the turn."""

    role = "user"
    markers = tag("turn_aborted")
    template_name = "turn_aborted"


class SubagentNotification(Fragment, frozen=True):
    """A subagent's status changed. `status` is anything that JSON can hold."""

    role = "user"
    markers = tag("subagent_notification")
    template_name = "subagent_notification"

    agent_path: Name
    status: Annotated[object, checked_by(_json)]

    def variables(self) -> dict[str, object]:
        # The JSON escape hides markers and still decodes to the same value.
        return {"json": msgspec.json.encode(self).decode().replace("<", "\\u003c")}


class HookPrompt(Fragment, frozen=True):
    """A hook's demand that the turn go on. A UI shows it as an item of its own."""

    role = "user"
    markers = Markers("<hook_prompt", "</hook_prompt>")
    template_name = "hook_prompt"

    text: Text
    hook_run_id: Name

    def variables(self) -> dict[str, object]:
        return {"text": escape_text(self.text)}

    def frame(self) -> tuple[str, str]:
        return f'<hook_prompt hook_run_id="{escape_field(self.hook_run_id)}">', self.markers[1]

    @classmethod
    def parse(cls, text: str) -> "HookPrompt | None":
        pattern = r"""<hook_prompt\s+hook_run_id=(["'])([^<]*?)\1\s*+>([^<]*+)</hook_prompt>"""
        match = re.fullmatch(pattern, text.strip())
        if match is None:
            return None
        hook_run_id = _unescape(match[2])
        return cls(_unescape(match[3]), hook_run_id) if hook_run_id.strip() else None

    @classmethod
    def matches(cls, text: str) -> bool:
        return cls.parse(text) is not None


def _unescape(text: str) -> str:
    import html  # its table of entities is slow to load and rarely needed

    return html.unescape(text)


class HookContext(Fragment, frozen=True):
    """Text that a hook adds for the model."""

    template_name = "hook_context"

    text: Text


class ExternalContext(Fragment, frozen=True):
    """An untrusted value from the client, under a key of the client's choosing."""

    role = "user"
    markers = Markers("<external_", ">")
    template_name = "external_context"

    key: Annotated[str, checked_by(_external_key)]
    text: Text

    def frame(self) -> tuple[str, str]:
        return f"<external_{self.key}>", f"</external_{self.key}>"

    @classmethod
    def matches(cls, text: str) -> bool:
        text = text.strip()
        start = re.match(r"<(external_[^>]*+>)", text)
        return start is not None and text.endswith(f"</{start[1]}", start.end())


class NetworkRuleSaved(Fragment, frozen=True):
    """The user saved a rule for a host."""

    template_name = "network_rule_saved"

    host: Name
    allowed: Flag = True

    def variables(self) -> dict[str, object]:
        return {"host": escape_field(self.host), "allowed": self.allowed}


class CommandPrefixSaved(Fragment, frozen=True):
    """The user approved a command prefix for good."""

    template_name = "command_prefix_saved"

    prefix: Annotated[str | list[str] | tuple[str, ...], checked_by(checks.command)]

    def variables(self) -> dict[str, object]:
        return {"prefix": escape_line(self.prefix)}


class RecommendedPlugins(Fragment, frozen=True):
    """Plugins that could be installed. The first 50 are listed and the rest counted."""

    role = "user"
    markers = tag("recommended_plugins")
    template_name = "recommended_plugins"

    entries: Entries

    def variables(self) -> dict[str, object]:
        listed = escaped_entries(self.entries)[:_MOST_RECOMMENDED_PLUGINS]
        return {"entries": listed, "more": len(self.entries) - len(listed)}
