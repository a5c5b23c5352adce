"""P1 and P2: what a request says last is true, and nothing is said twice."""

from collections.abc import Mapping

from msgspec.structs import replace

from turncontext.context import TurnContext, render_context
from turncontext.fragments.blocks import find_section_blocks
from turncontext.fragments.catalog import send_order
from turncontext.fragments.errors import InvalidValue
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.explaining import printable, untrue
from turncontext.testing.mentions import Mention
from turncontext.testing.readers import MarkerReader
from turncontext.testing.sent import SentRequest, dialect_needed, is_surely_responses
from turncontext.wire.pairing import read_history_end


def first_untrue(
    reader: MarkerReader, sent: SentRequest, told: Mapping[str, Mention], context: TurnContext
) -> BrokenPromise | None:
    """The failure names the first wrong section, and its message lists them all."""
    wanted = render_context(context)
    untold = (s for s in context.always_state if s not in told or told[s].is_compaction)
    false = (s for s in {*told, *wanted} if not reader.is_true(told.get(s), wanted.get(s)))
    wrong = sorted({*untold, *false}, key=lambda section: send_order(section, "developer"))
    if not wrong or _takes_no_text(sent):
        return None
    problem = "\n".join(untrue(s, told.get(s), wanted.get(s), sent) for s in wrong)
    return BrokenPromise("P1", problem, wrong[0], told[wrong[0]].at if wrong[0] in told else None)


def repeated(earlier: Mention, again: Mention) -> BrokenPromise:
    problem = (
        f"{again.section} is repeated: item {again.at} says what item {earlier.at} already said\n"
        f"  told:   {printable(again.text)}\n"
        f"  wanted: nothing"
    )
    return BrokenPromise("P2", problem, again.section, again.at)


def as_user_text(sent: SentRequest) -> SentRequest | None:
    """The other way to read a request with no dialect, if its messages leave that open.

    Anthropic's text messages look like Chat's. A developer section in the user's role is a
    statement in the first, and a look-alike in the second.
    """
    if sent.has_dialect or is_surely_responses(sent.items):
        return None
    instructions = (text for m in sent.messages if m.speaker != "user" for text in m.texts)
    if any(map(find_section_blocks, instructions)):
        return None
    return sent._replace(shape=replace(sent.shape, placement="inline"))


def verdict_needs_a_dialect() -> InvalidValue:
    return dialect_needed(
        "the verdict depends on whether settings travel as user text, as they do with "
        "dialect=AnthropicMessages(), or not, as with dialect=ChatCompletions()"
    )


def _takes_no_text(sent: SentRequest) -> bool:
    """Nothing can be told while the server is in the middle of its own call."""
    waiting = read_history_end(sent.shape.format, sent.items).waiting
    return any(call.answered == "paused" for call in waiting)
