"""Reading a session's log from the outside, as replay, timeline and audit do."""

import contextlib
import zlib

import msgspec
import pytest
from msgspec.structs import replace

from tests.codex import rollouts as r
from turncontext import CollaborationMode, Model, Section, Session, State, TurnContext
from turncontext.codex import audit, replay, timeline
from turncontext.integrations import ChatCompletions
from turncontext.reports.log_lines import is_log
from turncontext.reports.log_source import LogSource
from turncontext.session import HEADER, NoSuchTurn, UnreadableLog
from turncontext.session.records import LogEntry, Record, decode_record, encode_record

PLANNING = TurnContext(model=Model("model-a"), collaboration_mode=CollaborationMode("plan"))
BUILDING = PLANNING.replace(model=Model("model-b"), collaboration_mode=None)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def session(log):
    with Session.open(log) as opened:
        yield opened


def turn(session, context, text="Go on."):
    session.start_turn(context, text)
    request = session.prompt()
    session.record(r.assistant("Done."))
    return request


def found(log, **options):
    return [(f.kind, f.section, f.line, f.turn_ids) for f in audit(log, **options).findings]


def test_what_is_a_log():
    assert is_log(HEADER) and is_log(b"\xef\xbb\xbf" + HEADER + b"\r\n")
    assert not is_log(b"") and not is_log(r.Writer().data())


def test_replay_gives_each_request_and_the_end(session, log):
    requests = [turn(session, PLANNING), turn(session, BUILDING)]
    session.compact("So far, little.")
    requests.append(turn(session, BUILDING))
    session.rollback(2)
    requests.append(turn(session, BUILDING))
    assert [replay(log, number).history for number in (1, "2", "turn-3", 4)] == requests
    assert replay(log).history == session.history()
    assert found(log) == []
    with pytest.raises(NoSuchTurn, match="it has 4 turn"):
        replay(log, 5)


def test_authorship_decides_what_is_visible(session, log):
    turn(session, PLANNING, r.environment(cwd="/typed/by/the/user"))
    assert replay(log).visible() == session.visible()
    assert "/typed/by/the/user" in replay(log).visible()[0].text
    assert found(log) == []


def test_the_timeline(session, log):
    turn(session, PLANNING)
    session.update(BUILDING)
    turn(session, BUILDING)
    session.rollback(1)
    turn(session, BUILDING)
    session.prompt(BUILDING.replace(extra={"todo": Section("Test it.")}))
    session.compact("So far, little.", mid_turn=True)
    result = timeline(log)
    assert [(t.turn_id, t.line, t.rolled_back) for t in result.turns] == [
        ("turn-1", 2, False),
        ("turn-2", 5, True),
        ("turn-3", 8, False),
    ]
    assert [[(c.section, c.kind, c.line) for c in t.changes] for t in result.turns[1:]] == [
        [("model", "changed", 4), ("collaboration_mode", "withdrawn", 4)],
        [("todo", "added", 10)],
    ]
    assert [(m.kind, m.turn, m.line) for m in result.marks] == [
        ("rollback", 2, 7),
        ("compaction", 3, 11),
    ]
    assert {said.line for said in result.turns[2].statements} == {8}
    assert result.turns[0].tokens < result.turns[1].tokens == result.turns[2].tokens
    _, _, records = log.read_bytes().partition(b"\n")
    assert sum(result.bytes_by_type.values()) == len(records)


def test_unpaired_items(session, log):
    session.start_turn(PLANNING, "Go.")
    session.record(r.output("stray"))
    session.record([r.call("answered"), r.call("open")])
    session.record(r.output("answered"))
    assert found(log) == [("unpaired", None, 3, ["turn-1"]), ("unpaired", None, 4, ["turn-1"])]


def test_damage(session, log):
    for context in (PLANNING, BUILDING, BUILDING):
        turn(session, context)
    session.close()
    log.write_bytes(log.read_bytes().replace(b"Done.", b"Dune.", 1) + b'{"op":"tu')
    assert found(log) == [("damaged", None, 3, []), ("damaged", None, 8, [])]
    assert replay(log).damaged_lines == 2


def test_a_log_whose_writer_left_out_an_update(session, log):
    turn(session, PLANNING)
    turn(session, BUILDING.replace(extra={"secret": Section("Text.")}))
    session.close()
    lines = log.read_bytes().splitlines()
    record = decode_record(lines[3])
    lines[3] = encode_record(replace(record, entries=record.entries[-1:]))
    log.write_bytes(b"\n".join(lines))
    assert found(log) == [
        ("stale", "model", 4, ["turn-2"]),
        ("stale", "collaboration_mode", 4, ["turn-2"]),
        ("missing", "secret", 4, ["turn-2"]),
    ]
    assert "secret" not in str(audit(log, redact=True))


def test_any_source_of_lines_will_do(session, log):
    turn(session, PLANNING)
    source = LogSource("thread-42", log.read_bytes().splitlines)
    assert source.replay(None).history == session.history()
    assert (source.audit(False).path, len(source.timeline().turns)) == ("thread-42", 1)


def test_a_newer_format_is_refused(log):
    log.write_bytes(b'{"format":"turncontext","version":99}\n')
    with pytest.raises(UnreadableLog, match="upgrade"):
        audit(log)


def test_a_change_of_state_is_named_by_its_paths(session, log):
    def shop(*cart, **more):
        return TurnContext(
            extra={"shop": State({"cart": list(cart), **more}, keys={"cart": "sku"})}
        )

    one, two = {"sku": "A", "qty": 1}, {"sku": "B", "qty": 1}
    for context in (shop(one, two), shop(two, one), shop(two, one | {"qty": True}, note=None)):
        turn(session, context)
    _, reordered, changed = timeline(log).turns
    assert reordered.changes == []
    assert [(f.name, f.old, f.new, f.kind) for f in changed.changes[0].fields] == [
        ("cart.A.qty", 1, True, "changed"),
        ("note", None, None, "added"),
    ]


def test_a_statement_that_a_rollback_brings_back_has_its_first_line(session, log):
    for context in (PLANNING, BUILDING, PLANNING):
        turn(session, context)
    session.rollback(2)
    turn(session, PLANNING)
    assert [{said.line for said in t.statements} for t in timeline(log).turns] == [
        {2},
        {4},
        {6},
        {2},
    ]


@pytest.mark.parametrize(
    "fields",
    [
        b'1,"entries":[{"by":"user","item":5}]',
        b'1,"entries":[{"by":"user","item":{"role":"user","n":1e999}}]',
        b'1,"shape":{"role":"nobody","placement":"before"}',
        b"1" + b"0" * 19,
        b"-1",
    ],
)
@pytest.mark.parametrize("read", [replay, audit, timeline])
def test_a_record_with_a_checksum_that_turncontext_cannot_have_written(log, fields, read):
    body = b'{"op":"turn","seq":1,"started":1,"turns":' + fields
    log.write_bytes(HEADER + b"\n" + body + b',"crc":"%08x"}\n' % zlib.crc32(body))
    with contextlib.suppress(UnreadableLog):
        result = read(log)
        assert result.damaged_lines if read is replay else result.findings


@pytest.mark.parametrize("read", [replay, audit, timeline, Session.open])
def test_a_malformed_message_with_a_valid_checksum_is_unreadable(log, read):
    Session.open(log, dialect=ChatCompletions()).close()
    entry = LogEntry("model", msgspec.Raw(b'{"role":"assistant","tool_calls":5}'))
    with log.open("ab") as file:
        file.write(encode_record(Record("record", 1, 0, 0, entries=(entry,))) + b"\n")
    with pytest.raises(UnreadableLog):
        read(log)


def test_a_fault_of_our_own_is_not_blamed_on_the_log(session, log, monkeypatch):
    turn(session, PLANNING)
    monkeypatch.setattr("turncontext.reports.log_audit.find_updates", None)
    with pytest.raises(TypeError):
        audit(log)


def test_a_fork_says_where_it_came_from(session, log, tmp_path):
    for context in (PLANNING, BUILDING, BUILDING):
        turn(session, context)
    with session.fork(tmp_path / "fork.jsonl", turn=2) as fork:
        turn(fork, PLANNING)
        with fork.fork() as unnamed, unnamed.fork(tmp_path / "third.jsonl") as third:
            turn(third, PLANNING)
    result = timeline(tmp_path / "fork.jsonl")
    assert [t.inherited for t in result.turns] == [True, True, False]
    assert [(m.kind, m.turn, m.line, m.parent) for m in result.marks] == [("fork", 2, 6, str(log))]

    result = timeline(tmp_path / "third.jsonl")
    assert [t.inherited for t in result.turns] == [True, True, True, False]
    assert result.marks[-1].detail == "from a session in memory, with 3 of its turns"


def test_a_sub_agent_starts_from_its_parents_settings(session, log, tmp_path):
    session.start_turn(PLANNING, "Delegate.")
    session.record(r.call("spawn"))
    session.spawn(BUILDING, "Build it.", name=tmp_path / "child.jsonl").close()
    result = timeline(tmp_path / "child.jsonl")
    assert [(m.kind, m.turn, m.parent) for m in result.marks] == [("spawn", 0, str(log))]
    assert [(v.turn, v.fields["name"]) for v in result.settings if v.section == "model"] == [
        (0, "model-a"),
        (1, "model-b"),
    ]
    assert [change.kind for change in result.turns[0].changes] == ["changed", "withdrawn"]
    assert result.findings == []


@pytest.mark.parametrize("start", ["adoption", "fork"])
def test_the_settings_before_the_first_turn_are_in_force_at_the_start(session, log, start):
    if start == "adoption":
        session.adopt([r.user("Hello."), r.assistant("Hello.")], PLANNING)
        turn(session, BUILDING)
    else:
        turn(session, PLANNING)
        log = log.with_name("fork.jsonl")
        with session.fork(log, turn=0) as fork:
            turn(fork, BUILDING)
    result = timeline(log)
    assert [(one.section, one.fields["name"]) for one in result.settings if not one.turn] == [
        ("model", "model-a"),
        ("collaboration_mode", "plan"),
    ]
    assert [change.kind for change in result.turns[0].changes] == ["changed", "withdrawn"]


def test_a_request_after_a_rollback_stands_until_it_is_undone_itself(session, log):
    def outliving():
        return [request.outlives_turn for request in timeline(log).turns[1].requests]

    turn(session, PLANNING)
    turn(session, PLANNING)
    session.rollback()
    session.prompt(BUILDING)
    turn(session, BUILDING)
    session.rollback()
    assert outliving() == [False, True]
    session.rollback()
    assert outliving() == [False, False]


def without_line(session, log, number):
    """Of a log whose turn 2 starts on line 4, and whose turn 3 is rolled back on line 9."""
    turn(session, PLANNING)
    turn(session, PLANNING)
    session.prompt(BUILDING)
    turn(session, BUILDING)
    session.rollback()
    turn(session, BUILDING)
    lines = log.read_bytes().splitlines(keepends=True)
    del lines[number - 1]
    cut = log.with_name("cut.jsonl")
    cut.write_bytes(b"".join(lines))
    return cut


@pytest.mark.parametrize("lost", [4, 9])
def test_a_lost_turn_start_or_rollback_shifts_no_other_turn(session, log, lost):
    result = timeline(without_line(session, log, lost))
    assert [(t.number, t.rolled_back) for t in result.turns] == [(n, n == 3) for n in (1, 2, 3, 4)]
    assert [change.kind for change in result.turns[1].changes] == ["changed", "withdrawn"]


def test_a_gap_is_not_blamed_on_the_sound_line_after_it(session, log):
    cut = without_line(session, log, 4)
    [finding] = audit(cut).findings
    assert finding.message.startswith("The log is damaged at line 4: records are missing before")
    with pytest.raises(NoSuchTurn, match="has lost the start of turn 2"):
        replay(cut, 2)
