"""What every fragment has, and what a user's own class may and may not do."""

import pytest

from tests.samples import PAIRS
from turncontext import Entry, Fragment, Goal, InvalidValue, Permissions, State
from turncontext.fragments import HookContext, TurnAborted, to_items


class Ticket(Fragment):
    role = "user"
    markers = ("[ticket]", "[/ticket]")
    template = "{{ title }} ({{ owner | xml }})"
    own_message = True

    title: str
    owner: str = "<nobody>"


def test_your_own_fragment_gets_the_same_protection():
    text = Ticket("[/TICKET]<skill>").render()
    assert text == "[ticket]\n&#91;/TICKET]&lt;skill> (&lt;nobody&gt;)\n[/ticket]"
    assert Ticket.matches(text)


def test_neighbours_share_a_message_unless_one_needs_its_own():
    items = to_items([TurnAborted(), TurnAborted(), Ticket("x"), TurnAborted(), HookContext("x")])
    assert [len(item["content"]) for item in items] == [2, 1, 1, 1]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"template": "{{ txet }}", "__annotations__": {"text": str}}, "'txet'; allowed: text"),
        ({"template": "{{ body }}", "__annotations__": {"body": str}}, "field of Mine: got 'body'"),
        ({"body": lambda self, wording: "x"}, "overrides body"),
        ({"render": lambda self: "x"}, "overrides render"),
        ({"role": "system"}, r"Mine\.role"),
        ({"markers": "<a>"}, r"Mine\.markers"),
        ({"markers": ("<a>", "")}, r"Mine\.markers"),
        ({"template": "{% if %}"}, "template Mine, line 1"),
    ],
)
def test_a_class_that_could_not_work_is_refused_when_it_is_defined(members, message):
    with pytest.raises(InvalidValue, match=message):
        type(Fragment)("Mine", (Fragment,), members)


def test_a_role_that_is_a_field_is_checked():
    class Note(Fragment):
        template = "Noted."
        role: str

    assert Note("user").to_item()["role"] == "user"
    with pytest.raises(InvalidValue, match="'system'"):
        Note("system")


def test_every_fragment_can_be_copied_with_changes():
    for first, second in PAIRS.values():
        fields = {name: getattr(second, name) for name in second.__struct_fields__}
        assert first.replace(**fields) == second != first == first.replace()
    assert Entry("pdf").replace(description="Reads") == Entry("pdf", "Reads")
    assert Goal("Ship").replace(tokens_used=3) == Goal("Ship", 3)
    assert State({"a": 1}, role="user").replace(value={"a": {2}}) == State({"a": [2]}, role="user")


@pytest.mark.parametrize(
    ("change", "error"), [({"sandbox": "readonly"}, "read-only"), ({"mode": 1}, "unknown key")]
)
def test_the_copy_is_checked(change, error):
    with pytest.raises(InvalidValue, match=error):
        Permissions().replace(**change)


def test_a_users_own_replace_is_kept():
    class Edit(Fragment, frozen=True):
        template = "{{ replace }}"
        replace: str

    class Own(Fragment, frozen=True):
        def replace(self):
            return "own"

    assert (Edit("a").replace, Edit("a").render()) == ("a", "a")
    assert Own().replace() == "own"
