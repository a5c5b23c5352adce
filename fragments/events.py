"""Fragments that report something that happened. Each is sent once, and never compared."""

import re
from typing import Annotated

import msgspec

from turncontext.fragments.base import Fragment
from turncontext.fragments.checks import (
    Expected,
    Flag,
    Name,
    PathText,
    Text,
    check_command,
    check_text,
    checked_by,
)
from turncontext.fragments.markers import (
    Frame,
    Markers,
    defuse_value,
    escape_field,
    escape_line,
    escape_text,
    make_tags,
    unescape_field,
)
from turncontext.fragments.settings import Entries, escape_entries

_MOST_RECOMMENDED_PLUGINS = 50
_EXTERNAL_KEY = re.compile(r"[A-Za-z0-9_-]+")
_EXTERNAL_START_TAG = re.compile(r"<(?P<name>external_[^>]*+)>")
_HOOK_PROMPT = re.compile(
    r"""<hook_prompt\s+hook_run_id=(?P<quote>["'])(?P<id>[^<]*?)(?P=quote)\s*+>"""
    r"(?P<text>[^<]*+)</hook_prompt>"
)


def _check_external_key(value: object) -> str:
    if not isinstance(value, str) or not _EXTERNAL_KEY.fullmatch(value):
        raise Expected("letters, digits, _ and -")
    return check_text(value)


def _check_json(value: object) -> object:
    """Accept what JSON can hold, and keep a copy in plain data."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError):
        raise Expected("a value that JSON can hold") from None


def _check_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise Expected("a number")
    return value


_Number = Annotated[float, checked_by(_check_number)]


class InvokedSkill(Fragment, frozen=True):
    """A skill that the user invoked.

    Attributes:
        name: The skill's name.
        path: The file that it was read from.
        contents: Its instructions.
    """

    role = "user"
    markers = make_tags("skill")
    _template_name = "invoked_skill"

    name: Name
    path: PathText
    contents: Text

    def variables(self) -> dict[str, object]:
        return {
            "name": escape_field(self.name),
            "path": escape_field(self.path),
            "contents": defuse_value(self.contents, "skill"),
        }

    @classmethod
    def _could_render(cls, text: str) -> bool:
        # People write `<skill>` too, so the markers alone are not enough.
        return super()._could_render(text) and "<name>" in text and "<path>" in text


class UserShellCommand(Fragment, frozen=True):
    """A command that the user ran by hand, with its result.

    Attributes:
        command: The command line, as a string or a list of words. It is kept as a string.
        exit_code: The status that it ended with.
        duration_seconds: How long it ran.
        output: What it printed. It is sent whole, so shorten it yourself if it may be long.
    """

    role = "user"
    markers = make_tags("user_shell_command")
    _template_name = "user_shell_command"

    command: Annotated[str | list[str] | tuple[str, ...], checked_by(check_command)]
    exit_code: _Number
    duration_seconds: _Number
    output: Text

    def variables(self) -> dict[str, object]:
        inner_tags = ("command", "result")  # the template puts these around the two texts
        return super().variables() | {
            "command": defuse_value(str(self.command), *inner_tags),
            "output": defuse_value(self.output, *inner_tags),
        }


class TurnAborted(Fragment, frozen=True):
    """Tells the model that the user interrupted the turn, whose work may be partly done."""

    role = "user"
    markers = make_tags("turn_aborted")
    _template_name = "turn_aborted"


class SubagentNotification(Fragment, frozen=True):
    """A change in the status of a sub-agent. The model reads the fields as JSON.

    Attributes:
        agent_path: The name of the sub-agent, such as "/root/reviewer".
        status: Anything that JSON can hold. It is copied at once.
    """

    role = "user"
    markers = make_tags("subagent_notification")
    _template_name = "subagent_notification"

    agent_path: Name
    status: Annotated[object, checked_by(_check_json)]

    def variables(self) -> dict[str, object]:
        # JSON's own escape hides markers, and still decodes to the same value.
        return {"json": msgspec.json.encode(self).decode().replace("<", "\\u003c")}


class HookPrompt(Fragment, frozen=True):
    """A hook's demand that the turn go on. A UI shows it as an item of its own.

    Attributes:
        text: What the hook asks of the model.
        hook_run_id: The id of the run of the hook that asked.
    """

    role = "user"
    markers = Markers("<hook_prompt", "</hook_prompt>")
    _template_name = "hook_prompt"

    text: Text
    hook_run_id: Name

    def variables(self) -> dict[str, object]:
        return {"text": escape_text(self.text)}

    @classmethod
    def parse(cls, text: str) -> "HookPrompt | None":
        """Return the hook prompt that was rendered as `text`, or None if `text` is not one."""
        match = _HOOK_PROMPT.fullmatch(text.strip())
        if match is None:
            return None
        hook_run_id = unescape_field(match["id"])
        if not hook_run_id.strip():
            return None
        return cls(unescape_field(match["text"]), hook_run_id)

    @classmethod
    def matches(cls, text: str) -> bool:
        return cls.parse(text) is not None

    @classmethod
    def _could_render(cls, text: str) -> bool:
        return True  # `matches` has parsed it.

    def _frame(self) -> Frame:
        start, end = self.markers
        return Frame(f'{start} hook_run_id="{escape_field(self.hook_run_id)}">', end)


class HookContext(Fragment, frozen=True):
    """Text that a hook adds for the model, in the developer's role and with no markers.

    Attributes:
        text: What the model reads.
    """

    _template_name = "hook_context"

    text: Text


class DeveloperEvent(Fragment, frozen=True):
    """The markers around a developer's unmarked event, where that travels as user text or inline.

    Without them, neither the model nor a UI could tell the event from a user's or a tool's words.
    """

    markers = make_tags("developer_event")

    @classmethod
    def enclose(cls, text: str) -> str:
        """Return the rendered event `text` within the markers."""
        head, tail = cls()._frame()
        return head + defuse_value(text) + tail


class ExternalContext(Fragment, frozen=True):
    """An untrusted value from the client, sent in the user's role.

    Attributes:
        key: Letters, digits, `_` and `-`. It names the tags, as in `<external_KEY>`.
        text: The value.
    """

    role = "user"
    markers = Markers("<external_", ">")
    _template_name = "external_context"

    key: Annotated[str, checked_by(_check_external_key)]
    text: Text

    def variables(self) -> dict[str, object]:
        return {"key": self.key, "text": defuse_value(self.text, f"external_{self.key}")}

    @classmethod
    def matches(cls, text: str) -> bool:
        text = text.strip()
        start_tag = _EXTERNAL_START_TAG.match(text)
        if start_tag is None:
            return False
        return text.endswith(f"</{start_tag['name']}>", start_tag.end())

    @classmethod
    def _could_render(cls, text: str) -> bool:
        # The value's own tags of that name would have been escaped.
        start_tag = _EXTERNAL_START_TAG.match(text)
        return start_tag is not None and text.count(f"</{start_tag['name']}>") == 1

    def _frame(self) -> Frame:
        return Frame(f"<external_{self.key}>", f"</external_{self.key}>")


class Temporary(Fragment, frozen=True):
    """Context for one turn, such as retrieved passages, sent in the user's role.

    Keep it like any other event. Requests leave it out once the user has spoken after a reply that
    calls no tool, so later turns do not pay for it.

    Attributes:
        text: What the model reads.
    """

    role = "user"
    markers = make_tags("context_for_this_turn")
    _template_name = "temporary"

    text: Text


class NetworkRuleSaved(Fragment, frozen=True):
    """A network rule that the user saved.

    Attributes:
        host: The host that the rule is about.
        allowed: True if connections to it are allowed, and False if they are denied.
    """

    _template_name = "network_rule_saved"

    host: Name
    allowed: Flag = True

    def variables(self) -> dict[str, object]:
        return {"host": escape_field(self.host), "allowed": self.allowed}


class CommandPrefixSaved(Fragment, frozen=True):
    """A command prefix that the user approved for all later commands.

    Attributes:
        prefix: The start of a command, as a string or a list of words.
    """

    _template_name = "command_prefix_saved"

    prefix: Annotated[str | list[str] | tuple[str, ...], checked_by(check_command)]

    def variables(self) -> dict[str, object]:
        return {"prefix": escape_line(self.prefix)}


class RecommendedPlugins(Fragment, frozen=True):
    """Plugins that the user could install.

    Attributes:
        entries: As for `Plugins`. The first 50 are listed, and the rest are only counted.
    """

    role = "user"
    markers = make_tags("recommended_plugins")
    _template_name = "recommended_plugins"

    entries: Entries

    def variables(self) -> dict[str, object]:
        listed = escape_entries(self.entries)[:_MOST_RECOMMENDED_PLUGINS]
        return {"entries": listed, "more": len(self.entries) - len(listed)}
