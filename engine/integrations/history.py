"""What a framework's history lacks, and the request that it stands for.

Every adapter keeps an update after the input that it was sent with, and notes the placement that
it had. So a turn stays as it was sent, whatever the placement of later turns (P3).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from turncontext.context import TurnContext, render_context
from turncontext.fragments.base import Item, Role
from turncontext.rules.beliefs import Belief, apply_compaction
from turncontext.rules.reading import read_beliefs
from turncontext.rules.updates import find_updates, render_updates
from turncontext.wire.format import Format
from turncontext.wire.inlining import inline_updates
from turncontext.wire.message import Message
from turncontext.wire.pairing import pair_calls
from turncontext.wire.placing import move_marked_before_input
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape

# On which side of the user's message an update goes. It is the `origin` of the update's `Message`.
Side = Literal["before", "after"]


def told_by(
    messages: Sequence[Message], shape: Shape, earlier: Mapping[str, Role] | None = None
) -> dict[str, Belief]:
    """`earlier` is what was in force before the history was trimmed or summarised.

    A summary may still speak of those sections, so each one that `messages` have lost is in doubt.
    """
    in_doubt = {section: Belief("unknown", role) for section, role in (earlier or {}).items()}
    # A look-alike that is defused needs no answer, unless it may be an update that lost its mark.
    is_harmless = shape.placement == "inline" and any(message.side for message in messages)
    return read_beliefs(in_doubt, messages, shape, authors_known=is_harmless)


def in_force(told: Mapping[str, Belief]) -> dict[str, Role]:
    """The role of each section that has been spoken of and not withdrawn."""
    return {section: last.role for section, last in apply_compaction(told).items()}


def updates_for(told: Mapping[str, Belief], context: TurnContext) -> list[Item]:
    return render_updates(find_updates(told, render_context(context)), context.wording)


def takes_text(format: Format, messages: Sequence[Message]) -> bool:
    """Not while a call is open, such as one that the server is in the middle of."""
    start = len(messages)
    while start and messages[start - 1].speaker != "user":
        start -= 1
    return not pair_calls(format, messages[start:]).waiting


def texts_of(update: Item) -> Sequence[str]:
    return RESPONSES.get_texts(update["content"])


def side_for(shape: Shape) -> Side:
    return "after" if shape.placement == "after" else "before"


def as_update(shape: Shape, role: str, texts: Sequence[str], side: Side) -> Message:
    """Sections of that role, as they travel. Clients handle a string far quicker than a list."""
    speaker = shape.role if role == "developer" else "user"
    content = texts[0] if len(texts) == 1 else list(map(shape.format.build_text_part, texts))
    return Message({"role": speaker, "content": content}, speaker, texts, side=side)


def runs_in(messages: Iterable[Message]) -> Iterator[tuple[list[Message], Message | None]]:
    """The messages before each of the model's, with that one. The last run has none."""
    run: list[Message] = []
    for message in messages:
        if message.speaker == "model":
            yield run, message
            run = []
        else:
            run.append(message)
    yield run, None


def placed(messages: Iterable[Message]) -> list[Message]:
    """Each update on its own side of the user's message."""
    done: list[Message] = []
    start, moves = 0, False
    for message in messages:
        if message.speaker == "model" or message.side == "after":
            if moves:
                done[start:] = _moved_ahead(done[start:])
            start, moves = len(done) + 1, False
        elif message.side == "before":
            moves = True
        is_too_late = message.side and done and done[-1].must_be_last
        done.insert(len(done) - 1 if is_too_late else len(done), message)
    return done[:start] + _moved_ahead(done[start:]) if moves else done


def _moved_ahead(run: list[Message]) -> list[Message]:
    return move_marked_before_input(run, [message.side == "before" for message in run])


def request_of(shape: Shape, messages: Iterable[Message], opens: bool = True) -> list[Any]:
    """What to send for messages that are `placed`. `opens` is whether they start the history."""
    if shape.placement != "inline":
        return [message.raw for message in messages]
    request: list[Any] = []
    for run, reply in runs_in(messages):
        if run:
            request += inline_updates(
                shape, run, opens_history=opens and not request, only_the_last=True
            )
        if reply is not None:
            request.append(reply.raw)
    return request
