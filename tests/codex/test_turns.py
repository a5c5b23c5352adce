"""Where turns begin in a rollout that has no start events."""

import pytest

from tests.codex import rollouts as r
from turncontext.codex import timeline


def context(writer, **fields):
    return writer.add("turn_context", writer.settings | fields)


@pytest.fixture
def turns(tmp_path):
    return lambda writer: timeline(writer.save(tmp_path)).turns


def test_a_statement_after_the_input_begins_the_next_turn(turns):
    writer = r.Writer("0.98.0").items(*r.bundle(), r.user("one"), r.assistant("done"))
    writer.items(r.developer(r.mode()), r.user("two"), r.user("three"))
    assert [turn.line for turn in turns(writer)] == [2, 6, 8]


def test_a_turn_context_with_another_id_begins_the_next_turn(turns):
    writer = r.Writer("0.98.0")
    for turn_id in ("a", "a", "b"):
        context(writer, turn_id=turn_id)
    assert [(turn.turn_id, turn.line) for turn in turns(writer)] == [("a", 2), ("b", 4)]


def test_a_turn_keeps_the_settings_of_its_first_turn_context(turns):
    writer = context(r.Writer("0.98.0").ask()).items(r.assistant("done"))
    [turn] = turns(context(writer, model="summariser").items(r.assistant("a summary")))
    assert {change.kind for change in turn.changes} == {"added"}
