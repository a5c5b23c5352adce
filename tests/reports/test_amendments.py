"""audit and timeline of a log in which a section is amended."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.codex import rollouts as r
from turncontext import Session, State, TurnContext, UserInstructions
from turncontext.codex import audit, timeline
from turncontext.session.records import decode_record, encode_record


def shop(**counts):
    return TurnContext(extra={"shop": State({f"item{n}": 0 for n in range(50)} | counts)})


def rules(third):
    lines = [third if n == 3 else f"Rule number {n} holds here." for n in range(40)]
    return TurnContext(user_instructions=UserInstructions("\n".join(lines)), amend=True)


def log_of(folder, *steps):
    """Each context is a turn on a line of its own, from line 2. A number is a rollback."""
    with Session.open(folder / "log.jsonl") as session:
        for step in steps:
            if isinstance(step, int):
                session.rollback(step)
            else:
                session.start_turn(step, ["Go on.", r.assistant("Done.")])
    return folder / "log.jsonl"


def rewrite(log, number, change):
    lines = log.read_bytes().splitlines()
    record = decode_record(lines[number - 1])
    lines[number - 1] = encode_record(replace(record, entries=tuple(change(record.entries))))
    log.write_bytes(b"\n".join(lines))


def replacing(old, new):
    return lambda entries: (
        replace(one, item=msgspec.Raw(bytes(one.item).replace(old, new))) for one in entries
    )


def test_a_statement_has_the_amendments_that_survive(tmp_path):
    result = timeline(log_of(tmp_path, shop(), shop(item1=1), shop(item1=2), 1, shop(item2=7)))
    said = [turn.statements[0] for turn in result.turns]
    assert [(one.line, [later.line for later in one.amendments]) for one in said] == [
        (2, []),
        (2, [3]),
        (2, [3, 4]),
        (2, [3, 6]),
    ]
    assert result.findings == []


def test_a_whole_statement_starts_again_without_amendments(tmp_path):
    result = timeline(log_of(tmp_path, *(shop(item1=n % 2) for n in range(60))))
    said = [turn.statements[0] for turn in result.turns]
    assert all(n - one.line == len(one.amendments) for n, one in enumerate(said, 2))
    assert said[-1].line > 2 and result.findings == []


def test_later_values_of_a_state_hold_only_their_paths(tmp_path):
    first, later = timeline(log_of(tmp_path, shop(), shop(item1=1))).settings
    assert len(first.fields["value"]) == 50
    assert (later.fields, [(p.name, p.new) for p in later.paths]) == ({}, [("item1", 1)])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (replacing(b"777", b"778"), "wrong value (told on line 2, last amended on line 3)"),
        (lambda entries: entries[1:], "an outdated statement of shop (told on line 2)"),
    ],
    ids=["altered", "lost"],
)
def test_a_wrong_fold_is_stale_while_later_amendments_leave_it_wrong(tmp_path, change, words):
    log = log_of(tmp_path, shop(), shop(item1=777), shop(item1=777, item2=1), shop(item2=1))
    rewrite(log, 3, change)
    [finding] = audit(log).findings
    assert (finding.kind, finding.section, finding.turns) == ("stale", "shop", [2, 3])
    assert words in finding.message


def test_an_amendment_that_does_not_fit(tmp_path):
    log = log_of(tmp_path, rules("Use tabs."), rules("Use spaces."))
    rewrite(log, 2, replacing(b"Use tabs.", b"Use both."))
    assert "do not fit" in audit(log).findings[-1].message


def test_an_amendment_with_nothing_to_amend(tmp_path):
    log = log_of(tmp_path, shop(), shop(item1=1))
    rewrite(log, 2, lambda entries: entries[1:])
    missing, orphan = audit(log).findings
    assert (missing.kind, orphan.turns) == ("missing", [2])
    assert "no statement for it to amend" in orphan.message


def test_amendments_after_a_damaged_line_are_only_in_doubt(tmp_path):
    log = log_of(tmp_path, shop(), shop(item1=777), shop(item1=2), shop(item1=3))
    log.write_bytes(log.read_bytes().replace(b"777", b"778"))
    assert [finding.kind for finding in audit(log).findings] == ["damaged"]
