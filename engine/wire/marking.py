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

from turncontext.wire.cache_marks import MAX_CACHE_MARKS, Mark, limit_cache_marks
from turncontext.wire.expiry import TEMPORARY_START
from turncontext.wire.format import CacheLifetime, Format
from turncontext.wire.items import get_fields, has_string, is_record
from turncontext.wire.shape import is_update

_WRAPPED_ENTRIES = 2  # A prompt opens with the tools and the system prompt, wrapped as messages.


class _Run(NamedTuple):
    """The positions between two replies. An earlier request ended where a run does."""

    positions: range
    has_results: bool


_NO_RUN = _Run(range(0), has_results=False)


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
    marks = limit_cache_marks(format, prompt)
    if automatic_mark:
        prompt.pop()
    if lifetime is None:
        return prompt

    start = _count_shared(format, prompt)
    runs = _iter_runs_backwards(format, prompt, start)
    last_run = next(runs)
    run_before = next(runs, _NO_RUN)
    # Each stretch is a range of `prompt` whose end gets a mark, in the order of the list above.
    stretches = [range(start), _find_stretch(prompt, start, run_before)]
    if not automatic_mark:
        stretches.insert(0, _find_stretch(prompt, start, last_run))
    if run_before.has_results and not last_run.has_results:
        first_run = next((run for run in runs if not run.has_results), _NO_RUN)
        stretches.append(_find_stretch(prompt, start, first_run))
    for stretch in stretches:
        if len(marks) < MAX_CACHE_MARKS:
            _mark_end_of(format, prompt, stretch, lifetime, marks)
    return prompt


def _count_shared(format: Format, prompt: list[Any]) -> int:
    """Return how many entries at the start of `prompt` are the tools and the system prompt."""
    count = _WRAPPED_ENTRIES
    while format.system_prompt_is_a_message and count < len(prompt):
        message = format.read(prompt[count])
        if message.speaker not in ("system", "developer") or is_update(format, message):
            break
        count += 1
    return count


def _iter_runs_backwards(format: Format, prompt: list[Any], start: int) -> Iterator[_Run]:
    """Yield the runs from `start` on, the last first. The first and the last may be empty."""
    stop = len(prompt)
    has_results = False
    for position in reversed(range(start, len(prompt))):
        message = format.read(prompt[position])
        if message.speaker != "model":
            has_results = has_results or bool(message.results)
            continue
        is_within_a_reply = position + 1 == stop < len(prompt)
        if not is_within_a_reply:
            yield _Run(range(position + 1, stop), has_results)
        stop = position
        has_results = False
    yield _Run(range(start, stop), has_results)


def _find_stretch(prompt: list[Any], start: int, run: _Run) -> range:
    """Return the positions from `start` to the end of `run`, or to its first `Temporary`."""
    for position in run.positions:
        if _holds_temporary(prompt[position]):
            return range(start, position + 1)
    return range(start, run.positions.stop)


def _mark_end_of(
    format: Format, prompt: list[Any], stretch: range, lifetime: CacheLifetime, marks: list[Mark]
) -> None:
    """Mark the last part in `stretch` that can carry a mark, and add the mark to `marks`."""
    has_messages = stretch.start > 0  # A system prompt may well speak of the marker.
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
        fitted = _fit_lifetime(lifetime, position, marks)
        marked = format.add_cache_mark(lasting, fitted)
        if marked is lasting:  # It has a mark already.
            return
        if marked is not None:
            content = [*marked, *parts[len(lasting) :]]
            prompt[position] = format.replace_content(prompt[position], content)
            marks.append(Mark(position, {"ttl": fitted}))
            return


def _holds_temporary(value: object) -> bool:
    return has_string(value, lambda text: TEMPORARY_START in text)


def _fit_lifetime(wanted: CacheLifetime, position: int, marks: list[Mark]) -> CacheLifetime:
    """Return `wanted`, unless that would put a 1-hour mark after a 5-minute one."""
    for mark in marks:
        is_long = is_record(mark.value) and get_fields(mark.value).get("ttl") == "1h"
        if is_long and mark.position > position:
            return "1h"
        if not is_long and mark.position <= position:
            wanted = "5m"
    return wanted
