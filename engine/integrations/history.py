"""What a framework's history lacks, and the request that it stands for.

Every adapter keeps an update after the input that it was sent with, and notes the placement that
it had. So a turn stays as it was sent, whatever the placement of later turns (P3).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from turncontext.context import TurnContext
from turncontext.fragments.base import Item, Role
from turncontext.reading import after_reading
from turncontext.settings_diff import Told, after_compaction, messages_for, updates_needed
from turncontext.statements import statements_of
from turncontext.wire.delivery import Delivery
from turncontext.wire.format import Format
from turncontext.wire.inlining import inlined
from turncontext.wire.message import Message
from turncontext.wire.pairing import pair
from turncontext.wire.placing import marked_ahead
from turncontext.wire.responses import RESPONSES

# On which side of the user's message an update goes. It is the `origin` of the update's `Message`.
Side = Literal["before", "after"]


def told_by(
    messages: Sequence[Message], delivery: Delivery, earlier: Mapping[str, Role] | None = None
) -> dict[str, Told]:
    """`earlier` is what was in force before the history was trimmed or summarised.

    A summary may still speak of those sections, so each one that `messages` have lost is in doubt.
    """
    in_doubt = {section: Told("unknown", role) for section, role in (earlier or {}).items()}
    # A look-alike that is defused needs no answer, unless it may be an update that lost its mark.
    is_harmless = delivery.placement == "inline" and any(message.origin for message in messages)
    return after_reading(in_doubt, messages, delivery, authors_known=is_harmless)


def in_force(told: Mapping[str, Told]) -> dict[str, Role]:
    """The role of each section that has been spoken of and not withdrawn."""
    return {section: last.role for section, last in after_compaction(told).items()}


def updates_for(told: Mapping[str, Told], context: TurnContext) -> list[Item]:
    return messages_for(updates_needed(told, statements_of(context)), context.wording)


def takes_text(format: Format, messages: Sequence[Message]) -> bool:
    """Not while a call is open, such as one that the server is in the middle of."""
    start = len(messages)
    while start and messages[start - 1].speaker != "user":
        start -= 1
    return not pair(format, messages[start:]).waiting


def texts_of(update: Item) -> Sequence[str]:
    return RESPONSES.texts_in(update["content"])


def side_for(delivery: Delivery) -> Side:
    return "after" if delivery.placement == "after" else "before"


def as_update(delivery: Delivery, role: str, texts: Sequence[str], side: Side) -> Message:
    """Sections of that role, as they travel. Clients handle a string far quicker than a list."""
    speaker = delivery.role if role == "developer" else "user"
    content = texts[0] if len(texts) == 1 else list(map(delivery.format.text_part, texts))
    return Message({"role": speaker, "content": content}, speaker, texts, origin=side)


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
        if message.speaker == "model" or message.origin == "after":
            if moves:
                done[start:] = _moved_ahead(done[start:])
            start, moves = len(done) + 1, False
        elif message.origin == "before":
            moves = True
        is_too_late = message.origin and done and done[-1].must_be_last
        done.insert(len(done) - 1 if is_too_late else len(done), message)
    return done[:start] + _moved_ahead(done[start:]) if moves else done


def _moved_ahead(run: list[Message]) -> list[Message]:
    return marked_ahead(run, [message.origin == "before" for message in run])


def request_of(delivery: Delivery, messages: Iterable[Message], opens: bool = True) -> list[Any]:
    """What to send for messages that are `placed`. `opens` is whether they start the history."""
    if delivery.placement != "inline":
        return [message.raw for message in messages]
    request: list[Any] = []
    for run, reply in runs_in(messages):
        if run:
            request += inlined(
                delivery, run, opens_history=opens and not request, only_the_last=True
            )
        if reply is not None:
            request.append(reply.raw)
    return request
