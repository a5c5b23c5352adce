"""`prepare` and `request` on a long history in each format, against `json.dumps` of it."""

import json
import time

from tests.benchmarks.timing import report
from tests.formats import WRITERS
from turncontext import Environment, Permissions, TurnContext

MESSAGES = 10_000
PROSE = "The export drops its last row when the file has no final newline. " * 7
CODE = "for (int i = 0; i < rows.size(); i++) { out << rows[i]; }  // #42\n" * 7


def history(w, dialect):
    """Turns of four messages, one with a tool call. The settings change on every twentieth."""
    messages, turn = [], 0
    while len(messages) < MESSAGES:
        context = TurnContext(permissions=Permissions(), environment=Environment(f"/{turn // 20}"))
        messages.append(w.user(CODE if turn % 4 == 0 else PROSE))
        if turn % 20 == 0:
            messages += dialect.prepare(messages[-1:], context)[1:]
        (call,) = json.loads(json.dumps(w.calls(f"c{turn}")).replace('"f"', f'"{"f" * 400}"'))
        messages += [call, w.result(f"c{turn}", CODE if turn % 2 else PROSE), w.reply(PROSE)]
        turn += 1
    return json.loads(json.dumps([*messages, w.user(PROSE)])), context.replace(permissions=None)


def best_times(*actions):
    """They take turns, so that a busy machine slows all alike."""
    times = [[] for _ in actions]
    for _ in range(15):
        for action, taken in zip(actions, times, strict=True):
            start = time.process_time()
            action()
            taken.append(time.process_time() - start)
    return map(min, times)


def ratio(w, placement):
    dialect = w.kind(placement=placement)
    messages, context = history(w, dialect)
    ours, dumps = best_times(
        lambda: dialect.request(dialect.prepare(messages, context)), lambda: json.dumps(messages)
    )
    return ours / dumps, len(json.dumps(messages)) // len(messages)


def main():
    print(f"prepare and request of {MESSAGES:,} messages, as a multiple of json.dumps")
    for w in WRITERS:
        for placement in ("before", "after", "inline"):
            times, size = ratio(w, placement)
            report(f"  {w.api}, {placement}, {size} bytes each", times, at_most=4)


if __name__ == "__main__":
    main()
