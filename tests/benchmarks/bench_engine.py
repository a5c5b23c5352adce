"""The cost of a turn, and the tokens and prefix reuse of a 200-turn conversation."""

import bisect
import datetime
import itertools
import json

import msgspec
from deepdiff import DeepDiff

from tests.benchmarks.timing import report, seconds_per_call
from tests.items import all_texts, assistant, call, output, user
from turncontext import (
    CollaborationMode,
    DeveloperInstructions,
    Environment,
    Model,
    Permissions,
    Personality,
    Realtime,
    Section,
    TurnContext,
    TurnContextItem,
    UserInstructions,
    build_initial_context,
    build_settings_update_items,
    estimate_tokens,
)


def prose(lines):
    return "".join(f"Rule {n:04}: keep each change small, tested and tidy.\n" for n in range(lines))


def context(cwd="/repo", day=0, plan=True):
    """About 20 kB. Each call builds new strings, so equality cannot rest on identity."""
    return TurnContext(
        model=Model("model-a", prose(160)),
        permissions=Permissions(
            "read-only" if plan else "workspace-write", writable_roots=["/repo"]
        ),
        collaboration_mode=CollaborationMode("plan" if plan else "default"),
        realtime=Realtime(False),
        personality=Personality("friendly", prose(10)),
        developer_instructions=DeveloperInstructions(prose(50)),
        user_instructions=UserInstructions(prose(160), "/repo"),
        environment=Environment(cwd, "bash", datetime.date(2026, 1, 1 + day), "UTC"),
        extra={"todo": Section(prose(4))},
    )


def as_data(settings):
    return msgspec.to_builtins(dict(settings.sections()))


def turn_costs():
    baseline = TurnContextItem().advance(context())
    old, new = as_data(context()), as_data(context("/other"))
    whole = seconds_per_call(lambda: DeepDiff(old, new), 50)
    print(f"DeepDiff of a whole {len(json.dumps(old)):,}-byte context: {whole * 1e6:.0f} µs")

    def per_turn(contexts):
        contexts = iter(contexts)

        def turn():
            settings = next(contexts)
            build_settings_update_items(baseline, settings)
            baseline.advance(settings)

        def items_only():
            build_settings_update_items(baseline, next(contexts))

        return [seconds_per_call(function, 200) for function in (items_only, turn)]

    for name, target, contexts in [
        # Few enough to be in the processor's cache, as a context that was just built is.
        ("unchanged turn", 10, itertools.cycle([context() for _ in range(10)])),
        ("one never-seen change", 3, [context(f"/new/{n}") for n in range(2000)]),
    ]:
        items_only, with_advance = per_turn(contexts)
        report(f"{name}, times faster", whole / items_only, at_least=target)
        print(f"  with advance as well: {whole / with_advance:.3g}")


def history_costs():
    def history(length):
        messages = build_initial_context(context())
        for n in range(length // 4):
            messages += [user(f"Question {n}?"), call(str(n)), output(str(n)), assistant()]
            if n % 25 == 0:
                messages += build_initial_context(TurnContext(environment=Environment(f"/{n}")))
        return messages

    short, long = history(10_000), history(100_000)
    read = seconds_per_call(lambda: TurnContextItem.from_history(short), 10)
    report(
        "from_history / json.dumps",
        read / seconds_per_call(lambda: json.dumps(short), 10),
        at_most=1,
    )
    longer = seconds_per_call(lambda: TurnContextItem.from_history(long))
    print(f"from_history of ten times the messages: {longer / read:.3g} times as long")


def append_changes(messages, settings):
    messages += build_settings_update_items(TurnContextItem.from_history(messages), settings)
    return messages


def repeat_the_bundle(messages, settings):
    messages += build_initial_context(settings)
    return messages


def rewrite_the_system_prompt(messages, settings):
    system = "\n".join(all_texts(build_initial_context(settings)))
    return [{"role": "system", "content": system}, *messages]


def shared_prefix(old, new):
    return bisect.bisect(range(1, len(old) + 1), False, key=lambda n: not new.startswith(old[:n]))


def conversations():
    """Mode and permissions change every 20 turns, the cwd every 30 and the date every 50."""
    print(
        f"{'':26} {'tokens sent':>12} {'not repeated':>13} {'mean prefix share':>18} {'worst':>6}"
    )
    for strategy in (append_changes, repeat_the_bundle, rewrite_the_system_prompt):
        messages, requests, tokens = [], [], []
        for turn in range(200):
            messages.append(user(f"Question {turn}. " + prose(4)))
            request = strategy(messages, context(f"/{turn // 30}", turn // 50, turn // 20 % 2 == 0))
            requests.append(json.dumps(request))
            tokens.append(estimate_tokens(request))
            messages.append(assistant(prose(24)))
        shares = [shared_prefix(old, new) / len(new) for old, new in itertools.pairwise(requests)]
        fresh = tokens[0] + sum(
            n * (1 - share) for n, share in zip(tokens[1:], shares, strict=True)
        )
        mean = sum(shares) / len(shares)
        counts = f"{sum(tokens):12,} {fresh:13,.0f}"
        print(f"{strategy.__name__:26} {counts} {mean:18.1%} {min(shares):6.1%}")


if __name__ == "__main__":
    turn_costs()
    history_costs()
    conversations()
