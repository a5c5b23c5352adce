"""Finds the tool calls for which providers are reported to refuse a whole request."""

import re
from typing import Literal

import msgspec

CallFlaw = Literal["name", "arguments"]

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def flaw_of(name: object, arguments: object) -> CallFlaw | None:
    if isinstance(name, str) and not name.isprintable() and _CONTROL.search(name):
        return "name"
    # What does not even open as an object was redacted, or is a tool's free-form input.
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            _check_json(arguments)
        except ValueError:
            return "arguments"
        except RecursionError:
            return None
    return None
