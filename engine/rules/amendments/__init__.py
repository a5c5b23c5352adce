"""Amendments: a change to a section, told in place of the whole of it.

Everything here works on text alone, so a history is enough to know what the model believes. An
amendment has its section's markers, and between them the token, one line of wording and the
changes. Each form of change has a module with the same two functions:

- `changes(old, new, start)` gives the lines that lead from one text to the other, or raises
  `Unfit`. The texts are alike before `start`, where their bodies begin.
- `apply(text, amendments)` gives the text after the lines of each amendment, or raises `Unfit`.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from turncontext.fragments.base import Fragment
from turncontext.fragments.errors import Unfit
from turncontext.fragments.extras import State
from turncontext.fragments.markers import AMENDED, defuse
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

_CHANGES = {"data": data.changes, "lists": lists.changes, "prose": prose.changes}
_APPLY = {"data": data.apply, "lists": lists.apply, "prose": prose.apply}
_HEAD = re.compile(rf"(.*\n(?:\n<INSTRUCTIONS>\n)?){AMENDED}")


def is_amendment(block: str) -> bool:
    """Whether a section's block, whole or clipped, is an amendment."""
    return _HEAD.match(block) is not None


def fold(statement: str, amendments: Iterable[str]) -> str | None:
    """The statement that says what `statement` and the `amendments` after it say together.

    None if one of them does not fit what came before it, so that the model can only guess. Judge
    the result with `Statement.is_told_by`, since the entries of a list may be in any order.
    """
    text = statement
    try:
        for form, run in groupby((_changes_in(block, statement) for block in amendments), _form_of):
            text = _APPLY[form](text, run)
    except Unfit:
        return None
    return text


def write_amendment(
    form: Form, old: str, new: str, head: str, notice: str, sentence: str
) -> str | None:
    """The block that turns the statement `old` into `new`, or None if it cannot be said safely.

    `head` is the text before the body of `new`, and `notice` the line that may follow it in `old`.
    """
    start = head + notice if old.startswith(head + notice) else head
    tail = new[new.rindex("\n") :]
    if not old.startswith(head) or not old.endswith(tail):
        return None
    try:
        lines = _CHANGES[form](old, start + new[len(head) :], len(start))
    except Unfit:
        return None
    body = "\n".join([" ".join(sentence.split()), *lines])
    # `old` may be a user's look-alike, so what is quoted from it has never been escaped. And a
    # line break of another kind would let a quoted line pass for framing.
    if not lines or defuse(body) != body or len(body.splitlines()) != len(lines) + 1:
        return None
    return f"{head}{AMENDED}\n{body}{tail}"


def _changes_in(block: str, statement: str) -> list[str]:
    head = _HEAD.match(block)
    lines = block[head.end() :].split("\n") if head and statement.startswith(head[1]) else []
    if len(lines) < 4 or lines[0] or not statement.endswith(f"\n{lines[-1]}"):
        raise Unfit
    return lines[2:-1]


def _form_of(lines: list[str]) -> Form:
    return (
        "prose" if lines[0] in prose.HEADINGS else "lists" if lines[0] in lists.HEADINGS else "data"
    )


def choose_form(fragment: Fragment, wording: Wording, amend: bool) -> Form | None:
    """Data and lists can be found only in our own wording. Quoting lines is true of any text."""
    is_our_wording = fragment.template is None and not wording.replaces(fragment.template_name)
    if isinstance(fragment, State):
        is_our_layout = is_our_wording and type(fragment).variables is State.variables
        return "data" if is_our_layout else "prose"
    if not amend or isinstance(fragment, Model | CollaborationMode | Realtime | Personality):
        return None
    if isinstance(fragment, Permissions | Environment):
        return "lists" if is_our_wording else None
    if isinstance(fragment, Skills | Plugins | Apps) and is_our_wording:
        return "prose" if lists.ends_in_a_list(fragment.instructions or "") else "lists"
    return "prose"
