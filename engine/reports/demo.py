"""Plays the conversation that `turncontext demo` shows.

The replies are scripted. The session, its log and everything that it sends are real.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from turncontext import (
    Change,
    CollaborationMode,
    Environment,
    Model,
    Permissions,
    Personality,
    Session,
    State,
    TurnContext,
    UserInstructions,
    build_initial_context,
    diff,
    estimate_tokens,
)
from turncontext.fragments.base import Item
from turncontext.wire.responses import RESPONSES

_BUILD_CHECKS = ("lint", "types", "unit", "integration", "docs", "package")


class DemoTurn(msgspec.Struct):
    """One turn of the demo, and what the session sent ahead of the user's message."""

    before: str | None  # what happened since the previous turn
    user: str
    changes: list[Change]
    sent: list[Item]
    tokens: int  # an estimate of `sent`
    bundle_tokens: int  # an estimate of sending every setting again


def play_demo() -> list[DemoTurn]:
    """Play the conversation on a log in a temporary folder, and return its turns."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "demo.jsonl")
        with Session.open(log) as session:
            turns = list(_play_until_restart(session))
            context = session.context
        with Session.open(log) as session:
            turns.extend(_play_after_restart(session, context))
    return turns


def _play_until_restart(session: Session) -> Iterator[DemoTurn]:
    context = TurnContext(
        model=Model("model-a", "You are a coding agent.", in_system_prompt=True),
        permissions=Permissions("read-only", "on-request"),
        collaboration_mode=CollaborationMode("plan"),
        personality=Personality("pragmatic"),
        user_instructions=UserInstructions("Run `make test` before you finish.", directory="/repo"),
        environment=Environment("/repo", "bash", "2026-01-31", "UTC"),
    )
    yield _play_turn(session, context, "Why does the export drop its last row?")
    yield _play_turn(session, context, "How would you fix it?")

    writable = Permissions("workspace-write", "on-request", writable_roots=["/repo"])
    context = context.replace(collaboration_mode=CollaborationMode("default"), permissions=writable)
    yield _play_turn(session, context, "Go ahead.", "The user approves the plan.")
    yield _play_turn(session, context, "Add a test too.")

    session.compact("We found an off-by-one error. It is fixed and tested.")
    yield _play_turn(session, context, "Is the import affected?", "The history is compacted.")

    context = context.replace(model=Model("model-b", "You are a careful reviewer."))
    yield _play_turn(session, context, "Rewrite it all.", "The user picks another model.")

    session.rollback(1)
    before = "That turn is rolled back. The new model stays, but its statement is gone."
    yield _play_turn(session, context, "Just review the fix.", before)


def _play_after_restart(session: Session, context: TurnContext) -> Iterator[DemoTurn]:
    yield _play_turn(session, context, "Anything else?", "The process restarts.")

    context = context.replace(environment=Environment("/repo", "bash", "2026-02-01", "UTC"))
    yield _play_turn(session, context, "Write the commit message.", "Midnight passes.")

    checks = [{"name": name, "status": "running"} for name in _BUILD_CHECKS]
    before = "The build starts, and its data joins the context as a State."
    yield _play_turn(session, _add_build(context, checks), "Push it.", before)

    checks[0]["status"] = "passed"
    before = "One check ends, so one line is sent."
    yield _play_turn(session, _add_build(context, checks), "Is it green?", before)


def _add_build(context: TurnContext, checks: list[dict[str, str]]) -> TurnContext:
    build = State({"branch": "fix-export", "checks": checks}, keys={"checks": "name"})
    return context.replace(extra={"build": build})


def _play_turn(
    session: Session, context: TurnContext, user: str, before: str | None = None
) -> DemoTurn:
    changes = diff(session.baseline, context)
    old_length = len(session.history())
    session.start_turn(context, user)
    # The updates lie between the old history and the user's message, which is last.
    sent = session.prompt()[old_length:-1]
    session.record(RESPONSES.build_reply("Done."))
    return DemoTurn(
        before=before,
        user=user,
        changes=changes,
        sent=sent,
        tokens=estimate_tokens(sent),
        bundle_tokens=estimate_tokens(build_initial_context(context)),
    )
