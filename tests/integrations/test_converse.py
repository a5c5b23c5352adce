"""What is particular to Bedrock's Converse API, with boto3 against the loopback provider.

The tests that run in every format cover the rest.
"""

import asyncio
import base64
import copy
import json

import pytest

from tests.formats import WRITERS, ConverseWriter, Heard, every_placement
from tests.integrations import converse_api
from tests.integrations.clients import bedrock_client
from tests.integrations.loopback import Reply
from turncontext import (
    AsyncSession,
    InvalidValue,
    Permissions,
    Session,
    TurnContext,
    TurnContextItem,
    build_settings_update_items,
)
from turncontext.cli.main import main
from turncontext.integrations import BedrockConverse
from turncontext.testing import BrokenPromise, assert_append_only
from turncontext.tokens import estimate_tokens
from turncontext.visibility import parse_turn_item

W = ConverseWriter()
READING = TurnContext(permissions=Permissions("read-only"))
WRITING = TurnContext(permissions=Permissions("workspace-write"))
DATA = b"\x89PNG\x00\xff\xfe"
IMAGE = {"image": {"format": "png", "source": {"bytes": DATA}}}
DOCUMENT = {"document": {"format": "pdf", "name": "plan", "source": {"bytes": DATA}}}
MARK = {"cachePoint": {"type": "default"}}
SEARCH = {"searchResult": {"source": "wiki", "title": "Tea", "content": [{"text": "Hot."}]}}


def turn(role, *blocks):
    content = [{"text": block} if isinstance(block, str) else block for block in blocks]
    return {"role": role, "content": content}


def user(*blocks):
    return turn("user", *blocks)


def reply(*blocks):
    return turn("assistant", *blocks)


def use(call_id="a", **fields):
    return {"toolUse": {"toolUseId": call_id, "name": "f", "input": {}, **fields}}


def result(*blocks, call_id="a", **fields):
    return {"toolResult": {"toolUseId": call_id, "content": user(*blocks)["content"], **fields}}


def thought(text):
    return {"reasoningContent": {"reasoningText": {"text": text, "signature": "c2ln"}}}


@pytest.fixture
def send(provider):
    """Sends messages with boto3. The `provider` fixture fails the test if they are refused."""
    client = bedrock_client(provider.url)
    return lambda messages: client.converse(modelId="m", messages=messages)


def build_sample(shape, way=()):
    """A value for a shape of the service model that holds bytes at the end of `way`."""
    if shape.type_name == "list":
        return [build_sample(shape.member, way)]
    if shape.type_name == "blob":
        return DATA
    if shape.type_name == "string":
        return shape.enum[0] if shape.enum else "a"
    names = {*shape.required_members, *way[:1]}
    return {name: build_sample(shape.members[name], way[1:]) for name in sorted(names)}


def find_ways_to_bytes(shape):
    if shape.type_name == "blob":
        yield ()
    elif shape.type_name == "list":
        yield from find_ways_to_bytes(shape.member)
    elif shape.type_name == "structure":
        for name, member in shape.members.items():
            yield from ((name, *way) for way in find_ways_to_bytes(member))


def get_block_shape():
    messages = converse_api.get_operation().input_shape.members["messages"]
    return messages.member.members["content"].member


class TestBytes:
    def test_wherever_the_service_model_has_bytes_they_survive_a_log(self, tmp_path):
        shape = get_block_shape()
        ways = list(find_ways_to_bytes(shape))
        assert ("toolResult", "content", "video", "source", "bytes") in ways
        for number, way in enumerate(ways):
            block = build_sample(shape, way)
            converse_api.check_shape(block, shape)
            if "reasoningContent" in block:
                history = [user("Hi."), reply(block, "Hello.")]
            else:
                history = [user("Hi."), reply(use()), user(result("ok"), "Look.", block)]
            if "toolResult" in block:
                history[-1] = user(block)
            log = tmp_path / f"{number}.jsonl"
            with Session.open(log, dialect=BedrockConverse()) as session:
                session.adopt(history, TurnContext())
            with Session.open(log) as session:
                assert session.history() == session.prompt() == history

    @every_placement
    def test_they_reach_the_provider_after_a_resume(self, provider, send, tmp_path, placement):
        log = tmp_path / "thread.jsonl"
        provider.script.append(Reply(calls=("f",), thinks=True))
        with Session.open(log, dialect=BedrockConverse(placement=placement)) as session:
            session.start_turn(READING, ["Compare these.", IMAGE, DOCUMENT])
            response = send(session.prompt())
            session.record(response)
        answer = response["output"]["message"]
        assert answer["content"][1]["reasoningContent"]["redactedContent"] == b"\0\xff\xfehidden"
        with Session.open(log) as session:
            session.record(result(IMAGE, call_id=answer["content"][-1]["toolUse"]["toolUseId"]))
            request = session.prompt(WRITING)
            send(request)
            assert request[1] == answer
            assert session.request_at(1) == request[:1]
            assert session.visible()[0].content == ({"text": "Compare these."}, IMAGE, DOCUMENT)
        first, second = (json.dumps(one.body["messages"]) for one in provider.requests)
        assert second.startswith(first[:-1])
        assert second.count(f'"{base64.b64encode(DATA).decode()}"') == 3
        assert '"AP/+aGlkZGVu"' in second

    def test_they_survive_an_async_session_and_its_compaction(self, send, tmp_path):
        async def summarise(request):
            assert IMAGE in request[0]["content"]
            return "We saw a picture."

        async def run():
            options = {"dialect": BedrockConverse(), "keep_user_tokens": 5_000}
            async with AsyncSession.open(tmp_path / "thread.jsonl", **options) as session:
                await session.start_turn(READING, ["Look.", IMAGE])
                await session.record(send(await session.prompt()))
                await session.compact(summarise)
                await session.start_turn(WRITING, "Go on.")
                return await session.prompt()

        (only,) = asyncio.run(run())
        assert IMAGE in only["content"]
        send([only])

    def test_a_string_stays_a_string_and_a_tools_json_stays_as_it_is(self):
        as_text = {"document": {"format": "txt", "name": "note", "source": {"bytes": "AAAA"}}}
        data = {"image": {"source": {"bytes": {"base64": "AAAA"}}}}
        history = [user("Hi.", as_text), reply(use(input=data)), user(result({"json": data}))]
        session = Session(dialect=BedrockConverse())
        session.adopt(history, TurnContext())
        assert session.prompt() == BedrockConverse().request(history) == history

    def test_what_stands_for_no_bytes_is_refused_before_it_is_logged(self):
        session = Session(dialect=BedrockConverse())
        with pytest.raises(InvalidValue, match="bytes"):
            session.start_turn(READING, [{"image": {"source": {"bytes": {"base64": "!"}}}}])
        assert session.history() == []

    def test_an_attachment_counts_at_a_flat_rate_unless_it_is_text(self):
        def estimate(kind, format, data):
            message = user({kind: {"format": format, "source": {"bytes": data * 10_000}}})
            session = Session(dialect=BedrockConverse())
            session.start_turn(TurnContext(), message)
            assert session.estimate_tokens() == estimate_tokens([message])
            return session.estimate_tokens()

        assert estimate("image", "png", DATA) < 2_000
        assert estimate("document", "pdf", DATA) < 2_000
        assert estimate("document", "txt", b"Some words. ") > 10_000

    @pytest.mark.parametrize("options", [[], ["--turn", "1"]])
    def test_what_replay_prints_as_json_can_be_sent(self, tmp_path, capsys, options):
        log = tmp_path / "thread.jsonl"
        with Session.open(log, dialect=BedrockConverse()) as session:
            session.start_turn(READING, ["Look.", IMAGE])
            sent = session.prompt()
        assert main(["replay", str(log), "--json", *options]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["dialect"] == "converse"
        assert BedrockConverse().request(printed["history"]) == sent


HI = user("Hi.")
MENDS = {
    "neighbours": (
        [HI, user("Hello?"), reply("One."), reply("Two.")],
        [user("Hi.", "Hello?"), reply("One.", "Two.")],
    ),
    "opening reply": (
        [reply("Hello."), HI],
        [user("(Earlier messages are left out.)"), reply("Hello."), HI],
    ),
    "words before a result": (
        [HI, reply(use()), user("Wait."), user(result("ok"))],
        [HI, reply(use()), user(result("ok"), "Wait.")],
    ),
    "blank text": ([user("", "Hi."), reply(" ", "Hello.")], [HI, reply("Hello.")]),
    "a mark on blank text": ([user("Hi.", MARK, "", MARK)], [user("Hi.", MARK)]),
    "text beside search results": (
        [HI, reply(use()), user(result(SEARCH, "More."))],
        [HI, reply(use()), user(result(SEARCH), "More.")],
    ),
    "blank result": (
        [HI, reply(use()), user(result("", status="error"))],
        [HI, reply(use()), user(result("(No output.)", status="error"))],
    ),
    "only a mark is left": ([HI, reply("", MARK), user(result("stray"), MARK)], [HI]),
    "streamed input": (
        [HI, reply(use(input='{"n": 1}')), user(result("ok"))],
        [HI, reply(use(input={"n": 1})), user(result("ok"))],
    ),
    "final reasoning": ([HI, reply("So.", thought("Hm."), MARK)], [HI, reply("So.", MARK)]),
    "reasoning that would meet": (
        [HI, reply(thought("One."), "", thought("Two."), "So.")],
        [HI, reply(thought("One."), "So.")],
    ),
    "reasoning that was cut off": (
        [HI, reply(thought("One.")), reply(thought("Two."), "So.")],
        [HI, reply(thought("Two."), "So.")],
    ),
    "five marks": (
        [user("0", MARK), reply("1", MARK), user("2", MARK, "3", MARK, "4", MARK)],
        [user("0"), reply("1", MARK), user("2", MARK, "3", MARK, "4", MARK)],
    ),
    "an interrupted call of the server's": (
        [HI, reply("Running.", use(type="server_tool_use")), user("Stop.")],
        [HI, reply("Running."), user("Stop.")],
    ),
    "a system turn": (
        [HI, turn("system", "Be brief."), user("Well?")],
        [user("Hi.", "Well?"), turn("system", "Be brief.")],
    ),
    "a document with no words": (
        [user(DOCUMENT, "", MARK)],
        [user(DOCUMENT, "(No message.)", MARK)],
    ),
}
GOOD = {
    "a tool of the server's": [
        HI,
        reply(use("s", type="server_tool_use"), result({"json": {}}, call_id="s"), use()),
        user(result("ok")),
    ],
    "one that a stream left untyped": [HI, reply(use(), result("ok"), "So."), user("Thanks.")],
    "white space between a document and a mark": [user("Read.", DOCUMENT, "\n", MARK)],
    "an id with a colon": [HI, reply(use("fn.f:0")), user(result("ok", call_id="fn.f:0"), MARK)],
}


@pytest.mark.parametrize("name", MENDS)
def test_a_damaged_history_is_mended(send, name):
    history, mended = MENDS[name]
    kept = copy.deepcopy(history)
    assert BedrockConverse().request(kept) == mended
    assert kept == history
    send(mended)


@pytest.mark.parametrize("name", GOOD)
def test_a_good_request_is_left_alone(send, name):
    assert BedrockConverse().request(GOOD[name]) == GOOD[name]
    send(GOOD[name])


@pytest.mark.parametrize("call_id", ["", "has space", "x" * 65])
def test_a_bad_id_is_replaced_in_the_call_and_the_result(provider, send, call_id):
    exchange = [reply(use(call_id)), user(result("ok", call_id=call_id))]
    send(BedrockConverse().request([HI, *exchange, *copy.deepcopy(exchange)]))
    assert [item["output"] for item in provider.requests[0].items if "output" in item] == ["ok"] * 2


@every_placement
@pytest.mark.parametrize("output", ["ok", SEARCH, IMAGE, {"json": {"n": 1}}])
def test_an_update_follows_any_result_in_its_turn(send, placement, output):
    dialect = BedrockConverse(placement=placement)
    history = [*dialect.prepare([HI], READING), reply(use()), user(result(output), MARK)]
    request = dialect.request(dialect.prepare(history, WRITING))
    send(request)
    assert "`workspace-write`" in Heard.of(W, request).last("<permissions instructions>")
    result_stands_alone = not any("text" in block for block in request[-1]["content"])
    assert result_stands_alone == (placement == "inline" and output is not SEARCH)


def test_a_request_that_was_kept_is_read_with_or_without_the_dialect():
    dialect = BedrockConverse()
    history = [*dialect.prepare([HI], READING), reply(use()), user(result("ok"))]
    sent = dialect.request(dialect.prepare(history, WRITING))
    for given in (dialect, None):
        baseline = TurnContextItem.from_history(sent, dialect=given)
        assert build_settings_update_items(baseline, WRITING) == []
    assert dialect.visible(sent) == [HI, *history[-2:]]


def test_usage_counts_what_was_cached():
    session = Session(dialect=BedrockConverse())
    session.start_turn(READING, "Hi.")
    usage = {"inputTokens": 3, "cacheReadInputTokens": 900, "cacheWriteInputTokens": 90}
    session.record({"output": {"message": reply("Hello.")}, "usage": usage | {"outputTokens": 7}})
    assert session.estimate_tokens() == 1_000


def test_a_marked_update_is_still_an_update():
    dialect = BedrockConverse()
    _, update = dialect.prepare([HI], READING)
    update["content"].append(MARK)
    assert dialect.request([HI, update]) == [user(*update["content"], "Hi.")]
    assert dialect.visible([HI, update]) == [HI]


def test_a_person_sees_guarded_and_cited_words_and_no_marks():
    asked = user({"guardContent": {"text": {"text": "Is tea hot?"}}}, IMAGE, MARK)
    assert parse_turn_item(asked).content == ({"text": "Is tea hot?"}, IMAGE)
    cited = {"citationsContent": {"content": [{"text": "it is hot"}], "citations": []}}
    assert parse_turn_item(reply(thought("Hm."), "Yes, ", cited, ".")).text == "Yes, it is hot."
    assert parse_turn_item(user(result("ok"), MARK)) is None


def test_every_block_of_the_service_model_is_known_and_no_other():
    for kind in get_block_shape().members.keys() - {"text"}:
        BedrockConverse().request([user("Hi.", {kind: {}})])
    for block in ({"newBlock": {}}, {"type": "text", "text": "Hi."}):
        padding = [HI, reply("So.")] * 10
        with pytest.raises(InvalidValue):
            BedrockConverse().request([*padding, HI, reply("So.", block), *padding])


@pytest.mark.parametrize("other", [w for w in WRITERS if w.api != "converse"], ids=lambda w: w.api)
def test_calls_in_the_middle_of_a_list_in_another_format_are_refused(other):
    for own, foreign in ((other, W), (W, other)):
        padding = [own.user("Hi."), own.reply()] * 10
        history = [*padding, own.user("Go."), *foreign.calls("a"), foreign.result("a"), *padding]
        with pytest.raises(InvalidValue, match=foreign.kind.__name__):
            own.kind().prepare(history, READING)


def test_the_kit_reads_boto3s_keywords_and_lets_marks_move():
    def body(tool, *messages):
        tools = [{"toolSpec": {"name": tool, "inputSchema": {"json": {}}}}, MARK]
        return {"system": [{"text": "Help."}], "toolConfig": {"tools": tools}, "messages": messages}

    first = body("f", user("Hi.", IMAGE, MARK))
    later = (user("Hi.", IMAGE), reply("Hello."), user("More.", MARK))
    assert_append_only(first, body("f", *later))
    with pytest.raises(BrokenPromise, match="tools"):
        assert_append_only(first, body("g", *later))
