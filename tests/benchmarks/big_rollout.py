"""Writes a large rollout: `python -m tests.benchmarks.big_rollout FILE MEGABYTES [SHAPE]`."""

import base64
import json
import random
import sys

from tests.codex import rollouts as r

LONG_LINE_BYTES = 19_000_000
# The mean bytes of a tool's output, and the user messages that a compaction keeps.
SHAPES = {"usual": (3_000, 60), "short-lines": (200, 60), "snapshots": (3_000, 4_000)}


class _Stream(r.Writer):
    """Writes each line to a file, and keeps none."""

    def __init__(self, file):
        self.file = file
        self.size = 0
        super().__init__("0.154.0")

    def raw(self, line):
        self.size += self.file.write(line)
        return self


def write(path, megabytes, shape="usual"):
    """Turns with tool calls, a compaction about every 40, some rollbacks, and one 19 MB line.

    The long line comes after the last compaction, so a replay of the end has to hold it.
    """
    rng = random.Random(0)
    output_bytes, kept_messages = SHAPES[shape]
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(2_000)]
    prose = "\n".join(" ".join(rng.choices(words, k=10)) for _ in range(20_000))

    def text(mean):
        start = rng.randrange(len(prose) // 2)
        return prose[start : start + 1 + int(rng.expovariate(1 / mean))]

    entries = [
        {"path": {"type": "path", "path": f"/repo/{w}"}, "access": "read"} for w in words[:9]
    ]
    plan = prose[:2_000]
    asked = []
    with open(path, "wb") as file:
        out = _Stream(file)
        out.settings |= {
            "collaboration_mode": r.in_mode("plan", plan),
            "permission_profile": {"type": "managed", "file_system": {"entries": entries}},
        }
        bundle = updates = r.bundle(r.mode(plan))
        while out.size < megabytes * 1_000_000 - LONG_LINE_BYTES:
            asked = [*asked[-kept_messages:], text(300)]
            out.start().items(*updates).context().ask(asked[-1])
            updates = []
            for step in range(rng.randint(1, 6)):
                _tool_step(out, f"call_{out.turns}_{step}", text, output_bytes, rng)
            reply = text(600)
            out.event("agent_message", message=reply).items(r.assistant(reply)).end()
            if rng.random() < 1 / 40:
                out.compact(*map(r.user, asked), r.user(text(3_000)))
                updates = bundle
            elif rng.random() < 1 / 100:
                out.turn().rollback(1)
            elif rng.random() < 1 / 20:
                policy = "on-request" if out.settings["approval_policy"] == "never" else "never"
                out.settings["approval_policy"] = policy
                updates = [r.developer(r.permissions(policy))]
                bundle = [r.developer(r.permissions(policy), r.mode(plan)), bundle[1]]
        picture = base64.b64encode(rng.randbytes(LONG_LINE_BYTES * 3 // 4)).decode()
        part = {"type": "input_image", "image_url": f"data:image/png;base64,{picture}"}
        out.start().items(*updates).context().ask().items(r.call("view"), r.output("view", [part]))
        out.answer().turn()
    return out.turns


def _tool_step(out, call_id, text, output_bytes, rng):
    sealed = base64.b64encode(rng.randbytes(output_bytes // 4)).decode()
    summary = [{"type": "summary_text", "text": text(150)}]
    usage = {name: rng.randrange(100_000) for name in ("input", "cached", "output", "total")}
    out.items({"type": "reasoning", "summary": summary, "encrypted_content": sealed})
    out.items(
        r.call(call_id) | {"arguments": json.dumps({"command": text(150)})},
        r.output(call_id, text(output_bytes)),
    )
    out.event("token_count", info={"total_token_usage": usage, "last_token_usage": usage})


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
