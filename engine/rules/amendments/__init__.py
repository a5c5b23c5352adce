"""Amendments: a change to a section, sent in place of the whole section.

An amendment has its section's markers. Between them are a token, one line of wording and the
changes:

    <skills_instructions>
    <amended/>
    Only this has changed:
    Added skills:
    - pdf
    </skills_instructions>

`write_amendment` makes one from two statements, and `fold` applies a series of them to a statement.
Both work on text alone, so a history is enough to tell what the model believes. They guarantee:

- Folding the amendment from `old` to `new` into `old` gives a text that says what `new` says.
- A change that could be misread is not written, and an amendment that does not fit is not folded.
  Each function then returns None, and the caller states the section whole.

The changes have one of three forms: paths (`data`), entries (`lists`) or quoted lines (`prose`).
Each form is a module with the same two functions, which raise `Unfit` when they cannot go on:

- `write_changes(old, new, body_at)` returns the lines that lead from one statement to the other.
  The two are alike before the offset `body_at`.
- `apply_changes(text, amendments)` returns the statement after the lines of each amendment in turn.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from turncontext.fragments.base import Fragment
from turncontext.fragments.catalog import uses_built_in_template
from turncontext.fragments.errors import Unfit
from turncontext.fragments.extras import State
from turncontext.fragments.markers import AMENDED, defuse_value
from turncontext.fragments.settings import (
    Apps,
    CollaborationMode,
    Model,
    Permissions,
    Personality,
    Plugins,
    Realtime,
    Skills,
)
from turncontext.fragments.wording import Wording
from turncontext.fragments.workspace import Environment
from turncontext.rules.amendments import data, lists, prose

Form = Literal["data", "lists", "prose"]

_WRITERS = {"data": data.write_changes, "lists": lists.write_changes, "prose": prose.write_changes}
_APPLIERS = {"data": data.apply_changes, "lists": lists.apply_changes, "prose": prose.apply_changes}

# The head of a section's frame, and then the token. Project instructions have two more lines in it.
_OPENING = re.compile(rf"(?P<head>.*\n(?:\n<INSTRUCTIONS>\n)?){AMENDED}")


def choose_form(fragment: Fragment, wording: Wording, amend: bool) -> Form | None:
    """Return the form in which a section is amended, or None if it is always stated whole.

    Data and lists can be found only in the built-in wording. Lines can be quoted from any text.

    Args:
        amend: The context's option. A `State` is amended even without it.
    """
    has_built_in_wording = uses_built_in_template(fragment, wording)
    if isinstance(fragment, State):
        has_built_in_layout = type(fragment).variables is State.variables
        if has_built_in_wording and has_built_in_layout:
            return "data"
        return "prose"
    if not amend or isinstance(fragment, Model | CollaborationMode | Realtime | Personality):
        return None
    if isinstance(fragment, Permissions | Environment):
        # Never prose: a new sandbox, approval policy or directory is stated whole.
        return "lists" if has_built_in_wording else None
    if isinstance(fragment, Skills | Plugins | Apps):
        can_find_entries = not lists.ends_in_bullet(fragment.instructions or "")
        if has_built_in_wording and can_find_entries:
            return "lists"
    return "prose"


def is_amendment(block: str) -> bool:
    """Return whether a section's block, whole or clipped, is an amendment."""
    return _OPENING.match(block) is not None


def write_amendment(
    form: Form, old: str, new: str, head: str, notice: str, preface: str
) -> str | None:
    """Return the block that turns one statement into another, or None if none can do so safely.

    Args:
        old: What the model believes: a statement, perhaps with amendments folded in.
        new: The statement that it should believe.
        head: The text before the body of `new`.
        notice: The line that follows the head in `old`, if `old` replaced an earlier statement.
        preface: The line of wording that opens the amendment.
    """
    tail = new[new.rindex("\n") :]
    if not old.startswith(head) or not old.endswith(tail):
        return None

    # The notice is no part of the change, so give it to `new` if `old` has it.
    before_body = head
    if old.startswith(head + notice):
        before_body += notice
    try:
        changes = _WRITERS[form](old, before_body + new.removeprefix(head), len(before_body))
    except Unfit:
        return None
    if not changes:
        return None

    preface_on_one_line = " ".join(preface.split())
    lines = [preface_on_one_line, *changes]
    body = "\n".join(lines)
    # `old` may be a look-alike that a user typed, so lines quoted from it were never escaped.
    quotes_a_marker = defuse_value(body) != body
    # After a line break such as "\r", the rest of a quoted line could pass for a heading.
    has_other_line_breaks = len(body.splitlines()) != len(lines)
    if quotes_a_marker or has_other_line_breaks:
        return None
    return f"{head}{AMENDED}\n{body}{tail}"


def fold(statement: str, amendments: Iterable[str]) -> str | None:
    """Return the one statement that says what `statement` and the amendments after it say.

    Compare the result by `Statement.is_told_by`, since a list's entries may be in another order.

    Returns:
        None if an amendment is clipped or does not fit what came before it. The model can then
        only guess what holds.
    """
    text = statement
    changes = (_read_changes(block, statement) for block in amendments)
    try:
        # A run of one form is applied in one call, so that the text is parsed once for all of it.
        for form, run in groupby(changes, _detect_form):
            text = _APPLIERS[form](text, run)
    except Unfit:
        return None
    return text


def _read_changes(block: str, statement: str) -> list[str]:
    """Return the lines of change in an amendment, which must be framed as `statement` is."""
    opening = _OPENING.match(block)
    if opening is None or not statement.startswith(opening["head"]):
        raise Unfit
    lines = block[opening.end() :].split("\n")
    if len(lines) < 4:
        raise Unfit
    after_token, _preface, *changes, end_marker = lines
    if after_token or not statement.endswith(f"\n{end_marker}"):
        raise Unfit
    return changes


def _detect_form(changes: list[str]) -> Form:
    """Tell an amendment's form by its first line. Only data has no heading."""
    if changes[0] in prose.HEADINGS:
        return "prose"
    if changes[0] in lists.HEADINGS:
        return "lists"
    return "data"
