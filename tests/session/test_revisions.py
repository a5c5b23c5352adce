"""A log grows by what changed in a section, and gives the whole of it back."""

import json

import pytest

from tests.folding import beliefs
from turncontext import Session, Skills, State, TurnContext, UserInstructions, Wording
from turncontext.session import LogDamageWarning, SessionError


def context(turn, size=500):
    cart = [{"sku": f"item {n}", "qty": 2 if n < turn else 1} for n in reversed(range(size))]
    rules = [f"Rule {n}, in café French" + "!" * (n == turn) for n in range(size)]
    return TurnContext(
        skills=Skills([f"skill-{n}" for n in range(size + turn)]),
        user_instructions=UserInstructions("\n".join(rules)),
        extra={"shop": State({"at": turn, "cart": cart, "zone": -turn}, keys={"cart": "sku"})},
        amend=True,
    )


def written(log, turns, size=500):
    with Session.open(log) as session:
        for turn in range(turns):
            session.start_turn(context(turn, size), "Go on.")
    return log.read_bytes().splitlines(keepends=True)


def test_a_turn_takes_the_same_room_whatever_the_size_of_the_state(tmp_path):
    small, large = (written(tmp_path / str(size), 4, size)[2:] for size in (100, 3000))
    assert all(
        len(big) < 1.05 * len(little) < 3500 for little, big in zip(small, large, strict=True)
    )


def test_the_data_comes_back_wherever_the_log_is_read(tmp_path):
    written(tmp_path / "log", 4)
    with Session.open(tmp_path / "log") as session:
        assert session.context == context(3)
        assert session.context.extra["shop"].value["cart"][0] == {"sku": "item 499", "qty": 1}
        assert session.context_at(2) == context(1)
        assert session.fork(turn=1).context == context(3)
        assert session.spawn(context(7), "Look.").context == context(7)
        session.rollback(2)
        session.update(context(5))
        session.compact("A summary.")
        session.update(context(6))
    with Session.open(tmp_path / "log") as session:
        assert session.context == context(6)
        assert beliefs(session.prompt())["shop"]["at"] == 6
        size = (tmp_path / "log").stat().st_size
        session.prompt(context(6))
        assert (tmp_path / "log").stat().st_size == size


def test_a_revision_whose_base_was_lost_says_nothing_false(tmp_path):
    lines = written(tmp_path / "log", 3)
    lines[2] = lines[2].replace(b"Go on", b"Go no")
    (tmp_path / "log").write_bytes(b"".join(lines))
    with pytest.warns(LogDamageWarning), Session.open(tmp_path / "log") as session:
        with pytest.raises(SessionError, match="pass your own context"):
            session.prompt()
        assert beliefs(session.prompt(context(2)))["shop"]["at"] == 2
        assert session.context == context(2)


@pytest.mark.parametrize("own_words", [None, "Lost."])
def test_a_stand_in_has_no_value_and_is_in_the_contexts_wording(tmp_path, own_words):
    wording = Wording({"unavailable": own_words} if own_words else {})
    with Session.open(tmp_path / "log") as session:
        for turn in range(2):
            session.update(context(turn).replace(wording=wording))
    stand_in = json.loads((tmp_path / "log").read_bytes().splitlines()[-1])["settings"]["shop"]
    built_in = "This section's content is not available. Earlier statements may be out of date."
    assert stand_in["value"] is None
    assert stand_in["text"].splitlines()[1:-1] == [own_words or built_in]
