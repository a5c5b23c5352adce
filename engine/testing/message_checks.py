"""Checks a request's messages as a provider would: an unchanged prefix (P3), and paired tool calls.

Each check returns the first `BrokenPromise`, or None. Its caller decides whether to raise that.
"""

from collections.abc import Iterator, Mapping, Sequence

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks, remove_blocks
from turncontext.testing.errors import BrokenPromise, format_detail, format_difference
from turncontext.testing.requests import SentRequest, dump_json
from turncontext.wire.bodies import RequestBody, has_cache_mark, strip_cache_marks
from turncontext.wire.format import Format
from turncontext.wire.items import iter_strings
from turncontext.wire.message import Exchange, Message
from turncontext.wire.pairing import OpenCalls, pair_calls

# The index in the request of each message, each call and each call's part, by its `id()`.
_Indexes = Mapping[int, int]
# The index of an item, and what is wrong with it.
_Fault = tuple[int, str]


def check_prefix(
    before: Sequence[Item], after: Sequence[Item], name: str = "the request"
) -> BrokenPromise | None:
    """P3: check that `after` starts with `before`, byte for byte, apart from cache marks.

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


def check_body_prefix(before: RequestBody, after: RequestBody, name: str) -> BrokenPromise | None:
    """P3: check that the tools and the system prompt, which precede the messages, are the same."""
    parts = [("tools", before.tools, after.tools), ("system", before.system, after.system)]
    for field, old, new in parts:
        difference = _describe_difference(old, new)
        if difference:
            how, *lines = difference
            headline = f"{name} does not start with the one before it: `{field}` has {how}"
            return BrokenPromise(
                "P3", "\n".join([headline, *lines]), _find_changed_section(old, new)
            )
    return None


def is_retry_with_updates(before: SentRequest, after: SentRequest, differs_at: int) -> bool:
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


def check_pairs(request: SentRequest) -> BrokenPromise | None:
    """Check that each tool call has one output, and that no other message comes between them.

    The request has been sent, so nothing that `wire` would mend is excused.
    """
    format = request.shape.format
    indexes = {}
    for index, message in enumerate(request.messages):
        indexes[id(message)] = index
        for call in message.calls:
            indexes[id(call)] = index
            indexes[id(call.part)] = index
    pairing = pair_calls(format, request.messages)

    faults: list[_Fault] = []
    for message, result in pairing.strays:
        index = indexes[id(message)]
        faults.append(
            (index, f"the output at item {index} answers no open call ({result.label!r})")
        )
    for exchange in pairing.exchanges:
        faults += _find_split(format, exchange, indexes)
    # A call with no output is often only the other half of a fault above, which explains more.
    if not faults:
        for exchange in pairing.exchanges:
            faults += _find_unanswered(exchange, indexes)
        for twin in pairing.twins:
            index = indexes[id(twin.part)]
            faults.append(
                (index, f"the repeated call {twin.label!r} at item {index} has no output")
            )
    faults += _find_mismatched_outputs(request)
    if format.call_ids_are_unique:
        faults += _find_reused_ids(request)
    if not faults:
        return None
    index, problem = min(faults)
    return BrokenPromise("pairs", problem, None, index)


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


def _find_unanswered(exchange: Exchange, indexes: _Indexes) -> Iterator[_Fault]:
    """Yield each call that has no output. A server's call may stay open until text follows."""
    with_text = [message for message in (*exchange.answers, *exchange.inputs) if message.texts]
    for call in exchange.unanswered:
        if call.answered == "now":
            index = indexes[id(call)]
            yield index, f"the call {call.label!r} at item {index} has no output"
        elif with_text:
            index = indexes[id(with_text[0])]
            yield index, f"item {index} sends text while the server's call {call.label!r} is open"


def _find_mismatched_outputs(request: SentRequest) -> Iterator[_Fault]:
    """Yield each output that pairs with a call only loosely: it lacks that call's kind or id."""
    open_calls = OpenCalls()
    for index, message in enumerate(request.messages):
        for call in message.calls:
            open_calls.open(call)
        for result in message.results:
            format = request.get_format(message)
            answered = open_calls.answer(result)
            if answered is None or answered[1].kind not in format.own_call_kinds:
                continue
            _, call = answered
            problem = f"the output at item {index} answers no open call"
            if result.kind != call.kind:
                yield index, f"{problem}: {call.label!r} takes a {call.kind}"
            elif format.call_id_pattern is not None and result.id != call.id:
                yield index, f"{problem}: it lacks the id {call.label!r}"


def _find_reused_ids(request: SentRequest) -> Iterator[_Fault]:
    """Yield each call that has the id of an earlier one."""
    first_uses: dict[str, int] = {}
    for index, message in enumerate(request.messages):
        for call in message.calls:
            if call.id in first_uses:
                first = first_uses[call.id]
                yield index, f"the call {call.id!r} at item {index} reuses an id from item {first}"
            elif call.id and call.kind in request.shape.format.own_call_kinds:
                first_uses[call.id] = index


def _find_split(format: Format, exchange: Exchange, indexes: _Indexes) -> Iterator[_Fault]:
    """Yield the first message that comes between a call and its output, if there is one."""
    never_answered = {id(call) for call in exchange.unanswered}
    open_calls = OpenCalls()
    for reply in exchange.replies:
        open_calls.take(reply)

    following = [*exchange.answers, *exchange.inputs]
    for message in sorted(following, key=lambda message: indexes[id(message)]):
        if _has_results_first(format, message):
            open_calls.take(message)
        if message.speaker == "tool" and not format.results_come_together:
            continue
        for call in open_calls.waiting():
            if call.answered != "now" or id(call) in never_answered:
                continue
            index = indexes[id(message)]
            problem = (
                f"the {message.speaker} message at item {index} splits the call {call.label!r}"
                f" at item {indexes[id(call)]} from its output"
            )
            if message.speaker == "tool":
                problem += "; all results of a reply go in one message"
            yield index, problem
            return


def _has_results_first(format: Format, message: Message) -> bool:
    """Whether no text in the message comes ahead of one of its tool results."""
    if message.speaker == "tool" or not message.results:
        return True
    parts = format.get_parts(message.raw)
    return all(result.part is part for result, part in zip(message.results, parts, strict=False))
