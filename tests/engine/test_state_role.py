"""Data goes in the user's role, also in a thread that has it in the developer's."""

import pytest

from turncontext import Session, State, TurnContext, build_initial_context
from turncontext.dialects import DIALECTS
from turncontext.testing import assert_current
from turncontext.wire.shape import PLACEMENTS

SHAPES = [
    kind(role=role, placement=placement)
    for kind in DIALECTS
    for role in kind._format.roles
    for placement in PLACEMENTS
]


def shop(customer, **options):
    data = {"customer": customer, "notes": "Leave it at the door. " * 10}
    return TurnContext(extra={"shop": State(data, **options)})


def test_a_state_has_the_users_role():
    from_a_file = TurnContext.from_dict({"extra": {"shop": {"value": {"customer": "Ada"}}}})
    for context in (shop("Ada"), from_a_file):
        assert [item["role"] for item in build_initial_context(context)] == ["user"]


@pytest.mark.parametrize("dialect", SHAPES, ids=repr)
def test_a_thread_that_has_it_in_the_developers_role_stays_true(dialect):
    reply = {"role": "assistant", "content": "OK."}
    if type(dialect).__name__ == "Gemini":
        reply = {"role": "model", "parts": [{"text": "OK."}]}
    elif type(dialect).__name__ == "BedrockConverse":
        reply = {"role": "assistant", "content": [{"text": "OK."}]}
    question = dialect._format.build_text_message("user", ["Hi."])
    session = Session(dialect=dialect)
    messages = []
    for context in (shop("Ada", role="developer"), shop("Bea"), shop("Bea"), shop("Cy")):
        messages = dialect.prepare([*messages, question], context)
        session.start_turn(context, "Hi.")
        for request in (dialect.request(messages), session.prompt()):
            assert_current(request, context, dialect=dialect)
            assert str(request).count("Bea") <= 1
            assert all(one["role"] == "user" for one in request if "Bea" in str(one))
            assert "has been removed" not in str(request)
        messages.append(reply)
        session.record([reply])
