import json
import pickle
from pathlib import Path

import pytest
from pyrsistent import PMap

from tests.samples import FIRST, SECOND
from turncontext import (
    Change,
    FieldChange,
    Fragment,
    InvalidValue,
    Model,
    Permissions,
    TurnContext,
    TurnContextItem,
    UserInstructions,
    build_initial_context,
    build_settings_update_items,
    diff,
)

BASELINE = TurnContextItem().advance(SECOND)


def test_it_is_immutable_all_the_way_down():
    assert isinstance(BASELINE.sections, PMap)
    with pytest.raises(AttributeError):
        BASELINE.sections = {}
    with pytest.raises(AttributeError):
        BASELINE.sections["permissions"].text = ""
    with pytest.raises(TypeError):
        BASELINE.sections["permissions"].value["writable_roots"][0] = "/"
    before = BASELINE.to_json()
    BASELINE.advance(FIRST).cleared()
    assert BASELINE.to_json() == before


@pytest.mark.parametrize(
    "baseline", [BASELINE, BASELINE.cleared(), BASELINE.advance(TurnContext())]
)
def test_it_survives_json_and_pickle(baseline):
    assert TurnContextItem.from_json(baseline.to_json()) == baseline
    assert pickle.loads(pickle.dumps(baseline)) == baseline
    assert hash(TurnContextItem.from_json(baseline.to_json())) == hash(baseline)


def test_a_baseline_saved_as_version_1_opens_whole():
    """Every later release must pass this with the same file."""
    saved = Path(__file__).with_name("baseline_version_1.json").read_text()
    baseline = TurnContextItem.from_json(saved)
    assert json.loads(baseline.to_json()) == json.loads(saved)
    assert baseline.sections["permissions"].value["sandbox"] == "read-only"
    assert baseline.sections["collaboration_mode"].status == "withdrawn"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "sections": 7}', "got 2; expected 1"),
        ('{"version": 1, "sections": {"a": {"status": "x", "role": "user"}}}', "status"),
        ('{"version": 1, "sections": {"a\\">": {"status": "unknown", "role": "user"}}}', "id"),
        ('{"version": 1', "not a baseline"),
        ("[]", "not a baseline"),
        (None, "not a baseline"),
    ],
)
def test_bad_json_is_refused(text, message):
    with pytest.raises(InvalidValue, match=message):
        TurnContextItem.from_json(text)


def test_swapped_or_wrong_arguments_are_named():
    with pytest.raises(InvalidValue, match="from_history"):
        build_settings_update_items([], FIRST)
    with pytest.raises(InvalidValue, match="a TurnContext"):
        build_settings_update_items(None, None)


class TestDiff:
    def test_it_names_the_fields_that_differ(self):
        permissions = Permissions("workspace-write", "never", True, ["/repo", "/b"], ["git status"])
        assert diff(BASELINE, SECOND.replace(permissions=permissions, apps=None)) == [
            Change(
                "permissions",
                "changed",
                (
                    FieldChange("approval", "on-request", "never"),
                    FieldChange("writable_roots", ["/repo"], ["/repo", "/b"]),
                ),
            ),
            Change("apps", "withdrawn"),
        ]

    def test_it_knows_the_value_that_went_without_saying(self):
        baseline = TurnContextItem().advance(TurnContext(model=Model("a", in_system_prompt=True)))
        [change] = diff(baseline, TurnContext(model=Model("b")))
        assert FieldChange("name", "a", "b") in change.fields

    def test_it_has_no_fields_against_a_history(self):
        changes = diff(TurnContextItem.from_history(build_initial_context(FIRST)), SECOND)
        assert {(change.kind, change.fields) for change in changes} == {("changed", ())}

    def test_a_cleared_section_is_restated(self):
        assert {change.kind for change in diff(BASELINE.cleared(), SECOND)} == {"restated"}

    def test_tables_in_your_own_fragment_give_dotted_names(self):
        class Limits(Fragment):
            template = "{{ limits }}"
            limits: dict

        old, new = (TurnContext(extra={"x": Limits(v)}) for v in ({"cpu": 1, "a": 0}, {"cpu": 2}))
        [change] = diff(TurnContextItem().advance(old), new)
        assert change.fields == (FieldChange("limits.a", 0, None), FieldChange("limits.cpu", 1, 2))

    def test_long_prose_is_compared_whole(self):
        old, new = (
            TurnContext(user_instructions=UserInstructions(t * 99_000))
            for t in ("a\nb\n", "b\nb\na\n")
        )
        [change] = diff(TurnContextItem().advance(old), new)
        assert [field.name for field in change.fields] == ["text"]
