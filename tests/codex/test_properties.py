"""Seeded random rollouts: whole ones against a plain reference, mangled ones for crashes."""

import contextlib
import io
import json
import random
import re

import pytest

from tests.codex import rollouts as r
from turncontext.cli.main import main
from turncontext.codex import import_rollout, replay
from turncontext.fragments.errors import TurnContextError

ODD_VALUES = [None, True, -1, 2**70, 1.5, "", "\x1b[2J<b>", "\ud800", [], [[]], [1], {}, {"a": []}]
ODD_BYTES = [b"", b"\n", b"\0", b"\xff", b'"', b"{", b"\\", b"\xef\xbb\xbf", b"1e999", b"9" * 5_000]


def random_rollout(rng, release):
    writer = r.Writer(release).turn(*r.bundle(), r.user(r.agents_md("Rule.")))
    for step in range(rng.randint(1, 25)):
        kept = [r.user(f"kept {step}"), r.user(f"summary {step}")]
        match rng.randrange(8):
            case 0:
                writer.compact(*kept)
            case 1:
                writer.start().context().ask().items(r.call(f"c{step}"), r.output(f"c{step}"))
                writer.compacted(*r.bundle(), *kept).world(True, agents_md={"text": "Rule."})
                writer.context().answer()
            case 2 | 3:
                writer.rollback(rng.choice([1, 1, 2, 5]))
            case 4:
                writer.start().context().ask().items(r.assistant("so far")).ask("steer").answer()
            case 5:
                switch = r.developer(r.model_switch(f"Model {step}."), r.mode())
                writer.turn(switch, model=f"m{step}", collaboration_mode=r.in_mode("plan", r.PLAN))
            case _:
                writer.turn()
    return writer


def reference_history(lines, undoes_compaction):
    """The two passes as they are described, over a list held in memory."""
    records = [json.loads(line)["payload"] for line in lines]
    history, start, to_discard, is_user, found = [], 0, 0, False, None
    for index in reversed(range(len(records))):
        record = records[index]
        to_discard += record.get("num_turns", 0)
        is_user |= record.get("type") == "user_message"
        if "replacement_history" in record and found is None:
            found = index
        if record.get("type") == "task_started":
            if found is not None and not to_discard:
                history, start = records[found]["replacement_history"], found + 1
                break
            if found is not None and not undoes_compaction:
                start = found + 1
            to_discard, is_user, found = max(0, to_discard - is_user), False, None
    for record in records[start:]:
        if "replacement_history" in record and not undoes_compaction:
            history = record["replacement_history"]
        elif "role" in record or "call_id" in record:
            history = [*history, record]
        elif "num_turns" in record:
            marked = [text[0] in "<#" for text in r.texts(history)]
            turns = [i for i, x in enumerate(history) if x.get("role") == "user" and not marked[i]]
            if turns:
                cut = turns[max(0, len(turns) - record["num_turns"])]
                while cut > turns[0] and marked[cut - 1]:
                    cut -= 1
                history = history[:cut]
    return history


@pytest.mark.parametrize(("release", "undoes_compaction"), [("0.136.0", False), ("0.154.0", True)])
def test_backwards_and_forwards_agree_with_the_reference(tmp_path, release, undoes_compaction):
    for seed in range(300):
        writer = random_rollout(random.Random(seed), release)
        wanted = reference_history(writer.lines, undoes_compaction)
        assert replay(writer.save(tmp_path)).history == wanted, seed
        # A turn is found by reading forwards from the start.
        request = replay(writer.turn().save(tmp_path), writer.turns).history
        assert request[:-1] == wanted, seed


@pytest.mark.parametrize("seed", range(20))
def test_compactions_without_a_replacement_keep_the_newest_20_000_tokens(tmp_path, seed):
    rng, writer = random.Random(seed), r.Writer("0.98.0").items(*r.bundle())
    messages = []  # each one's name and tokens; a summary has None
    for step in range(60):
        if (choice := rng.random()) < 0.6:
            messages.append((f"{step:04}", rng.choice([10, 1_000, 5_000, 7_001, 25_000])))
            writer.ask(messages[-1][0] * messages[-1][1])
        elif choice < 0.75:
            turns = rng.randint(1, 3)
            writer.rollback(turns)
            del messages[-turns:]
        elif messages:
            writer.add("compacted", {"message": "sum"})
            kept, room = [("sum", None)], 20_000
            for name, tokens in reversed(messages):
                if tokens and room > 0:
                    kept.insert(0, (name, min(tokens, room)))
                    room -= tokens
            messages = kept
    texts = r.texts(replay(writer.save(tmp_path)).history)[2:]
    assert [text[:4] for text in texts] == [name for name, _ in messages]
    sizes = [len(re.sub("…[^…]*…", "", text)) // 4 or None for text in texts]
    assert sizes == [tokens for _, tokens in messages]


def with_odd_value(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    key = (
        "payload" if isinstance(value, dict) and "payload" in value and rng.random() < 0.9 else key
    )
    value[key] = with_odd_value(rng, value[key])
    return value


def mangled(rng, lines):
    for _ in range(rng.randint(0, 20)):
        at = rng.randrange(len(lines))
        lines[at] = json.dumps(with_odd_value(rng, json.loads(lines[at]))).encode() + b"\n"
    for _ in range(rng.randint(0, 6)):
        at, other = rng.randrange(len(lines)), rng.choice(lines)
        cut = rng.randrange(len(lines[at]) + 1)
        spliced = lines[at][:cut] + rng.choice(ODD_BYTES) + lines[at][cut + rng.randrange(3) :]
        legacy = r.encode(r.record("compacted", {"message": "sum"}))
        lines[at] = rng.choice([b"", other, lines[at][:cut], spliced, spliced, legacy])
    return b"".join(lines)


def exercise(folder, seed):
    rng = random.Random(seed)
    writer = random_rollout(rng, rng.choice(["0.98.0", "0.136.0", "0.177.3"]))
    (path := folder / "mangled.jsonl").write_bytes(mangled(rng, writer.lines))
    page = str(folder / "page.html")
    for command in (
        ["replay", rng.choice(["--json", "--visible", "--turn=2", "--turn=1"])],
        ["audit", rng.choice(["--json", "--redact"])],
        ["timeline", *rng.choice([[], ["--json", "--html", page]])],
    ):
        printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
        with contextlib.redirect_stdout(printed):
            assert main([*command, str(path)]) in (0, 1, 2)
        assert b"\x1b" not in printed.buffer.getvalue()
    with contextlib.suppress(TurnContextError):
        import_rollout(path).session.prompt()


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
@pytest.mark.filterwarnings("ignore::turncontext.session.LogDamageWarning")
def test_no_mangled_file_crashes_a_command(tmp_path, first_seed):
    for seed in range(first_seed, first_seed + 100):
        exercise(tmp_path, seed)
