"""A mode that the caller gives is always stated, also in threads stored without a word of it."""

import shutil
from pathlib import Path

import pytest

from tests.folding import strings_in
from tests.items import said
from turncontext import (
    CollaborationMode,
    Session,
    TurnContext,
    TurnContextItem,
    build_initial_context,
    diff,
)
from turncontext.codex import audit
from turncontext.integrations import AnthropicMessages, ChatCompletions, Responses

DEFAULT = TurnContext(collaboration_mode=CollaborationMode("default"))

# Release 04f8ef8 stored these under `DEFAULT`. Both mark the mode as implied.
STORED_LOG = Path(__file__).with_name("implied_mode.jsonl")
STORED_BASELINE = (
    '{"version":1,"sections":{},'
    '"implied":{"collaboration_mode":{"instructions":null,"name":"default"}}}'
)


@pytest.mark.parametrize("instructions", [None, "", " "])
def test_the_default_mode_is_stated_from_the_start(instructions):
    context = TurnContext(collaboration_mode=CollaborationMode("default", instructions))
    [statement] = said(build_initial_context(context), "collaboration_mode")
    assert "mode is default" in statement


@pytest.mark.parametrize("kind", [Responses, ChatCompletions, AnthropicMessages])
@pytest.mark.parametrize("placement", ["before", "inline"])
def test_a_summary_in_other_words_is_corrected_once_and_keeps_its_bytes(kind, placement):
    dialect = kind(placement=placement)
    answered = [
        {"role": "user", "content": "Summary: we are in plan mode."},
        {"role": "assistant", "content": "Understood."},
    ]
    messages = dialect.prepare([*answered, {"role": "user", "content": "Go on."}], DEFAULT)
    request = dialect.request(messages)
    assert request[:2] == answered
    assert "mode is default" in "".join(strings_in(request[2:]))
    assert dialect.prepare(messages, DEFAULT) == messages


def test_a_stored_log_replays_as_it_was_sent_and_states_the_mode_on_its_next_turn(tmp_path):
    log = shutil.copy(STORED_LOG, tmp_path)
    with Session.open(log) as session:
        answered = session.history()
        assert session.context == DEFAULT
        session.start_turn(session.context, "Go on.")
        request = session.prompt()
        assert session.request_at(1) == answered[:1]
    assert request[:2] == answered
    assert len(said(request[2:], "collaboration_mode")) == 1
    assert not audit(log).findings


def test_a_stored_baseline_has_the_mode_added_once():
    baseline = TurnContextItem.from_json(STORED_BASELINE)
    [change] = diff(baseline, DEFAULT)
    assert (change.section, change.kind) == ("collaboration_mode", "added")
    assert diff(baseline.advance(DEFAULT), DEFAULT) == []
