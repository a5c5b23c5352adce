from tests.codex import rollouts as r
from turncontext.codex import timeline

ID = "019c000{}-0000-7000-8000-000000000000".format


def test_settings_that_change_together_share_a_turn_and_a_line(tmp_path):
    writer = r.Writer().turn(*r.bundle(), personality="friendly").turn()
    writer.turn(model="model-b", sandbox_policy={"type": "read-only"}, personality=None)
    first, second, third = timeline(writer.save(tmp_path)).turns
    assert {change.kind for change in first.changes} == {"added"}
    assert (second.changes, third.number, third.turn_id, third.line) == ([], 3, "t3", 16)
    assert [
        (c.section, c.kind, c.line, [(f.name, f.old, f.new) for f in c.fields])
        for c in third.changes
    ] == [
        ("model", "changed", 17, [("name", "model-a", "model-b")]),
        ("permissions", "changed", 17, [("sandbox", "workspace-write", "read-only")]),
        ("personality", "withdrawn", 17, [("name", "friendly", None)]),
    ]


def test_marks_sizes_and_statements(tmp_path):
    writer = r.Writer("0.154.0").turn(*r.bundle()).turn().turn().rollback(1)
    writer.compact(r.user("sum")).turn(r.developer(r.mode())).raw(b"torn")
    result = timeline(writer.save(tmp_path))
    assert [(m.kind, m.turn, m.line) for m in result.marks] == [
        ("rollback", 3, 22),
        ("compaction", 3, 25),
    ]
    assert [turn.rolled_back for turn in result.turns] == [False, False, True, False]
    tokens = [turn.tokens for turn in result.turns]
    assert tokens[3] < tokens[0] < tokens[1] < tokens[2]
    assert [(s.section, s.line) for s in result.turns[1].statements] == [
        ("permissions", 3),
        ("environment", 4),
    ]
    assert [said.text for said in result.turns[3].statements] == [r.mode()]
    assert sum(result.bytes_by_type.values()) == len(writer.data())
    assert result.bytes_by_type["compacted"] == len(writer.lines[24])


def test_turns_copied_by_a_fork_are_labelled(tmp_path):
    writer = r.Writer(thread_id=ID(3), forked_from_id=ID(1)).header(ID(1))
    for turn_id in (ID(2), ID(4)):
        writer.event("task_started", turn_id=turn_id).ask().items(r.assistant("ok"))
    result = timeline(writer.save(tmp_path))
    assert [turn.inherited for turn in result.turns] == [True, False]
    assert [(m.kind, m.turn, m.line, m.detail) for m in result.marks] == [
        ("fork", 1, 7, f"from {ID(1)}")
    ]


def test_a_paginated_child_starts_from_its_parents_settings(tmp_path):
    parent = r.Writer("0.177.3", "aaa", history_mode="paginated").turn(*r.bundle())
    parent.save(tmp_path, "rollout-aaa.jsonl")
    base = {"thread_id": "aaa", "end_byte_offset": len(parent.data())}
    for thread_id, kind in (("bbb", "fork"), ("aaa", "rollback")):
        child = r.Writer("0.177.3", thread_id, history_mode="paginated", history_base=base)
        result = timeline(child.turn(effort="high").save(tmp_path))
        [turn] = result.turns
        assert [change.section for change in turn.changes] == ["model"]
        assert [(v.turn, v.fields) for v in result.settings if v.section == "model"] == [
            (0, {"name": "model-a"}),
            (1, {"name": "model-a", "effort": "high"}),
        ]
        assert all(said.in_parent for said in turn.statements)
        assert [(mark.kind, mark.turn) for mark in result.marks] == [(kind, 0)]


def test_a_session_that_follows_another_ends_its_settings(tmp_path):
    first = r.Writer().turn(*r.bundle(), personality="friendly")
    result = timeline(first.raw(r.Writer(thread_id="other").turn().data()).save(tmp_path))
    assert {change.kind for change in result.turns[1].changes} == {"added"}
    assert [(v.section, v.fields) for v in result.settings if v.turn == 2] == [
        ("personality", None)
    ]


def test_a_turn_keeps_each_request_that_differs(tmp_path):
    writer = r.Writer().start().items(*r.bundle()).context().ask()
    for number, policy in enumerate(("on-request", "never", "on-request")):
        writer.items(r.call(f"c{number}"), r.output(f"c{number}")).context(approval_policy=policy)
    [turn] = timeline(writer.answer().save(tmp_path)).turns
    assert [(one.line, len(one.changes), len(one.faults)) for one in turn.requests] == [
        (2, 4, 0),
        (13, 1, 1),
        (16, 1, 0),
    ]
    assert [said.line for said in turn.requests[1].faults[0].cited] == [3]


def test_each_requests_usage_is_listed_once(tmp_path):
    def count(tokens, total):
        last = {"input_tokens": tokens, "cached_input_tokens": tokens // 2}
        info = {"last_token_usage": last, "total_token_usage": {"input_tokens": total}}
        writer.event("token_count", info=info)

    writer = r.Writer().turn(*r.bundle())
    writer.event("token_count", info=None)
    count(100, total=100)
    writer.start().context().ask()
    count(100, total=100)  # a repeat
    count(100, total=200)
    writer.add("token_usage_record", {"usage": {"input_tokens": 300, "cached_input_tokens": 150}})
    count(300, total=500)
    count(0, total=500)  # as after a compaction
    writer.event("token_count", info={"total_token_usage": "redacted"})
    usage = timeline(writer.answer().end().save(tmp_path)).usage
    counts = [(one.turn, one.input, one.cache_read) for one in usage]
    assert counts == [(1, 100, 50), (2, 100, 50), (2, 300, 150)]
