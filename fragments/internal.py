"""Text from the harness itself that a UI hides, and the goals that are told in such text."""

import re
from typing import Annotated

from turncontext.fragments.base import Fragment
from turncontext.fragments.checks import (
    Checked,
    Count,
    Flag,
    Name,
    Text,
    allow_none,
    check_count,
    check_text,
    checked_by,
)
from turncontext.fragments.errors import InvalidSource
from turncontext.fragments.markers import WITHDRAWN, Frame, Markers, escape_text
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording

_MARKERS = Markers("<codex_internal_context", "</codex_internal_context>")
_SOURCE = re.compile("[a-z][a-z0-9_]*")
_OPENING = re.compile(
    f'{_MARKERS.start} source="(?P<source>{_SOURCE.pattern})">(?P<ending>\n{WITHDRAWN})?'
)
_GOAL_SOURCE = "goal"


def _check_source(value: object) -> str:
    if not isinstance(value, str) or not _SOURCE.fullmatch(value):
        raise InvalidSource(value)
    return check_text(value)


class InternalContext(Fragment, frozen=True):
    """Text for the model that a UI hides.

    Attributes:
        source: The feature that it comes from, such as "reminder".
        text: What the model reads.
        durable: If true, a `Session` carries the latest one of this source through compactions.

    Raises:
        InvalidSource: `source` does not match `[a-z][a-z0-9_]*`.
    """

    role = "user"
    markers = _MARKERS
    _template_name = "internal_context"

    source: Annotated[str, checked_by(_check_source)]
    text: Text
    durable: Flag = False

    @classmethod
    def matches(cls, text: str) -> bool:
        text = text.strip()
        return text.endswith(_MARKERS.end) and _OPENING.match(text) is not None

    def _frame(self) -> Frame:
        return Frame(f'{_MARKERS.start} source="{self.source}">\n', f"\n{_MARKERS.end}")


class Ending(InternalContext, frozen=True):
    """Tells the model that the internal context of a source has ended.

    A `Session` that is given one stops carrying that source through compactions. Get one from
    `Ending.of`, `Goal.completed` or `Goal.cancelled`.
    """

    @classmethod
    def of(cls, source: str, wording: Wording = BUILT_IN_WORDING) -> "Ending":
        """Return the general ending for `source`, which is the one that `Session.release` sends."""
        return cls(source, wording.render("context_ended", {"source": source}))

    def _frame(self) -> Frame:
        head, tail = super()._frame()
        return Frame(f"{head}{WITHDRAWN}\n", tail)


def read_source(text: str) -> tuple[str, bool] | None:
    """Return the source of a rendered `InternalContext`, and whether it is an `Ending`.

    Returns None if `text` does not start as an internal context does.
    """
    opening = _OPENING.match(text)
    if opening is None:
        return None
    return opening["source"], opening["ending"] is not None


def end_inherited_context(source: str, wording: Wording) -> Ending:
    """Return an ending that tells a sub-agent that a context in its history is its parent's."""
    return Ending(source, wording.render("context_not_inherited", {"source": source}))


class Goal(Checked, frozen=True):
    """An objective that the agent pursues across turns.

    Its methods return internal contexts with the source "goal", which are durable unless they end
    the goal. Each is worded at once, so pass `context.wording` if you have templates of your own.

    Attributes:
        objective: What the user wants done.
        tokens_used: The tokens spent on it so far. You count them; the goal only reports them.
        token_budget: The most tokens to spend, or None for no limit.
        time_used_seconds: The time spent on it so far.
    """

    objective: Name
    tokens_used: Count = 0
    token_budget: Annotated[int | None, checked_by(allow_none(check_count))] = None
    time_used_seconds: Count = 0

    @property
    def remaining_tokens(self) -> int | None:
        """What is left of the budget, never below 0, or None if there is no budget."""
        if self.token_budget is None:
            return None
        return max(0, self.token_budget - self.tokens_used)

    def continuation(self, wording: Wording = BUILT_IN_WORDING) -> InternalContext:
        """Return the input for a turn that no user asked for, which carries the goal further."""
        return self._render_prompt("goal_continuation", wording)

    def budget_limit(self, wording: Wording = BUILT_IN_WORDING) -> InternalContext:
        """Return a prompt that asks the model to wrap up, for when the budget is used."""
        return self._render_prompt("goal_budget_limit", wording)

    def objective_updated(self, wording: Wording = BUILT_IN_WORDING) -> InternalContext:
        """Return a prompt that redirects a running turn, for when the goal was set or edited."""
        return self._render_prompt("goal_objective_updated", wording)

    def completed(self, wording: Wording = BUILT_IN_WORDING) -> Ending:
        """Return an ending that says that the goal was achieved."""
        return self._render_ending("completed", wording)

    def cancelled(self, wording: Wording = BUILT_IN_WORDING) -> Ending:
        """Return an ending that says that the goal was given up."""
        return self._render_ending("cancelled", wording)

    def _render_prompt(self, template: str, wording: Wording) -> InternalContext:
        variables = {
            "objective": escape_text(self.objective),
            "tokens_used": self.tokens_used,
            "token_budget": self.token_budget,
            "remaining_tokens": self.remaining_tokens,
            "time_used_seconds": self.time_used_seconds,
        }
        if self.token_budget is None:
            variables["token_budget"] = "none"
            variables["remaining_tokens"] = "unbounded"
        return InternalContext(_GOAL_SOURCE, wording.render(template, variables), durable=True)

    def _render_ending(self, outcome: str, wording: Wording) -> Ending:
        variables = {"outcome": outcome, "objective": escape_text(self.objective)}
        return Ending(_GOAL_SOURCE, wording.render("goal_ended", variables))
