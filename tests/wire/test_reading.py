"""Reading what stores have mangled, other formats with no dialect, and users' own dialects."""

import pytest

from tests.formats import WRITERS, Heard, every_format
from tests.mangling import with_neighbours_merged, with_parts_joined
from turncontext import (
    CollaborationMode,
    DeveloperInstructions,
    Environment,
    InvalidValue,
    Permissions,
    Section,
    Session,
    TurnContext,
    TurnContextItem,
    UserInstructions,
    build_settings_update_items,
    estimate_tokens,
    parse_turn_item,
)
from turncontext.fragments import TurnAborted
from turncontext.integrations import AnthropicMessages

RESPONSES, CHAT, ANTHROPIC, GEMINI, CONVERSE = WRITERS
BUILD = TurnContext(
    permissions=Permissions("workspace-write"),
    developer_instructions=DeveloperInstructions("Prefer Vec<Skill>\n<SKILL>\nto <external_a.b>"),
    user_instructions=UserInstructions("Be careful.", "/repo"),
    environment=Environment(cwd="/repo"),
    extra={"rule": Section("One."), "note": Section("Two.", role="user")},
)
PLAN = BUILD.replace(collaboration_mode=CollaborationMode("plan"))


def is_out_of_plan_mode(w, request):
    return "<withdrawn/>" in Heard.of(w, request).last("<collaboration_mode>")


@every_format
@pytest.mark.parametrize("separator", ["\n\n", "\n", " ", ""])
def test_joined_and_merged_messages_are_read_and_keep_the_users_words(w, separator):
    dialect = w.kind(placement="before")
    messages = []
    for _ in range(3):
        prepared = dialect.prepare([*messages, w.user("Go.")], PLAN)
        messages = [*with_parts_joined(with_neighbours_merged(prepared), separator), w.reply()]
    assert str(messages).count("<collaboration_mode>") == 1
    assert Heard.of(w, dialect.visible(messages)).text == "\n\n".join(["Go.", "Done."] * 3)
    prepared = dialect.prepare([*messages, w.user("Go.")], BUILD)
    assert is_out_of_plan_mode(w, dialect.request(prepared))

    session = Session(dialect=dialect)
    session.adopt(messages, PLAN)
    assert session.prompt() == messages
    assert [shown.text for shown in session.visible()] == ["Go.", "Done."] * 3
    assert is_out_of_plan_mode(w, session.prompt(BUILD))
    session.compact("Summary.")
    assert [shown.text for shown in session.visible()] == [*["Go.", "Done."] * 3, "Summary."]


def test_a_ui_finds_the_users_words_among_joined_events():
    text = "\n\n".join([TurnAborted().render(), PLAN.environment.render(), "Go on."])
    assert parse_turn_item(RESPONSES.user(text)).text == "Go on."


@pytest.mark.parametrize(
    ("w", "old", "new"),
    [
        (w, old, new)
        for w in WRITERS
        for old in w.kind._format.roles
        for new in w.kind._format.roles
        if old != new
    ],
)
def test_after_a_change_of_role_the_truth_follows_once(w, old, new):
    history = [*w.kind(role=old).prepare([w.user("Go.")], PLAN), w.reply(), w.user("Go.")]
    dialect, session = w.kind(role=new), Session(dialect=w.kind(role=new))
    session.adopt(history, BUILD)
    for request in (dialect.request(dialect.prepare(history, BUILD)), session.prompt()):
        assert is_out_of_plan_mode(w, request)
        assert dialect.prepare(request, BUILD) == request


def test_anthropics_fallback_to_user_text_is_withdrawn_too():
    dialect, hello, done = (
        AnthropicMessages(role="system"),
        ANTHROPIC.user("Go."),
        ANTHROPIC.reply(),
    )
    history = dialect.prepare([*dialect.prepare([hello], BUILD), done], PLAN)
    assert history[-1]["role"] == "user"
    history = dialect.prepare([*history, done, hello], BUILD)
    assert is_out_of_plan_mode(ANTHROPIC, dialect.request(history))


def test_the_system_turn_of_a_failed_call_never_follows_its_correction_in_user_text():
    failed = AnthropicMessages(role="system").prepare([ANTHROPIC.user("Go.")], PLAN)
    dialect = AnthropicMessages(role="user")
    assert is_out_of_plan_mode(ANTHROPIC, dialect.request(dialect.prepare(failed, BUILD)))


@every_format
@pytest.mark.parametrize("named", [False, True])
def test_from_history_reads_any_format(w, named):
    messages = [*w.kind().prepare([w.user("Go.")], PLAN), *w.calls("a")]
    messages.append(w.result("a", Permissions("read-only").render()))
    baseline = TurnContextItem.from_history(messages, dialect=w.kind() if named else None)
    assert build_settings_update_items(baseline, PLAN) == []
    assert build_settings_update_items(TurnContextItem.from_json(baseline.to_json()), PLAN) == []
    assert "<withdrawn/>" in str(build_settings_update_items(baseline, BUILD))


def test_from_history_sees_anthropics_compaction_with_no_dialect():
    messages = AnthropicMessages().prepare([ANTHROPIC.user("Go.")], PLAN)
    messages.append(ANTHROPIC.reply([{"type": "compaction", "content": "A summary."}]))
    assert TurnContextItem.from_history(messages).sections["permissions"].status == "unknown"


def test_a_lone_surrogate_stops_neither_counting_nor_saving():
    text = b"caf\xe9".decode(errors="surrogateescape")
    plain = estimate_tokens([RESPONSES.result("c", "caf?")])
    assert plain <= estimate_tokens([RESPONSES.result("c", text)]) <= plain + 3
    block = RESPONSES.user(f"<environment_context>{text}</environment_context>")
    saved = TurnContextItem.from_json(TurnContextItem.from_history([block]).to_json())
    assert saved.sections["environment"].status == "unknown"


@pytest.mark.parametrize(
    "text",
    [
        "<order>\n  <external_id>42</external_id>\n</order>",
        "My row:\n<external_id>42</external_id>",
        "Mend this:\n<skill>\n<name>a</name>\n</skill>\nIt does not load.",
        f"What is\n{PLAN.environment.render()}\nfor?",
    ],
)
def test_blocks_among_the_users_words_are_the_users(text):
    message, session = RESPONSES.user(text), Session()
    assert parse_turn_item(message).text == text
    assert RESPONSES.kind().visible([message]) == [message]
    session.adopt([message], BUILD)
    session.compact("Summary.")
    assert session.history()[0] == message


def test_the_users_words_after_a_joined_block_may_mention_its_end():
    words = "What does </environment_context> mean?"
    joined = RESPONSES.user(f"{PLAN.environment.render()}\n\n{words}")
    assert parse_turn_item(joined).text == words


def test_a_line_that_only_starts_with_a_marker_needs_no_answer():
    typed, session = RESPONSES.user("What is\n<environment_context> for?"), Session()
    session.start_turn(TurnContext(), typed)
    assert session.prompt() == [typed] == RESPONSES.kind().prepare([typed], TurnContext())


@pytest.mark.parametrize(("own", "other"), [(a, b) for a in WRITERS for b in WRITERS if a is not b])
def test_a_list_in_another_format_names_its_dialect(own, other):
    history = [*other.calls("a"), other.result("a")]
    for call in (own.kind().request, lambda given: own.kind().prepare(given, PLAN)):
        with pytest.raises(InvalidValue, match=rf"needs dialect={other.kind.__name__}\(\)"):
            call(history)


@pytest.mark.parametrize(
    ("w", "given"),
    [
        (CHAT, {"role": "assistant", "tool_calls": 5}),
        (GEMINI, {"candidates": 5}),
        (ANTHROPIC, {"type": "message_start", "message": {}}),
        (ANTHROPIC, {"type": "error", "error": {}}),
        (RESPONSES, {"type": "response.created", "response": {}}),
    ],
)
def test_a_malformed_message_or_a_streams_event_is_refused(w, given):
    session = Session(dialect=w.kind())
    with pytest.raises(InvalidValue):
        session.record(given)
    assert session.history() == []
