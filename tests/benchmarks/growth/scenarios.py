"""The test kit's runs. Each request is judged whole, so what grows here is not a story's length."""

from tests.benchmarks.growth.rows import lines, row
from turncontext import CollaborationMode, InternalContext
from turncontext.testing import SCENARIOS, Scenario, SessionHarness, explore, run_suite


@row(200)
def every_step_with_long_texts(size):
    def work():
        story = Scenario().turn(text).expect_text("no such words", 0).expect(lambda request: None)
        story = story.change(collaboration_mode=CollaborationMode("plan")).turn()
        story = story.expect_sent("collaboration_mode").turn().expect_quiet()
        story = story.turn().tool_call(text).inject(InternalContext("notes", text, True))
        story = story.turn().release("notes").turn().turn().undo()
        story = story.turn().model_error().turn().crash().resume().turn().rollback()
        story = story.fork().turn().switch().rewrite(lambda history: history).compact()
        story.turn().expect_copies("permissions", 1).run()

    text = lines(size)
    return work


@row(2)
def many_scenarios(size):
    return lambda: run_suite(SessionHarness, [*SCENARIOS.values()][:3] * size)


@row(3)
def exploring(size):
    return lambda: explore(SessionHarness, runs=size, length=8)
