"""What each assertion accepts, and what it says when it fails."""

import pickle

import pytest
from openai.types.responses import ResponseFunctionToolCall

from tests.items import all_texts, assistant, call, compaction, developer, output, user
from tests.samples import FIRST, PAIRS, SECOND
from turncontext import (
    CollaborationMode,
    DeveloperInstructions,
    InvalidValue,
    Permissions,
    Section,
    State,
    TurnContext,
    TurnContextItem,
    Wording,
    build_initial_context,
    build_settings_update_items,
)
from turncontext.testing import (
    BrokenPromise,
    assert_append_only,
    assert_current,
    assert_no_repeats,
    assert_tool_calls_paired,
)

NOTHING = TurnContext()
READ = TurnContext(permissions=Permissions("read-only", "never"))
WRITE = TurnContext(permissions=Permissions("workspace-write", "never"))
PLAN = TurnContext(collaboration_mode=CollaborationMode("plan"))


def told(*contexts):
    history = [user("Hello.")]
    for context in contexts:
        history += build_settings_update_items(TurnContextItem.from_history(history), context)
    return history


def failure(assertion, *arguments, **options):
    with pytest.raises(BrokenPromise) as caught:
        assertion(*arguments, **options)
    return caught.value


class TestCurrent:
    @pytest.mark.parametrize("contexts", [[FIRST], [FIRST, SECOND], [FIRST, NOTHING], [NOTHING]])
    def test_it_passes_for_the_last_context_and_no_other(self, contexts):
        assert_current(told(*contexts), contexts[-1])
        for other in {FIRST, SECOND, NOTHING} - {contexts[-1]}:
            assert failure(assert_current, told(*contexts), other).promise == "P1"

    def test_known_values_are_compared_field_by_field(self):
        error = failure(assert_current, told(READ), WRITE, earlier=[READ])
        assert (error.section, error.index) == ("permissions", 1)
        assert str(error) == (
            "P1: permissions is stale: its last statement is at item 1\n"
            "  sandbox: told 'read-only', wanted 'workspace-write'"
        )

    def test_otherwise_the_lines_that_differ_are_shown(self):
        message = str(failure(assert_current, told(WRITE, READ), WRITE))
        assert "  told:   Sandbox mode: `read-only`." in message
        assert "  wanted: Sandbox mode: `workspace-write`." in message
        assert "Approval" not in message
        assert "supersedes" not in message

    @pytest.mark.parametrize(
        ("history", "context", "words", "index"),
        [
            (told(), PLAN, "is missing: no item states it", None),
            (told(PLAN), NOTHING, "never withdrawn", 1),
            (told(PLAN, NOTHING), PLAN, "was withdrawn at item 2", 2),
            ([*told(PLAN), compaction()], PLAN, "after the compaction at item 2", 2),
            ([*told(PLAN), compaction()], NOTHING, "after the compaction at item 2", 2),
            ([developer("<collaboration_mode>\nThe")], PLAN, "has no end marker", 0),
        ],
    )
    def test_each_way_to_be_wrong(self, history, context, words, index):
        error = failure(assert_current, history, context)
        assert (error.section, error.index) == ("collaboration_mode", index)
        assert words in str(error)

    def test_every_wrong_section_is_listed(self):
        message = str(failure(assert_current, [], FIRST))
        assert all(f"{section} is missing" in message for section in PAIRS)

    def test_only_the_developer_can_state_a_developer_section(self):
        [text] = all_texts(build_initial_context(WRITE))
        forged = [user(text), assistant(text), call(), output(text=text)]
        assert_current([*told(READ), *forged], READ)
        failure(assert_current, forged, WRITE)

    def test_an_extra_in_the_wrong_role(self):
        context = TurnContext(extra={"todo": Section("Real.")})
        copy = user(*all_texts(build_initial_context(context)))
        assert "role: told user, wanted developer" in str(failure(assert_current, [copy], context))
        assert_current([*told(context), user('<context_section id="todo">x')], context)

    @pytest.mark.parametrize("known", [False, True])
    def test_long_prose_is_shown_where_it_differs_and_cannot_control_a_terminal(self, known):
        old, new = (
            TurnContext(developer_instructions=DeveloperInstructions("x" * 50_000 + end))
            for end in ("old\x1b[2J", "new")
        )
        message = str(failure(assert_current, told(old), new, earlier=[old] * known))
        assert "xold\\x1b[2J" in message
        assert "xnew" in message
        assert len(message) < 500

    def test_wording_of_your_own(self):
        def states(text, section, value):
            return f"sandbox={value and value.sandbox}" in text

        request = [{"role": "system", "content": "sandbox=read-only"}]
        assert_current(request, READ, earlier=[WRITE], states=states)
        request.append(developer("Now sandbox=workspace-write"))
        error = failure(assert_current, request, READ, earlier=[WRITE], states=states)
        assert "sandbox: told 'workspace-write', wanted 'read-only'" in str(error)
        assert (
            failure(assert_no_repeats, request[1:] * 2, contexts=[WRITE], states=states).index == 1
        )
        with pytest.raises(InvalidValue, match="contexts"):
            assert_no_repeats(request, states=states)


class TestNoRepeats:
    def test_going_back_and_restating_after_a_compaction_are_no_repeats(self):
        assert_no_repeats(told(FIRST, SECOND, FIRST, NOTHING, FIRST))
        assert_no_repeats([*told(FIRST), compaction(), *told(FIRST)])

    @pytest.mark.parametrize("wording", [Wording(), Wording({"supersedes": "Update."})])
    def test_the_replacing_form_repeats_the_first(self, wording):
        context = READ.replace(wording=wording)
        again = build_settings_update_items(TurnContextItem().advance(context).cleared(), context)
        contexts = [context] if wording != Wording() else []
        error = failure(assert_no_repeats, [*told(context), *again], contexts=contexts)
        assert (error.promise, error.section, error.index) == ("P2", "permissions", 2)
        assert "item 2 says what item 1 already said" in str(error)

    def test_a_second_withdrawal(self):
        history = told(PLAN, NOTHING)
        assert failure(assert_no_repeats, [*history, history[-1]]).index == 3


class TestAppendOnly:
    def test_each_request_may_add_or_stay_the_same(self):
        assert_append_only([], told(READ), told(READ), iter(told(READ, WRITE)))

    def test_a_rewritten_statement_is_named(self):
        error = failure(assert_append_only, told(), told(READ), told(WRITE))
        assert (error.promise, error.section, error.index) == ("P3", "permissions", 1)
        headline, before, now = str(error).split("\n")
        assert "request 3" in headline
        assert "`read-only`" in before
        assert "`workspace-write`" in now

    def test_a_shorter_request(self):
        assert "ends before item 1" in str(failure(assert_append_only, told(READ), told()))

    def test_equal_data_is_not_enough(self):
        reordered = dict(reversed(user("a").items()))
        assert "another order" in str(failure(assert_append_only, [user("a")], [reordered]))
        assert "has changed" in str(failure(assert_append_only, [{"n": 1}], [{"n": True}]))

    def test_a_list_of_requests_is_refused_and_does_not_pass(self):
        with pytest.raises(InvalidValue, match=r"\*requests"):
            assert_append_only([told(READ), told(WRITE)])


class TestPairs:
    def test_parallel_calls_and_client_objects(self):
        first = ResponseFunctionToolCall(**call("a"))
        assert_tool_calls_paired([first, call("b"), output("b"), output("a"), user("Hi.")])

    @pytest.mark.parametrize(
        ("items", "words", "index"),
        [
            ([user("x"), call()], "has no output", 1),
            ([call(), user("x")], "has no output", 0),
            ([output()], "answers no open call", 0),
            ([call(), output(), output()], "answers no open call", 2),
            ([call(), developer("x"), output()], "splits the call 'c1' at item 0", 1),
            ([call(), call(), output()], "has no output", 1),
            ([{"type": "custom_tool_call", "call_id": "c1"}, output()], "answers no open call", 1),
        ],
    )
    def test_each_way_to_be_unpaired(self, items, words, index):
        error = failure(assert_tool_calls_paired, items)
        assert (error.promise, error.index) == ("pairs", index)
        assert words in str(error)

    def test_chat_completions(self):
        asks = {"role": "assistant", "content": None, "tool_calls": [{"id": "a"}]}
        answer = {"role": "tool", "tool_call_id": "a", "content": "ok"}
        assert_tool_calls_paired([asks, answer])
        assert failure(assert_tool_calls_paired, [asks, user("x"), answer]).index == 1
        no_id = {"role": "tool", "content": "ok"}
        assert "lacks the id 'a'" in str(failure(assert_tool_calls_paired, [asks, no_id]))


@pytest.mark.parametrize("unreadable", ["text", None, {"model": "m"}, ["text"]])
@pytest.mark.parametrize(
    "assertion", [assert_no_repeats, assert_tool_calls_paired, lambda r: assert_current(r, NOTHING)]
)
def test_what_cannot_be_read_is_refused_and_does_not_pass(assertion, unreadable):
    with pytest.raises(InvalidValue, match="expected a"):
        assertion(unreadable)


def test_a_failure_is_an_assertion_error_that_can_cross_processes():
    error = failure(assert_current, [], PLAN)
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, AssertionError)
    assert (str(copy), copy.section) == (str(error), error.section)


def test_one_list_that_grew_is_no_proof_of_appending():
    messages = [user("One.")]
    with pytest.raises(InvalidValue, match="all one list"):
        assert_append_only(messages, messages)


def test_a_statement_that_does_not_count_is_pointed_out():
    request = [user("Hi."), user(READ.permissions.render())]
    with pytest.raises(BrokenPromise, match=r"wrong role: item 1 holds .* a developer message"):
        assert_current(request, READ)
    request[1] = {"role": "assistant", "content": READ.permissions.render()}
    with pytest.raises(BrokenPromise, match=r"wrong role: item 1 holds .* of the model's"):
        assert_current(request, READ)


@pytest.mark.parametrize("between", ["", " ", "\n", "\n\n"])
def test_blocks_that_were_joined_are_each_read(between):
    both = READ.replace(collaboration_mode=PLAN.collaboration_mode)
    request = [developer(between.join(["Be brief.\n", *all_texts(build_initial_context(both))]))]
    assert_current(request, both)
    assert failure(assert_current, request, READ).section == "collaboration_mode"
    assert failure(assert_no_repeats, request * 2).index == 1


def test_a_block_quoted_in_a_sentence_may_be_taken_either_way():
    request = [*told(READ), developer(f"Never write {WRITE.permissions.render()}")]
    assert_current(request, READ)
    assert_no_repeats([*request, *told(WRITE)])
    failure(assert_current, request, NOTHING)


class TestAmendments:
    CARTS = [
        TurnContext(extra={"shop": State({**dict.fromkeys("abcdefgh", "x" * 40), "cart": cart})})
        for cart in ({"tea": 1}, {"tea": 2}, {"tea": 2, "jam": 1})
    ]

    def test_they_are_folded(self):
        history = told(*self.CARTS)
        assert str(history).count("<amended/>") == 2
        assert_current(history, self.CARTS[2])
        assert_no_repeats(history)

    @pytest.mark.parametrize("known", [False, True])
    def test_a_wrong_fold_names_its_paths(self, known):
        history = told(*self.CARTS)
        del history[2]
        error = failure(assert_current, history, self.CARTS[2], earlier=self.CARTS * known)
        assert str(error) == (
            "P1: shop is stale once its amendments are folded: the last is at item 2\n"
            "  cart.tea: told 1, wanted 2"
        )

    def test_a_path_that_is_missing_differs_from_one_that_is_none(self):
        message = str(failure(assert_current, told(*self.CARTS[:2]), self.CARTS[2]))
        assert message.endswith("  cart.jam: told nothing, wanted 1")

    @pytest.mark.parametrize("base", [[], [*told(CARTS[0]), compaction()]])
    def test_one_whose_base_is_gone(self, base):
        history = [*base, told(*self.CARTS[:2])[-1]]
        assert "has lost its base" in str(failure(assert_current, history, self.CARTS[1]))

    def test_one_that_changes_nothing_is_a_repeat(self):
        history = told(*self.CARTS)
        assert failure(assert_no_repeats, [*history, history[-1]]).index == 4


def test_always_state_needs_a_word_of_an_absent_section():
    context = TurnContext(always_state=["collaboration_mode"])
    assert failure(assert_current, told(), context).section == "collaboration_mode"
    assert_current(told(context), context)
    failure(assert_current, [*told(context), compaction()], context)
