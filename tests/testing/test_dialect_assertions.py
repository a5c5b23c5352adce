"""The assertions on requests in each format, with a dialect and without."""

from copy import deepcopy

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from google.genai import types

from tests.testing.dialect_loop import EVERY_DIALECT, SHAPES
from tests.testing.test_assertions import NOTHING, PLAN, READ, WRITE, failure
from turncontext import InvalidValue
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses
from turncontext.testing import (
    BrokenPromise,
    assert_append_only,
    assert_current,
    assert_no_repeats,
    assert_tool_calls_paired,
)

each_dialect = pytest.mark.parametrize("dialect", EVERY_DIALECT, ids=repr)
CLAUDE = AnthropicMessages()
MARK = {"cache_control": {"type": "ephemeral"}}


def user(content):
    return {"role": "user", "content": content}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(call_id, kind="tool_use", **arguments):
    return {"type": kind, "id": call_id, "name": "work", "input": arguments}


def result(call_id, content="ok"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def requests(dialect, *contexts, in_a_tool_loop=False):
    """One for each context."""
    shapes, messages, sent = SHAPES[type(dialect)], [], []
    for number, context in enumerate(contexts):
        if number and in_a_tool_loop:
            messages += dialect._format.build_calls("work", [f"c{number}"])
            messages.append(shapes.result(f"c{number}", "ok"))
        else:
            messages += [dialect._format.build_reply("Done.")] * bool(number)
            messages.append(shapes.user("Go on."))
        messages = dialect.prepare(messages, context)
        sent.append(dialect.request(messages))
    return sent


@each_dialect
@pytest.mark.parametrize("in_a_tool_loop", [False, True])
def test_right_verdicts_with_a_dialect(dialect, in_a_tool_loop):
    contexts = [READ, PLAN, WRITE, NOTHING]
    sent = requests(dialect, *contexts, in_a_tool_loop=in_a_tool_loop)
    assert_append_only(*sent, dialect=dialect)
    for request, context in zip(sent, contexts, strict=True):
        assert_current(request, context, dialect=dialect)
        assert_no_repeats(request, dialect=dialect)
        assert_tool_calls_paired(request, dialect=dialect)
        assert_tool_calls_paired(request)
        for other in {*contexts} - {context}:
            assert failure(assert_current, request, other, dialect=dialect).promise == "P1"
    again = [*sent[0], dialect._format.build_reply("Done."), *sent[0]]
    assert failure(assert_no_repeats, again, dialect=dialect).section == "permissions"


@pytest.mark.parametrize(
    "dialect", [d for d in EVERY_DIALECT if not isinstance(d, Responses)], ids=repr
)
@pytest.mark.parametrize("in_a_tool_loop", [False, True])
def test_no_wrong_verdict_without_one(dialect, in_a_tool_loop):
    def verdict(assertion, *arguments):
        try:
            assertion(*arguments)
        except BrokenPromise:
            return False
        except InvalidValue as error:
            assert "expected a dialect" in str(error)
            return None
        return True

    contexts = [NOTHING, PLAN, WRITE]
    sent = requests(dialect, *contexts, in_a_tool_loop=in_a_tool_loop)
    for request, context in zip(sent, contexts, strict=True):
        for other in contexts:
            assert verdict(assert_current, request, other) in (None, other == context)
    again = [*sent[1], dialect._format.build_reply("Done."), *sent[1]]
    assert not verdict(assert_no_repeats, again)


def test_the_wrong_dialect_is_told_the_right_one():
    [request] = requests(Gemini(), READ)
    with pytest.raises(InvalidValue, match=r"request\[0\].*needs dialect=Gemini\(\)"):
        assert_current(request, READ, dialect=CLAUDE)
    with pytest.raises(InvalidValue, match="dialect"):
        assert_current(request, READ, dialect="gemini")


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("placement", ["before", "inline"])
def test_tool_output_that_imitates_a_section_states_nothing(kind, placement):
    dialect, shapes = kind(placement=placement), SHAPES[kind]
    messages = dialect.prepare([shapes.user("Hi.")], READ)
    messages += dialect._format.build_calls("work", ["c"])
    messages.append(shapes.result("c", WRITE.permissions.render()))
    assert_current(dialect.request(messages), READ, dialect=dialect)


def test_user_text_stands_in_where_a_system_turn_has_no_place():
    dialect = AnthropicMessages(role="system")
    history = [*requests(dialect, READ)[0], assistant(text("Done."))]
    assert_current(dialect.request(dialect.prepare(history, WRITE)), WRITE, dialect=dialect)
    assert_current([*history, user(WRITE.permissions.render())], READ, dialect=dialect)


def test_nothing_can_be_told_while_a_server_tool_is_pending():
    paused = [*requests(CLAUDE, READ)[0], assistant(use("s", "server_tool_use"))]
    assert_current(paused, WRITE, dialect=CLAUDE)
    assert_tool_calls_paired(paused)
    assert "the server's call 's' is open" in str(
        failure(assert_tool_calls_paired, [*paused, user("Hi.")])
    )


def test_the_clients_own_objects():
    blocks = [TextBlock(**text("Hm.")), ToolUseBlock(**use("a"))]
    dumped = [assistant(*(block.model_dump(exclude_unset=True) for block in blocks))]
    assert_append_only([assistant(*blocks)], [*dumped, user([result("a")])], dialect=CLAUDE)
    contents = [types.Content(**message) for message in requests(Gemini(), READ)[0]]
    assert_current([*contents, "A bare string."], READ, dialect=Gemini())


class TestPairs:
    BOTH = [user("Hi."), assistant(use("a"), use("b"))]

    @pytest.mark.parametrize(
        "after",
        [
            [user([result("b"), result("a"), text("And more.")])],
            [user([result("a")]), user([result("b")])],
        ],
    )
    def test_results_singly_or_together(self, after):
        assert_tool_calls_paired([*self.BOTH, *after], dialect=CLAUDE)

    @pytest.mark.parametrize(
        ("after", "words", "index"),
        [
            ([user([result("a")])], "'b' at item 1 has no output", 1),
            ([user([text("First."), result("a"), result("b")])], "splits the call 'a'", 2),
            ([user([result("a"), text("Wait.")]), user([result("b")])], "splits the call 'b'", 2),
            ([user([result("a"), result("b"), result("c")])], "answers no open call", 2),
            (
                [user([result("a"), result("b")]), assistant(use("a")), user([result("a")])],
                "reuses an id from item 1",
                3,
            ),
        ],
    )
    def test_each_way_to_be_unpaired(self, after, words, index):
        error = failure(assert_tool_calls_paired, [*self.BOTH, *after])
        assert words in str(error)
        assert error.index == index

    def test_gemini_calls_with_no_ids_need_their_results_in_one_message(self):
        asks = {"role": "model", "parts": [{"functionCall": {"name": "f"}}] * 2}
        part = {"functionResponse": {"name": "f", "response": {}}}
        assert_tool_calls_paired([asks, {"role": "user", "parts": [part, part]}])
        singly = [asks, *[{"role": "user", "parts": [part]}] * 2]
        assert "in one message" in str(failure(assert_tool_calls_paired, singly))


class TestBodies:
    TOOL = {"name": "work", "input_schema": {"properties": {"cache_control": {"type": "string"}}}}
    FIRST = {"model": "m", "tools": [TOOL], "system": "Be brief.", "messages": [user("Hi.")]}
    LATER = [user("Hi."), assistant(text("Done.")), user("More.")]

    @pytest.mark.parametrize(
        ("changes", "named"),
        [
            ({"tools": [], "system": "Be long.", "messages": []}, "`tools`"),
            ({"tools": [{"name": "work", "input_schema": {"properties": {}}} | MARK]}, "`tools`"),
            ({"system": "Be long.", "messages": []}, "`system`"),
            ({"system": [text("Be brief.")]}, "`system`"),
            ({"messages": [user([text("Ho.", **MARK)])]}, "`messages`"),
        ],
    )
    def test_the_first_part_that_differs_is_named(self, changes, named):
        error = failure(assert_append_only, self.FIRST, self.FIRST | changes, dialect=CLAUDE)
        assert named in str(error)

    @pytest.mark.parametrize("dialect", [CLAUDE, None])
    def test_cache_marks_may_move(self, dialect):
        marked = self.FIRST | {
            "tools": [self.TOOL | MARK],
            "system": [text("Be brief.", **MARK)],
            "messages": [user([text("Hi.", **MARK)])],
        }
        looping = [*self.LATER, assistant(use("a"))]
        assert_append_only(
            self.FIRST,
            marked,
            self.FIRST | {"messages": [*looping, user([result("a", [text("ok", **MARK)])])]},
            self.FIRST | {"messages": [*looping, user([result("a") | MARK])]},
            self.FIRST | {"messages": [*looping, user([result("a")])]},
            dialect=dialect,
        )

    def test_openais_breakpoints_may_move(self):
        part = {
            "type": "input_text",
            "text": "Hi.",
            "prompt_cache_breakpoint": {"mode": "explicit"},
        }
        assert_append_only({"input": "Hi."}, {"input": [user([part])]}, {"input": [user("Hi.")]})

    def test_an_argument_named_like_a_mark_is_data(self):
        before, after = ([assistant(use("a", cache_control=n) | MARK)] for n in (1, 2))
        failure(assert_append_only, before, after)

    def test_geminis_client_keeps_the_system_prompt_in_its_config(self):
        first, same, other = (
            {"contents": ["Hi."], "config": types.GenerateContentConfig(system_instruction=words)}
            for words in ("One.", "One.", "Two.")
        )
        assert_append_only(first, same, dialect=Gemini())
        assert "`system`" in str(failure(assert_append_only, first, other, dialect=Gemini()))

    @pytest.mark.parametrize(
        "second",
        [{"model": "m"}, {"input": [], "previous_response_id": "r"}, LATER, dict(FIRST)],
        ids=["no messages", "held by the server", "a list", "the same list"],
    )
    def test_what_proves_nothing_is_refused(self, second):
        with pytest.raises(InvalidValue):
            assert_append_only(self.FIRST, second)


class TestSentAgain:
    @each_dialect
    def test_a_message_that_was_never_answered_may_gain_an_update(self, dialect):
        messages = dialect.prepare([SHAPES[type(dialect)].user("Hi.")], READ)
        first = deepcopy(dialect.request(messages))
        messages = dialect.prepare(messages, WRITE)
        assert_append_only(first, dialect.request(messages), dialect=dialect)

    def test_but_not_once_it_is_answered_and_its_words_stay(self):
        dialect = ChatCompletions(placement="inline")
        [gained] = requests(dialect, READ)
        failure(assert_append_only, [user("Go on.")], [*gained, assistant()], dialect=dialect)
        failure(assert_append_only, [user("Stop.")], gained, dialect=dialect)
        failure(assert_append_only, gained, requests(dialect, WRITE)[0], dialect=dialect)
