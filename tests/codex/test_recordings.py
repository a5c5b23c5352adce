"""Against recordings of real Codex. They are skipped unless TURNCONTEXT_CODEX_KIT is set."""

import itertools
import json
import tarfile

import pytest

from turncontext.codex import audit, import_rollout, replay, timeline
from turncontext.testing import assert_current

COMPARED = ("type", "role", "call_id", "name", "arguments", "output")
SCORED = ("model", "permissions", "collaboration_mode", "personality", "environment")


def cases(corpus):
    for expected in sorted(corpus.glob("*/*/expected.json")):
        case = json.loads(expected.read_bytes())
        yield expected.parent / case["file"], case


def essence(items):
    return [
        (
            *(item.get(key) or None for key in COMPARED),
            [p.get("text") for p in parts if "text" in p],
        )
        for item in items
        for parts in [item.get("content") or []]
    ]


def test_every_request_is_what_codex_sent(corpus):
    for path, case in cases(corpus):
        for turn, wanted in [(None, case["history"]), *case["turns"].items()]:
            if wanted is not None:
                assert essence(replay(path, turn).history) == essence(wanted), (path, turn)


def test_the_audit_finds_what_was_stale_and_nothing_else(corpus):
    for path, case in cases(corpus):
        wanted, unscored = (
            {(one["turn_id"], one["section"]) for one in case[key]}
            for key in ("findings", "unscored")
        )
        found = {
            (turn, finding.section)
            for finding in audit(path).findings
            for turn in finding.turn_ids
            if finding.kind in ("stale", "missing")
        }
        assert found & set(itertools.product(case["turns"], SCORED)) - unscored == wanted, path


def recorded_settings(folder):
    """Each turn's last `turn_context`, read without the library."""
    by_turn = {}
    for file in folder.rglob("*.jsonl"):
        for record in map(json.loads, file.read_bytes().splitlines()):
            if record["type"] == "turn_context" and (turn := record["payload"].get("turn_id")):
                by_turn[turn] = record["payload"]
    return by_turn


def test_every_lane_equals_the_recorded_settings(corpus):
    compared = 0
    for path, _ in cases(corpus):
        result = timeline(path)
        recorded = recorded_settings(corpus.joinpath(*path.relative_to(corpus).parts[:2]))
        for turn in result.turns:
            if (true := recorded.get(turn.turn_id)) is None:
                continue
            lanes = {v.section: v.fields for v in result.settings if v.turn <= turn.number}
            assert (
                lanes["model"]["name"],
                lanes["permissions"]["sandbox"],
                lanes["permissions"]["approval"],
                lanes["collaboration_mode"]["name"],
                lanes["environment"]["cwd"],
            ) == (
                true["model"],
                true["sandbox_policy"]["type"],
                true["approval_policy"],
                true.get("collaboration_mode", {"mode": "default"})["mode"],
                true["cwd"],
            ), (path, turn.number)
            compared += 1
    assert compared > 500


def test_every_recording_can_be_continued(corpus):
    for path, _ in cases(corpus):
        session, context, _ = import_rollout(path)
        assert_current(session.prompt(), context)


@pytest.mark.filterwarnings("ignore::turncontext.session.LogDamageWarning")
def test_the_only_fault_in_public_sessions_is_a_torn_line(codex_kit, tmp_path):
    with tarfile.open(codex_kit / "public.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    faults = []
    for path in tmp_path.glob("*.jsonl"):
        session, context, _ = import_rollout(path)
        assert_current(session.prompt(), context)
        kinds = (finding.kind for finding in timeline(path).findings)
        faults += [kind for kind in kinds if kind in ("stale", "missing", "damaged", "refused")]
    assert faults == ["damaged"]
