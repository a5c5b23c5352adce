"""Builds a whole request body, and reads the parts of one that a provider's cache is keyed on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid, invalid_type
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.tool_blocks import add_versions
from turncontext.wire.binding import has_unbound_open_round
from turncontext.wire.definitions import require_unused_names
from turncontext.wire.format import CacheLifetime, Format
from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.marking import mark_prompt
from turncontext.wire.message import Message
from turncontext.wire.request import Kept, build_request
from turncontext.wire.shape import Shape
from turncontext.wire.tool_changes import (
    NOTHING_TOLD,
    list_appended_names,
    read_told,
    unbind_replies,
    unsay_removals,
)

_HELD_BY_THE_SERVER = ("previous_response_id", "conversation")
_NO_THINKING = (None, 0, "none", "disabled")
_ON_UNBOUND_THINKING = (
    "thinking.block_binding.prefix_mismatch_behavior",
    "additionalModelRequestFields.thinking.block_binding.prefix_mismatch_behavior",
)


class RequestBody(NamedTuple):
    """A body, in the order of the prompt.

    `tools` and `system` are each wrapped as `{"content": ...}`, so they can be treated as messages.
    `cache_keys` has the other fields that a cache is keyed on, such as the model, by their paths.
    """

    tools: Item
    system: Item
    messages: Any
    cache_keys: Item
    asks_for_thinking: bool
    drops_unbound_thinking: bool  # whether it asks the provider to, as `binding.py` explains


class Offer(NamedTuple):
    """The tools of a context: their definitions in the order of their names, and their version."""

    definitions: Mapping[str, Item]
    version: int


def parse_arguments(shape: Shape, arguments: Item, offer: Offer) -> Item:
    """Return the caller's keywords with what `offer` needs: its tools, or a beta header.

    Raises:
        InvalidValue: An argument would replace our messages, or a tool's name is used twice.
    """
    format = shape.format
    for name in (*format.body_paths.messages, *_HELD_BY_THE_SERVER):
        if name in arguments and (name in format.body_paths.messages or arguments[name]):
            raise InvalidValue(f"{name}: leave it out, since `body` sends the whole conversation")
    path = format.body_paths.tools[0]
    given = _get_first(arguments, [path])
    if isinstance(given, str) or is_record(given):
        raise invalid_type(path, given, "a list of tools")
    fixed = list(given) if isinstance(given, Iterable) else []
    require_unused_names(format, fixed, offer.definitions)
    tools = fixed
    if shape.tools == "append":
        arguments = format.allow_appended_tools(arguments)
    else:
        tools = fixed + format.join_tools(list(offer.definitions.values()))
    if len(tools) > len(fixed) or isinstance(given, Iterator):
        return _replace_at(arguments, path, tools)
    return arguments


def build_body(
    shape: Shape,
    history: Sequence[Message],
    kept: Kept,
    arguments: Item,
    offer: Offer,
    cache: CacheLifetime | None,
) -> Item:
    """Return the keywords for the provider's client. It changes none of its own arguments.

    Args:
        arguments: The other keywords, from `parse_arguments`.
        cache: The lifetime of the cache marks to add, or None to add none.
    """
    format = shape.format
    told = read_told(history)
    if shape.tools == "rewrite" and add_versions(told.listed.values()) != offer.version:
        # No update could be sent yet, as during a server's own call. The tool list changes anyway.
        told = told._replace(rewritten_at=len(history))
    asking = format.ask_to_drop_thinking(arguments)
    spares_open_round = False
    if asking and has_unbound_open_round(format, unbind_replies(history, told.rewritten_at)):
        arguments = asking
        spares_open_round = True
    # A tool that has left the context is still on offer if the caller has made it a fixed one.
    fixed = set() if told is NOTHING_TOLD else _list_fixed_names(format, arguments, offer)
    if fixed:
        history = [unsay_removals(format, message, fixed) for message in history]
    request = build_request(
        shape, history, kept, told=told, spares_open_round=spares_open_round, limits_marks=False
    )
    if shape.tools == "append" and fixed:
        request = _drop_tool_changes(format, request, fixed & list_appended_names(history))
    return _add_marked_request(format, request, arguments, cache)


def _list_fixed_names(format: Format, arguments: Item, offer: Offer) -> set[str]:
    listed = _get_parts_at(arguments, format.body_paths.tools[0]) or ()
    names = {name for entry in listed for name in format.name_tools(entry)}
    return names - offer.definitions.keys()


def _drop_tool_changes(format: Format, request: list[Any], names: set[str]) -> list[Any]:
    if not names:
        return request
    rest = (format.drop_tool_changes(message, names) for message in request)
    return [message for message in rest if message is not None]


def _add_marked_request(
    format: Format, request: list[Any], arguments: Item, cache: CacheLifetime | None
) -> Item:
    body = dict(arguments)
    if format.cache_mark_field is not None:
        paths = (format.body_paths.tools[0], format.body_paths.system[0])
        shared = [{"content": _get_parts_at(body, path)} for path in paths]
        automatic_mark = body.get(format.cache_mark_field)
        prompt = mark_prompt(format, [*shared, *request], cache, automatic_mark)
        for path, given, marked in zip(paths, shared, prompt, strict=False):
            if marked is not given:
                body = _replace_at(body, path, marked["content"])
            elif isinstance(_get_first(body, [path]), Iterator):  # It has been read to its end.
                body = _replace_at(body, path, given["content"])
        request = prompt[len(shared) :]
    return body | {format.body_paths.messages[0]: request}


def _get_parts_at(body: Item, path: str) -> str | list[Any] | None:
    """A client's placeholder for an argument that was not given counts as None."""
    value = _get_first(body, [path])
    if isinstance(value, str):
        return value
    return list(value) if isinstance(value, Iterable) and not is_record(value) else None


def _replace_at(record: Any, path: str, value: object) -> Item:
    name, _, rest = path.partition(".")
    if hasattr(record, "model_fields_set"):  # Dumping it would spoil a function or a class in it.
        fields = {field: getattr(record, field) for field in record.model_fields_set}
    else:
        fields = as_dict(record)
    return fields | {name: _replace_at(fields.get(name) or {}, rest, value) if rest else value}


def parse_body(given: object) -> RequestBody:
    """Read the JSON body of a request in any format, or the keyword arguments of its client.

    Raises:
        InvalidValue: It has no messages, or the server holds some of the conversation.
    """
    fields = get_fields(given)
    formats = [one for one in FORMATS if _get_first(fields, one.body_paths.messages) is not None]
    if not formats or _get_first(fields, _HELD_BY_THE_SERVER):
        names = dict.fromkeys(path for one in FORMATS for path in one.body_paths.messages)
        expected = f"a body that holds the whole conversation, in {' or '.join(names)}"
        raise invalid("request", given, expected)
    messages = _get_first(fields, formats[0].body_paths.messages)
    if isinstance(messages, str) and formats[0].takes_string_content:
        messages = [{"role": "user", "content": messages}]
    elif isinstance(messages, str):
        messages = [formats[0].build_input([messages])]
    elif is_record(messages):
        messages = [messages]
    tools = _get_first(fields, [path for one in formats for path in one.body_paths.tools])
    system = _get_first(fields, [path for one in formats for path in one.body_paths.system])
    thinking = _get_first(fields, [path for one in formats for path in one.body_paths.thinking])
    return RequestBody(
        {"content": tools or None},
        {"content": system or None},
        messages,
        _read_cache_keys(fields, formats),
        asks_for_thinking=thinking not in _NO_THINKING,
        drops_unbound_thinking=_get_first(fields, _ON_UNBOUND_THINKING) == "drop_block",
    )


def _read_cache_keys(fields: Item, formats: Iterable[Format]) -> Item:
    """Return the keys that are given. A client's placeholder for a missing argument is false."""
    cache_keys = {}
    for format in formats:
        for path in format.body_paths.cache_keys:
            value = _get_first(fields, [f"extra_body.{path}", path])
            if value or value is False:
                cache_keys[path] = value
    return cache_keys


def _get_first(fields: Item, paths: Iterable[str]) -> Any:
    """Return the value at the first of `paths` that has one, or None."""
    for path in paths:
        value: Any = fields
        for name in path.split("."):
            value = get_fields(value).get(name) if is_record(value) else None
        if value is not None:
            return value
    return None
