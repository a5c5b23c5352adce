"""`always_state`: sections that are spoken of even when a model would assume them."""

import pytest

from tests.folding import strings_in
from tests.items import all_texts, assistant, developer, said, sections, user
from turncontext import (
    CollaborationMode,
    InvalidValue,
    Personality,
    Section,
    Session,
    TurnContext,
    TurnContextItem,
    build_initial_context,
    build_settings_update_items,
    load_settings,
)
from turncontext.integrations import AnthropicMessages, ChatCompletions, Responses

OLDER = [developer("You are in plan mode."), user("Plan it."), assistant()]
ABSENT = TurnContext(always_state=["collaboration_mode", "todo"])
DEFAULT = ABSENT.replace(collaboration_mode=CollaborationMode("default"))


def updates(messages, context):
    return build_settings_update_items(TurnContextItem.from_history(messages), context)


def test_an_implied_value_is_stated_once_and_supersedes():
    context = TurnContext(personality=Personality("none"), always_state=["personality"])
    assert updates(OLDER, context.replace(always_state=[])) == []
    sent = updates(OLDER, context)
    [personality] = said(sent, "personality")
    assert "This supersedes" in personality
    assert sent == build_initial_context(context)
    assert updates(OLDER + sent, context) == []


def test_an_absent_section_is_withdrawn_once():
    sent = updates(OLDER, ABSENT)
    assert sections(sent) == ["collaboration_mode", "todo"]
    assert all("<withdrawn/>" in text for text in all_texts(sent))
    assert updates(OLDER + sent, ABSENT) == []


def test_each_section_keeps_its_role():
    context = TurnContext(always_state=["environment", "me"], extra={"me": Section("Hi.", "user")})
    [item] = sent = updates([], context)
    assert (item["role"], sections(sent)) == ("user", ["environment", "me"])
    assert updates(sent, context) == []


def test_a_kept_baseline():
    baseline = TurnContextItem.from_json(TurnContextItem().advance(DEFAULT).to_json())
    assert build_settings_update_items(baseline, DEFAULT) == []
    assert len(all_texts(build_settings_update_items(baseline.cleared(), DEFAULT))) == 2


@pytest.mark.parametrize("kind", [Responses, ChatCompletions, AnthropicMessages])
@pytest.mark.parametrize("placement", ["before", "inline"])
def test_a_summary_that_left_no_trace_is_corrected(kind, placement):
    dialect, summary = kind(placement=placement), {"role": "user", "content": "We are planning."}
    messages = dialect.prepare([summary], ABSENT)
    assert "mode has ended" in "".join(strings_in(dialect.request(messages)))
    assert dialect.prepare(messages, ABSENT) == messages


@pytest.mark.parametrize("context", [ABSENT, DEFAULT])
def test_a_session_remembers_it_through_a_resume_a_compaction_and_a_fork(tmp_path, context):
    def spoken_of(session):
        return sections(session.prompt())

    with Session.open(tmp_path / "log") as session:
        session.start_turn(TurnContext(), "Hello.")
        session.adopt(OLDER, context)
    for mid_turn in (False, True):
        with Session.open(tmp_path / "log") as session:
            assert session.context == context
            assert spoken_of(session) == spoken_of(session) == ["collaboration_mode", "todo"]
            session.compact("We were planning.", mid_turn=mid_turn)
    with Session.open(tmp_path / "log") as session:
        assert spoken_of(session.fork(turn=0)) == ["collaboration_mode", "todo"]
        session.update(TurnContext())
    with Session.open(tmp_path / "log") as session:
        assert session.context == TurnContext()


def test_a_settings_file_and_bad_ids(tmp_path):
    (tmp_path / "a.toml").write_text('always_state = ["todo", "collaboration_mode", "todo"]')
    assert load_settings(tmp_path / "a.toml") == ABSENT
    for bad in ("collaboration_mode", ["two words"], [None], None):
        with pytest.raises(InvalidValue, match="always_state"):
            TurnContext(always_state=bad)
