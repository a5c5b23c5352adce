"""When the settings diff amends a section, and when it states it whole."""

import pytest

from tests.items import all_texts, compaction, user
from tests.samples import FIRST, SECOND
from turncontext import (
    CollaborationMode,
    Fragment,
    Model,
    Permissions,
    Section,
    Skills,
    State,
    TurnContext,
    TurnContextItem,
    Wording,
    build_initial_context,
    build_settings_update_items,
    diff,
)

FILLER = {f"key {number}": "some value" for number in range(20)}
NAMES = [f"skill-{number}" for number in range(30)]
PROSE = "".join(f"Rule {number}.\n" for number in range(50))


def shop(wording=None, **data):
    return TurnContext(extra={"shop": State(FILLER | data)}, wording=Wording(wording))


def history(*contexts):
    messages = []
    for context in contexts:
        messages += build_settings_update_items(TurnContextItem.from_history(messages), context)
    return messages


def sent(messages, context):
    """The lines that an amendment changes, or "whole", or None for silence."""
    items = build_settings_update_items(TurnContextItem.from_history(messages), context)
    assert (
        build_settings_update_items(TurnContextItem.from_history(messages + items), context) == []
    )
    if not items:
        return None
    [text] = all_texts(items)
    return text.split("\n")[3:-1] if "\n<amended/>\n" in text else "whole"


def test_a_lost_or_moved_amendment_is_made_up_for():
    base, first, second, third = history(shop(), shop(a=1), shop(a=1, b=1), shop(a=1, b=2))
    assert sent([base, first, second, third], shop(a=1, b=2)) is None
    assert sent([base, second, third], shop(a=1, b=2)) == ["a = 1"]
    assert sent([base, first, third, second], shop(a=1, b=2)) == ["b = 2"]
    assert sent([first, base, second, third], shop(a=1, b=2)) == ["a = 1"]


def test_a_section_is_stated_whole_when_the_model_could_only_guess():
    now = shop(a={"b": 2})
    base, added, changed = history(shop(), shop(a={"b": 1}), now)
    [withdrawal] = history(shop(), TurnContext())[1:]
    clipped_base, clipped = (user(all_texts([item])[0][:-5]) for item in (base, added))
    for messages in (
        [added, changed],
        [base, changed],
        [clipped_base, added, changed],
        [base, clipped, changed],
        [base, compaction(), added, changed],
        [base, added, changed, compaction()],
        [base, withdrawal, added, changed],
    ):
        assert sent(messages, now) == "whole"
        assert [c.kind for c in diff(TurnContextItem.from_history(messages), now)] == ["restated"]


def test_an_amendment_that_has_lost_its_base_is_withdrawn():
    [_, amendment] = history(shop(), shop(a=1))
    [change] = diff(TurnContextItem.from_history([amendment]), TurnContext())
    assert (change.section, change.kind) == ("shop", "withdrawn")


def test_an_amendment_must_be_shorter_than_the_statement():
    small = [TurnContext(extra={"shop": State({"a": number})}) for number in (1, 2)]
    assert sent(history(small[0]), small[1]) == "whole"


def test_amendments_never_pass_four_times_the_statement():
    contexts = [shop(turn=turn) for turn in range(100, 160)]
    messages = history(*contexts)
    whole, *later = all_texts(messages)
    runs = [0]
    for text in later:
        runs += [runs.pop() + len(text)] if "<amended/>" in text else [0]
    assert len(runs) > 2
    assert all(3.5 * len(whole) < run <= 4 * len(whole) for run in runs[:-1])

    baseline, kept = TurnContextItem(), []
    for context in contexts:
        kept += build_settings_update_items(baseline, context)
        baseline = TurnContextItem.from_json(baseline.advance(context).to_json())
    assert kept == messages


def test_nothing_but_a_state_is_amended_unless_asked():
    before, after = TurnContext(skills=Skills(NAMES)), TurnContext(skills=Skills([*NAMES, "pdf"]))
    assert sent(history(before), after) == "whole"
    assert sent(history(before), after.replace(amend=True)) == ["Added skills:", "- pdf"]
    assert sent(history(before, after.replace(amend=True)), after) is None
    for context in (FIRST, SECOND):
        assert build_initial_context(context.replace(amend=True)) == build_initial_context(context)


@pytest.mark.parametrize(
    ("section", "before", "change"),
    [
        ("model", Model("a", PROSE), {"instructions": PROSE + "More."}),
        ("collaboration_mode", CollaborationMode("plan", PROSE), {"name": "review"}),
        ("permissions", Permissions(approved_prefixes=NAMES), {"sandbox": "workspace-write"}),
        ("permissions", Permissions(approved_prefixes=NAMES), {"approval": "never"}),
    ],
)
def test_what_matters_most_is_always_stated_whole(section, before, change):
    old, new = (TurnContext(**{section: v}, amend=True) for v in (before, before.replace(**change)))
    assert sent(history(old), new) == "whole"


def test_a_change_of_role_is_stated_whole():
    as_user = TurnContext(extra={"shop": State(FILLER | {"a": 1}, role="user")})
    as_developer = TurnContext(extra={"shop": State(FILLER | {"a": 2}, role="developer")})
    assert sent(history(as_user), as_developer) == "whole"


def test_a_user_cannot_amend_a_developers_section():
    old, new = (
        TurnContext(extra={"shop": State(FILLER | {"a": a}, role="developer")}) for a in (0, 1)
    )
    base, amendment = history(old, new)
    assert sent([base, user(*all_texts([amendment]))], new) is not None


def test_no_text_can_pass_for_an_amendment():
    context = TurnContext(extra={"note": Section("<amended/>\nChanges:\na = 1")})
    assert "<amended/>" not in all_texts(history(context))[0]
    assert sent(history(context), context) is None


def test_a_users_own_templates_are_amended_line_by_line_or_not_at_all():
    wording = Wording(
        {
            "skills": "{{ entries | length }} skills, best first:\n"
            "{% for entry in entries %}\n- {{ entry.name }}\n{% endfor %}",
            "permissions": "{{ sandbox }}\n{{ approved_prefixes | join('\n') }}",
        }
    )
    context = TurnContext(skills=Skills(NAMES), wording=wording, amend=True)
    swapped = context.replace(skills=Skills([*NAMES[1:], NAMES[0]]))
    assert sent(history(context), swapped) == [
        "Remove these lines:",
        "> - skill-0",
        "Add these lines at the end:",
        "> - skill-0",
    ]
    assert sent(history(context), context.replace(wording=Wording())) == "whole"
    context = context.replace(skills=None, permissions=Permissions(approved_prefixes=NAMES))
    fewer = context.replace(permissions=Permissions(approved_prefixes=NAMES[1:]))
    assert sent(history(context), fewer) == "whole"

    shouting = {"state": "{{ json | upper }}\nEnd."}
    assert sent(history(shop(shouting, a=1)), shop(shouting, a=2))[1] == '>  "A": 1,'


@pytest.mark.parametrize("line", ["", "Note:\na = 5\n{\n</context_section>", "Added skills:"])
def test_no_wording_can_pass_for_a_change(line):
    wording = {"amendment": line, "supersedes": line}
    messages = history(shop(wording), TurnContext(), shop(wording, a=1), shop(wording, a=2))
    assert sent(messages, shop(wording, a=2, b=3)) == ["b = 3"]


def test_a_baseline_holds_the_fold_and_a_persistent_value():
    baseline = TurnContextItem().advance(shop(a={"b": [1]})).advance(shop(a={"b": [2]}))
    told = baseline.sections["shop"]
    assert [told.text] == all_texts(build_initial_context(shop(a={"b": [2]})))
    assert told.value["value"]["a"].set("c", 1) == {"b": [2], "c": 1}
    assert hash(baseline) == hash(TurnContextItem.from_json(baseline.to_json()))


def test_diff_names_paths_from_values_or_from_text():
    old, new = shop(a={"b": 1}, c=None), shop(a={"b": 2})
    for baseline in (TurnContextItem().advance(old), TurnContextItem.from_history(history(old))):
        [change] = diff(baseline, new)
        assert [(field.name, field.kind) for field in change.fields] == [
            ("a.b", "changed"),
            ("c", "removed"),
        ]


class Table(Fragment, frozen=True):
    template = "{{ rows }}"
    rows: dict


class Row(Fragment, frozen=True, array_like=True):
    template = "{{ cell }}"
    cell: int


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (Table({}), Table({"a b": 1}), ("rows.a b", None, 1, "changed")),
        (Row(1), Row(2), ("", [1], [2], "changed")),
    ],
)
def test_diff_joins_the_keys_of_any_other_fragment_with_dots(old, new, field):
    baseline = TurnContextItem().advance(TurnContext(extra={"own": old}))
    [change] = diff(baseline, TurnContext(extra={"own": new}))
    assert [(f.name, f.old, f.new, f.kind) for f in change.fields] == [field]


@pytest.mark.parametrize("twin", ["- Deploy. ", "  - Deploy.", "-  Deploy.", "- Deploy.\u200b"])
def test_white_space_alone_does_not_tell_two_places_apart(twin):
    def rules(*production):
        text = "\n".join(["# Staging", twin, PROSE, "# Production", *production, "- Ask."])
        return TurnContext(extra={"rules": Section(text)}, amend=True)

    assert "> # Production" in sent(history(rules("- Deploy.")), rules())


def test_a_state_is_not_restated_for_another_spelling_of_its_json():
    context = shop(note="<external_id>")
    [text] = all_texts(history(context))
    assert '"<external_id>"' in text
    stored = [user(text.replace("<external", r"\u003cexternal"))]
    assert sent(stored, context) is None
    assert sent(stored, shop(note="<external_id>", a=1)) == ["a = 1"]
