"""What the library needs to know of a message, whichever format it is in."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

# "tool" is a message that holds nothing but tool output, whatever its role on the wire.
Speaker = Literal["user", "developer", "system", "model", "tool"]

# When a call is answered:
#   now     by the harness, before anything else is said
#   paused  by the server, and no text may be sent until then
#   later   by the harness, in any later request
#   hosted  by the server, at any time
Answered = Literal["now", "paused", "later", "hosted"]

Side = Literal["before", "after"]

# The kind of a call that is only referred to, and so may be what any result answers.
UNSEEN = "unseen"


class Call(msgspec.Struct, frozen=True, gc=False):
    kind: str  # only a result of the same kind answers it
    id: str | None
    name: str | None
    part: Any  # the part of the message that makes the call, or the message itself
    answered: Answered = "now"

    @property
    def label(self) -> str:
        return str(self.id or self.name or "")


class Result(msgspec.Struct, frozen=True, gc=False):
    kind: str
    id: str | None
    name: str | None  # given only by formats whose calls may have no id
    part: Any
    output: Any
    is_final: bool = True  # false if more results will follow for the same call

    @property
    def label(self) -> str:
        return str(self.id or self.name or "")


class Message(msgspec.Struct, frozen=True, gc=False):
    """`raw` is the caller's own object, which is never changed."""

    raw: Any
    speaker: Speaker
    texts: Sequence[str] = ()  # never those of the model or a tool
    calls: Sequence[Call] = ()
    results: Sequence[Result] = ()
    # Parts that a provider refuses unless more of the reply follows: reasoning, or an empty reply.
    unfinished: Sequence[Any] = ()
    compacts: bool = False  # it stands for everything before it
    must_be_last: bool = False
    by_user: bool = False  # it is the user's own, whatever it looks like
    entry: Any = None
    side: Side | None = None
