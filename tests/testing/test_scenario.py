"""The builder, its transcript, and how it treats a harness."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.items import user
from tests.samples import FIRST
from tests.testing.faulty import BaselineNotRewound, OwnWordsNeverEndsPlanMode
from tests.testing.harnesses import DISTINCT_SCENARIOS, KeepsMessages, OwnWords, Retries
from turncontext import CollaborationMode, InvalidValue, Permissions, TurnContext
from turncontext.testing import SCENARIOS, BrokenPromise, Scenario, Unsupported, run_suite

WRITE = Permissions("workspace-write")
ONE_TURN = Scenario().turn()


def test_the_transcript():
    story = (
        Scenario()
        .change(collaboration_mode=CollaborationMode("plan"))
        .turn("Plan\nit")
        .tool_call()
        .tool_call(permissions=WRITE, steer=True)
        .change(collaboration_mode=None)
        .turn()
        .tool_call(compact=True)
        .rollback()
        .fork()
        .turn()
        .crash()
        .resume()
        .turn()
    )
    transcript = story.run()
    assert str(transcript).split("\n") == [
        "change collaboration_mode",
        'turn "Plan\\nit" -> +permissions +collaboration_mode +user_instructions +environment',
        "  tool_call -> nothing",
        "  tool_call steer change permissions -> +permissions",
        "change collaboration_mode",
        "turn -> -collaboration_mode",
        "  tool_call compact -> +permissions +user_instructions +environment",
        "rollback",
        "fork",
        "turn -> -collaboration_mode",
        "  crash",
        "resume",
        "turn -> nothing",
    ]
    assert len(transcript.requests) == 7
    assert story.run() == transcript


def test_the_transcript_of_a_sub_agent_and_of_an_amendment():
    assert ONE_TURN.spawn(permissions=WRITE).run().lines[1:] == [
        "  spawn permissions",
        "    sub-agent -> +permissions",
        "    sub-agent compact -> +permissions +user_instructions +environment",
        "    parent -> nothing",
    ]
    lines = SCENARIOS["amendment_after_its_base_is_lost"].run().lines
    assert "turn -> ~skills ~user_instructions ~shop" in lines


def test_a_retry_shows_after_the_error():
    assert str(ONE_TURN.model_error().run(Retries)).endswith("\n  model_error -> nothing")
    assert str(ONE_TURN.model_error().tool_call().run()).endswith("\n  model_error")


def test_a_withdrawal_in_a_failed_request_is_not_owed_again():
    ended = ONE_TURN.change(permissions=None).compact().turn().model_error()
    assert "permissions" not in ended.compact().turn().run().lines[-1]


def test_a_failure_shows_the_fields_the_item_and_the_steps_so_far():
    with pytest.raises(BrokenPromise) as caught:
        SCENARIOS["rollback_of_a_change"].run(BaselineNotRewound)
    assert str(caught.value).startswith("P1: permissions is stale: its last statement is at item 1")
    assert "  sandbox: told 'read-only', wanted 'workspace-write'" in str(caught.value)
    assert caught.value.__notes__[0].endswith("rollback\nturn -> nothing")


@pytest.mark.parametrize(
    "scenario",
    [*SCENARIOS.values(), Scenario(FIRST).turn('It\'s "x"\n').expect_copies("model", 1)],
    ids=lambda scenario: scenario.name,
)
def test_a_scenario_prints_as_the_python_that_builds_it(scenario):
    names = {}
    exec(str(scenario), names)
    assert (names["scenario"].context, names["scenario"].steps) == (
        scenario.context,
        scenario.steps,
    )


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (ONE_TURN.expect_quiet(), "expect_quiet(): the request added permissions, user_instr"),
        (ONE_TURN.turn().expect_sent("model"), "expect_sent('model'): the request added nothing"),
        (ONE_TURN.expect_copies("permissions", 2), "found 1, at the items [0]"),
        (ONE_TURN.tool_call("ab ab").expect_text("ab ", 2), "found 1"),
        (ONE_TURN.expect_text("ab ab").tool_call("ab ab"), "found 0"),
        (ONE_TURN.expect(lambda request: len(request) > 9), "it returned False"),
    ],
)
def test_an_unmet_expectation(scenario, words):
    with pytest.raises(BrokenPromise, match=r"^expectation") as caught:
        scenario.run()
    assert words in str(caught.value)


def test_a_check_cannot_change_what_later_requests_are_held_to():
    transcript = ONE_TURN.expect(lambda request: request[0].clear()).turn().run()
    assert transcript.requests[0][0]["role"] == "developer"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Scenario().tool_call(), "must follow turn"),
        (lambda: ONE_TURN.compact().expect_quiet(), "must follow turn"),
        (lambda: ONE_TURN.rollback(2), "has 1 turn"),
        (lambda: ONE_TURN.rollback(0), "has 1 turn"),
        (lambda: ONE_TURN.fork().turn().switch().rollback(2), "has 1 turn"),
        (lambda: ONE_TURN.crash().turn(), "comes resume"),
        (lambda: ONE_TURN.inject("text"), "a Fragment"),
        (lambda: ONE_TURN.tool_call(calls=0), "1 to 100"),
        (lambda: ONE_TURN.crash(calls="2"), "1 to 100"),
        (lambda: ONE_TURN.requires("magic"), "mangling or amendments"),
        (lambda: ONE_TURN.release("The Goal"), "The Goal"),
        (lambda: ONE_TURN.undo(2), "has 1 turn"),
        (lambda: ONE_TURN.spawn(permisions=WRITE), "permisions"),
        (lambda: ONE_TURN.switch(), "no fork"),
        (lambda: ONE_TURN.change(permisions=WRITE), "permisions"),
        (lambda: ONE_TURN.tool_call(permissions="read-only"), "expected Permissions"),
        (lambda: Scenario().turn(TurnContext()), "some text"),
        (lambda: Scenario("a name"), "a TurnContext"),
        (lambda: Scenario().compact().run(), "no turn"),
        (lambda: ONE_TURN.run(lambda folder: object()), "run_turn"),
        (lambda: ONE_TURN.run(KeepsMessages(None)), "not an instance"),
        (lambda: ONE_TURN.run(type("Typo", (KeepsMessages,), {"lacks": {"forks"}})), "Typo.lacks"),
        (lambda: ONE_TURN.run(type("Lax", (KeepsMessages,), {"waives": {"P1"}})), "Lax.waives"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(build, words):
    with pytest.raises(InvalidValue, match=words):
        build()


class Minimal:
    def __init__(self, folder):
        self.loop = KeepsMessages(folder)

    def run_turn(self, turn):
        turn.take_summary = turn.take_input = lambda: None
        self.loop.run_turn(turn)


def test_what_a_harness_lacks_is_skipped_and_named():
    report = run_suite(Minimal, DISTINCT_SCENARIOS)
    assert report, report
    assert report.skipped["rollback_across_compaction"] == "the harness lacks compact, rollback"
    assert report.skipped["mid_turn_compaction"] == "the harness lacks mid_turn_compaction"
    assert report.skipped["user_steers_during_a_change"] == "the harness lacks steer"
    assert (
        "steer (2 skipped). Untested: input during a tool call. To test it, ask turn.take_input()"
    ) in str(report)
    assert str(report).endswith(
        f"{len(report.passed)} passed, 0 failed, {len(report.skipped)} skipped"
    )


def test_a_harness_with_its_own_words_and_two_sections():
    report = run_suite(OwnWords, [SCENARIOS["new_date"], SCENARIOS["compaction_keeps_plan_mode"]])
    assert report, report
    assert report.skipped["new_date"] == "the harness lacks environment"
    assert "compaction_keeps_plan_mode" in report.passed
    failures = str(run_suite(OwnWordsNeverEndsPlanMode, [SCENARIOS["fork_out_of_plan"]]))
    assert "FAILED fork_out_of_plan\n    BrokenPromise: P1: collaboration_mode is stale" in failures


@pytest.mark.parametrize(
    ("run_turn", "words"),
    [
        (lambda self, turn: None, "returned early"),
        (lambda self, turn: turn.run_tool(), "no call open"),
        (lambda self, turn: [turn.respond([user(turn.text)]) for _ in range(2)], "was not run"),
    ],
)
def test_a_harness_that_does_not_play_its_turn_fails(run_turn, words):
    with pytest.raises(BrokenPromise, match=words):
        Scenario(TurnContext()).turn().tool_call().run(
            type("Idle", (KeepsMessages,), {"run_turn": run_turn})
        )


def test_a_turn_that_never_ends_fails():
    class Endless(KeepsMessages):
        def run_turn(self, turn):
            self.add(user(turn.text), *self.updates(turn.context))
            while True:
                self.add(*self.ask(turn))

    with pytest.raises(BrokenPromise, match="goes on after"):
        ONE_TURN.run(Endless)


def test_a_harness_that_trims_by_itself_says_so():
    class Trims(KeepsMessages):
        def run_turn(self, turn):
            self.messages = []
            turn.history_rewritten()
            super().run_turn(turn)

    assert len(ONE_TURN.turn().turn().run(Trims).requests[-1]) == 3


def test_async_methods_share_one_event_loop_and_the_model_may_be_in_a_thread():
    loops = set()

    class Async(KeepsMessages):
        async def run_turn(self, turn):
            loops.add(asyncio.get_running_loop())
            super().run_turn(turn)

        def ask(self, turn):
            with ThreadPoolExecutor() as pool:
                return pool.submit(turn.respond, self.messages).result()

        async def close(self):
            loops.add(asyncio.get_running_loop())

    assert len(SCENARIOS["crash_during_a_tool_call"].run(Async).requests) == 3
    [loop] = loops
    assert loop.is_closed()


def test_a_sync_harness_runs_inside_an_event_loop():
    async def test():
        return ONE_TURN.run()

    assert len(asyncio.run(test()).requests) == 1


@pytest.mark.parametrize(
    "scenario", [ONE_TURN.fork().turn().expect_text("x y"), ONE_TURN.resume(bare=True)]
)
def test_every_harness_is_closed_and_its_folder_deleted_whatever_happens(scenario):
    open_ones, folders = set(), []

    class Closing(KeepsMessages):
        def __init__(self, folder):
            super().__init__(folder)
            open_ones.add(self)
            folders.append(folder)

        def fork(self):
            open_ones.add(branch := super().fork())
            return branch

        def close(self):
            open_ones.remove(self)

    with pytest.raises((BrokenPromise, Unsupported)):
        scenario.run(Closing)
    assert not open_ones
    assert not folders[0].exists()
