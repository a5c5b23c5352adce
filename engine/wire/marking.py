"""Adds cache marks to a request body, where later requests can read the most from the cache.

A provider that needs marks writes its cache only at a mark, and looks for a hit only a few blocks
back from each. It takes four, and the caller's own come first. Ours go, in this order of need:

1. At the end of the request, so that the next request can read all of this one.
2. At the end of the system prompt, or else of the tools, so that conversations share those.
3. Where the previous request ended, which is before the model's last reply. That hit may be too far
   back for mark 1 to find, as it is after many parallel calls.
4. In a turn's first request, where the first request of the turn before ended. A `Temporary` that
   stood there has expired, so nothing later is in the cache.

For example, in a tool loop and then in the next turn:

    tools, system (2), user, reply, results (3), reply, results (1)
    tools, system (2), user (4), reply, results, reply, results (3), reply, user (1)

No mark goes on a `Temporary`, or between it and the next reply. It goes before it instead, where
the next turn can read it.

A mark with the longer lifetime may not follow one with the shorter. So where the caller's marks
have the other lifetime, ours take theirs as far as they must.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from turncontext.wire.cache_marks import MAX_CACHE_MARKS, has_mark, limit_cache_marks
from turncontext.wire.expiry import TEMPORARY_START
from turncontext.wire.format import CacheLifetime, Format
from turncontext.wire.items import get_fields, is_record, iter_strings
from turncontext.wire.shape import is_update

_WRAPPED_ENTRIES = 2  # A prompt opens with the tools and the system prompt, wrapped as messages.


class _Mark(NamedTuple):
    position: int  # Of the message that has it.
    lifetime: CacheLifetime


def mark_prompt(
    format: Format, prompt: list[Any], lifetime: CacheLifetime | None, automatic_mark: object
) -> list[Any]:
    """Return `prompt` with our marks, and with no more marks than the provider takes.

    Args:
        prompt: The tools and the system prompt, each wrapped as a message, and then the messages.
        lifetime: That of our marks. With None, we add none.
        automatic_mark: The caller's mark for the whole request, which the provider puts last.
    """
    if automatic_mark:
        prompt = [*prompt, {format.cache_mark_field: automatic_mark}]
    else:
        prompt = list(prompt)
    marks = list(_find_marks(format, prompt))
    if len(marks) > MAX_CACHE_MARKS:
        limit_cache_marks(format, prompt)
    end = len(prompt) - 1 if automatic_mark else len(prompt)
    del prompt[end:]
    if lifetime is None:
        return prompt

    start = _count_shared(format, prompt)
    last_reply = _find_last_reply(format, prompt, range(start, end))
    # Each stretch is a range of `prompt` whose end gets a mark, in the order of the list above.
    stretches = [range(start), range(start, last_reply)]
    if not automatic_mark:
        stretches.insert(0, range(start, end))
    if not _ends_in_results(format, prompt, range(start, end)):
        first_request = range(start, last_reply)
        while _ends_in_results(format, prompt, first_request):
            first_request = range(start, _find_last_reply(format, prompt, first_request))
        stretches.append(first_request)
    for stretch in stretches:
        if len(marks) < MAX_CACHE_MARKS:
            _mark_end_of(format, prompt, stretch, lifetime, marks)
    return prompt


def _find_marks(format: Format, prompt: list[Any]) -> Iterator[_Mark]:
    field = str(format.cache_mark_field)
    for position, message in enumerate(prompt):
        if not has_mark(message, field):  # Few have one, and this is quicker than listing them.
            continue
        for mark in _list_marks(message, field):
            is_long = is_record(mark) and get_fields(mark).get("ttl") == "1h"
            yield _Mark(position, "1h" if is_long else "5m")


def _list_marks(record: Any, field: str) -> list[Any]:
    if not is_record(record):
        return []
    record = get_fields(record)
    marks = []
    parts = record.get("content")
    if type(parts) is list:
        for part in parts:
            marks += _list_marks(part, field)
    if record.get(field):
        marks.append(record[field])
    return marks


def _count_shared(format: Format, prompt: list[Any]) -> int:
    """Return how many entries at the start of `prompt` are the tools and the system prompt."""
    count = _WRAPPED_ENTRIES
    while format.system_prompt_is_a_message and count < len(prompt):
        message = format.read(prompt[count])
        if message.speaker not in ("system", "developer") or is_update(format, message):
            break
        count += 1
    return count


def _find_last_reply(format: Format, prompt: list[Any], stretch: range) -> int:
    """Return the position at which the last reply in `stretch` begins, or else its start."""
    found = None
    for position in reversed(stretch):
        if format.read(prompt[position]).speaker == "model":
            found = position
        elif found is not None:
            break
    return stretch.start if found is None else found


def _find_last_run(format: Format, prompt: list[Any], stretch: range) -> range:
    """Return the part of `stretch` that follows its last reply."""
    for position in reversed(stretch):
        if format.read(prompt[position]).speaker == "model":
            return range(position + 1, stretch.stop)
    return stretch


def _ends_in_results(format: Format, prompt: list[Any], stretch: range) -> bool:
    run = _find_last_run(format, prompt, stretch)
    return any(format.read(prompt[position]).results for position in run)


def _mark_end_of(
    format: Format, prompt: list[Any], stretch: range, lifetime: CacheLifetime, marks: list[_Mark]
) -> None:
    """Mark the last part in `stretch` that can carry a mark, and add the mark to `marks`."""
    has_messages = stretch.start > 0  # A system prompt may well speak of the marker.
    for position in _find_last_run(format, prompt, stretch) if has_messages else ():
        if _holds_temporary(prompt[position]):
            stretch = range(stretch.start, position + 1)
            break
    for position in reversed(stretch):
        message = get_fields(prompt[position])
        if message.get(str(format.cache_mark_field)):
            return
        if not message.get("content") or format.is_for_one_request(message):
            continue
        parts = format.get_parts(message)
        lasting = parts  # Those that the next turn's request will still have.
        if has_messages:
            lasting = list(takewhile(lambda part: not _holds_temporary(part), parts))
        if not lasting:
            continue
        marked = format.add_cache_mark(lasting, _fit_lifetime(lifetime, position, marks))
        if marked is lasting:  # It has a mark already.
            return
        if marked is not None:
            content = [*marked, *parts[len(lasting) :]]
            prompt[position] = format.replace_content(prompt[position], content)
            marks.append(_Mark(position, _fit_lifetime(lifetime, position, marks)))
            return


def _holds_temporary(value: object) -> bool:
    return any(TEMPORARY_START in text for text in iter_strings(value))


def _fit_lifetime(wanted: CacheLifetime, position: int, marks: list[_Mark]) -> CacheLifetime:
    """Return `wanted`, unless that would put a 1-hour mark after a 5-minute one."""
    if any(mark.position > position and mark.lifetime == "1h" for mark in marks):
        return "1h"
    if any(mark.position <= position and mark.lifetime == "5m" for mark in marks):
        return "5m"
    return wanted
