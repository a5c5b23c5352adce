"""Large settings, and long histories under the bare diff."""

import json
from pathlib import Path

from tests.benchmarks.growth.histories import CONTEXTS, responses_history
from tests.benchmarks.growth.rows import lines, row
from tests.items import developer, user
from turncontext import (
    DeveloperInstructions,
    Entry,
    Goal,
    InternalContext,
    Permissions,
    Section,
    Skills,
    State,
    TurnContext,
    TurnContextItem,
    UserInstructions,
    Wording,
    build_initial_context,
    build_settings_update_items,
    diff,
    estimate_tokens,
    fragments,
    is_contextual_user_fragment,
    load_settings,
    parse_turn_item,
    read_project_instructions,
)

ROOMY = TurnContext(max_section_bytes=10**8)


def cart(words):
    return State({"cart": [{"sku": word, "n": 1} for word in words]}, keys={"cart": "sku"})


SHAPES = {
    "prose": lambda words: {"user_instructions": UserInstructions("\n".join(words), "/repo")},
    "skills": lambda words: {"skills": Skills([Entry(word, "A skill.") for word in words])},
    "roots": lambda words: {
        "permissions": Permissions("workspace-write", writable_roots=[f"/{w}" for w in words])
    },
    # Fewer, so that both sizes fit in the render cache. Past it, every section is rendered anew.
    "sections": lambda words: {"extra": {f"s{n}": Section(w) for n, w in enumerate(words[::5])}},
    "State mapping": lambda words: {"extra": {"s": State(dict.fromkeys(words, 1))}},
    "State list": lambda words: {"extra": {"s": State({"words": words})}},
    "State keyed list": lambda words: {"extra": {"s": cart(words)}},
}


def before_and_after(size):
    """Every tenth word differs."""
    old = lines(size, "word").replace(" ", "-").split()
    return old, [f"{word}-new" if n % 10 == 5 else word for n, word in enumerate(old)]


def contexts(size, shape, **options):
    return [ROOMY.replace(**shape(words), **options) for words in before_and_after(size)]


@row(2000, each=SHAPES)
def first_statement(size, shape):
    words, _ = before_and_after(size)
    return lambda: build_initial_context(ROOMY.replace(**shape(words)))


@row(2000, each=SHAPES)
def update(size, shape):
    old, new = contexts(size, shape)
    baseline = TurnContextItem().advance(old)
    return lambda: (build_settings_update_items(baseline, new), baseline.advance(new).cleared())


@row(2000, each={name: SHAPES[name] for name in ("prose", "skills", "roots", "State keyed list")})
def amending_and_reading_back(size, shape):
    old, new = contexts(size, shape, amend=True)
    told = build_initial_context(old)

    def work():
        baseline = TurnContextItem.from_history(told)
        baseline = baseline.observe(build_settings_update_items(baseline, new))
        assert build_settings_update_items(baseline, new) == []

    return work


@row(1000, each=SHAPES)
def diff_of_fields(size, shape):
    old, new = contexts(size, shape)
    baseline = TurnContextItem().advance(old)
    return lambda: diff(baseline, new)


@row(2000, each=SHAPES)
def baseline_to_json_and_back(size, shape):
    baseline = TurnContextItem().advance(contexts(size, shape)[0])
    return lambda: TurnContextItem.from_json(baseline.to_json())


@row(500)
def baseline_from_a_history(size):
    history = responses_history(size)
    return lambda: build_settings_update_items(TurnContextItem.from_history(history), CONTEXTS[0])


@row(500)
def tokens_and_visibility_of_a_history(size):
    history = responses_history(size)
    return lambda: (estimate_tokens(history), [parse_turn_item(item) for item in history])


@row(
    200,
    each={
        "unclosed markers": "<environment_context>",
        "whole blocks": "<environment_context>\n<cwd>/a</cwd>\n</environment_context>\n",
        "spaces": " " * 1000,
    },
)
def recognising_one_long_text(size, piece):
    text = piece * size + lines(1)

    def work():
        for _ in range(5):
            is_contextual_user_fragment(text)
            fragments.is_contextual_developer_fragment(text)
            fragments.HookPrompt.parse(text)
            parse_turn_item(user(text))
            TurnContextItem.from_history([user(text), developer(text)])

    return work


@row(2000)
def events_with_long_text(size):
    text = lines(size, "</goal_context> <permissions instructions> &")

    def work():
        goal = Goal(text)
        events = [
            goal.continuation(),
            goal.budget_limit(),
            goal.objective_updated(),
            goal.completed(),
            goal.cancelled(),
            InternalContext("notes", text),
            fragments.CommandPrefixSaved(text.split()),
            fragments.ExternalContext("key", text),
            fragments.HookContext(text),
            fragments.HookPrompt(text, "run"),
            fragments.InvokedSkill("skill", "/skill", text),
            fragments.RecommendedPlugins([Entry("plugin", text)]),
            fragments.SubagentNotification("agent", text),
            fragments.UserShellCommand("ls", 0, 1, text),
        ]
        fragments.to_items(events)
        for event in [*events, DeveloperInstructions(text).replace(text=f"{text}.")]:
            event.to_item()
            event.matches(event.render())

    return work


@row(2000)
def settings_file(size):
    entries = [{"name": name} for name in before_and_after(size)[0]]
    Path("settings.json").write_text(json.dumps({"skills": {"entries": entries}}))
    return lambda: load_settings("settings.json")


@row(300)
def template_folder(size):
    Path("permissions.j2").write_text(lines(size, "{{ sandbox }}"))
    return lambda: Permissions().render(Wording.from_folder("."))


@row(50_000)
def project_instructions(size):
    Path("AGENTS.md").write_text(lines(size))
    return lambda: read_project_instructions(".", root=".", max_bytes=10**8)
