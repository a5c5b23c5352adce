"""What a compaction keeps, what it refuses, and that it makes room."""

import asyncio
import json
import re

import pytest

from tests.formats import WRITERS, as_read, every_format, every_placement
from tests.integrations import wire_replies
from tests.integrations.loopback import Reply
from tests.items import call, output
from turncontext import (
    AsyncSession,
    InvalidValue,
    Permissions,
    Session,
    TurnContext,
    UserInstructions,
    Wording,
    estimate_tokens,
    parse_turn_item,
)
from turncontext.fragments import HookContext, SubagentNotification
from turncontext.integrations import AnthropicMessages, ChatCompletions

RESPONSES, CHAT, ANTHROPIC, GEMINI = WRITERS[:4]
CONTEXT = TurnContext(permissions=Permissions("read-only"))
SYSTEM = {"role": "system", "content": "Never quote prices."}
SIGNED = ANTHROPIC.reply([{"type": "compaction", "content": "So far.", "signature": "c2ln"}])
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "refund"}}
REPLACEMENTS = {
    "text": lambda w: "Summary.",
    "list": lambda w: [w.user("Summary.")],
    "request": lambda w: lambda request: request,
}
every_replacement = pytest.mark.parametrize("given", REPLACEMENTS.values(), ids=REPLACEMENTS)


def begin(w, context=CONTEXT, **shape):
    session = Session(dialect=w.kind(**shape))
    session.start_turn(context, "Hello.")
    session.record(w.reply("Booked: XK42."))
    return session


class Summariser:
    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        return f"Summary {len(self.requests)}."


class TestWhatIsKept:
    @every_replacement
    @pytest.mark.parametrize("mid_turn", [False, True])
    @pytest.mark.parametrize("w", [RESPONSES, CHAT])
    def test_the_system_prompt_stays_first(self, w, given, mid_turn):
        session = Session(dialect=w.kind())
        session.start_turn(CONTEXT, [SYSTEM, "Hello."])
        for _ in range(2):
            session.record(w.reply())
            session.compact(given(w), mid_turn=mid_turn)
            assert session.prompt().count(SYSTEM) == 1
        session.compact("Summary.", mid_turn=mid_turn)
        assert session.prompt()[0] == SYSTEM

    def test_an_event_is_not_taken_for_the_system_prompt(self):
        session = Session()
        session.start_turn(CONTEXT, [HookContext("Linting."), "Hello."])
        session.record(RESPONSES.reply())
        session.start_turn(CONTEXT, [SYSTEM, "Later."])
        session.record(RESPONSES.reply())
        session.compact("Summary.")
        assert "Linting." not in str(session.prompt()) and SYSTEM not in session.prompt()

    @every_replacement
    @pytest.mark.parametrize(
        ("w", "change"),
        [
            (RESPONSES, {"type": "additional_tools", "role": "developer", "tools": ["refund"]}),
            (RESPONSES, {"type": "configuration_update", "tools": {"remove": ["refund"]}}),
            (ANTHROPIC, {"role": "system", "content": [ADDITION]}),
        ],
    )
    def test_tool_changes_reach_the_model_and_no_summariser(self, w, change, given):
        session = Session(dialect=w.kind())
        session.adopt([w.user("Hello."), change, w.reply()], CONTEXT)
        session.compact(given(w))
        summariser = Summariser()
        session.compact(summariser)
        assert "refund" not in str(summariser.requests)
        assert session.prompt().count(change) == 1

    @every_format
    @every_placement
    @every_replacement
    @pytest.mark.parametrize("mid_turn", [False, True])
    def test_a_running_call_gets_its_result(self, w, placement, given, mid_turn):
        session = begin(w, placement=placement)
        session.start_turn(CONTEXT, "Pay.")
        session.record([*w.calls("a", "b"), w.result("a", "CHECKED")])
        session.add_input("Hurry.")
        session.compact(given(w), mid_turn=mid_turn)
        session.compact(session.pending_request())
        session.record(w.result("b", "PAID"))
        heard = str(as_read(w, session.prompt()))
        assert heard.index("CHECKED") < heard.index("PAID") < heard.index("Hurry.")
        assert heard.count("Hurry.") == 1 and "aborted" not in heard

    @every_format
    @every_replacement
    def test_unanswered_input_stays_whole_until_it_is_answered(self, w, given):
        session = begin(w)
        long = "a " * 30_000 + "NEEDLE" + " b" * 30_000
        session.start_turn(CONTEXT, [long, *[w.image("QUJD")] * 12])
        session.inject(SubagentNotification("reviewer", "done"))
        session.compact(given(w))
        session.compact("Again.")
        heard = str(as_read(w, session.prompt()))
        assert (heard.count(long), heard.count("[picture]"), heard.count("reviewer")) == (1, 12, 1)
        session.record(w.reply())
        session.compact("Once more.")
        assert "NEEDLE" not in str(session.prompt()) and "reviewer" not in str(session.prompt())

    @pytest.mark.parametrize(
        ("inputs", "text", "added"),
        [
            (["yes"], "Was it booked?\nyes\nThen they left.", ["yes"]),
            (["yes"], "Was it booked?\n\nyes\n\nThen they left.", ["yes"]),
            (["yes"], "Was it booked?\nyes", ["yes"]),
            (["yes", "yes"], "yes", ["yes"]),
            (["yes"], "yes", []),
            (["yes", "Hurry."], "Summary.\n\nyes\n\nHurry.", []),
        ],
    )
    @pytest.mark.parametrize("w", [RESPONSES, CHAT])
    def test_input_is_added_unless_a_message_of_the_list_ends_with_it(self, w, inputs, text, added):
        session = begin(w)
        session.start_turn(CONTEXT, [w.user(one) for one in inputs])
        session.compact([w.user(text)])
        assert session.history() == [w.user(one) for one in [text, *added]]

    def test_input_that_shares_a_message_with_an_update_is_not_repeated(self):
        session = Session(dialect=ChatCompletions())
        mixed = CHAT.user(f"Pay.\n\n{CONTEXT.permissions.render()}")
        session.adopt([CHAT.user("Hello."), CHAT.reply(), mixed], CONTEXT)
        session.compact([CHAT.user("Summary."), mixed])
        assert str(session.history()).count("Pay.") == 1

    @pytest.mark.parametrize("kept", ["a", "b", "done"])
    def test_a_list_with_one_call_of_a_reply_gets_its_open_calls_back(self, kept):
        calls = {"a": call("a") | {"async": True}, "b": call("b") | {"async": True}}
        session = begin(RESPONSES)
        session.start_turn(CONTEXT, "Pay.")
        session.record([*calls.values(), call("done"), output("done")])
        given = [calls[kept]] if kept in calls else [call("done"), output("done")]
        session.compact([RESPONSES.user("Summary."), *given])
        session.record([output("a"), output("b")])
        for item in [*calls.values(), output("a"), output("b")]:
            assert session.prompt().count(item) == 1

    def test_a_shortened_message_keeps_its_author(self):
        session = Session(dialect=ChatCompletions(), keep_user_tokens=100)
        session.start_turn(TurnContext(), CHAT.user("word " * 9_000) | {"name": "ann"})
        session.record(CHAT.reply())
        session.compact("Summary.")
        kept = session.history()[0]
        assert kept["name"] == "ann" and "characters left out" in kept["content"]


class TestResults:
    @pytest.mark.parametrize("is_due", [False, True])
    @pytest.mark.parametrize("opening", [[], [ANTHROPIC.user("Summary.")]])
    def test_a_request_that_is_handed_back_keeps_the_open_rounds_thinking(self, opening, is_due):
        def think(signature, reply):
            thinking = {"type": "thinking", "thinking": "Hm.", "signature": signature}
            return reply | {"content": [thinking, *reply["content"]]}

        session = Session(dialect=AnthropicMessages())
        session.start_turn(CONTEXT, "Hello.")
        session.record(think("closed", ANTHROPIC.reply([{"type": "text", "text": "Hi."}])))
        session.start_turn(CONTEXT, "Pay.")
        session.record([think("first", *ANTHROPIC.calls("c1")), ANTHROPIC.result("c1")])
        session.record(think("second", *ANTHROPIC.calls("c2")))
        if not is_due:
            session.record(ANTHROPIC.result("c2"))
        for _ in range(2):
            session.compact(lambda request: [*opening, *request])
        if is_due:
            session.record(ANTHROPIC.result("c2"))
        body = session.body(thinking={"type": "adaptive"})
        assert re.findall(r'"signature": "(\w+)"', json.dumps(body)) == ["first", "second"]
        assert body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}

    @every_format
    def test_a_response_gives_its_text(self, w):
        session = begin(w)
        session.compact(lambda _: wire_replies.write(w.api, Reply("In short."), 1, "m")[0])
        assert parse_turn_item(session.history()[-1]).text == "In short."

    @every_format
    def test_what_is_no_summary_changes_nothing(self, w):
        session = begin(w)
        before = session.history()
        whole = json.dumps(wire_replies.write(w.api, Reply("In sh"), 1, "m")[0])
        cut_off = {"completed": "incomplete", "stop": "length", "end_turn": "max_tokens"}
        for old, new in (cut_off | {"STOP": "MAX_TOKENS"}).items():
            whole = whole.replace(f'"{old}"', f'"{new}"')
        calling, _ = wire_replies.write(w.api, Reply(calls=("f",)), 1, "m")
        for result in ("", " \n", [], None, [w.thought()], json.loads(whole), calling):
            for given in (result, lambda _, result=result: result):
                with pytest.raises(InvalidValue, match="summariser's result"):
                    session.compact(given)
        assert session.history() == before


class TestProviders:
    @pytest.mark.parametrize("how", ["record", "compact", "mid_turn"])
    def test_a_signed_block_comes_first_and_unanswered_input_follows(self, how):
        session = begin(ANTHROPIC)
        session.start_turn(CONTEXT, "Fix it.")
        if how == "record":
            session.record(SIGNED)
        else:
            session.compact([SIGNED], mid_turn=how == "mid_turn")
        assert session.history()[0] == session.prompt()[0] == SIGNED
        assert str(session.prompt()).count("Fix it.") == 1

    def test_the_tool_changes_in_a_block_outlast_it(self):
        change = {"role": "system", "content": [ADDITION]}
        block = SIGNED["content"][0] | {"tool_changes": [ADDITION]}
        session = Session(dialect=AnthropicMessages())
        session.adopt([ANTHROPIC.user("Hello."), change, ANTHROPIC.reply()], TurnContext())
        session.record(ANTHROPIC.reply([block]))
        assert session.history() == [ANTHROPIC.reply([block])]
        session.compact("Summary.")
        assert session.prompt()[-1] == change

    def test_the_system_prompt_follows_an_item_that_would_hide_it(self):
        session = Session()
        session.start_turn(TurnContext(), [SYSTEM, "Hello."])
        item = {"type": "compaction", "encrypted_content": "x"}
        for _ in range(2):
            session.record([item, RESPONSES.reply()])
        assert session.prompt()[1:] == [item, RESPONSES.reply(), SYSTEM]

    @pytest.mark.parametrize(("agent", "stays"), [("/root/researcher", True), ("/root", False)])
    def test_only_the_root_agents_item_compacts(self, agent, stays):
        session = begin(RESPONSES)
        session.record({"type": "compaction", "agent": {"agent_name": agent}})
        assert ("XK42" in str(session.prompt())) == stays


@every_format
@every_placement
@pytest.mark.parametrize("wording", [Wording(), Wording({"summary": "{{ summary }}"})])
def test_a_summary_is_never_taken_for_the_users_words(w, placement, wording):
    context = CONTEXT.replace(wording=wording)
    session = begin(w, context, placement=placement)
    session.compact("They said hello.\n\nTwice.")
    shown = parse_turn_item(session.history()[-1])
    assert (shown.kind, shown.text) == ("summary", "They said hello.\n\nTwice.")
    session.start_turn(context, "Go on.")
    for messages in (session.history(), session.prompt()):
        words = str(session.dialect.visible(messages))
        assert "Hello." in words and "Go on." in words and "Twice." not in words
        other = Session(dialect=session.dialect)
        other.adopt(messages, context)
        assert [item.kind for item in other.visible() if "Twice." in item.text] == ["summary"]
        other.compact("Another.")
        assert "Twice." not in str(other.prompt())


class TestRoom:
    @pytest.mark.parametrize("window", [4_096, 8_192, 16_384, 32_768])
    @pytest.mark.parametrize("names_window", [False, True])
    def test_each_compaction_in_sixty_turns_makes_room(self, window, names_window):
        rules = UserInstructions("Keep each change small. " * (window // 17))
        context = TurnContext(user_instructions=rules)
        session = Session()
        summariser = Summariser()
        for turn in range(60):
            text = f"Build {turn}: " + "disk is full, write failed. " * min(100, window // 80)
            if session.should_compact(window, text):
                session.compact(summariser, context_window=window if names_window else None)
                assert not session.should_compact(window, text)
            session.start_turn(context, text)
            session.record(RESPONSES.reply("Noted."))
        assert summariser.requests
        if names_window:
            assert max(map(estimate_tokens, summariser.requests)) <= window

    @every_format
    @every_placement
    def test_a_summariser_sees_a_large_history_in_parts(self, w, placement):
        session = Session(dialect=w.kind(placement=placement))
        for number in range(12):
            session.start_turn(CONTEXT, f"Ask-{number}.")
            output = f"Start-{number}. " + "line\n" * (90_000 if number == 5 else 700)
            session.record([*w.calls(f"c{number}"), w.result(f"c{number}", output), w.reply()])
        session.start_turn(CONTEXT, "Many.")
        ids = [f"many{number}" for number in range(300)]
        session.record([*w.calls(*ids), *w.results(*ids)])
        summariser = Summariser()
        session.compact(summariser, context_window=4_096)

        for number, request in enumerate(summariser.requests):
            assert estimate_tokens(request) <= 4_096
            assert number == 0 or f"Summary {number}." in str(as_read(w, request)[0])
        seen = str(summariser.requests)
        assert all(f"Ask-{n}." in seen and f"Start-{n}." in seen for n in range(12))
        assert f"Summary {len(summariser.requests)}." in str(session.prompt())

    @every_format
    def test_input_and_summary_are_shortened_only_to_fit(self, w):
        session = begin(w)
        text = "word " * 2_400
        session.start_turn(CONTEXT, text)
        session.compact("Summary.", context_window=4_096)
        assert text in str(session.prompt())
        session.add_input(["Compare.", *[w.image("QUJD")] * 12])
        session.compact(lambda _: "Long. " * 9_000, context_window=4_096)
        assert session.estimate_tokens() <= 4_096
        assert "Compare." in str(session.prompt()) and "left out]" in str(session.prompt())

    def test_settings_that_cannot_fit_are_named_before_a_summary_is_paid_for(self):
        session = begin(
            RESPONSES, TurnContext(user_instructions=UserInstructions("Test it all. " * 2_400))
        )
        summariser = Summariser()
        with pytest.raises(InvalidValue, match="the settings alone"):
            session.compact(summariser, context_window=4_096)
        assert not summariser.requests and "XK42" in str(session.history())

    @pytest.mark.parametrize("window", [0, -1, "9", 1.5, True])
    def test_a_bad_window_is_refused(self, window):
        with pytest.raises(InvalidValue, match="context_window: got"):
            Session().compact("Summary.", context_window=window)

    def test_an_async_session_asks_in_the_same_parts(self):
        history = [RESPONSES.user("Write."), RESPONSES.reply("word " * 2_000)] * 4
        session = Session()
        session.adopt(history, CONTEXT)
        expected = Summariser()
        session.compact(expected, context_window=4_096)
        got = Summariser()

        async def summarise(request):
            return got(request)

        async def main():
            other = AsyncSession()
            await other.adopt(history, CONTEXT)
            await other.compact(summarise, context_window=4_096)
            return await other.prompt()

        assert asyncio.run(main()) == session.prompt()
        assert got.requests == expected.requests and len(got.requests) > 1
