"""The steps of a scenario, as data. Each is named after the `Scenario` method that adds it."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from turncontext.context import TurnContext
from turncontext.fragments.base import Fragment, Item


class Step(msgspec.Struct, frozen=True):
    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)


class Requires(Step, frozen=True, tag="requires"):
    ability: str


class ChangeSettings(Step, frozen=True, tag="change"):
    settings: Mapping[str, Any]


class StartTurn(Step, frozen=True, tag="turn"):
    text: str | None = None


class ToolCall(Step, frozen=True, tag="tool_call"):
    output: str | None = None
    compact: bool = False
    steer: bool = False
    settings: Mapping[str, Any] = {}
    calls: int = 1


class Spawn(Step, frozen=True, tag="spawn"):
    settings: Mapping[str, Any] = {}


class FailRequest(Step, frozen=True, tag="model_error"):
    pass


class Die(Step, frozen=True, tag="crash"):
    calls: int = 1


class Compact(Step, frozen=True, tag="compact"):
    summariser: bool = False


class Rewrite(Step, frozen=True, tag="rewrite"):
    edit: Callable[[list[Item]], list[Item]]


class Rollback(Step, frozen=True, tag="rollback"):
    turns: int = 1


class Undo(Rollback, frozen=True, tag="undo"):
    pass


class Fork(Step, frozen=True, tag="fork"):
    pass


class Switch(Step, frozen=True, tag="switch"):
    pass


class Resume(Step, frozen=True, tag="resume"):
    bare: bool = False


class Inject(Step, frozen=True, tag="inject"):
    fragment: Fragment


class Release(Step, frozen=True, tag="release"):
    source: str


class Expectation(Step, frozen=True):
    """It is about the latest request, and is no operation of the harness."""


class ExpectSent(Expectation, frozen=True, tag="expect_sent"):
    sections: tuple[str, ...]


class ExpectCopies(Expectation, frozen=True, tag="expect_copies"):
    section: str
    count: int


class ExpectText(Expectation, frozen=True, tag="expect_text"):
    text: str
    count: int = 1


class Expect(Expectation, frozen=True, tag="expect"):
    check: Callable[[list[Item]], object]


# What the scripted model does within a turn.
InTurn = ToolCall | Spawn | FailRequest | Die


def changed(context: TurnContext, settings: Mapping[str, Any]) -> TurnContext:
    """Like `replace`, but `extra=None` removes the extras as None removes any other section."""
    return context.replace(**{**settings, "extra": settings.get("extra", context.extra) or {}})
