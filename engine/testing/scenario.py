"""`Scenario`: a conversation's story, told step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from turncontext.context import TurnContext, require_context
from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.internal import Ending
from turncontext.testing import steps as s
from turncontext.testing.protocol import MakeHarness
from turncontext.testing.runner import play
from turncontext.testing.samples import START
from turncontext.testing.session import SessionHarness
from turncontext.testing.source import scenario_source
from turncontext.testing.traits import ON_REQUEST
from turncontext.testing.transcript import Transcript

_MOST_CALLS = 100


@dataclass(frozen=True, repr=False)
class Scenario:
    """Each method returns a longer scenario. `run` checks every promise on every request.

    It starts from `context`, by default a model, permissions, project instructions and an
    environment. `str()` gives the Python that builds it.
    """

    context: TurnContext = START
    name: str | None = field(default=None, kw_only=True)
    steps: tuple[s.Step, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        require_context(self.context)

    def requires(self, ability: str) -> Self:
        """Skip the story unless the harness names `ability` in its `supports`."""
        if ability not in ON_REQUEST:
            raise invalid("ability", ability, " or ".join(ON_REQUEST))
        return self._then(s.Requires(ability))

    def change(self, **settings: Any) -> Self:
        """Change fields of the `TurnContext` between turns. None removes a section."""
        s.changed(self.context, settings)
        return self._then(s.ChangeSettings(settings))

    def turn(self, text: str | None = None) -> Self:
        """The user sends a message. The model answers, after any tool calls that follow."""
        return self._then(s.StartTurn(_optional_text("text", text)))

    def tool_call(
        self,
        output: str | None = None,
        *,
        compact: bool = False,
        steer: bool = False,
        calls: int = 1,
        **settings: Any,
    ) -> Self:
        """The model makes `calls` tool calls at once in this turn, and another request follows.

        While the first runs, `settings` change and, with `steer`, the user types more.
        With `compact`, the history is compacted before that next request.
        """
        s.changed(self.context, settings)
        output = _optional_text("output", output)
        return self._then(s.ToolCall(output, compact, steer, settings, _checked_calls(calls)))

    def spawn(self, **settings: Any) -> Self:
        """The model calls a tool that runs a sub-agent, whose settings differ by `settings`."""
        s.changed(self.context, settings)
        return self._then(s.Spawn(settings))

    def model_error(self) -> Self:
        """The latest request fails. The harness may retry it, or give the turn up."""
        return self._then(s.FailRequest())

    def crash(self, calls: int = 1) -> Self:
        """The model makes tool calls, and the process dies in the last. `resume` comes next."""
        return self._then(s.Die(_checked_calls(calls)))

    def resume(self, *, bare: bool = False) -> Self:
        """A new process loads the conversation. If `bare`, it must know the settings by itself."""
        return self._then(s.Resume(bare))

    def compact(self, *, summariser: bool = False) -> Self:
        """The harness compacts between turns, given a summary or a `summariser(request)`."""
        return self._then(s.Compact(summariser))

    def rewrite(self, edit: Callable[[list[Item]], list[Item]]) -> Self:
        """Something else replaces the history with `edit(history)`.

        If `edit` has a parameter `dialect`, it is given the harness's.
        """
        return self._then(s.Rewrite(edit))

    def rollback(self, turns: int = 1) -> Self:
        """The last turns are taken back. The settings stay as they are."""
        return self._then(s.Rollback(turns))

    def undo(self, turns: int = 1) -> Self:
        """A rollback that also brings back the settings with which the first of the turns began."""
        return self._then(s.Undo(turns))

    def fork(self) -> Self:
        """The story goes on in a copy of the conversation."""
        return self._then(s.Fork())

    def switch(self) -> Self:
        """The story moves to the other side of the latest fork, with the current settings."""
        return self._then(s.Switch())

    def inject(self, fragment: Fragment) -> Self:
        """The harness adds an event fragment between turns."""
        if not isinstance(fragment, Fragment):
            raise invalid("fragment", fragment, "a Fragment, such as InternalContext(…)")
        return self._then(s.Inject(fragment))

    def release(self, source: str) -> Self:
        """The durable context that was injected for `source`, such as a goal, ends."""
        return self._then(s.Release(Ending.of(source).source))

    def expect_sent(self, section: str, *more: str) -> Self:
        """The latest request added statements or withdrawals of these sections and no others."""
        return self._then(s.ExpectSent((section, *more)))

    def expect_quiet(self) -> Self:
        """The latest request added nothing about any section."""
        return self._then(s.ExpectSent(()))

    def expect_copies(self, section: str, count: int) -> Self:
        """The whole latest request speaks of `section` this many times."""
        return self._then(s.ExpectCopies(section, count))

    def expect_text(self, text: str, count: int = 1) -> Self:
        """The latest request's messages and tool outputs hold `text` this many times."""
        return self._then(s.ExpectText(text, count))

    def expect(self, check: Callable[[list[Item]], object]) -> Self:
        """`check(request)` neither raises nor returns a false value other than None."""
        return self._then(s.Expect(check))

    def run(self, make_harness: MakeHarness = SessionHarness) -> Transcript:
        """Play the story against a new harness. Raises `BrokenPromise` or `Unsupported`."""
        __tracebackhide__ = True
        if not any(isinstance(step, s.StartTurn) for step in self.steps):
            raise InvalidValue("this scenario has no turn, so there is no request to check")
        return play(self.context, self.steps, make_harness)

    def __str__(self) -> str:
        return scenario_source(self.context, self.steps)

    def __repr__(self) -> str:
        return f"<Scenario {self.name or 'without a name'}, {len(self.steps)} step(s)>"

    def _then(self, step: s.Step) -> Self:
        if problem := why_not(self.steps, step):
            raise InvalidValue(f"step {len(self.steps) + 1}, {step.name}(): {problem}")
        return replace(self, steps=(*self.steps, step))


def why_not(steps: Sequence[s.Step], step: s.Step) -> str | None:
    """Why `step` cannot follow `steps`, if it cannot."""
    actions = [earlier for earlier in steps if not isinstance(earlier, s.Expectation)]
    last = actions[-1] if actions else None
    if isinstance(step, s.Expectation | s.InTurn):
        if not isinstance(last, s.StartTurn | s.ToolCall | s.Spawn | s.FailRequest):
            return "it must follow turn(), tool_call() or model_error()"
    elif isinstance(last, s.Die) and not isinstance(step, s.Resume):
        return "after crash() comes resume()"
    elif isinstance(step, s.Switch) and s.Fork() not in actions:
        return "there is no fork() to switch sides of"
    elif isinstance(step, s.Rollback):
        turns = len(live_turns(actions))
        if type(step.turns) is not int or not 1 <= step.turns <= turns:
            return f"got {step.turns!r}, but the conversation has {turns} turn(s)"
    return None


def live_turns(steps: Sequence[s.Step]) -> list[bool]:
    """For each turn that the current branch has after `steps`, whether it surely ended well."""
    turns: list[bool] = []
    other: list[bool] = []
    for step in steps:
        match step:
            case s.StartTurn():
                turns.append(True)
            case s.FailRequest() | s.Die():
                turns[-1] = False
            case s.Rollback():
                del turns[-step.turns :]
            case s.Fork():
                other = list(turns)
            case s.Switch():
                turns, other = other, turns
    return turns


def _optional_text(name: str, text: object) -> str | None:
    if text is None or (isinstance(text, str) and text.strip()):
        return text
    raise invalid(name, text, "some text, or None")


def _checked_calls(calls: object) -> int:
    if type(calls) is not int or not 1 <= calls <= _MOST_CALLS:
        raise invalid("calls", calls, f"1 to {_MOST_CALLS}")
    return calls
