"""One history for each mend, with the request that it must give."""

import base64
import json
import logging
from unittest.mock import ANY

import pytest
from anthropic.types.beta import BetaMessage
from google.genai import types as gemini
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import Response

from tests.formats import WRITERS, as_read, every_format
from turncontext import InvalidValue, Session, TurnContext

RESPONSES, CHAT, ANTHROPIC, GEMINI = WRITERS[:4]
WORDS = "Buy flour"
CUT_OFF = f'{{"text": "{WORDS}'
UNREADABLE = {"unreadable_arguments": CUT_OFF}
MARK = {"cache_control": {"type": "ephemeral"}}
NEW_ID = "cff59a528"  # for the first call that has none
STAND_IN = base64.b64encode(b"skip_thought_signature_validator").decode()


def text(words=WORDS):
    return {"type": "text", "text": words}


def thinking(signature):
    return {"type": "thinking", "thinking": WORDS, "signature": signature}


def use(call_id="a", **more):
    return {"type": "tool_use", "id": call_id, "name": "f", "input": {}} | more


def chat_call(call_id="a", arguments="{}", **more):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]} | more


def model(*parts):
    return {"role": "model", "parts": list(parts)}


def gemini_round(call_id, signature=None):
    (reply,) = GEMINI.calls(call_id)
    if signature:
        reply["parts"][0]["thought_signature"] = signature
    return [reply, GEMINI.result(call_id)]


def anthropic_mends():
    w = ANTHROPIC
    search = use("s", type="server_tool_use")
    done = w.result("a")
    yield "blank text", [w.reply([text(" "), use()]), done], [w.reply([use()]), done]
    yield "a blank turn", [w.reply(), w.user("")], [w.reply(), w.user("(No message.)")]
    yield "final thinking", [w.reply([text(), thinking("1")])], [w.reply([text()])]
    yield (
        "cut-off arguments",
        [w.reply([use(input=CUT_OFF)]), done],
        [w.reply([use(input=UNREADABLE)]), done],
    )
    yield "a twin", [w.reply([use(), use()]), done], [w.reply([use()]), done]
    yield "a stray", [w.reply(), w.user([*done["content"], text()])], [w.reply(), w.user([text()])]
    yield "an ill-formed id", [*w.calls("f:1"), w.result("f:1")], [*w.calls(ANY), w.result(ANY)]
    first = [*w.calls("a"), done]
    yield "a repeated id", first * 2, [*first, *w.calls(ANY), w.result(ANY)]
    yield (
        "an interrupted search between thinking",
        [w.reply([thinking("1"), search, thinking("2"), text()]), w.user(WORDS)],
        [w.reply([thinking("1"), text()]), w.user(WORDS)],
    )
    yield (
        "a search that later rounds left open",
        [w.reply([search, use()]), done, w.reply(), w.user(WORDS)],
        [w.reply([use()]), done, w.reply(), w.user(WORDS)],
    )
    yield (
        "thinking that was cut off",
        [w.reply([thinking("1")]), w.reply([thinking("2"), text()])],
        [w.reply([thinking("2"), text()])],
    )
    fallback = {"type": "fallback"}
    yield "a fallback", [w.reply([thinking("1"), use(), fallback])], [w.reply([fallback])]
    reference = {"type": "tool_reference", "tool_name": "f"}
    yield (
        "text beside a reference",
        [*w.calls("a"), w.result("a", [reference, text()])],
        [*w.calls("a"), w.user([*w.result("a", [reference])["content"], text()])],
    )
    yield (
        "five marks",
        [w.reply(), w.user([text() | MARK] * 5)],
        [w.reply(), w.user([text(), *[text() | MARK] * 4])],
    )
    system = {"role": "system", "content": WORDS}
    yield "a lone system turn", [w.reply(), system], [w.reply(), w.user("(No message.)"), system]


def chat_mends():
    w = CHAT
    done = w.result("a")
    yield "a lost result", [chat_call()], [chat_call(), w.result("a", "aborted")]
    yield "no calls", [w.reply() | {"tool_calls": []}], [w.reply()]
    yield "no parts", [w.user([])], []
    yield (
        "an empty turn between two calls",
        [chat_call(), w.user([]), chat_call(), done],
        [chat_call(), w.result("a", "aborted"), chat_call(), done],
    )
    yield (
        "cut-off arguments",
        [chat_call("a", CUT_OFF), done],
        [chat_call("a", json.dumps(UNREADABLE)), done],
    )
    yield "an empty id", [chat_call(""), w.result("")], [chat_call(ANY), w.result(ANY)]
    yield "a result with no id", [chat_call(), w.result(None)], [chat_call(), done]
    yield (
        "a long id",
        [chat_call("x" * 41), w.result("x" * 41)],
        [chat_call(ANY), w.result(ANY)],
    )
    yield "a twin", [*w.calls("a", "a"), done], [chat_call(), done]
    yield "pieces", [chat_call(), w.reply(WORDS), done], [chat_call(content=WORDS), done]
    yield "reasoning apart", [w.thought(), w.reply()], [w.reply() | {"reasoning_content": "Hm."}]


def responses_mends():
    w = RESPONSES
    (call,) = w.calls("a")
    done = w.result("a")
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "f", "input": WORDS}
    custom_done = done | {"type": "custom_tool_call_output"}
    yield "final reasoning", [w.thought()], []
    yield "a function's output for a custom call", [custom, done], [custom, custom_done]
    yield "a custom output for a function", [call, custom_done], [call, done]
    named = [*w.calls(NEW_ID), w.result(NEW_ID)]
    yield "an empty id", [*w.calls(""), w.result("")], named
    yield "a null id", [*w.calls(None), w.result(None)], named
    yield "no id", [{key: one[key] for key in one if key != "call_id"} for one in named], named
    yield (
        "cut-off arguments",
        [call | {"arguments": CUT_OFF}, done],
        [call | {"arguments": json.dumps(UNREADABLE)}, done],
    )


def gemini_mends():
    w = GEMINI
    call, done = gemini_round("a")
    yield "an empty piece", [call, w.reply(""), done], [call, done]
    yield "no parts", [{"role": "model"}, model({})], []
    yield "pieces", [w.reply(WORDS), call, done], [model({"text": WORDS}, *call["parts"]), done]
    mixed = {"role": "user", "parts": [*done["parts"], {"text": WORDS}]}
    yield "text beside a result", [call, mixed], [call, done, w.user(WORDS)]
    signed = [*gemini_round("a", "c2ln"), *gemini_round("b", "c2ln")]
    yield "no signature", [*signed, *gemini_round("c")], [*signed, *gemini_round("c", STAND_IN)]
    pieces = [{"id": "a", "name": "f", "will_continue": True}]
    for piece in ("Buy ", "flour"):
        pieces.append({"partial_args": [{"json_path": "$.list[0]", "string_value": piece}]})
    yield (
        "streamed arguments",
        [*(model({"function_call": piece}) for piece in pieces), done],
        [model({"function_call": {"id": "a", "name": "f", "args": {"list": [WORDS]}}}), done],
    )


def list_mends():
    """Yield each mend's name, writer, history and request."""
    after_a_user_turn = {
        ANTHROPIC: anthropic_mends,
        CHAT: chat_mends,
        RESPONSES: responses_mends,
        GEMINI: gemini_mends,
    }
    for w, mends in after_a_user_turn.items():
        for name, kept, sent in mends():
            yield name, w, [w.user(WORDS), *kept], [w.user(WORDS), *sent]
    for w in (ANTHROPIC, GEMINI):
        yield "a blank opening", w, [w.user(""), w.reply()], [w.user("(No message.)"), w.reply()]
    opening = GEMINI.user("(Earlier messages are left out.)")
    yield "a trimmed start", GEMINI, gemini_round("a"), [opening, *gemini_round("a")]
    trimmed = [*RESPONSES.calls("a"), RESPONSES.result("a")]
    yield "a trimmed start", RESPONSES, [trimmed[0] | {"id": "fc_1"}, trimmed[1]], trimmed
    custom = [{"type": "custom_tool_call", "call_id": "a", "name": "f", "input": WORDS}]
    custom.append(trimmed[1] | {"type": "custom_tool_call_output"})
    yield "a trimmed custom call", RESPONSES, [custom[0] | {"id": "ctc_1"}, custom[1]], custom
    block = ANTHROPIC.reply([{"type": "compaction", "content": WORDS, "signature": "s"}])
    yield "a signed compaction", ANTHROPIC, [ANTHROPIC.user(WORDS), block], [block]


every_mend = pytest.mark.parametrize(
    ("w", "kept", "sent"),
    [pytest.param(w, *rest, id=f"{w.api}: {name}") for name, w, *rest in list_mends()],
)


def as_the_client_returns(w, message):
    if w is GEMINI:
        return gemini.Content.model_validate(message)
    if w is RESPONSES and "role" not in message:
        return Response.construct(output=[message]).output[0]
    if w is CHAT and message["role"] == "assistant":
        return ChatCompletionMessage.construct(**message)
    if w is ANTHROPIC and message["role"] == "assistant" and isinstance(message["content"], list):
        return w.reply(BetaMessage.construct(content=message["content"]).content)
    return message


def dump(model):
    return model.model_dump(mode="json", by_alias=False, exclude_unset=True, warnings=False)


@every_mend
def test_a_mend_is_made_and_logged_without_the_conversation(w, kept, sent, caplog):
    with caplog.at_level(logging.DEBUG, "turncontext.mends"):
        request = w.kind(placement="before").request(kept)
    assert request == sent
    as_read(w, request)
    assert {record.levelname for record in caplog.records} == {"DEBUG"}
    assert WORDS not in caplog.text


@every_mend
def test_the_clients_objects_are_mended_alike(w, kept, sent):
    objects = [as_the_client_returns(w, message) for message in kept]
    request = w.kind(placement="before").request(objects)
    assert w.body(json.loads(json.dumps(request, default=dump))) == w.body(sent)


@pytest.mark.parametrize("w", [ANTHROPIC, GEMINI], ids=lambda w: w.api)
@pytest.mark.parametrize("piece", ["", "Wait."])
def test_a_list_and_a_session_agree_on_a_blank_turn_after_a_lost_call(w, piece):
    opening = [w.user("Go."), *w.calls("a")]
    history = [*opening, w.reply(piece), w.user(""), w.reply()]
    session = Session(dialect=w.kind())
    session.adopt(history, TurnContext())
    request = w.kind().request(history)
    assert request == session.prompt()
    assert ("(No message.)" in str(request)) == bool(piece)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_list_and_a_session_agree_on_the_order_of_results_and_their_text(in_pieces):
    w = ANTHROPIC
    reference = {"type": "tool_reference", "tool_name": "f"}
    results = [w.result(call_id, [reference, text(call_id)]) for call_id in "cb"]
    calls = w.calls(*"abc")
    if in_pieces:
        calls = [*w.calls("a"), *w.calls("b", "c")]
        results = w.results("c", "b")
    history = [w.user("Go."), *calls, *results, w.user("Stop."), w.reply()]
    session = Session(dialect=w.kind())
    session.adopt(history, TurnContext())
    assert session.prompt() == w.kind().request(history)


def test_a_function_may_report_with_no_call():
    w = RESPONSES
    history = [w.user("Go."), *w.calls("a"), w.result(None), w.result("a"), w.result(None)]
    session = Session()
    session.adopt(history, TurnContext())
    assert session.prompt() == w.kind().request(history) == history


def test_a_renamed_call_stays_tied_to_its_signature():
    details = [{"type": "reasoning.encrypted", "id": "x" * 41, "data": "c2ln"}]
    history = [chat_call("x" * 41, reasoning_details=details), CHAT.result("x" * 41)]
    reply, _ = CHAT.kind().request(history)
    assert reply["reasoning_details"][0]["id"] == reply["tool_calls"][0]["id"] != "x" * 41


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_sub_agent_that_loses_the_signed_call_marks_the_next(is_streamed):
    (reply,) = GEMINI.calls("a", "b")
    reply["parts"][0]["thought_signature"] = "c2ln"
    pieces = list(map(model, reply["parts"])) if is_streamed else [reply]
    session = Session(dialect=GEMINI.kind())
    session.start_turn(TurnContext(), WORDS)
    session.record([*pieces, GEMINI.result("b")])
    child = session.spawn(context=TurnContext(), input="Help.")
    assert child.prompt()[1:3] == gemini_round("b", STAND_IN)


@pytest.mark.parametrize("kept", [None, 3, 4])
def test_a_compaction_that_loses_reasoning_drops_the_ids_made_with_it(kept):
    w = RESPONSES
    first, second = (call | {"id": f"fc_{call['call_id']}_with_rs_1"} for call in w.calls("a", "b"))
    output = [w.thought(), first, w.result("a"), second]
    session = Session()
    session.start_turn(TurnContext(), WORDS)
    session.record(output)
    session.compact([w.user("So far."), *output[-kept:]] if kept else "So far.")
    session.record(w.result("b"))
    as_read(w, session.prompt())
    assert session.prompt()[-2] == (second if kept == len(output) else w.calls("b")[0])


SEARCH = [
    use("s", type="server_tool_use"),
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]
HOSTED = {"call_id": "s", "execution": "server"}


@pytest.mark.parametrize(
    ("w", "reply"),
    [
        (ANTHROPIC, [ANTHROPIC.reply([thinking("1"), *SEARCH])]),
        (RESPONSES, [RESPONSES.thought(), {"type": "web_search_call", "id": "ws_1"}]),
        (RESPONSES, [HOSTED | {"type": f"tool_search_{end}"} for end in ("call", "output")]),
        (GEMINI, [model({"code_execution_result": {"output": WORDS}, "thought": True})]),
        (GEMINI, [model({"tool_response": {"id": "s"}, "thought": True})]),
    ],
)
def test_a_reply_may_end_in_the_result_of_a_servers_tool(w, reply):
    history = [w.user("Go."), *reply, w.user("Thanks.")]
    session = Session(dialect=w.kind())
    session.adopt(history, TurnContext())
    assert session.prompt() == w.kind().request(history) == history


@every_format
@pytest.mark.parametrize(
    "unknown",
    [
        {"from": "human", "value": "Hi."},
        {"type": "human", "content": "Hi."},
        {"role": "assistant", "message": "Hi."},
        {"role": "narrator", "content": "Hi."},
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "a"}]},
        {"role": "assistant", "content": [{"functionCall": {"name": "f"}}]},
        {"role": "user", "parts": [{"type": "text", "text": "Hi."}]},
        object(),
    ],
    ids=range(8),
)
def test_an_unknown_shape_is_refused_anywhere_in_a_list(w, unknown):
    talk = [w.user("Go."), w.reply()] * 20
    history = [*talk, unknown, *talk]
    dialect = w.kind()
    for read in (dialect.request, dialect.visible):
        with pytest.raises(InvalidValue):
            read(history)
    for read in (dialect.prepare, Session(dialect=dialect).adopt):
        with pytest.raises(InvalidValue):
            read(history, TurnContext())
