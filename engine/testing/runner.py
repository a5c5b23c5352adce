"""`Runner`: the state of one scenario while it is played, and the operations that steps share.

The runner knows no step. Each step in `steps.py` calls the harness through it, and updates the
obligations of the current branch.

A turn is played in two passes, because the harness owns the loop and runs a whole turn at once:

1. `run_turn` has the harness play the turn, and keeps its requests.
2. `judge_next_requests` is called at the turn's start and once for each cue, so that each request
   is judged, and written to the transcript, beside the step that led to it. `end_turn` comes last.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from turncontext.context import TurnContext, render_context, require_context
from turncontext.fragments.base import Item
from turncontext.fragments.catalog import SECTIONS
from turncontext.rules.amendments import is_amendment
from turncontext.testing.errors import BrokenPromise, Unsupported
from turncontext.testing.harness import Driver, Harness
from turncontext.testing.judge import Judge, check_spawning_call
from turncontext.testing.mentions import Mention, choose_reader, find_in_force
from turncontext.testing.obligations import Obligations
from turncontext.testing.requests import read_request
from turncontext.testing.skips import report_lack
from turncontext.testing.turn import Cue, ReceivedRequest, Script, Turn


@dataclass
class Transcript:
    """What a scenario's run sent. `str()` gives its lines.

    Attributes:
        requests: Each request, as plain JSON values.
        lines: One for each step. After `->` come the sections that a request added: `+` stated,
            `~` amended, `-` withdrawn. They hold no path, time, id or wording, so they suit a
            snapshot.
    """

    requests: list[list[Item]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(self.lines)


@dataclass
class Branch:
    """One side of a fork, with the settings of its latest request if it has made one."""

    harness: Harness
    owed: Obligations = field(default_factory=Obligations)
    last_context: TurnContext | None = None


@dataclass
class PlayedTurn:
    """A turn that the harness has run, while its requests are being judged.

    Attributes:
        error: What `run_turn` raised. It is held back, since a wrong request may have caused it.
        cues_judged: How many of the script's cues the second pass has reached.
        latest: The judge of the latest request, which a scenario's expectations ask.
    """

    script: Script
    error: Exception | None = None
    cues_judged: int = 0
    latest: Judge | None = None


class Runner:
    """Holds the harness, the settings and the transcript of one run of a scenario.

    Args:
        contexts: Every context that the scenario passes through, the first one first.

    Attributes:
        context: The settings now.
        model_reasons: Whether the model thinks before each reply.
        branch: The side of the latest fork on which the story goes on.
        other_branch: The other side, or the same branch if there was no fork.
    """

    def __init__(self, driver: Driver, contexts: Sequence[TurnContext]) -> None:
        self.driver = driver
        self.traits = driver.traits
        self.context = contexts[0]
        self.model_reasons = False
        self.branch = Branch(driver.harness)
        self.other_branch = self.branch
        self.transcript = Transcript()
        self.numbers = count(1)
        self._reader = choose_reader(contexts, self.traits.states)
        self._user_texts: set[str] = set()
        self._sections = {section for context in contexts for section, _ in context.sections()}

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the current branch's harness."""
        __tracebackhide__ = True
        return self.driver.call(self.branch.harness, method, *arguments)

    def note_summariser_request(self, request: Iterable[object]) -> None:
        """Note the sections that a summariser sees and the model did not. It may repeat them."""
        owed = self.branch.owed
        mentions = self._reader.read(read_request(request, self.traits.dialect)).mentions
        unsent = filter(self.traits.covers, find_in_force(mentions) - owed.in_force)
        self.branch.owed = replace(owed, shown_to_summariser=owed.shown_to_summariser.union(unsent))

    def require_same_settings(self, given: TurnContext, returned: object, operation: str) -> None:
        """P5: raise `BrokenPromise` unless the harness returned the settings that it was given."""
        __tracebackhide__ = True
        stored = self.traits.restrict(require_context(returned))
        before = render_context(given)
        after = render_context(stored.replace(wording=given.wording))
        for section in sorted({*before, *after}):
            if section not in after:
                raise BrokenPromise("P5", f"{section} was lost by {operation}", section)
            if section not in before or before[section].text != after[section].text:
                raise BrokenPromise("P5", f"{section} was changed by {operation}", section)

    def run_turn(self, text: str | None, cues: Sequence[Cue]) -> PlayedTurn:
        """Have the harness run a whole turn. With no `text`, the user sends a numbered one.

        Raises:
            Unsupported: The harness never asked for something that a cue offered.
            BrokenPromise: It left a tool call unrun.
        """
        __tracebackhide__ = True
        script = Script(cues, self.numbers, self.traits.dialect, self.model_reasons)
        if text is None:
            text = script.make_text("Message")
        self._user_texts.add(text.strip())
        turn = Turn(text, self.context, script)
        played = PlayedTurn(script)
        try:
            self.call("run_turn", turn)
        except Unsupported:
            raise
        except Exception as error:
            played.error = error

        for one in (script, *script.sub_agents.values()):
            if one.ignored_ability:
                raise report_lack([one.ignored_ability])
            if one.misuse:
                raise BrokenPromise("harness", one.misuse) from played.error
        self.branch.owed = self.branch.owed.start_turn(self.context)
        self.context = turn.context
        return played

    def judge_next_requests(self, played: PlayedTurn) -> None:
        """Judge the requests that followed the cue which the second pass has reached."""
        __tracebackhide__ = True
        script = played.script
        if played.cues_judged in script.sub_agents:
            self._judge_sub_agent(script.sub_agents[played.cues_judged])
        for received in script.requests:
            if received.cues_before == played.cues_judged:
                played.latest = self._judge(self.branch, received)

    def end_turn(self, played: PlayedTurn) -> None:
        """Check that the turn ended as its script says, and update the obligations.

        Raises:
            Exception: What the harness raised, unless the script made the turn fail.
        """
        __tracebackhide__ = True
        script = played.script
        branch = self.branch
        last_request_failed = bool(script.requests) and not script.requests[-1].was_answered
        if script.has_crashed or last_request_failed:
            if not self.traits.strict:
                branch.owed = branch.owed.give_up_turn()
                if any(received.follows_rewrite for received in script.requests):
                    branch.owed = branch.owed.rewrite()
            return
        if played.error is not None:
            raise played.error
        if not all(one.has_finished for one in (script, *script.sub_agents.values())):
            problem = "run_turn returned early: call turn.respond until it gives a message"
            raise BrokenPromise("harness", problem)
        branch.owed = branch.owed.add_texts(script.new_texts, required=script.new_texts)

    def _judge_sub_agent(self, script: Script) -> None:
        __tracebackhide__ = True
        parent = self.branch
        sub_agent = Branch(parent.harness, parent.owed.spawn().start_turn(self.context))
        for received in script.requests:
            line = "    sub-agent compact" if received.follows_rewrite else "    sub-agent"
            self.transcript.lines.append(line)
            self._judge(sub_agent, received)
            if failure := check_spawning_call(received.request, parent.owed):
                raise failure
        parent.owed = parent.owed.forbid_texts_of(sub_agent.owed)
        self.transcript.lines.append("    parent")

    def _judge(self, branch: Branch, received: ReceivedRequest) -> Judge:
        """Add a request to the transcript, raise its first failure, and update the branch."""
        __tracebackhide__ = True
        if received.follows_rewrite:
            branch.owed = branch.owed.rewrite()
        judge = Judge(received, branch.owed, self._reader, self.traits, self._user_texts)
        added = " ".join(map(_abbreviate, judge.added)) or "nothing"
        self.transcript.lines[-1] += f" -> {added}"
        self.transcript.requests.append(received.request.items)
        if failure := judge.find_failure():
            if failure.section is not None and failure.section not in self._sections:
                failure.add_note(_explain_own_section(failure.section))
            raise failure
        branch.owed = judge.derive_obligations()
        branch.last_context = received.context
        return judge


def _explain_own_section(section: str) -> str:
    field = section if section in SECTIONS else "extra"
    return (
        f"The story never gave {section!r}. If your harness adds that section itself, give it an "
        f"attribute `sections` with the fields that it takes from the turn, without {field!r}."
    )


def _abbreviate(mention: Mention) -> str:
    if mention.withdraws:
        return f"-{mention.section}"
    if is_amendment(mention.text):
        return f"~{mention.section}"
    return f"+{mention.section}"
