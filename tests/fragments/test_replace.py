import pytest

from tests.samples import PAIRS
from turncontext import Entry, Fragment, Goal, InvalidValue, Permissions, State
from turncontext.fragments import list_fragments


def test_every_fragment_can_be_copied_with_changes():
    assert all(callable(entry.fragment.replace) for entry in list_fragments())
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

    class Mixin:
        def replace(self):
            return "mixed in"

    class Mixed(Fragment, Mixin, frozen=True):
        pass

    assert (Edit("a").replace, Edit("a").render()) == ("a", "a")
    assert (Own().replace(), Mixed().replace()) == ("own", "mixed in")
