"""What a `State` accepts, what it refuses, and how it is laid out."""

import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import pickle
import re
import uuid
from pathlib import PurePosixPath
from typing import Any

import msgspec
import pydantic
import pytest
from pyrsistent import freeze

from turncontext import InvalidValue, State, TurnContext, load_settings
from turncontext.changes import find_changed_fields
from turncontext.context import render_context


class Size(enum.Enum):
    LARGE = "L"


@dataclasses.dataclass
class Line:
    sku: str
    size: Size


class Flags(msgspec.Struct):
    beta: bool
    unset: Any = msgspec.UNSET


class Account(pydantic.BaseModel):
    token: pydantic.SecretStr
    site: pydantic.HttpUrl
    tags: set[str]
    hidden: str = pydantic.Field("hunter2", exclude=True)


class Shipped(msgspec.Struct, tag=True):
    pass


class Label(pydantic.BaseModel, frozen=True):
    name: str


class Parcel(pydantic.BaseModel):
    labels: set[Label]
    hidden: set[Label] = pydantic.Field({Label(name="hunter2")}, exclude=True)

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.labels)


@pydantic.dataclasses.dataclass(slots=True)
class Login:
    labels: frozenset[Label]
    password: str = pydantic.Field("hunter2", exclude=True)


class Box(pydantic.BaseModel):
    inside: Any = None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (Line("A1", Size.LARGE), {"sku": "A1", "size": "L"}),
        (Flags(True), {"beta": True}),
        (
            Account(token="hunter2", site="https://a.example/", tags={"b", "c", "a"}),
            {"token": "**********", "site": "https://a.example/", "tags": ["a", "b", "c"]},
        ),
        (Box(inside=[Flags(False), Box()]), {"inside": [{"beta": False}, {"inside": None}]}),
        (Shipped(), {"type": "Shipped"}),
        (
            Box(inside=[Parcel(labels={Label(name="b"), Label(name="a")})]),
            {"inside": [{"labels": [{"name": "a"}, {"name": "b"}], "count": 2}]},
        ),
        (Login(frozenset()), {"labels": []}),
        (Login(frozenset({Label(name="a")})), {"labels": [{"name": "a"}]}),
        (pydantic.RootModel[set[Label]]({Label(name="a")}), [{"name": "a"}]),
        (pydantic.RootModel[int](3), 3),
        (pydantic.SecretBytes(b"hunter2"), "**********"),
        (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (freeze({"a": [1]}), {"a": [1]}),
        (datetime.datetime(2026, 1, 31, 9, 30, tzinfo=datetime.UTC), "2026-01-31T09:30:00+00:00"),
        (datetime.date(2026, 1, 31), "2026-01-31"),
        (datetime.timedelta(minutes=90), "1:30:00"),
        (decimal.Decimal("4.50"), "4.50"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (PurePosixPath("/repo"), "/repo"),
        ({10, 9, "a"}, [9, 10, "a"]),
        ((1.5, None, 10**30), [1.5, None, 10**30]),
        ({1: 0, Size.LARGE: 0, None: 0, "": 0}, {"1": 0, "L": 0, "null": 0, "": 0}),
    ],
)
def test_objects_become_plain_data(given, kept):
    state = State({"it": given})
    assert state.value == {"it": kept}
    assert "hunter2" not in state.render() + repr(state)


def test_the_snapshot_is_taken_at_once_and_cannot_be_changed():
    data = {"cart": [{"sku": "A1"}]}
    state = State(data, keys={"cart": "sku"})
    data["cart"][0]["sku"] = "B2"
    assert state.value == {"cart": [{"sku": "A1"}]}
    for change in (state.value.clear, state.value["cart"].pop, state.value["cart"][0].clear):
        with pytest.raises(TypeError, match="immutable"):
            change()
    copy.deepcopy(state.value)["cart"].pop()
    context = TurnContext(extra={"shop": state})
    for twin in (pickle.loads(pickle.dumps(context)), copy.deepcopy(context)):
        assert (twin, hash(twin)) == (context, hash(context))


def holding_itself(container, put):
    put(container, container)
    return container


def nested(levels, width=1):
    value = 1
    for _ in range(levels):
        value = dict.fromkeys("abc"[:width], value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": holding_itself([], list.append)}, "at a[0]: it holds itself"),
        ({"a": holding_itself(Box(), lambda box, it: setattr(box, "inside", it))}, "at a"),
        ({"a.b": [{"c": object()}]}, 'at ["a.b"][0].c: got a object'),
        ({"a": b"bytes"}, "at a: got a bytes"),
        ({"a": iter([1])}, "at a: got a list_iterator"),
        ({"a": {"b": float("nan")}}, "at a.b: got nan"),
        ({"a": {"b": "\ud800"}}, "at a.b: JSON cannot hold it"),
        ({"a": {"\ud800": 1}}, "at a["),
        ({"a": {1: 0, "1": 0}}, "at a.1: two keys"),
        ({"a": {(1, 2): 0}}, "a key in State.value at a"),
        (nested(33), "a.a: it is nested more than 32"),
        ({"a": [[0] * 1000] * 10**4}, "at most 1,000,000 values"),
        ([1], "State.value: got a value of type list; expected a mapping"),
        ({"cart": [{"sku": "A"}, {"sku": "A"}]}, "at cart[1]: an earlier member also has sku 'A'"),
        (
            {"cart": [{"sku": "A"}, {"qty": 1}]},
            "at cart[1]: expected a table whose",
        ),
        ({"cart": [{"sku": None}]}, "at cart[0]"),
        ({"cart": ["A"]}, "at cart[0]"),
        ({"cart": {"A": 1}}, "at cart: got a value of type dict; expected a list"),
    ],
)
def test_a_value_that_cannot_be_stated_is_refused_by_its_path(value, message):
    with pytest.raises(InvalidValue, match=re.escape(message)):
        State(value, keys={"cart": "sku"})


@pytest.mark.parametrize("keys", [["cart"], {"cart": {"lines": "sku"}}, {"cart": "\ud800"}])
def test_bad_keys_are_refused(keys):
    with pytest.raises(InvalidValue, match=r"State\.keys"):
        State({}, keys)


def test_the_limits_are_inclusive_and_a_keyed_list_may_be_absent():
    shared = {"b": 1}
    for value in (nested(32), {"cart": None}, {}, {"x": shared, "y": shared}):
        assert State(value, keys={"cart": "sku"}).value == value


def test_the_layout():
    orders = [
        {"id": 8, "lines": [{"sku": "B", "note": "x" * 100}, {"sku": "A", "note": "a < b &lt;"}]},
        {"id": 7, "lines": []},
    ]
    state = State(
        {"orders": orders, "a b": "</context_section>\n\u2028", "seen": [3, 1]},
        keys={"orders": "id", "orders.lines": "sku"},
        description="The shop.",
    )
    assert state.render().split("\n") == [
        "The shop.",
        'The entries of "orders" are named by their "id".',
        'The entries of "orders.lines" are named by their "sku".',
        "{",
        r' "a b": "\u003c/context_section>\n\u2028",',
        ' "orders": {',
        '  "7": {"lines": {}},',
        '  "8": {',
        '   "lines": {',
        '    "A": {"note": "a < b &lt;"},',
        '    "B": {"note": "' + "x" * 100 + '"}',
        "   }",
        "  }",
        " },",
        ' "seen": [3, 1]',
        "}",
    ]


def test_settings_files_hold_state(tmp_path):
    (tmp_path / "shop.toml").write_text(
        'amend = true\n[extra.shop]\nkeys = {cart = "sku"}\nrole = "user"\n'
        '[extra.shop.value]\nday = 2026-01-31\ncart = [{sku = "A1"}]'
    )
    state = State({"day": "2026-01-31", "cart": [{"sku": "A1"}]}, {"cart": "sku"}, role="user")
    assert load_settings(tmp_path / "shop.toml") == TurnContext(extra={"shop": state}, amend=True)
    with pytest.raises(InvalidValue, match="under `value`"):
        TurnContext.from_dict({"extra": {"shop": {"cart": []}}})
    with pytest.raises(InvalidValue, match="use State"):
        TurnContext(extra={"shop": {"cart": []}})


def test_changed_paths():
    def value(data, **options):
        context = TurnContext(extra={"shop": State(data, {"cart": "sku"}, **options)})
        return render_context(context)["shop"].value

    old = value({"cart": [{"sku": "A", "n": 1}, {"sku": "B"}], "a": {"b": None}, "__x": [1, 2]})
    new = value(
        {"cart": [{"sku": "B"}, {"sku": "A", "n": True}], "a": {}, "a.b": None, "__x": [2, 1]},
        role="developer",
    )
    assert [msgspec.structs.astuple(field) for field in find_changed_fields(old, new)] == [
        ("__x", [1, 2], [2, 1], "changed"),
        ("a.b", None, None, "removed"),
        ('["a.b"]', None, None, "added"),
        ("cart.A.n", 1, True, "changed"),
        ("(role)", "user", "developer", "changed"),
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ["x" * 10**5] * 10**4, "at most 64,000,000 characters"),
        (lambda: {"x" * 70_000_000: 1}, "at most 64,000,000 characters"),
        (lambda: [{"k" * 10**5: 1}] * 10**4, "at most 64,000,000 characters"),
        (lambda: [PurePosixPath("x" * 10**5)] * 10**4, "at most 64,000,000 characters"),
        (lambda: [decimal.Decimal("1" * 10**5)] * 10**4, "at most 64,000,000 characters"),
        (lambda: [10**4000] * 10**5, "at most 64,000,000 characters"),
        (lambda: Box(inside=[[0] * 10**4] * 10**5), "at most 1,000,000 values"),
        (lambda: Box(inside=[PurePosixPath("x" * 10**5)] * 10**5), "64,000,000 characters"),
        (lambda: range(10**30), "at most 1,000,000 values"),
        (lambda: {10**5000: 1}, "JSON cannot hold it"),
        (lambda: {10**5000, 1}, "JSON cannot hold it"),
    ],
)
def test_what_is_far_too_large_is_refused_at_once(make, message):
    with pytest.raises(InvalidValue, match=f"State.value at a.*{message}"):
        State({"a": make()})
