"""`Turn`: the scripted user, model and tool that a harness meets in one turn.

A turn is given a `Script`, which holds a `Cue` for each thing that the model is to do. Each request
uses up one cue. When none is left, the model answers with text, which ends the turn:

    request 1 -> Cue(calls=2)      two tool calls
    request 2 -> Cue(fails=True)   ModelError
    request 3 -> no cue            "Reply 5."

Nothing is judged here, since a framework could swallow a failure that passed through it. The script
keeps each request, and the runner judges them after the turn.

Every text that the kit makes up has a number that is unique in the scenario, such as "Result 4.",
so the judge can follow it through later requests.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from turncontext.context import TurnContext
from turncontext.dialects import Dialect
from turncontext.fragments.base import Item
from turncontext.testing.errors import BrokenPromise, Crash, ModelError
from turncontext.testing.requests import Request, SentRequest, read_request, require_known_roles
from turncontext.wire.format import Format
from turncontext.wire.items import iter_strings, require_items

# A harness may ask again after the final answer, but not for ever.
_MAX_UNSCRIPTED_REQUESTS = 10


class Thinking(str):
    """A numbered text that is the model's thought or its signature. It must come back unaltered.

    Attributes:
        leads_to: The text of the reply that follows it, or the id of that reply's first call.
    """

    leads_to: str


@dataclass(frozen=True)
class Cue:
    """How the model answers one request, and what happens while its tool calls run.

    Attributes:
        fails: The request raises `ModelError`, and nothing else happens.
        calls: How many tool calls the model makes at once.
        output: What each call returns, or None for a numbered text.
        settings: The fields of the `TurnContext` that change during the first call.
        steers: The user types more during the first call.
        compacts: A compaction is due after the last call.
        crashes: The last call raises `Crash`.
        sub_agent_settings: If not None, the call runs a sub-agent with these fields changed.
    """

    fails: bool = False
    calls: int = 1
    output: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    steers: bool = False
    compacts: bool = False
    crashes: bool = False
    sub_agent_settings: Mapping[str, Any] | None = None


@dataclass
class ReceivedRequest:
    """One request as it reached the model.

    Attributes:
        context: The settings at that moment.
        cues_before: How many of the turn's cues had been used.
        follows_rewrite: The history was compacted within the turn, just before this request.
        new_texts: The numbered texts that the harness was given since the request before.
    """

    request: SentRequest
    context: TurnContext
    cues_before: int
    follows_rewrite: bool
    new_texts: list[str]
    was_answered: bool = True


@dataclass
class Script:
    """What is to happen in a turn, and the record of what did.

    Attributes:
        numbers: The scenario's counter for texts and call ids.
        reasons: Whether the model thinks before each reply.
        new_texts: The numbered texts that the harness was given since the latest request.
        sub_agents: The script of each sub-agent, by the number of its cue, counted from 1.
        misuse: What the harness did wrong with the `Turn`, if anything.
        ignored_ability: An ability that a cue needed and the harness never asked about.
    """

    cues: Sequence[Cue]
    numbers: Iterator[int]
    dialect: Dialect | None
    reasons: bool = False
    cues_used: int = 0
    requests: list[ReceivedRequest] = field(default_factory=list)
    new_texts: list[str] = field(default_factory=list)
    sub_agents: dict[int, "Script"] = field(default_factory=dict)
    has_crashed: bool = False
    has_finished: bool = False
    misuse: str | None = None
    ignored_ability: str | None = None

    def make_text(self, kind: str) -> str:
        """Return a new numbered text, such as "Reply 3.", which the next request must hold."""
        text = f"{kind} {next(self.numbers)}."
        self.new_texts.append(text)
        return text


class Turn:
    """What `Harness.run_turn` is given. Its methods may be called from any one thread at a time.

    Attributes:
        text: The user's message.
        context: The settings now. Read it before every request, since a tool call may change it.
        TOOL: The name of the one tool that the model calls. It takes no arguments.
    """

    TOOL = "work"

    def __init__(self, text: str, context: TurnContext, script: Script) -> None:
        self.text = text
        self.context = context
        self._script = script
        self._cue = Cue()  # that of the latest tool calls
        self._calls_made = 0
        self._calls_run = 0
        self._was_rewritten = False
        # What waits for the harness to call a `take_` method.
        self._summary: str | None = None
        self._input: str | None = None
        self._sub_agent_settings: Mapping[str, Any] | None = None

    def respond(self, request: Request, *, parallel: bool = False) -> list[Item]:
        """Play the model, and keep a copy of the request to be judged after the turn.

        Args:
            request: The messages or the whole body, as they would be sent.
            parallel: Whether the harness can take several tool calls in one reply.

        Returns:
            One message in the harness's dialect: tool calls, or the text that ends the turn.
            In Responses, each call is an item of its own, and so is any reasoning.

        Raises:
            ModelError: The scenario has this request fail.
            Crash: The process has already died in this turn.
        """
        script = self._script
        if script.has_crashed:
            raise Crash("the process has died")
        self._note_what_was_left_undone()
        self._refuse_endless_turn()
        received = self._receive(request)
        format = received.request.shape.format

        if script.cues_used == len(script.cues):
            script.has_finished = True
            text = script.make_text("Reply")
            return self._add_thinking(format, [format.build_reply(text)], text)
        cue = script.cues[script.cues_used]
        script.cues_used += 1
        if cue.fails:
            received.was_answered = False
            script.new_texts += received.new_texts  # a retry has to hold them too
            raise ModelError("the model is unavailable")

        self._cue = cue
        self._sub_agent_settings = cue.sub_agent_settings
        self._calls_made = cue.calls
        self._calls_run = 0
        if cue.calls > 1 and not parallel:
            script.ignored_ability = "parallel_calls"
            self._calls_made = 1
        call_ids = [f"call_{next(script.numbers)}" for _ in range(self._calls_made)]
        return self._add_thinking(format, format.build_calls(self.TOOL, call_ids), call_ids[0])

    def run_tool(self) -> str:
        """Play the tool, and return its output. Run it once for each call.

        Raises:
            Crash: The scenario has the process die in this call.
            BrokenPromise: No call is open.
        """
        script = self._script
        cue = self._cue
        if self._calls_run == self._calls_made:
            raise BrokenPromise("harness", "turn.run_tool() was called with no call open")
        self._calls_run += 1
        is_first = self._calls_run == 1
        is_last = self._calls_run == self._calls_made

        if is_last and cue.crashes:
            script.has_crashed = True
            raise Crash("the process died during a tool call")
        # Changes come in the first call, so a harness that sends them too soon splits two results.
        if is_first and cue.settings:
            self.context = change_settings(self.context, cue.settings)
        if is_first and cue.steers:
            self._input = f"Steering {next(script.numbers)}."
        if is_last and cue.compacts:
            self._summary = f"Summary {next(script.numbers)}."
        if cue.output is not None:
            return cue.output
        return script.make_text("Result")

    def take_summary(self) -> str | None:
        """Return a summary if a compaction is due before the next request, and otherwise None.

        Ask after each tool output.
        """
        summary = self._summary
        self._summary = None
        if summary is not None:
            self.history_rewritten()
        return summary

    def take_input(self) -> str | None:
        """Return what the user typed during the tool call, or None. Ask after each tool output."""
        text = self._input
        self._input = None
        if text is not None:
            self._script.new_texts.append(text)
        return text

    def take_task(self) -> "Turn | None":
        """Return a turn to run in a sub-agent, or None. Ask before you add each tool output."""
        settings = self._sub_agent_settings
        self._sub_agent_settings = None
        if settings is None:
            return None
        parent = self._script
        # What a sub-agent inherited by mistake shows most clearly once it has compacted.
        script = Script([Cue(compacts=True)], parent.numbers, parent.dialect, parent.reasons)
        parent.sub_agents[parent.cues_used] = script
        return Turn(script.make_text("Task"), change_settings(self.context, settings), script)

    def history_rewritten(self) -> None:
        """Say that the harness trimmed or summarised of its own accord before the next request."""
        self._was_rewritten = True

    def _add_thinking(self, format: Format, reply: list[Item], leads_to: str) -> list[Item]:
        script = self._script
        if not script.reasons:
            return reply
        number = next(script.numbers)
        thought = f"Thought {number}.\n"  # a store that trims text alters it
        signature = f"Sign{number:08}"  # valid base64, which some clients decode
        reply = format.add_thinking(reply, thought, signature)
        for text in iter_strings(reply):
            if text.startswith((thought, signature)):
                thinking = Thinking(text)
                thinking.leads_to = leads_to
                script.new_texts.append(thinking)
        return reply

    def _receive(self, request: Request) -> ReceivedRequest:
        script = self._script
        if not isinstance(request, Mapping):
            request = list(require_items(request))
        sent = read_request(deepcopy(request), script.dialect)
        require_known_roles(sent)
        received = ReceivedRequest(
            sent, self.context, script.cues_used, self._was_rewritten, script.new_texts
        )
        script.requests.append(received)
        script.new_texts = []
        self._was_rewritten = False
        return received

    def _note_what_was_left_undone(self) -> None:
        script = self._script
        if self._calls_run < self._calls_made:
            script.misuse = "a tool call was not run: call turn.run_tool() for each call"
        if self._summary is not None:
            script.ignored_ability = "mid_turn_compaction"
        if self._input is not None:
            script.ignored_ability = "steer"
        if self._sub_agent_settings is not None:
            script.ignored_ability = "spawn"

    def _refuse_endless_turn(self) -> None:
        script = self._script
        unscripted = [one for one in script.requests if one.cues_before == len(script.cues)]
        if len(unscripted) > _MAX_UNSCRIPTED_REQUESTS:
            raise BrokenPromise("harness", "the turn goes on after the model's last message")


def has_reply_with_thinking(text: str) -> bool:
    """Return whether `text` holds both a reply or a call of the scripted model's, and thinking."""
    has_reply = re.search(r"Reply \d+\.|call_\d+", text) is not None
    has_thinking = re.search(r"Thought \d+\.|Sign\d{8}", text) is not None
    return has_reply and has_thinking


def change_settings(context: TurnContext, settings: Mapping[str, Any]) -> TurnContext:
    """Return `context` with these fields replaced. None removes a section, or all the extras."""
    extra = settings.get("extra", context.extra) or {}
    return context.replace(**{**settings, "extra": extra})
