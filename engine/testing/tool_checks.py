"""Checks the tools that a body offers against what its messages say of the `Tools` sections."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from turncontext.context import TurnContext
from turncontext.fragments.tool_blocks import is_tools_withdrawal, read_names, read_version
from turncontext.rules.tools import Tools
from turncontext.testing.errors import BrokenPromise, format_difference
from turncontext.testing.mentions import MarkerReader, Mention, find_latest
from turncontext.testing.requests import SentRequest, dump_json
from turncontext.wire.definitions import name_any_tool, split_definition
from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict, is_record


def check_offer(
    request: SentRequest,
    mentions: Sequence[Mention],
    context: TurnContext,
    earlier: Iterable[TurnContext] = (),
) -> BrokenPromise | None:
    """P1: check that a body offers each tool of `context`, and none that has left a section.

    A list of messages passes, since it does not show the tool list. So does a tool that a message
    has defined and that the provider cannot remove.
    """
    if request.body is None:
        return None
    listed = {name: tool for name, tool in split_tool_list(request) if name is not None}
    appended: dict[str, Any] = {}
    for name, definition in _iter_tool_changes(request):
        listed.pop(name, None)
        appended[name] = definition
    offered = listed | appended

    wanted = set()
    for section, name, definition in _iter_tools(context):
        wanted.add(name)
        if offered.get(name) is None:
            return BrokenPromise("P1", f"{section}: the tool {name!r} is not on offer", section)
        sent_json = dump_json(offered[name], sort_keys=True)
        wanted_json = dump_json(definition, sort_keys=True)
        if sent_json != wanted_json:
            headline = f"{section}: the tool {name!r} is on offer with another definition"
            lines = format_difference(("told", "wanted"), sent_json, wanted_json)
            return BrokenPromise("P1", "\n".join([headline, *lines]), section)

    once_offered = {name: section for one in earlier for section, name, _ in _iter_tools(one)}
    for mention in mentions:
        once_offered.update(dict.fromkeys(read_names(mention.text), mention.section))
    for name, section in once_offered.items():
        can_go = name in listed or request.shape.format.build_tool_change([], [name]) is not None
        if name not in wanted and offered.get(name) is not None and can_go:
            problem = f"{section}: the tool {name!r} has gone, and is still on offer"
            return BrokenPromise("P1", problem, section)
    return None


def split_tool_list(request: SentRequest) -> list[tuple[str | None, Any]]:
    """Return the name and the definition of each tool in a body's list, without cache marks."""
    assert request.body is not None
    tools: list[tuple[str | None, Any]] = []
    for entry in request.body.tools["content"] or ():
        if is_record(entry):
            tools += [(name_any_tool(one), one) for one in split_definition(as_dict(entry))]
        else:
            tools.append((None, entry))
    return tools


def find_rewritten_tools(before: SentRequest, after: SentRequest) -> set[str]:
    """Return the old and the new names of the listed sections that changed between two requests."""
    old = _read_statements(before)
    new = _read_statements(after)
    names: set[str] = set()
    for section in {*old, *new}:
        old_text = old.get(section, "")
        new_text = new.get(section, "")
        if read_version(old_text) != read_version(new_text):
            names.update(read_names(old_text), read_names(new_text))
    return names


def find_last_rewrite(request: SentRequest) -> int:
    """Return the index of the last message that tells of a new tool list, or 0 if none does."""
    versions: dict[str, int | None] = {}
    last = 0
    for mention in _read_mentions(request):
        version = read_version(mention.text)
        has_changed = version != versions.get(mention.section)
        if has_changed or is_tools_withdrawal(mention.section, mention.text):
            last = mention.index
        versions[mention.section] = version
    return last


def _read_statements(request: SentRequest) -> dict[str, str]:
    return {section: last.text for section, last in find_latest(_read_mentions(request)).items()}


def _read_mentions(request: SentRequest) -> list[Mention]:
    """Return what a request says of its sections, or nothing if its tools are appended."""
    if not request.has_dialect:
        if any(_iter_tool_changes(request)):
            return []
        # The role and the placement are not known, and this reading finds a block in any.
        request = request._replace(shape=replace(request.shape, placement="inline"))
    elif request.shape.tools == "append":
        return []
    return [one for one in MarkerReader().read(request).mentions if not one.is_compaction]


def _iter_tool_changes(request: SentRequest) -> Iterator[tuple[str, Any]]:
    """Yield each tool that a message defines, with its definition, or removes, with None."""
    formats = [request.shape.format] if request.has_dialect else FORMATS
    for message in request.messages:
        for format in formats:
            yield from format.read_tool_changes(message.raw)


def _iter_tools(context: TurnContext) -> Iterator[tuple[str, str, Any]]:
    """Yield the section, the name and the definition of each tool in `context`."""
    for section, fragment in context.extra.items():
        if isinstance(fragment, Tools):
            for definition in fragment.definitions:
                yield section, str(name_any_tool(definition)), definition
