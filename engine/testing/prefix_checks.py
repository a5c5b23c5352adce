"""Checks P3: a request starts with the one before it, so that a provider's cache still serves.

Each check returns the first `BrokenPromise`, or None. Its caller decides whether to raise that.
`excuses.py` has the changes to earlier messages that are allowed.
"""

from collections.abc import Iterator, Sequence

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks, remove_blocks
from turncontext.testing.errors import BrokenPromise, format_detail, format_difference
from turncontext.testing.excuses import apply_excused_changes, find_temporaries
from turncontext.testing.requests import SentRequest, dump_json
from turncontext.testing.tool_checks import find_rewritten_tools, split_tool_list
from turncontext.wire.cache_marks import has_cache_mark, strip_cache_marks
from turncontext.wire.items import iter_strings
from turncontext.wire.message import Message


def check_extension(
    before: SentRequest, after: SentRequest, name: str = "the request", *, may_retry: bool = False
) -> BrokenPromise | None:
    """Check the tools and the system prompt, if both requests are bodies, and then the messages.

    Args:
        name: What the failure calls `after`.
        may_retry: A message that was never answered may gain an update.
    """
    if before.body is not None and after.body is not None:
        failure = _check_tool_list(before, after, name)
        failure = failure or _check_field("system", before.body.system, after.body.system, name)
        if failure:
            return failure
        name += ", in `messages`,"
    if check_prefix(before.items, after.items) is None:
        return None

    before = apply_excused_changes(before, after)
    failure = check_prefix(before.items, after.items, name)
    if failure is None:
        return None
    index = failure.index or 0
    if may_retry and _is_retry_with_updates(before, after, index):
        return None
    if find_temporaries(before.messages[index : index + 1]) - find_temporaries(after.messages):
        cause = "  a Temporary there is left out or changed before it has expired"
        return BrokenPromise("P3", f"{failure.problem}\n{cause}", failure.section, index)
    return failure


def check_cache_keys(
    before: SentRequest,
    after: SentRequest,
    name: str = "the request",
    *,
    excused: str | None = None,
) -> BrokenPromise | None:
    """Check the fields of two bodies that a cache is keyed on, apart from the prompt.

    Args:
        name: What the failure calls `after`.
        excused: The path of a field that may change.
    """
    if before.body is None or after.body is None:
        return None
    for path in before.body.cache_keys | after.body.cache_keys:
        old = dump_json(before.body.cache_keys.get(path))
        new = dump_json(after.body.cache_keys.get(path))
        if old != new and path != excused:
            headline = f"{name} cannot use the cache of the one before it: `{path}` has changed"
            lines = format_difference(("before", "now"), old, new)
            return BrokenPromise("P3", "\n".join([headline, *lines]))
    return None


def check_prefix(
    before: Sequence[Item], after: Sequence[Item], name: str = "the request"
) -> BrokenPromise | None:
    """Check that `after` starts with `before`, byte for byte, apart from cache marks.

    Args:
        name: What the failure calls `after`.
    """
    for index, old in enumerate(before):
        if index == len(after):
            headline = f"{name} ends before item {index} of the one before it"
            problem = "\n".join([headline, format_detail("before", dump_json(old))])
            return BrokenPromise("P3", problem, None, index)
        difference = _describe_difference(old, after[index])
        if difference:
            how, *lines = difference
            headline = f"{name} does not start with the one before it: item {index} has {how}"
            section = _find_changed_section(old, after[index])
            if section:
                headline += f" ({section})"
            return BrokenPromise("P3", "\n".join([headline, *lines]), section, index)
    return None


def _check_tool_list(before: SentRequest, after: SentRequest, name: str) -> BrokenPromise | None:
    """Only the tools of a `Tools` section may differ, and only if a message tells of the change."""
    assert before.body is not None
    assert after.body is not None
    failure = _check_field("tools", before.body.tools, after.body.tools, name)
    if failure is None:
        return None
    rewritten = find_rewritten_tools(before, after)
    if not rewritten:
        return failure
    old = [tool for tool_name, tool in split_tool_list(before) if tool_name not in rewritten]
    new = [tool for tool_name, tool in split_tool_list(after) if tool_name not in rewritten]
    return _check_field("tools", old, new, name)


def _check_field(field: str, old: object, new: object, name: str) -> BrokenPromise | None:
    difference = _describe_difference(old, new)
    if not difference:
        return None
    how, *lines = difference
    headline = f"{name} does not start with the one before it: `{field}` has {how}"
    return BrokenPromise("P3", "\n".join([headline, *lines]), _find_changed_section(old, new))


def _is_retry_with_updates(before: SentRequest, after: SentRequest, differs_at: int) -> bool:
    """Whether only messages that were never answered differ, and only by what they gained.

    That is no breach of P3. An update goes ahead of such messages or inside them, and inline the
    user's next words join them too.
    """
    start = before.find_unanswered_start()
    old_messages = before.messages[start:]
    new_messages = after.messages[start:]
    if differs_at < start or any(message.speaker == "model" for message in new_messages):
        return False

    old_pieces = list(_split_into_pieces(old_messages))
    new_pieces = list(_split_into_pieces(new_messages))
    gained = [piece for piece in new_pieces if piece not in old_pieces]
    merges_messages = after.joins_inputs or after.has_one_system_turn
    gained_an_update = any(map(find_section_blocks, gained))
    if not gained or not (merges_messages or gained_an_update):
        return False

    if after.has_one_system_turn:
        # The system turn is written afresh behind the latest input, so its text need not survive.
        inputs = [message for message in old_messages if message.speaker != "system"]
        old_pieces = list(_split_into_pieces(inputs))
    return all(_is_in_any(piece, new_pieces) for piece in old_pieces)


def _describe_difference(old: object, new: object) -> list[str]:
    """Return how two items differ and then the lines that show it, or nothing if they do not."""
    old_json = dump_json(old)
    new_json = dump_json(new)
    if old_json != new_json and has_cache_mark([old, new]):
        # A cache mark is no part of the prompt, so it may move.
        old = strip_cache_marks(old)
        new = strip_cache_marks(new)
        old_json = dump_json(old)
        new_json = dump_json(new)
    if old_json == new_json:
        return []
    lines = format_difference(("before", "now"), old_json, new_json)
    if dump_json(old, sort_keys=True) == dump_json(new, sort_keys=True):
        return ["its keys in another order", *lines]
    return ["changed", *lines]


def _find_changed_section(old: object, new: object) -> str | None:
    """Return a section whose block is in only one of two items, if there is one."""
    changed = _collect_blocks(old) ^ _collect_blocks(new)
    return min((section for section, _ in changed), default=None)


def _collect_blocks(item: object) -> set[tuple[str, str]]:
    """Return the section and the text of each block anywhere in `item`."""
    found = set()
    for text in iter_strings(item):
        for block in find_section_blocks(text):
            found.add((str(block.section), block.text))
    return found


def _split_into_pieces(messages: Sequence[Message]) -> Iterator[str]:
    """Yield each string of the messages without its blocks, and then each of those blocks."""
    for text in iter_strings([message.raw for message in messages]):
        blocks = find_section_blocks(text)
        yield remove_blocks(text, blocks)
        for block in blocks:
            yield block.text


def _is_in_any(piece: str, texts: Sequence[str]) -> bool:
    return any(piece in text for text in texts)
