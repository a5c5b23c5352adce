"""Goals end in words, sub-agents start clean, and an undo brings its settings back."""

import asyncio
import json

import pytest

from tests.formats import Heard, as_read, every_format, every_placement
from tests.items import assistant, call, compaction, said, user
from turncontext import (
    AsyncSession,
    CollaborationMode,
    Ending,
    Goal,
    InternalContext,
    Permissions,
    Session,
    TurnContext,
    parse_turn_item,
)
from turncontext.fragments import InvokedSkill
from turncontext.session import NoSuchTurn, SessionExists

BUILD = TurnContext(permissions=Permissions("workspace-write"))
PLAN = BUILD.replace(collaboration_mode=CollaborationMode("plan"))
READING = TurnContext(permissions=Permissions("read-only"))
GOAL = Goal("Ship it.")
OF_THE_GOAL = '<codex_internal_context source="goal">'


def pursuing(w, session):
    session.start_turn(BUILD, "Start.")
    session.record(w.reply())
    session.start_turn(BUILD, GOAL.continuation())
    session.record(w.reply())
    return session


def endings(w, session):
    heard = Heard.of(w, session.prompt())
    return heard.text.count(f"{OF_THE_GOAL}\n<withdrawn/>"), heard.last(OF_THE_GOAL)


@every_format
@every_placement
class TestAGoalEnds:
    @pytest.fixture
    def session(self, w, placement, tmp_path):
        with Session.open(tmp_path / "log", dialect=w.kind(placement=placement)) as session:
            yield pursuing(w, session)

    def test_once_and_hidden_from_a_ui(self, w, session):
        session.release("goal")
        for _ in range(2):
            session.start_turn(BUILD, "Next.")
            count, last = endings(w, session)
            assert count == 1 and "has ended" in last
            session.record(w.reply())
        assert {shown.text for shown in session.visible()} == {"Start.", "Next.", "Done."}
        session.compact("Summary.")
        assert endings(w, session) == (0, None)

    def test_after_a_resume(self, w, session, tmp_path):
        session.release("goal")
        session.close()
        with Session.open(tmp_path / "log") as resumed:
            assert endings(w, resumed)[0] == 1

    @pytest.mark.parametrize("mid_turn", [False, True])
    @pytest.mark.parametrize("summary", ["Working on the goal.", lambda request: request])
    @pytest.mark.parametrize("turn_begun", [False, True])
    def test_after_a_compaction(self, w, session, summary, mid_turn, turn_begun):
        session.release("goal")
        if turn_begun:
            session.start_turn(BUILD, "Next.")
        session.compact(summary, mid_turn=mid_turn)
        count, last = endings(w, session)
        assert count == 1 and "has ended" in last

    @pytest.mark.parametrize("compacted", [False, True])
    def test_again_if_the_turn_that_said_so_is_undone(self, w, session, compacted):
        session.release("goal")
        session.start_turn(BUILD, "Next.")
        session.record(w.reply())
        if compacted:
            session.compact("Summary.")
        session.rollback(1)
        assert endings(w, session)[0] == 1

    @pytest.mark.parametrize("word", ["complete", "cancelled"])
    def test_in_the_words_of_its_outcome(self, w, session, word):
        session.release("goal")
        session.start_turn(BUILD, GOAL.completed() if word == "complete" else GOAL.cancelled())
        session.compact("Summary.")
        count, last = endings(w, session)
        assert count == 1 and word in last


def test_a_goal_that_begins_anew_needs_no_ending():
    session = Session()
    session.start_turn(BUILD, GOAL.continuation())
    session.release("goal")
    session.start_turn(BUILD, Goal("Test it.").continuation())
    assert "<withdrawn/>" not in str(session.prompt())


def test_a_history_that_keeps_the_goal_and_drops_its_ending_is_told_again():
    session = Session()
    session.start_turn(BUILD, GOAL.continuation())
    session.inject(GOAL.completed())
    session.record(assistant())
    session.compact([GOAL.continuation().to_item(), assistant()])
    assert session.prompt()[-1] == Ending.of("goal").to_item()


def test_any_source_ends_and_a_providers_compaction_does_not_swallow_that():
    session = Session()
    session.start_turn(BUILD, InternalContext("deadline", "Friday.", durable=True))
    session.release("deadline")
    session.record([compaction(), assistant()])
    assert session.prompt()[-1] == Ending.of("deadline").to_item()
    assert "Friday." not in str(session.prompt())


def test_a_goal_in_an_adopted_history_ends_too_and_is_not_a_childs():
    session = Session()
    session.adopt([GOAL.continuation().to_item(), assistant()], BUILD)
    assert "not your goal" in str(session.spawn(READING, "Look.").prompt())
    for _ in range(2):
        session.release("goal")
        assert session.prompt().count(Ending.of("goal").to_item()) == 1


def test_an_ending_needs_no_session():
    for ending in (GOAL.completed(), GOAL.cancelled(), Ending.of("goal")):
        assert ending.render().startswith(f"{OF_THE_GOAL}\n<withdrawn/>\n")
        assert parse_turn_item(ending.to_item()) is None
    assert "<withdrawn/>" not in InternalContext("goal", "<withdrawn/>").render()


@every_format
@every_placement
def test_a_sub_agent_starts_clean_and_leaves_its_parent_alone(w, placement, tmp_path):
    parent = pursuing(w, Session.open(tmp_path / "parent", dialect=w.kind(placement=placement)))
    parent.start_turn(PLAN, "Delegate.")
    sent = parent.prompt()
    parent.record([*w.calls("done", "spawning"), w.result("done", "Found it.")])
    stored = (tmp_path / "parent").read_bytes()

    with parent.spawn(READING, "Review one file.", name=tmp_path / "child") as child:
        request = child.prompt()
        heard = Heard.of(w, request)
        assert request[: len(sent)] == sent
        assert "Found it." in heard.text
        assert "aborted" not in heard.text and "spawning" not in json.dumps(request)
        assert "not your goal" in heard.last(OF_THE_GOAL)
        assert "`read-only`" in heard.last("<permissions instructions>")
        assert "<withdrawn/>" in heard.last("<collaboration_mode>")
        assert placement == "after" or heard.text.endswith("Review one file.")
        assert (child.turns, child.context) == (1, READING)
        child.record(w.reply())
    with Session.open(tmp_path / "child") as child:
        child.compact("Summary.")
        assert "Ship it." not in Heard.of(w, child.prompt()).text

    assert (tmp_path / "parent").read_bytes() == stored
    parent.record(w.result("spawning"))
    as_read(w, parent.prompt())
    parent.compact("Summary.")
    assert "A goal is active" in Heard.of(w, parent.prompt()).last(OF_THE_GOAL)
    parent.close()


def test_logs_say_where_they_came_from(tmp_path):
    def origins(name):
        records = map(json.loads, (tmp_path / name).read_text().splitlines())
        return [record["origin"] for record in records if "origin" in record]

    with Session.open(tmp_path / "parent") as parent:
        for text in ("One.", "Two."):
            parent.start_turn(BUILD, text)
        parent.fork(tmp_path / "fork", turn=1).close()
        parent.spawn(READING, "Look.", name=tmp_path / "child").close()
        with pytest.raises(SessionExists):
            parent.spawn(READING, name=tmp_path / "fork")
    name = str(tmp_path / "parent")
    assert origins("parent") == []
    assert origins("fork") == [{"kind": "fork", "session": name, "turn": 1}]
    assert origins("child") == [{"kind": "spawn", "session": name, "turn": 2}]


def test_an_undo_can_bring_back_a_turns_settings():
    session = Session()
    session.start_turn(READING, "One.")
    session.prompt(PLAN)
    session.record(call())
    session.prompt(BUILD)
    session.compact("Summary.")
    session.start_turn(READING, "Two.")
    assert [session.context_at(turn) for turn in (1, 2)] == [PLAN, READING]
    with pytest.raises(NoSuchTurn):
        session.context_at(3)


@pytest.mark.parametrize("how", ["update", "rollback"])
@pytest.mark.parametrize("way", ["function", "changing function", "two steps", "list", "async"])
def test_what_only_a_summariser_was_shown_is_withdrawn(how, way):
    session = Session()
    session.start_turn(BUILD, "One.")
    session.record(assistant())
    if how == "update":
        session.update(PLAN)
    else:
        session.start_turn(PLAN, "Two.")
        session.rollback(1)

    def summarise(request):
        assert said(request, "collaboration_mode")
        if way in ("changing function", "async"):
            session.update(BUILD)
        return [user("We are planning.")] if way == "list" else "We are planning."

    if way == "async":
        twin = AsyncSession()
        twin._session = session
        asyncio.run(twin.compact(summarise))
    else:
        session.compact(summarise(session.pending_request()) if way == "two steps" else summarise)
    session.start_turn(BUILD, "Go ahead.")
    assert "<withdrawn/>" in said(session.prompt(), "collaboration_mode")[-1]


def test_an_invoked_skill_as_a_section_survives_compaction_once():
    context = BUILD.replace(extra={"skill-pdf": InvokedSkill("pdf", "/pdf", "Use pypdf.")})
    session = Session()
    for _ in range(2):
        session.start_turn(context, "Go.")
        assert str(session.prompt()).count("Use pypdf.") == 1
        session.compact("Summary.")


@every_format
def test_all_of_it_awaited(w):
    async def story():
        parent = AsyncSession(dialect=w.kind())
        await parent.start_turn(PLAN, ["Start.", GOAL.continuation()])
        await parent.record(w.calls("c"))
        async with parent.spawn(READING, "Look.") as child:
            assert isinstance(child.dialect, w.kind)
            assert "not your goal" in Heard.of(w, await child.prompt()).last(OF_THE_GOAL)
        await parent.release("goal")
        assert "has ended" in Heard.of(w, await parent.prompt(BUILD)).last(OF_THE_GOAL)
        assert await parent.context_at(1) == PLAN

    asyncio.run(story())
