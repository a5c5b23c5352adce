"""Runs the examples that need no server, and sees that some test runs each of the others."""

import runpy
from pathlib import Path

TESTS = Path(__file__).parent
EXAMPLES = TESTS.parent / "examples"


def test_resume(capsys):
    runpy.run_path(str(EXAMPLES / "resume.py"))
    prefix, aborted, *rest = capsys.readouterr().out.splitlines()
    assert (prefix, aborted) == ("The earlier request is still the prefix: True", "aborted")
    assert "The collaboration mode is default." in rest
    assert rest[-1] == "Go on."


def test_replay_after_compaction(capsys):
    runpy.run_path(str(EXAMPLES / "replay_after_compaction.py"))
    after, before = capsys.readouterr().out.split("Turn 1")
    bundle = "  developer: <permissions instructions> <collaboration_mode>\n"
    assert after.endswith(f"{bundle}  user: Which step is riskiest?\n")
    assert before.endswith(f"{bundle}  user: Plan the migration.\n")


def test_shop_agent(capsys):
    runpy.run_path(str(EXAMPLES / "shop_agent.py"))
    first, last = capsys.readouterr().out.split("What is in my cart?\n\nIs the Assam strong?")
    assert "Teapot" in first
    assert 'cart.P1 is removed\ncart.T1.qty = 3\ncoupon = "SPRING"\n' in last
    assert "Assam" not in last


def test_retrieval(capsys):
    runpy.run_path(str(EXAMPLES / "retrieval.py"))
    assert capsys.readouterr().out.splitlines() == ["['refund']", "['delivery']"]


def test_no_example_goes_untested():
    tests = "".join(file.read_text(encoding="utf-8") for file in TESTS.rglob("test_*.py"))
    assert [file.name for file in EXAMPLES.glob("*.*") if file.stem not in tests] == []
