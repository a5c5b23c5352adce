"""The tokens that amendments save, beside pydantic-ai's appended instructions, and their cost."""

import itertools
import json
import os

from deepdiff import DeepDiff

from tests.benchmarks.timing import report, seconds_per_call
from tests.integrations.loopback import Provider
from tests.integrations.offline import NO_TELEMETRY
from turncontext import (
    Entry,
    Permissions,
    Section,
    Session,
    Skills,
    State,
    TurnContext,
    TurnContextItem,
    UserInstructions,
    build_settings_update_items,
    estimate_tokens,
)
from turncontext.session import MemoryStore


def shop_data(lines):
    return {
        "profile": {"name": "Ada Example", "city": "Lisbon", "tier": "gold", "language": "en"},
        "cart": [
            {"sku": f"SKU-{n:04}", "name": f"Green tea no. {n}", "qty": 1, "price": "4.50"}
            for n in range(lines)
        ],
        "flags": {f"feature_{n:02}": n % 2 == 0 for n in range(15)},
        "clock": "2026-01-31T09:00:00",
    }


def shop_context(data):
    return TurnContext(extra={"shop": State(data, keys={"cart": "sku"})})


def shop():
    """Each workload gives, for each turn, a context that amends and one that restates."""
    data = shop_data(30)
    for turn in range(61):
        data["clock"] = f"2026-01-31T{9 + turn // 60:02}:{turn % 60:02}:00"
        data["cart"][turn % 30]["qty"] += 1
        yield shop_context(data), TurnContext(extra={"shop": Section(json.dumps(data))})


def both_ways(**sections):
    return TurnContext(**sections, amend=True), TurnContext(**sections)


def skills():
    entries = [
        Entry(f"skill-{n}", f"Prepares report {n} from the team's data", f"/skills/{n}/SKILL.md")
        for n in range(190)
    ]
    for count in range(150, 191):
        yield both_ways(skills=Skills(sorted(entries[:count], key=lambda entry: entry.name)))


def prefixes():
    for turn in range(41):
        approved = [f"npm run task-{n}" for n in range(turn)]
        yield both_ways(permissions=Permissions("workspace-write", approved_prefixes=approved))


def instructions():
    lines = [
        f"- Rule {n}: keep each change small, tested and tidy, and say why." for n in range(310)
    ]
    for turn in range(41):
        lines[turn * 7] = f"- Rule {turn * 7}: ask before you change the public interface."
        yield both_ways(user_instructions=UserInstructions("\n".join(lines), "/repo"))


def appended_tokens(contexts):
    messages, sizes = [], []
    for context in contexts:
        updates = build_settings_update_items(TurnContextItem.from_history(messages), context)
        messages += updates
        sizes.append(estimate_tokens(updates))
    return sum(sizes[1:])


def appended_by_pydantic_ai(provider, contexts):
    """It gets the same lines as we state, so that its own diffs can work."""
    from pydantic_ai import Agent

    from tests.integrations.pydantic_ai_harness import model_for

    agent, history = Agent(model_for("responses", provider.url)), []
    agent.instructions(name="it", on_change="append")(lambda: body)
    for context in contexts:
        [(_, fragment)] = context.sections()
        body = fragment.body()
        history = agent.run_sync("Go on.", message_history=history).all_messages()
    items = provider.requests[-1].items
    return estimate_tokens(item for item in items if "<pyai:context" in json.dumps(item))


def tokens(provider):
    for work, target in ((shop, 10), (skills, 50), (prefixes, 2), (instructions, 20)):
        amending, restating = zip(*work(), strict=True)
        ours, whole = appended_tokens(amending), appended_tokens(restating)
        report(f"{work.__name__}, times fewer tokens", whole / ours, at_least=target)
        theirs = appended_by_pydantic_ai(provider, amending)
        print(f"  restated {whole:,}, amended {ours:,}, pydantic-ai {theirs:,}")


def turns_of(lines):
    """One turn in each way in. It changes a line, and takes the snapshot."""
    data, numbers = shop_data(lines), itertools.count(2)
    session, messages, baseline = Session(), [], TurnContextItem()

    def changed():
        data["cart"][lines // 2]["qty"] = next(numbers)
        return shop_context(data)

    def kept_baseline():
        nonlocal baseline
        context = changed()
        build_settings_update_items(baseline, context)
        baseline = baseline.advance(context)

    def messages_alone():
        told = TurnContextItem.from_history(messages)
        messages.extend(build_settings_update_items(told, changed()))

    def in_a_session():
        session.start_turn(changed(), "Go on.")
        session.prompt()

    return kept_baseline, messages_alone, in_a_session


def side_by_side(functions):
    """They are timed by turns, so that other load on the machine falls on each alike."""
    rounds = [[seconds_per_call(function, rounds=3) for function in functions] for _ in range(8)]
    return map(min, zip(*rounds, strict=True))


def turn_costs():
    old, new = shop_data(1000), shop_data(1000)
    new["cart"][500]["qty"] = 2
    whole = seconds_per_call(lambda: DeepDiff(old, new))
    print(f"DeepDiff of two values with 1,000 entries: {whole * 1e3:.0f} ms")
    for turns in zip(turns_of(1000), turns_of(10_000), strict=True):
        small, large = side_by_side(turns)
        report(f"a turn / DeepDiff, {turns[0].__name__}", small / whole, at_most=0.2)
        report("  at 10,000 entries, times as long", large / small, at_most=12)


def readings_of(turns):
    data, store = shop_data(30), MemoryStore()
    with Session.open("shop", store=store) as session:
        for turn in range(turns):
            data["cart"][turn % 30]["qty"] += 1
            session.start_turn(shop_context(data), "Go on.")
        history = session.history()

    def from_history():
        TurnContextItem.from_history(history)

    def open_the_log():
        Session.open("shop", store=store).close()

    return from_history, open_the_log


def long_conversations():
    for readings in zip(readings_of(300), readings_of(3000), strict=True):
        short, long = side_by_side(readings)
        report(f"{readings[0].__name__}, ten times the turns", long / short, at_most=12)


if __name__ == "__main__":
    turn_costs()
    long_conversations()
    os.environ.update(NO_TELEMETRY)
    with Provider() as running:
        tokens(running)
