"""What the library needs to know of a message, whichever format it is in.

A `Format` reads a provider's message into a `Message`. Code outside the formats works with these
structs, and never looks into the provider's own fields.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

# "tool" is a message that holds nothing but tool output, whatever its role on the wire.
Speaker = Literal["user", "developer", "system", "model", "tool"]

# Who answers a call, and when:
#   now     the harness, before anything else is said
#   paused  the server, and no text may be sent until then
#   later   the harness, in any later request
#   hosted  the server, at any time
#   twin    maybe nobody: it repeats a call that is due, as when a stream stored that one twice
Answered = Literal["now", "paused", "later", "hosted", "twin"]

Side = Literal["before", "after"]

# The kind of a call that a message only refers to, by id. Any result may be the answer to it.
UNSEEN = "unseen"


class Call(msgspec.Struct, frozen=True, gc=False):
    """A tool call that a message makes."""

    kind: str  # only a result of the same kind answers it
    id: str | None
    name: str | None
    part: Any  # the part of the message that makes the call, or the message itself
    answered: Answered = "now"

    @property
    def label(self) -> str:
        """The id, or else the tool's name. Results are matched by it, and errors show it."""
        return str(self.id or self.name or "")


class Result(msgspec.Struct, frozen=True, gc=False):
    """The result of a tool call, as a message gives it."""

    kind: str
    id: str | None
    name: str | None  # given only by formats whose calls may have no id
    part: Any  # the part of the message that holds the result, or the message itself
    output: Any
    is_final: bool = True  # false if more results will follow for the same call
    other_kinds: tuple[str, ...] = ()  # the other kinds of call that it may answer
    needs_call: bool = True  # false if the provider also takes it with no call to answer

    @property
    def label(self) -> str:
        """The `label` of the call that it answers."""
        return str(self.id or self.name or "")


class Entry(msgspec.Struct, frozen=True, gc=False):
    """The base of what a keeper of messages, such as a session, stores each message in.

    `wire` never looks into one. It only carries it from a message to that message's changed copy.
    """


class Message(msgspec.Struct, frozen=True, gc=False):
    """One message of any format, as the library reads it.

    Attributes:
        raw: The caller's own object, which is never changed.
        texts: The texts that may hold blocks. The model's and a tool's are never among them.
        unfinished: Parts that a provider refuses unless more of the reply follows: reasoning, or
            an empty reply.
        compacts: It is a provider's compaction item, and stands for everything before it.
        must_be_last: The provider takes it only at the very end of a request.
        is_odd: It has what a provider may refuse, such as blank text or an unusual role or part.
            Only such messages get a closer look, which keeps long histories quick.
        by_user: It is known to be the user's own, even if it looks like an update.
        is_unbound: Something before it has changed since the model made it, so it is sent without
            its signed thinking. `binding.py` has the rule.
        entry: In a session, the log entry that it was read from.
        side: In an adapter, marks an update, and says on which side of the user's message it goes.
    """

    raw: Any
    speaker: Speaker
    texts: Sequence[str] = ()
    calls: Sequence[Call] = ()
    results: Sequence[Result] = ()
    unfinished: Sequence[Any] = ()
    compacts: bool = False
    must_be_last: bool = False
    is_odd: bool = False
    by_user: bool = False
    is_unbound: bool = False
    entry: Entry | None = None
    side: Side | None = None


class Exchange(msgspec.Struct, gc=False):
    """The model's reply, and all that follows until its next one.

    Attributes:
        replies: The model's messages. The first exchange has none if someone else speaks first.
        answers: The messages that hold results, even those that came after one of the inputs.
        inputs: The other messages: the user's words, updates and events.
        unanswered: The calls of `replies` that were due and got no result.
    """

    replies: list[Message]
    answers: list[Message]
    inputs: list[Message]
    unanswered: tuple[Call, ...] = ()

    def messages(self) -> list[Message]:
        """Return its messages as providers want them, with the results right after the calls."""
        return [*self.replies, *self.answers, *self.inputs]
