"""Tells a user what the skipped scenarios left untested, and what to add to the harness."""

from collections import Counter
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from turncontext.testing.errors import Unsupported

_OPENING = "the harness lacks "

# For each ability: what goes untested without it, and what to add.
_ADVICE: Mapping[str, tuple[str, str]] = MappingProxyType(
    {
        "resume": ("restarts and crashes", "add resume(), which loads what was stored"),
        "compact": ("settings after a compaction", "add compact(summary)"),
        "rollback": ("turns that are taken back", "add rollback(turns)"),
        "fork": ("copies of a conversation", "add fork(), which returns a harness"),
        "rewrite": ("a history that other code has trimmed", "add rewrite(edit)"),
        "inject": ("events and goals", "add inject(fragment)"),
        "release": ("the end of a goal", "add release(source)"),
        "saved_context": ("a resume that is given no settings", "add saved_context()"),
        "context_at": ("an undo that brings settings back", "add context_at(turn)"),
        "tool_call": ("tool loops", 'call turn.run_tool(), and take "tool_call" out of `lacks`'),
        "parallel_calls": ("several calls in one reply", "pass parallel=True to turn.respond"),
        "mid_turn_compaction": (
            "a compaction within a tool loop",
            "ask turn.take_summary() after each tool output",
        ),
        "steer": ("input during a tool call", "ask turn.take_input() after each tool output"),
        "spawn": ("sub-agents", "ask turn.take_task() before you add each tool output"),
        "reasoning": (
            "a model that thinks, whose thinking has to be sent back",
            'keep all that turn.respond returns, and add "reasoning" to `supports`',
        ),
        "model_error": ("requests that fail", 'take "model_error" out of `lacks`'),
        "crash": ("a process that dies in a tool call", 'take "crash" out of `lacks`'),
        "look_alike": ("text that imitates a setting", 'take "look_alike" out of `lacks`'),
        "amendments": ("changes that are sent in part", 'add "amendments" to `supports`'),
        "always_state": ("sections stated even when absent", 'add "always_state" to `supports`'),
        "mangling": (
            "a store that joins messages or changes roles",
            'add "mangling" to `supports`',
        ),
        "summariser": (
            "what a summariser is shown",
            'let compact take a function, and add "summariser" to `supports`',
        ),
    }
)


def report_lack(abilities: Iterable[str]) -> Unsupported:
    """Return the skip for a harness that lacks some abilities, or fields of the `TurnContext`."""
    return Unsupported(_OPENING + ", ".join(abilities))


def summarise_skips(reasons: Iterable[str]) -> list[str]:
    """Return a line for each ability that the reasons name, with the most skips first.

    A reason that `report_lack` did not write is passed over.
    """
    counts: Counter[str] = Counter()
    for reason in reasons:
        if reason.startswith(_OPENING):
            counts.update(reason.removeprefix(_OPENING).split(", "))
    lines = []
    for ability, count in counts.most_common():
        for_a_field = ("changes of that setting", f'add "{ability}" to `sections`')
        untested, remedy = _ADVICE.get(ability, for_a_field)
        lines.append(f"{ability} ({count} skipped). Untested: {untested}. To test it, {remedy}.")
    return lines
