"""Makes a sample of each member of the clients' own type unions, so that a new kind shows up."""

import collections.abc
import types
import typing

import typing_extensions

_WRAPPERS = (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired)


def members(hint):
    origin = typing.get_origin(hint)
    if origin in _WRAPPERS:
        return members(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in typing.get_args(hint) for member in members(argument)]
    return [hint]


def fields(record):
    return typing_extensions.get_type_hints(record, include_extras=True)


def element_types(hint):
    """The records that a field can hold in a list."""
    lists = [typing.get_args(member) for member in members(hint)]
    return [record for arguments in lists if arguments for record in members(arguments[0])]


def sample(hint):
    """The least value of a type: required fields only, and the first of several choices."""
    hint = members(hint)[0]
    origin = typing.get_origin(hint) or hint
    if typing_extensions.is_typeddict(hint):
        required = {
            name: field
            for name, field in fields(hint).items()
            if "Required[" in str(field)[:40] or name == "type"
        }
        least = {name: sample(field) for name, field in required.items()}
        return least | {"arguments": "{}"} if least.get("arguments") == "x" else least
    if origin in (typing.Literal, typing_extensions.Literal):
        return typing.get_args(hint)[0]
    if origin in (list, collections.abc.Iterable) or "Sequence" in str(origin):
        return []
    return {dict: {}, object: {}, bool: True, int: 1, float: 1.0}.get(origin, "x")


def samples(union):
    return [sample(member) for member in members(union) if typing_extensions.is_typeddict(member)]


def by_type(samples):
    return {one.get("type"): one for one in reversed(samples)}
