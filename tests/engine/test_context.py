import copy
import datetime
import enum
import operator
import pickle
import tracemalloc
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

import pytest

from tests.items import all_texts
from tests.samples import FIRST
from turncontext import (
    CollaborationMode,
    DeveloperInstructions,
    Environment,
    InvalidValue,
    Model,
    Permissions,
    Realtime,
    Section,
    SectionTooLarge,
    Skills,
    TurnContext,
    build_initial_context,
)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Permissions("readonly"), ["Permissions.sandbox", "'readonly'", "read-only"]),
        (lambda: Permissions(approval="ask"), ["approval", "'ask'", "on-request"]),
        (lambda: Permissions(writable_roots="/repo"), ["writable_roots", "'/repo'", "a list"]),
        (lambda: Permissions(writable_roots=[1]), ["writable_roots", "[1]", "Path"]),
        (lambda: Permissions(network_access="no"), ["network_access", "'no'", "true or false"]),
        (lambda: Realtime(1), ["Realtime.active", "1", "true or false"]),
        (lambda: Model(""), ["Model.name", "non-empty"]),
        (lambda: Skills("pdf"), ["Skills.entries", "a list"]),
        (lambda: Skills([{"nmae": "pdf"}]), ["'nmae'", "description"]),
        (lambda: Environment(current_date=20260131), ["current_date", "a date"]),
        (lambda: Section("x", role="system"), ["Section.role", "'system'", "developer"]),
        (lambda: TurnContext(model="a"), ["TurnContext.model", "'a'", "Model("]),
        (lambda: TurnContext(extra={"a b": Section("x")}), ["extra", "'a b'", "letters"]),
        (lambda: TurnContext(extra={"model": Section("x")}), ["extra", "'model'", "built-in"]),
        (lambda: TurnContext(extra={"a": "x"}), ["extra['a']", "Section"]),
        (lambda: TurnContext(wording="folder"), ["wording", "from_folder"]),
        (lambda: FIRST.replace(mode=None), ["'mode'", "collaboration_mode"]),
        (lambda: TurnContext.from_dict({"permission": {}}), ["'permission'", "permissions"]),
        (lambda: TurnContext.from_dict({"model": {"slug": "a"}}), ["model", "'slug'", "name"]),
        (lambda: TurnContext.from_dict({"model": {}}), ["model", "'name'"]),
        (lambda: TurnContext.from_dict([]), ["settings", "a table"]),
    ],
)
def test_bad_input_names_the_field_the_value_and_what_is_allowed(build, words):
    with pytest.raises(InvalidValue) as caught:
        build()
    assert [word for word in words if word not in str(caught.value)] == []


def test_paths_dates_zones_sets_and_enums_equal_their_plain_forms():
    noon = datetime.datetime(2026, 1, 31, 12)
    assert Environment(PurePosixPath("/r"), current_date=noon, timezone=ZoneInfo("UTC")) == (
        Environment("/r", current_date="2026-01-31", timezone="UTC")
    )
    assert Permissions(writable_roots={"/b", PurePosixPath("/a")}).writable_roots == ("/a", "/b")
    assert Permissions(approved_prefixes=[["git", "a b"]]).approved_prefixes == ("git 'a b'",)
    mode = enum.Enum("Mode", {"PLAN": "plan"}, type=str)
    assert CollaborationMode(mode.PLAN).render() == CollaborationMode("plan").render()


def test_a_context_shares_nothing_with_its_caller():
    roots, extra = ["/a"], {"todo": Section("x")}
    context = TurnContext(permissions=Permissions(writable_roots=roots), extra=extra)
    roots.clear()
    extra.clear()
    assert (context.permissions.writable_roots, list(context.extra)) == (("/a",), ["todo"])
    with pytest.raises(AttributeError):
        context.model = None


def test_a_section_past_the_limit_is_refused_and_the_limit_can_be_raised():
    long = DeveloperInstructions("x" * 1_000_001)
    with pytest.raises(SectionTooLarge, match=r"developer_instructions.*1,000,000"):
        TurnContext(developer_instructions=long)
    context = TurnContext(developer_instructions=long, max_section_bytes=2_000_000)
    assert long.text in all_texts(build_initial_context(context))[0]


def test_a_list_stands_for_a_sections_entries():
    assert TurnContext.from_dict({"skills": ["pdf"]}) == TurnContext(skills=Skills(["pdf"]))


def test_the_limit_counts_the_bytes_of_the_rendered_text():
    with pytest.raises(SectionTooLarge, match="120 bytes"):
        TurnContext(extra={"a": Section("é" * 60)}, max_section_bytes=100)
    context = TurnContext(extra={"a": Section("é" * 40)}, max_section_bytes=100)
    with pytest.raises(SectionTooLarge):
        build_initial_context(context)


def test_text_that_cannot_be_sent_is_refused():
    with pytest.raises(InvalidValue, match=r"environment.*surrogate"):
        build_initial_context(TurnContext(environment=Environment("/caf\udce9")))


def test_extras_cannot_be_changed_in_place():
    context = TurnContext(extra={"todo": Section("Ship.")})
    for change in (
        lambda extra: extra.update(other=Section("x")),
        lambda extra: extra.pop("todo"),
        lambda extra: operator.setitem(extra, "todo", Section("x")),
        lambda extra: operator.ior(extra, {}),
    ):
        with pytest.raises(TypeError, match=r"context\.replace"):
            change(context.extra)
    assert context.extra == {"todo": Section("Ship.")}


def test_a_context_can_be_copied_pickled_and_hashed():
    context = TurnContext(permissions=Permissions(), extra={"todo": Section("Ship.")})
    assert len({context, copy.deepcopy(context), pickle.loads(pickle.dumps(context))}) == 1


@pytest.mark.parametrize(("size", "count"), [(60_000, 150), (900_000, 10), (2_000_000, 5)])
def test_large_sections_are_not_kept_once_their_contexts_are_gone(size, count):
    build_initial_context(TurnContext(extra={"notes": Section("Load the templates.")}))
    tracemalloc.start()
    try:
        for number in range(count):
            notes = Section(str(number).ljust(size, "x"))
            build_initial_context(TurnContext(extra={"notes": notes}, max_section_bytes=2 * size))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 20_000_000
