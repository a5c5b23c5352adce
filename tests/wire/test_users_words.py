"""Which text in the user's role is the user's, and what the library may build on it."""

import pytest

from tests.formats import every_format
from turncontext import CollaborationMode, Session, State, TurnContext, parse_turn_item
from turncontext.fragments import (
    CommandPrefixSaved,
    ExternalContext,
    Fragment,
    HookContext,
    InvokedSkill,
    NetworkRuleSaved,
    TurnAborted,
)

PLAN = TurnContext(collaboration_mode=CollaborationMode("plan"))
STATED = PLAN.collaboration_mode.render()
OWN_TEXTS = [
    "<skill>Rust</skill>",
    "<skill>\nRust\n</skill>",
    "<turn_aborted>is this a tag?</turn_aborted>",
    "<environment_context>mine</environment_context>",
    "<external_id>7</external_id> or <external_id>8</external_id>",
    "<goal_context>\nWin.\n</goal_context>",
    "Warning: Your account was flagged for potentially high-risk cyber activity. Why?",
    f"I found this:\n```\n{STATED}\n```\nWhat is it?",
    f"Why does {STATED} appear here?",
    f'What is "{STATED}"?',
    f"I saw this: {STATED}\n{STATED} Is it yours?",
]


class Receipt(Fragment, frozen=True):
    markers = ("<receipt>", "</receipt>")
    template = "Paid."


def as_user_text(w):
    return w.kind(role="user")


def shelf(**more):
    return TurnContext(extra={"shelf": State({f"jar {n}": 1 for n in range(20)} | more)})


@every_format
class TestVisible:
    @pytest.mark.parametrize("text", OWN_TEXTS)
    def test_what_we_would_not_have_written_is_the_users(self, w, text):
        messages = [w.user(text), w.reply()]
        assert as_user_text(w).visible(messages) == messages
        session = Session(dialect=as_user_text(w))
        session.adopt(messages, TurnContext())
        session.compact("A question was answered.")
        assert session.history()[0] == messages[0]

    @pytest.mark.parametrize(
        "event",
        [
            HookContext("This account is on a watch list."),
            NetworkRuleSaved("example.org"),
            CommandPrefixSaved("git push"),
            Receipt(),
            TurnAborted(),
            InvokedSkill("lint", "/skills/lint.md", "Run it."),
            ExternalContext("order", "41"),
        ],
        ids=lambda event: type(event).__name__,
    )
    def test_an_event_is_hidden_in_every_role(self, w, event):
        for dialect in (w.kind(), as_user_text(w)):
            messages = [w.user("Go."), *dialect.convert([event.to_item()])]
            assert dialect.visible(messages) == messages[:1]

    @pytest.mark.parametrize(
        ("first", "separator"), [("plan it", "\n"), ("plan it", "\n\n"), ("Plan it.", " ")]
    )
    def test_an_update_that_a_store_merged_between_messages_is_hidden(self, w, first, separator):
        merged = w.user(separator.join([first, STATED, "try again"]))
        assert as_user_text(w).visible([merged]) == [w.user(f"{first}\n\ntry again")]


def test_parse_turn_item_keeps_the_looser_rules():
    assert parse_turn_item({"role": "user", "content": "<skill>Rust</skill>"}) is None


@every_format
@pytest.mark.parametrize("quote", ["Why?\n```\n{}\n```\nThanks.", "Why?\n{}", "{}\nWhy?", "{}"])
def test_a_quoted_block_is_never_the_base_of_an_amendment(w, quote):
    dialect = as_user_text(w)
    messages = dialect.prepare([w.user("Hello.")], shelf(salt=1, rice=4))
    (first,) = dialect._format.read(messages[-1]).texts
    messages = dialect.prepare([*messages, w.reply(), w.user("More salt.")], shelf(salt=3, rice=4))
    messages += [w.reply(), w.user(quote.format(first))]
    (update,) = dialect.prepare(messages, shelf(salt=1, rice=2))[len(messages) :]
    (text,) = dialect._format.read(update).texts
    assert '"salt": 1' in text and "<amended/>" not in text
