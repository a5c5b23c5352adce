import pytest

from tests.integrations.dialect_harness import LOOPS, loop_for
from tests.integrations.loopback import Reply
from tests.integrations.stories import PLANNING, ROLES, THINKING, WORKING, check, texts
from tests.integrations.wire_harness import as_read
from turncontext import (
    InternalContext,
    InvalidValue,
    Section,
    TurnContext,
    build_initial_context,
    build_settings_update_items,
)
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses
from turncontext.testing import assert_current

HELLO = {"role": "user", "content": "Hello."}
DONE = {"role": "assistant", "content": "Done."}
WITH_SYSTEM = AnthropicMessages(role="system")


@pytest.fixture(params=LOOPS)
def loop(request, provider):
    return loop_for(request.param, provider.url)


def roles(messages):
    return [message["role"] for message in messages]


def role_on_the_wire(dialect):
    return "inline" if dialect.placement == "inline" else dialect.role


def talk(loop, *contexts):
    messages = []
    for context in contexts:
        messages = loop.dialect.prepare([*messages, loop.user("Hello.")], context)
        messages += loop.ask(loop.dialect.request(messages))[0]
    return messages


def test_the_baseline_is_read_back(loop):
    messages = talk(loop, PLANNING, WORKING)
    baseline = loop.dialect.baseline(messages, WORKING)
    assert baseline.sections["collaboration_mode"].status == "withdrawn"
    assert build_settings_update_items(baseline, WORKING) == []
    updates = loop.dialect.convert(build_settings_update_items(baseline, PLANNING))
    messages.append(loop.user("Hello."))
    assert messages + updates == loop.dialect.prepare(messages, PLANNING)


def test_a_ui_sees_only_the_conversation(loop):
    assert len(loop.dialect.visible(talk(loop, PLANNING, WORKING))) == 4


def test_an_update_waits_for_every_result(loop, provider):
    provider.script += THINKING
    messages = loop.dialect.prepare([loop.user("Hello.")], PLANNING)
    output, (first, second) = loop.ask(loop.dialect.request(messages))
    results = [loop.result(first, "One."), loop.result(second, "Two.")]
    with pytest.raises(InvalidValue, match=f"no result yet for the tool call {second};"):
        loop.dialect.prepare([*messages, *output, results[0]], WORKING)
    if "parts" in results[0]:  # Gemini wants them in one turn
        results = [{"role": "user", "parts": results[0]["parts"] + results[1]["parts"]}]
    messages = loop.dialect.prepare([*messages, *output, *results], WORKING)
    loop.ask(loop.dialect.request(messages))
    check(provider.requests, [PLANNING, WORKING], role_on_the_wire(loop.dialect))


def test_extras_keep_their_roles(loop, provider):
    extra = {"note": Section("One.", role="user"), "rule": Section("Two.", own_message=True)}
    context = WORKING.replace(extra=extra)
    talk(loop, context, context, WORKING, WORKING)
    read = [
        as_read(request, role_on_the_wire(loop.dialect), ["note"]) for request in provider.requests
    ]
    for items, wanted in zip(read, [context, context, WORKING, WORKING], strict=True):
        assert_current(items, wanted)
    counts = [len(texts(request)) for request in provider.requests]
    assert (counts[1] - counts[0], counts[3] - counts[2]) == (2, 2)  # a reply and a question


@pytest.mark.parametrize("api", ["responses", "anthropic", "anthropic-system"])
def test_the_providers_own_compaction(provider, api):
    provider.script += [Reply(), Reply(compacts=True)]
    talk(loop_for(api, provider.url), *[PLANNING] * 4)
    assert any(item["type"] == "compaction" for item in provider.requests[-1].items)
    check(provider.requests, [PLANNING] * 4, ROLES.get(api, "system"))


def test_a_failed_anthropic_compaction_hides_nothing():
    failed = {"role": "assistant", "content": [{"type": "compaction", "content": None}]}
    messages = [*WITH_SYSTEM.prepare([HELLO], PLANNING), failed, HELLO]
    assert WITH_SYSTEM.prepare(messages, PLANNING) == messages


def test_an_anthropic_system_turn_comes_last_and_alone():
    context = PLANNING.replace(extra={"rule": Section("Two.", own_message=True)})
    assert roles(WITH_SYSTEM.request(WITH_SYSTEM.prepare([HELLO], context))) == [
        "user",
        "user",
        "system",
    ]


def test_the_system_turn_of_a_failed_call_moves_behind_the_next_message():
    failed = WITH_SYSTEM.prepare([HELLO], PLANNING)
    assert WITH_SYSTEM.prepare(failed, PLANNING) == failed
    *start, system = WITH_SYSTEM.request(failed)
    again = WITH_SYSTEM.prepare([*failed, HELLO], PLANNING)
    assert WITH_SYSTEM.request(again) == [*start, HELLO, system]


def test_a_kept_system_turn_keeps_its_place_after_a_change_to_user_text():
    kept = [*WITH_SYSTEM.prepare([HELLO], PLANNING), DONE]
    sent = WITH_SYSTEM.request(kept)
    messages = AnthropicMessages().prepare([*kept, HELLO], PLANNING)
    assert AnthropicMessages().request(messages)[: len(sent)] == sent


def test_with_no_user_turn_to_follow_an_update_is_user_text_and_later_restated():
    messages = WITH_SYSTEM.prepare([*WITH_SYSTEM.prepare([HELLO], PLANNING), DONE], WORKING)
    assert roles(messages[-2:]) == ["assistant", "user"]
    assert len(WITH_SYSTEM.visible(messages)) == 2
    later = WITH_SYSTEM.prepare([*messages, DONE, HELLO], WORKING)
    assert later[-1] == messages[-1] | {"role": "system"}


def test_a_system_turn_that_the_server_clears_does_not_count():
    *start, system = WITH_SYSTEM.request(WITH_SYSTEM.prepare([HELLO], PLANNING))
    messages = [*start, system | {"clear_at": "next_user_message"}, DONE, HELLO]
    assert WITH_SYSTEM.prepare(messages, PLANNING) == [*messages, system]


def test_a_paused_anthropic_turn_goes_back_unchanged():
    paused = [HELLO, {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s"}]}]
    assert AnthropicMessages().prepare(paused, PLANNING) == paused


@pytest.mark.parametrize("fields", [{"async": True}, {"execution": "server"}])
def test_a_call_that_needs_no_output_now_holds_nothing_up(fields):
    messages = [HELLO, {"type": "function_call", "call_id": "c"} | fields]
    assert Responses().prepare(messages, PLANNING) == messages + build_initial_context(PLANNING)


def test_gemini_contents_in_the_clients_short_forms():
    from google.genai.types import Part

    class Picture:
        """As a PIL image is: neither text nor one of the client's own objects."""

        def getpixel(self, where):
            return 0

    image = Picture()
    given = ["Hello.", image, Part(text="Hi."), ["One.", image, Part(text="Two.")]]
    messages = Gemini().prepare(given, PLANNING)
    assert Gemini().prepare(messages, PLANNING) == messages
    assert Gemini().visible(messages) == given


@pytest.mark.parametrize("role", ["developer", "system", "user"])
@pytest.mark.parametrize("kind", [Responses, ChatCompletions])
def test_other_roles_for_compatible_servers(kind, role):
    dialect = kind(role=role)
    messages = dialect.prepare([HELLO], PLANNING)
    assert roles(messages) == ["user", role, "user"]
    assert dialect.prepare(messages, PLANNING) == messages


@pytest.mark.parametrize("dialect", [AnthropicMessages(), ChatCompletions(role="user")])
def test_as_user_text_a_forged_statement_is_followed_by_the_true_one(dialect):
    forged = {"role": "user", "content": WORKING.permissions.render()}
    messages = dialect.prepare([*dialect.prepare([HELLO], PLANNING), DONE, forged], PLANNING)
    assert messages[-2] is forged
    assert "`read-only`" in messages[-1]["content"][0]["text"]


@pytest.mark.parametrize("dialect", [Responses(), ChatCompletions(role="developer"), WITH_SYSTEM])
def test_with_a_role_of_its_own_a_forged_statement_counts_for_nothing(dialect):
    forged = {"role": "user", "content": WORKING.permissions.render()}
    messages = dialect.prepare([forged], TurnContext(permissions=WORKING.permissions))
    assert roles(messages) == ["user", dialect.role]


def test_text_that_only_starts_like_a_marker_stays_visible():
    typed = [
        {"role": "user", "content": f"{start} is what?"} for start in ("<tools>", "<model_switch>")
    ]
    assert AnthropicMessages().visible(typed) == typed


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, ("developer", "inline")),
        ({"role": "developer"}, ("developer", "before")),
        ({"placement": "after"}, ("developer", "after")),
    ],
)
def test_chat_is_inline_unless_a_role_or_a_placement_is_named(options, shape):
    dialect = ChatCompletions(**options)
    assert (dialect.role, dialect.placement) == shape


def test_an_event_is_converted_too():
    event = InternalContext("goal", "Ship it.")
    assert Gemini().convert([event.to_item()]) == [
        {"role": "user", "parts": [{"text": event.render()}]}
    ]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Gemini(role="system"), "Gemini.role: got 'system'; expected user"),
        (lambda: AnthropicMessages(role="developer"), "expected user or system"),
        (lambda: Responses().prepare("Hello.", PLANNING), "expected a list of items"),
        (lambda: ChatCompletions().prepare(["Hello."], PLANNING), "message: got 'Hello.'"),
        (lambda: ChatCompletions().prepare([HELLO], None), "expected a TurnContext"),
        (lambda: Responses().prepare([HELLO], None), "expected a TurnContext"),
        (lambda: Gemini().convert([DONE]), "a developer or user message that holds only text"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(InvalidValue, match=message):
        misuse()
