"""The conversation that `turncontext demo` shows. The replies are scripted; the rest is real."""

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

_CHECKS = ("lint", "types", "unit", "integration", "docs", "package")


class DemoTurn(msgspec.Struct):
    before: str | None  # what happened since the last turn
    user: str
    changes: list[Change]
    sent: list[Item]
    tokens: int
    bundle_tokens: int  # what repeating every setting would have cost


def play(log: Path) -> list[DemoTurn]:
    context = TurnContext(
        model=Model("model-a", "You are a coding agent.", in_system_prompt=True),
        permissions=Permissions("read-only", "on-request"),
        collaboration_mode=CollaborationMode("plan"),
        personality=Personality("pragmatic"),
        user_instructions=UserInstructions("Run `make test` before you finish.", directory="/repo"),
        environment=Environment("/repo", "bash", "2026-01-31", "UTC"),
    )
    writable = Permissions("workspace-write", "on-request", writable_roots=["/repo"])
    with Session.open(log) as session:
        turns = [
            _turn(session, context, "Why does the export drop its last row?"),
            _turn(session, context, "How would you fix it?"),
        ]
        context = context.replace(collaboration_mode=None, permissions=writable)
        turns.append(_turn(session, context, "Go ahead.", "The user approves the plan."))
        turns.append(_turn(session, context, "Add a test too."))

        session.compact("We found an off-by-one error. It is fixed and tested.")
        turns.append(
            _turn(session, context, "Is the import affected?", "The history is compacted.")
        )

        context = context.replace(model=Model("model-b", "You are a careful reviewer."))
        turns.append(_turn(session, context, "Rewrite it all.", "The user picks another model."))
        session.rollback(1)
        event = "That turn is rolled back. The new model stays, but its statement is gone."
        turns.append(_turn(session, context, "Just review the fix.", event))

    with Session.open(log) as session:
        turns.append(_turn(session, context, "Anything else?", "The process restarts."))
        context = context.replace(environment=Environment("/repo", "bash", "2026-02-01", "UTC"))
        turns.append(_turn(session, context, "Write the commit message.", "Midnight passes."))

        checks = [{"name": name, "status": "running"} for name in _CHECKS]
        event = "The build starts, and its data joins the context as a State."
        turns.append(_turn(session, _with_build(context, checks), "Push it.", event))
        checks[0]["status"] = "passed"
        event = "One check ends, so one line is sent."
        turns.append(_turn(session, _with_build(context, checks), "Is it green?", event))
    return turns


def _with_build(context: TurnContext, checks: list[dict[str, str]]) -> TurnContext:
    build = State({"branch": "fix-export", "checks": checks}, keys={"checks": "name"})
    return context.replace(extra={"build": build})


def _turn(session: Session, context: TurnContext, user: str, before: str | None = None) -> DemoTurn:
    changes, known = diff(session.baseline, context), len(session.history())
    session.start_turn(context, user)
    sent = session.prompt()[known:-1]
    session.record({"role": "assistant", "content": "Done."})
    bundle = build_initial_context(context)
    return DemoTurn(before, user, changes, sent, estimate_tokens(sent), estimate_tokens(bundle))
