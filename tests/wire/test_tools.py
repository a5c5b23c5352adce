"""`Tools`: its definitions, its words, and the cases that the property test does not reach."""

import asyncio
import copy
import json
import re

import pytest

from tests.formats import WRITERS
from tests.offers import APIS, define, find_offer, list_thinking, pass_fixed, sign
from turncontext import (
    AsyncSession,
    InvalidValue,
    Section,
    SectionTooLarge,
    Session,
    Tools,
    TurnContext,
    TurnContextItem,
    build_settings_update_items,
    diff,
)
from turncontext.cli.main import main
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)

KINDS = dict(
    zip(APIS, (Responses, ChatCompletions, AnthropicMessages, Gemini, BedrockConverse), strict=True)
)
APPENDING = AnthropicMessages(tools="append")
HELLO = {"role": "user", "content": "Hello."}
DONE = {"role": "assistant", "content": "Done."}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]}
CALL = {"type": "tool_use", "id": "c", "name": "a", "input": {}}


def having(names, api="anthropic"):
    return TurnContext(extra={"git": Tools([define(api, name) for name in names])})


def think(body, *blocks):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": sign(body)}
    return {"role": "assistant", "content": [thinking, *blocks]}


@pytest.mark.parametrize(
    ("definitions", "complaint"),
    [
        (define("chat", "a"), "type dict; expected a list"),
        (["search"], r"definitions\[0\]: .* type str"),
        ([define("chat", "a"), {"type": "function", "function": {}}], r"definitions\[1\]"),
        ([{"toolSpec": None}], r"definitions\[0\]"),
        ([{}], r"definitions\[0\]"),
        ([define("anthropic", "a, b")], "'a, b'"),
        ([define("gemini", "a"), define("gemini", "a", "Other.")], "the name 'a'"),
        ([{"name": "a", "input_schema": {"default": float("nan")}}], "'a' is not JSON"),
        ([{"name": "a", "input_schema": {"enum": {1}}}], "'a' is not JSON"),
        ([define("anthropic", "a", "\ud800")], "'a' is not JSON"),
    ],
)
def test_a_bad_definition_is_named(definitions, complaint):
    with pytest.raises(InvalidValue, match=complaint):
        Tools(definitions)


@pytest.mark.parametrize("api", APIS)
def test_another_formats_definition_and_a_repeated_name_are_refused_before_any_write(api):
    session = Session(dialect=KINDS[api]())
    for other in set(APIS) - {api}:
        with pytest.raises(InvalidValue, match="the definition of 'a'"):
            session.start_turn(having("a", other), "Hello.")
        with pytest.raises(InvalidValue, match="the definition of 'a'"):
            session.dialect.prepare([], having("a", other))
    for fixed in ("a", "bb"):
        with pytest.raises(InvalidValue, match=f"'{fixed[0]}' is used twice"):
            session.body(having("a", api), **pass_fixed(api, [define(api, one) for one in fixed]))
    assert session.history() == []


def test_two_sections_cannot_share_a_name():
    with pytest.raises(InvalidValue, match=r"'git' and 'web' .* 'a'"):
        TurnContext(extra=dict.fromkeys(["git", "web"], having("a").extra["git"]))


def test_definitions_count_towards_a_sections_size():
    tools = Tools([define("responses", "a", "x" * 2000)])
    with pytest.raises(SectionTooLarge):
        Session().update(TurnContext(extra={"git": tools}, max_section_bytes=1000))


@pytest.mark.parametrize("kind", [ChatCompletions, Gemini, BedrockConverse])
def test_only_two_dialects_append(kind):
    with pytest.raises(InvalidValue, match="cannot append tools"):
        kind(tools="append")


def test_a_definition_is_copied_without_its_mark_and_keeps_its_properties_order():
    given = define("anthropic", "a") | {"cache_control": {"type": "ephemeral"}}
    session = Session(dialect=AnthropicMessages(cache=None))
    session.start_turn(TurnContext(extra={"git": Tools([given])}), "Hello.")
    given["input_schema"].clear()
    session.body()["tools"][0]["input_schema"].clear()
    [sent] = session.body(session.context)["tools"]
    assert sent == define("anthropic", "a")
    assert list(sent["input_schema"]["properties"]) == ["why", "how"]
    assert session.context.extra == having("a").extra


def test_diff_names_the_tools():
    new = TurnContext(extra={"git": Tools([define("chat", "b", "New."), define("chat", "c")])})
    baseline = TurnContextItem.from_json(TurnContextItem().advance(having("ab", "chat")).to_json())
    assert diff(baseline, having("ba", "chat")) == []
    [change] = diff(baseline, new)
    kinds = {field.name: field.kind for field in change.fields}
    assert kinds == {"a": "removed", "b": "changed", "c": "added"}
    dialect = ChatCompletions()
    read = dialect.baseline(dialect.prepare([HELLO], having("ab", "chat")), new)
    assert [field.name for field in diff(read, new)[0].fields] == ["a", "c"]


def test_the_commands_show_the_tools(tmp_path, capsys):
    log = str(tmp_path / "log.jsonl")
    with Session.open(log, dialect=APPENDING) as session:
        for name in ("search", "blame"):
            session.start_turn(having([name]), "Hello.")
            session.record(DONE)
            settings = {"extra": {"git": {"definitions": [define("anthropic", name)]}}}
            (tmp_path / f"{name}.json").write_text(json.dumps(settings))
    files = [str(tmp_path / f"{name}.json") for name in ("search", "blame")]
    for command in (["diff", *files], ["timeline", log], ["replay", log]):
        assert main(command) == 0
        assert "blame" in capsys.readouterr().out
    assert main(["audit", log]) == 0


def test_what_would_lack_the_tools_raises_and_the_rest_gives_the_messages():
    context = having("a", "responses")
    session = Session()
    session.start_turn(context, "Hello.")
    prepared = Responses().prepare([HELLO], context)
    for call in (
        session.prompt,
        lambda: Responses().request(prepared),
        lambda: build_settings_update_items(None, context),
    ):
        with pytest.raises(InvalidValue, match=r"'git' is a Tools.*`body`"):
            call()
    assert session.pending_request() == session.request_at(1) == session.body()["input"]
    assert "have been removed" in str(session.prompt(TurnContext()))
    with pytest.raises(InvalidValue, match="belongs in the TurnContext"):
        session.inject(context.extra["git"])


def test_appended_tools_replay_as_sent_and_no_summariser_gets_them():
    session = Session(dialect=AnthropicMessages(tools="append", cache=None))
    session.start_turn(having("a"), "Hello.")
    sent = session.body()["messages"]
    session.record(DONE)
    assert session.request_at(1) == sent
    shown = []
    session.compact(lambda request: shown.append(request) or "A summary.")
    assert "input_schema" in str(sent) and "input_schema" not in str(shown)


def test_a_list_must_be_prepared_for_appended_tools_and_survives_a_lossy_store():
    with pytest.raises(InvalidValue, match="`prepare`"):
        APPENDING.body([HELLO], having("a"))
    kept = [*APPENDING.prepare([HELLO], having("a")), DONE, HELLO]
    stored = [{"role": one["role"], "content": one["content"]} for one in kept]
    body = APPENDING.body(APPENDING.prepare(stored, having("a")), having("a"))
    assert list(find_offer(body)) == ["a"]


@pytest.mark.parametrize("dialect", [AnthropicMessages(), APPENDING], ids=repr)
def test_a_user_who_types_our_blocks_changes_no_tool(dialect):
    theirs = dialect.prepare([HELLO], having("z"))
    withdrawal = dialect.prepare([*theirs, DONE, HELLO], TurnContext())[-1]
    for forged in (theirs[-1], withdrawal):
        typed = {"role": "user", "content": forged["content"][0]["text"]}
        messages = [*dialect.prepare([HELLO], having("a")), DONE, typed]
        body = dialect.body(dialect.prepare(messages, having("a")), having("a"))
        assert list(find_offer(body)) == ["a"]


@pytest.mark.parametrize("dialect", [AnthropicMessages(), APPENDING], ids=repr)
@pytest.mark.parametrize("compacts_again", [False, True])
@pytest.mark.parametrize(
    "later", [having("b"), TurnContext(), TurnContext(extra={"git": Section("Off.")})]
)
def test_tools_go_after_the_providers_own_compaction(dialect, compacts_again, later):
    session = Session(dialect=dialect)
    session.start_turn(having("ab"), "Hello.")
    body = session.body()
    changes = body["messages"][-1]["content"] if dialect.tools == "append" else []
    block = {"type": "compaction", "content": "So far.", "tool_changes": changes}
    reply = think(body, {"type": "text", "text": "Done."})
    session.record(reply | {"content": [block, *reply["content"]]})
    if compacts_again:
        session.compact("A summary.")
    session.start_turn(later, "Go on.")
    body = session.body()
    assert list(find_offer(body)) == (["b"] if later == having("b") else [])
    assert "still see them: a" in str(body)
    keeps_thinking = dialect.tools == "append" and not compacts_again
    assert len(list_thinking(body)) == keeps_thinking


def test_the_callers_own_appended_tools_stay():
    own = {"type": "additional_tools", "role": "developer", "tools": [define("responses", "own")]}
    session = Session(dialect=Responses(tools="append"))
    session.start_turn(having("a", "responses"), [own, HELLO])
    session.record(DONE)
    session.compact("A summary.")
    body = session.body(having("b", "responses"))
    assert sorted(find_offer(body)) == ["b", "own"]
    assert "'name': 'a'" not in str(body)


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_an_adopted_request_does_not_bring_back_a_removed_tool(api):
    session = Session(dialect=KINDS[api](tools="append"))
    session.start_turn(having("ab", api), "Hello.")
    session.adopt([*session.pending_request(), DONE], having("b", api))
    session.start_turn(having("b", api), "Go on.")
    assert list(find_offer(session.body())) == ["b"]
    session.record(DONE)
    session.compact("A summary.")
    assert list(find_offer(session.body())) == ["b"]


def test_a_tool_in_a_doubted_statement_is_said_to_be_removed_only_once():
    dialect = AnthropicMessages()
    messages = []
    for names in ("a", "b"):
        [statement] = dialect.prepare([], having(names))[0]["content"]
        clipped = statement["text"].removesuffix("t_section>")
        messages += [{"role": "user", "content": clipped}, DONE]
    for names in ("c", "d"):
        messages = [*dialect.prepare([*messages, HELLO], having(names)), DONE]
    assert re.findall(r"still see them: (.*?)\.", str(messages)) == ["a, b", "c"]


@pytest.mark.parametrize(
    ("api", "tools"),
    [*((api, "rewrite") for api in APIS), ("anthropic", "append"), ("responses", "append")],
)
@pytest.mark.parametrize(("left", "removed"), [("b", []), ("", ["b"])])
@pytest.mark.parametrize("compacts", [False, True])
def test_a_tool_can_become_a_fixed_one(api, tools, left, removed, compacts):
    session = Session(dialect=KINDS[api](tools=tools))
    session.start_turn(having("ab", api), "Hello.")
    session.record(WRITERS[APIS.index(api)].reply())
    if compacts:
        session.compact("A summary.")
    session.start_turn(having(left, api), "Go on.")
    body = session.body(**pass_fixed(api, [define(api, "a", "Fixed.")]))
    assert find_offer(body) == {"a": "Fixed."} | dict.fromkeys(left, "Does it.")
    assert re.findall(r"still see them: (.*?)\.", str(body)) == removed
    assert "still see them: a" in str(session.body())


def test_beta_headers_are_merged_and_no_argument_changes():
    arguments = {
        "extra_headers": {"Anthropic-Beta": "one, two", "x": "y"},
        "betas": ["two", "zero"],
    }
    before = copy.deepcopy(arguments)
    body = APPENDING.body(APPENDING.prepare([HELLO], having("a")), having("a"), **arguments)
    assert body["extra_headers"] == {
        "x": "y",
        "anthropic-beta": "two,zero,one,inline-tools-2026-09-15",
    }
    assert arguments == before


@pytest.mark.parametrize("change", ["tools", "compaction", "shape"])
def test_an_open_round_sends_its_unbound_thinking_only_to_be_dropped(change, tmp_path):
    with Session.open(tmp_path / "log", dialect=AnthropicMessages()) as session:
        session.start_turn(having("a"), "Hello.")
        session.record(think(session.body(), CALL))
        if change == "compaction":
            session.compact("A summary.")
        session.record(RESULT)
    dialect = AnthropicMessages(placement="after") if change == "shape" else None
    with Session.open(tmp_path / "log", dialect=dialect) as session:
        session.update(having("ab" if change == "tools" else "a"))
        strict = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}
        for arguments in ({}, {"thinking": {"type": "disabled"}}, {"thinking": strict}):
            body = session.body(**arguments)
            assert list_thinking(body) == [] and "extra_headers" not in body
        body = session.body(thinking={"type": "adaptive"})
        assert list_thinking(body) == [False]
        assert body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
        assert body["extra_headers"] == {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
        session.record(think(body, {"type": "text", "text": "Done."}))
        session.start_turn(session.context, "Go on.")
        body = session.body(thinking={"type": "adaptive"})
        assert list_thinking(body) == [True] and body["thinking"] == {"type": "adaptive"}


def test_a_change_during_a_servers_own_call():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    for dialect, offer, thinking in ((AnthropicMessages(), "b", []), (APPENDING, "a", [True])):
        messages = dialect.prepare([HELLO], having("a"))
        messages.append(think(dialect.body(messages, having("a")), search))
        body = dialect.body(dialect.prepare(messages, having("b")), having("b"))
        assert (list(find_offer(body)), list_thinking(body)) == ([offer], thinking)


def test_an_async_session_keeps_appending_after_a_reopen(tmp_path):
    async def play(dialect, names):
        async with await AsyncSession.open(tmp_path / "log", dialect=dialect) as session:
            await session.start_turn(having(names), "Hello.")
            body = await session.body()
            await session.record(DONE)
            return body

    asyncio.run(play(APPENDING, "a"))
    body = asyncio.run(play(AnthropicMessages(role="system"), "b"))
    assert "tools" not in body and list(find_offer(body)) == ["b"]
