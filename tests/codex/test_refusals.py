"""What stops a resume. Each verdict is what real Codex did with such a file."""

import codecs
import re

import pytest

from tests.codex import rollouts as r
from turncontext.codex import audit, import_rollout, replay

NOT_UTF8 = b'{"type":"event_msg","payload":{"text":"caf\xe9"}}\n'
CUT_OFF = r.call("bad") | {"arguments": '{"path": "/re'}
WITH_CONTROL = r.call("bad") | {"name": "ls\0"}
REASONING = {"type": "reasoning", "summary": [], "encrypted_content": "x"}


def rollout(release="0.154.0", mode="legacy"):
    return r.Writer(release, history_mode=mode).turn(*r.bundle())


def only_finding(writer, folder):
    path = writer.save(folder)
    assert r.texts(replay(path).history)[3] == "answer 1"  # it is read all the same
    [finding] = audit(path).findings
    return finding


@pytest.mark.parametrize(
    ("spoil", "kind", "verdict", "cure"),
    [
        (lambda line: codecs.BOM_UTF8 + line, "refused", "Codex refuses", "without a BOM"),
        (lambda line: line[:40] + b"\n", "damaged", "header is lost and Codex refuses", "header"),
        (lambda line: b"junk\n" + line, "damaged", "0.147 and later refuse", "delete line 1"),
        (lambda line: line.replace(b'"id"', b'"di"'), "refused", "Codex refuses", "the id"),
    ],
    ids=["bom", "destroyed", "preceded", "no id"],
)
def test_a_spoiled_header(tmp_path, spoil, kind, verdict, cure):
    writer = rollout()
    writer.lines[0] = spoil(writer.lines[0])
    finding = only_finding(writer, tmp_path)
    assert (finding.kind, finding.line) == (kind, 1)
    assert verdict in finding.message and cure in finding.cure


@pytest.mark.parametrize(
    ("release", "mode", "line", "verdict"),
    [
        ("0.136.0", None, NOT_UTF8, "Codex refuses"),
        ("0.177.3", "legacy", NOT_UTF8, "Codex refuses"),
        ("0.177.3", "legacy", b'{"text":"\xc3', "Codex refuses"),
        ("0.154.0", "paginated", NOT_UTF8, "Codex 0.154 refuses"),
        ("0.177.3", "paginated", NOT_UTF8, "so Codex skips it"),
        ("0.154.0", "paginated", b'{"torn', "so Codex skips it"),
        ("0.136.0", None, codecs.BOM_UTF8 + b'{"type":"event_msg"}\n', "so Codex skips it"),
    ],
)
def test_a_later_line_that_codex_cannot_read(tmp_path, release, mode, line, verdict):
    finding = only_finding(rollout(release, mode).raw(line), tmp_path)
    assert (finding.kind, finding.line) == ("damaged", 10) and verdict in finding.message
    assert ("delete line 10" in (finding.cure or "")) == ("refuses" in verdict)


@pytest.mark.parametrize("after", [b"", b"\n{}\n", b'{"type":"later","payload":{}}\n'])
def test_only_the_last_record_of_a_paginated_file_needs_an_ordinal(tmp_path, after):
    writer = rollout(mode="paginated")
    assert audit(writer.raw(after).save(tmp_path)).findings == []
    writer.lines[8] = re.sub(rb',"ordinal":\d+', b"", writer.lines[8])
    finding = only_finding(writer, tmp_path)
    assert (finding.kind, finding.line) == ("refused", 9) and "no ordinal" in finding.message
    assert audit(writer.turn().save(tmp_path)).findings == []


def with_call(call, writer=None):
    return (writer or rollout()).start().context().ask().items(call, r.output("bad")).answer()


@pytest.mark.parametrize(("call", "flaw"), [(CUT_OFF, "cut off"), (WITH_CONTROL, "control char")])
def test_a_call_that_a_provider_may_refuse(tmp_path, call, flaw):
    finding = only_finding(with_call(call), tmp_path)
    assert (finding.kind, finding.line, finding.turns) == ("refused", 14, [2])
    assert flaw in finding.message and "may refuse" in finding.message
    assert call in replay(with_call(call).save(tmp_path)).history


@pytest.mark.parametrize("arguments", ["", "[redacted]", ' {"a": 1e999} ', {"query": "a"}, None])
def test_arguments_that_are_not_cut_off(tmp_path, arguments):
    writer = with_call(r.call("bad") | {"arguments": arguments, "name": "größe.tool"})
    assert audit(writer.save(tmp_path)).findings == []


def test_such_a_call_counts_only_while_a_resume_would_send_it(tmp_path):
    for writer in (with_call(CUT_OFF).rollback(1), with_call(CUT_OFF).compact(r.user("sum"))):
        assert audit(writer.save(tmp_path)).findings == []

    parent = with_call(CUT_OFF, r.Writer("0.154.0", "aaa", history_mode="paginated").turn())
    parent.save(tmp_path, "rollout-aaa.jsonl")
    base = {"thread_id": "aaa", "end_byte_offset": len(parent.data())}
    child = r.Writer("0.154.0", "bbb", history_mode="paginated", history_base=base)
    [finding] = audit(child.save(tmp_path)).findings
    assert finding.line == 1 and "line 12 of a parent rollout" in finding.message


@pytest.mark.parametrize(
    ("items", "kept"),
    [
        ([REASONING, CUT_OFF, r.output("bad")], []),
        ([REASONING, WITH_CONTROL], []),
        (
            [REASONING, CUT_OFF, r.call("ok"), r.output("bad"), r.output("ok")],
            [REASONING, r.call("ok"), r.output("ok")],
        ),
        (
            [CUT_OFF, r.output("bad", "failed"), r.call("bad"), r.output("bad")],
            [r.call("bad"), r.output("bad")],
        ),
    ],
    ids=["answered", "open", "beside a sound one", "id used again"],
)
def test_an_imported_thread_leaves_such_a_call_out(tmp_path, items, kept):
    path = rollout().start().context().ask().items(*items).save(tmp_path)
    assert [item for item in import_rollout(path).session.prompt() if "role" not in item] == kept
