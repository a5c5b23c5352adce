"""What each edit does to a history, in each format."""

from copy import deepcopy

import pytest

from tests.testing.dialect_loop import SHAPES
from tests.testing.test_assertions import PLAN, READ
from turncontext import Environment
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses
from turncontext.testing import Unsupported, edits

FIRST = READ.replace(collaboration_mode=PLAN.collaboration_mode, environment=Environment("/repo"))


def history_in(dialect):
    shapes, format = SHAPES[type(dialect)], dialect._format
    history = dialect.prepare([shapes.user("Hi.")], FIRST)
    history += [*format.build_calls("work", ["a"]), shapes.result("a", "ok")]
    history += [format.build_reply("Done."), shapes.user("More.")]
    return [*dialect.prepare(history, FIRST.replace(permissions=None)), format.build_reply("Done.")]


def outline(history, dialect):
    """A letter for each message's speaker, and how many texts it has if it has any."""
    messages = map(dialect._format.read, history)
    return " ".join(f"{m.speaker[0]}{len(m.texts) or ''}" for m in messages)


@pytest.mark.parametrize(
    ("edit", "with_developer_role", "as_user_text"),
    [
        (lambda h, d: h, "u1 d2 u1 m t m u1 d1 m", "u1 u2 u1 m t m u1 u1 m"),
        (edits.drop_statements, "u1 m t m u1 m", "u1 m t m u1 m"),
        (edits.drop_first_statement, "u1 u1 m t m u1 d1 m", "u1 u1 m t m u1 u1 m"),
        (edits.drop_last_statement, "u1 d2 u1 m t m u1 m", "u1 u2 u1 m t m u1 m"),
        (edits.drop_tool_calls, "u1 d2 u1 t m u1 d1 m", "u1 u2 u1 t m u1 u1 m"),
        (edits.keep_tail, "u1 u1 d1 m", "u1 u1 u1 m"),
        (edits.join_parts, "u1 d1 u1 m t m u1 d1 m", "u1 u1 u1 m t m u1 u1 m"),
        (edits.merge_messages, "u1 d2 u1 m t m u1 d1 m", "u4 m t m u2 m"),
        (edits.change_roles, "u1 u2 u1 m t m u1 u1 m", "u1 u2 u1 m t m u1 u1 m"),
    ],
)
@pytest.mark.parametrize("kind", SHAPES)
def test_an_edit(kind, edit, with_developer_role, as_user_text):
    dialect = kind()
    history = history_in(dialect)
    before = deepcopy(history)
    expected = as_user_text if dialect.role == "user" else with_developer_role
    assert outline(edit(history, dialect), dialect) == expected
    assert history == before


@pytest.mark.parametrize("dialect", [Responses(), AnthropicMessages()], ids=repr)
def test_a_compaction_item(dialect):
    compacted = edits.add_compaction_item(history_in(dialect), dialect)
    assert {told.status for told in dialect.baseline(compacted, FIRST).sections.values()} == {
        "unknown"
    }


@pytest.mark.parametrize("dialect", [ChatCompletions(), Gemini()], ids=repr)
def test_a_provider_that_never_compacts_is_skipped(dialect):
    with pytest.raises(Unsupported, match="no compaction"):
        edits.add_compaction_item(history_in(dialect), dialect)
