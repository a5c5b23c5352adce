"""Checks what one request says of the settings: it is true (P1), new (P2) and in order (P4).

Each check works on the mentions that `mentions.py` found. It yields or returns a `BrokenPromise`,
and its caller decides whether to raise that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from turncontext.changes import FieldChange, find_changed_fields, find_changes_in_text
from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Role
from turncontext.fragments.catalog import rank_for_sending
from turncontext.rules.amendments import is_amendment
from turncontext.rules.statements import Statement
from turncontext.testing.errors import (
    LINE_WIDTH,
    BrokenPromise,
    format_detail,
    format_difference,
    make_printable,
)
from turncontext.testing.mentions import IN_SYSTEM_PROMPT, Mention, is_believed
from turncontext.testing.requests import SentRequest
from turncontext.wire.pairing import read_history_end

_MAX_QUOTED_LINES = 8
_LABELS = ("told", "wanted")


def check_current(
    request: SentRequest,
    latest: Mapping[str, Mention],
    misplaced: Sequence[Mention],
    context: TurnContext,
) -> BrokenPromise | None:
    """P1: check that the model believes `context`, given the `latest` mention of each section.

    The failure's `section` is the first wrong one, and its message lists them all. The
    `misplaced` blocks serve only to name the cause.
    """
    wanted = render_context(context)
    wrong = set()
    for section in {*latest, *wanted}:
        if not is_believed(wanted.get(section), latest.get(section)):
            wrong.add(section)
    for section in context.always_state:
        if section not in latest or latest[section].is_compaction:
            wrong.add(section)
    if not wrong or _is_paused(request):
        return None

    sections = sorted(wrong, key=lambda section: rank_for_sending(section, "developer"))
    lines = []
    for section in sections:
        told = latest.get(section)
        statement = wanted.get(section)
        of_section = [one for one in misplaced if one.section == section]
        cause = _find_wrong_role(request, of_section, told, statement)
        cause = cause or _find_in_reply(request, told, statement)
        lines.append(f"{section} {cause or _name_cause(told, statement)}")
        lines += _compare(told, statement)
    first = latest.get(sections[0])
    index = None
    if first is not None and first.index != IN_SYSTEM_PROMPT:
        index = first.index
    return BrokenPromise("P1", "\n".join(lines), sections[0], index)


def find_repeats(mentions: Iterable[Mention]) -> Iterator[tuple[Mention, Mention]]:
    """P2: yield `(earlier, repeat)` for each mention that says what the one before it said."""
    latest: dict[str, Mention] = {}
    for mention in mentions:
        earlier = latest.get(mention.section)
        if earlier and not mention.is_unsure and mention.repeats(earlier):
            yield earlier, mention
        latest[mention.section] = mention


def report_repeat(earlier: Mention, repeat: Mention) -> BrokenPromise:
    """Return the failure for a pair that `find_repeats` found."""
    reason = f"is repeated: {repeat.place} says what {earlier.place} already said"
    return report_needless(repeat, reason)


def report_needless(mention: Mention, reason: str) -> BrokenPromise:
    """Return the P2 failure for a mention that should not have been sent."""
    lines = [
        f"{mention.section} {reason}",
        format_detail("told", mention.text),
        format_detail("wanted", "nothing"),
    ]
    return BrokenPromise("P2", "\n".join(lines), mention.section, mention.index)


def check_order(
    request: SentRequest, added: Sequence[Mention], wanted: Mapping[str, Statement]
) -> BrokenPromise | None:
    """P4: check that the `added` updates come in the fixed order, in one message for each role.

    Updates are compared only within a message or with the next one. A look-alike from the user is
    rightly followed by a second batch of updates, whose order starts anew.
    """
    sent_alone = {section for section, statement in wanted.items() if statement.own_message}
    with_roles: list[tuple[Mention, Role]] = []
    for mention in added:
        if mention.role is not None:
            with_roles.append((mention, mention.role))
        elif mention.section in wanted:
            with_roles.append((mention, wanted[mention.section].role))

    for (first, first_role), (second, second_role) in pairwise(with_roles):
        are_neighbours = second.index <= first.index + 1
        share_a_role = first_role == second_role
        # The provider decides where its one system turn goes, so only one role has an order.
        if not are_neighbours or (request.has_one_system_turn and not share_a_role):
            continue
        first_rank = rank_for_sending(first.section, first_role)
        is_reversed = rank_for_sending(second.section, second_role) < first_rank
        may_share_a_message = share_a_role and sent_alone.isdisjoint(
            [first.section, second.section]
        )
        if is_reversed:
            reason = f"is out of order: it belongs before {first.section} at item {first.index}"
        elif may_share_a_message and first.index != second.index:
            reason = f"belongs in one message with {first.section} at item {first.index}"
        else:
            continue
        problem = f"{second.section} at item {second.index} {reason}"
        return BrokenPromise("P4", problem, second.section, second.index)
    return None


def _is_paused(request: SentRequest) -> bool:
    """Whether the server is in the middle of its own tool call, when no update can be sent."""
    waiting = read_history_end(request.shape.format, request.items).waiting
    return any(call.answered == "paused" for call in waiting)


# The words of a P1 failure


def _name_cause(told: Mention | None, wanted: Statement | None) -> str:
    if told is None:
        return "is missing: no item states it"
    place = f"at {told.place}"
    if told.is_compaction:
        return f"is unknown: nothing is said of it after the compaction {place}"
    if not told.meanings and is_amendment(told.text):
        return f"is unknown: the amendment {place} is cut short or has lost its base"
    if not told.meanings:
        return f"is unknown: its statement {place} has no end marker"
    if told.withdraws:
        return f"is missing: it was withdrawn {place}"
    if wanted is None:
        return f"is stale: it was stated {place} and never withdrawn"
    if is_amendment(told.text):
        return f"is stale once its amendments are folded: the last is {place}"
    return f"is stale: its last statement is {place}"


def _find_in_reply(
    request: SentRequest, told: Mention | None, wanted: Statement | None
) -> str | None:
    """Return the cause if the statement comes after `told`, but as the model's own words."""
    if wanted is None:
        return None
    start = 0 if told is None else told.index + 1
    for index, message in enumerate(request.messages[start:], start):
        words = "".join(request.list_all_texts(index))
        if message.speaker == "model" and (wanted.text in words or wanted.replacing in words):
            return f"is in the wrong role: item {index} holds that text in a message of the model's"
    return None


def _find_wrong_role(
    request: SentRequest,
    misplaced: Sequence[Mention],
    told: Mention | None,
    wanted: Statement | None,
) -> str | None:
    """Return the cause if the last words on a section are right, but their role cannot state it."""
    said = [*misplaced]
    if told is not None and told.index != IN_SYSTEM_PROMPT:
        said.append(told)
    last = max(said, key=lambda mention: mention.index, default=None)
    if last is None or not last.says(wanted) or last.is_compaction:
        return None
    role = last.role if wanted is None else wanted.role
    counts_in = "user" if role == "user" else request.shape.role
    speaker = request.messages[last.index].speaker
    return (
        f"is in the wrong role: {last.place} holds that text in a {speaker} message, "
        f"but in this dialect it counts in a {counts_in} message"
    )


def _compare(told: Mention | None, wanted: Statement | None) -> list[str]:
    """Show the fields that differ where the values are known, and otherwise the lines that do."""
    if told is None or told.is_compaction or wanted is None:
        told_text = told.text if told and told.text else "nothing"
        wanted_text = wanted.text if wanted else "a withdrawal"
        return _quote_both(told_text.split("\n"), wanted_text.split("\n"))

    if told.value is not None and wanted.value is not None:
        changes = find_changed_fields(told.value, wanted.value)
    else:
        changes = find_changes_in_text(told.believed, wanted)
    if changes:
        return [line for change in changes for line in _describe_change(change)]
    if wanted.text in told.meanings:
        return _describe_field("role", str(told.role), wanted.role)
    told_text = (told.believed or told.text).replace(wanted.notice, "", 1)
    return _compare_lines(told_text, wanted.text)


def _compare_lines(told: str, wanted: str) -> list[str]:
    told_lines = told.split("\n")
    wanted_lines = wanted.split("\n")
    shared = set(told_lines) & set(wanted_lines)
    only_told = [line for line in told_lines if line not in shared]
    only_wanted = [line for line in wanted_lines if line not in shared]
    if len(only_told) == len(only_wanted) == 1:
        return format_difference(_LABELS, only_told[0], only_wanted[0])
    if not only_told and not only_wanted:  # the same lines, in another order or number
        return format_difference(_LABELS, told, wanted)
    return _quote_both(only_told, only_wanted)


def _describe_change(change: FieldChange) -> list[str]:
    told = "nothing" if change.kind == "added" else repr(change.old)
    wanted = "nothing" if change.kind == "removed" else repr(change.new)
    return _describe_field(make_printable(change.name), told, wanted)


def _describe_field(name: str, told: str, wanted: str) -> list[str]:
    if len(told) + len(wanted) <= LINE_WIDTH:
        return [f"  {name}: told {told}, wanted {wanted}"]
    return [f"  {name}:", *(f"  {line}" for line in format_difference(_LABELS, told, wanted))]


def _quote_both(told: list[str], wanted: list[str]) -> list[str]:
    return [*_quote_lines("told", told), *_quote_lines("wanted", wanted)]


def _quote_lines(label: str, lines: list[str]) -> list[str]:
    shown = lines[:_MAX_QUOTED_LINES]
    if len(lines) > _MAX_QUOTED_LINES:
        shown.append(f"... and {len(lines) - _MAX_QUOTED_LINES} more lines")
    return [format_detail(label, line) for line in shown]
