"""Sessions in each provider's own messages."""

import json

import pytest
from anthropic.types import Message
from google.genai import types as gemini
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.formats import WRITERS, Heard, as_read, every_format, every_placement
from tests.integrations import wire_replies
from tests.integrations.loopback import Reply
from turncontext import CollaborationMode, InvalidValue, Permissions, Session, TurnContext
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini
from turncontext.session import FileStore, MemoryStore, Store, UnreadableLog
from turncontext.session.postgres import PostgresStore

RESPONSES, CHAT, ANTHROPIC, GEMINI, CONVERSE = WRITERS
BUILD = TurnContext(permissions=Permissions("workspace-write"))
PLAN = BUILD.replace(collaboration_mode=CollaborationMode("plan"))


def response(w, **reply):
    """The client's own object for a scripted reply."""
    whole, _ = wire_replies.write(w.api, Reply(**reply), 1, "m")
    kinds = {"responses": Response, "chat": ChatCompletion, "anthropic": Message}
    if w is CONVERSE:
        return whole
    if w is GEMINI:
        return gemini.GenerateContentResponse.model_validate(whole)
    return kinds[w.api].construct(**whole)


class PlainStore(Store):
    """As users wrote them for the first release: `open` writes the one constant header."""

    def __init__(self):
        inner = MemoryStore()
        self.open, self.create = inner.open, inner.create

    open = create = names = delete = None


@pytest.fixture(params=["file", "plain", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        with PostgresStore(request.getfixturevalue("database")) as store:
            yield store
    else:
        yield FileStore(tmp_path, sync=False) if request.param == "file" else PlainStore()


@every_format
def test_a_whole_life_reopened_at_each_step(w, store):
    def step(act):
        with Session.open("thread", store=store, keep_user_tokens=20_000) as session:
            act(session)
            request = session.pending_request()
        as_read(w, request)
        return request

    Session.open("thread", store=store, dialect=w.kind(placement="before")).close()
    first = step(lambda s: s.start_turn(PLAN, ["Look.", w.image("AAAA")]))
    step(lambda s: s.record(response(w, calls=("f", "f", "f"), thinks=True)))
    step(lambda s: s.record(w.result("call_1_2")))
    step(lambda s: s.add_input("Hurry."))
    step(lambda s: s.update(BUILD))
    answered = step(lambda s: (s.record(w.results("call_1_1", "call_1_0")), s.prompt()))
    assert answered[: len(first)] == first and "aborted" not in str(answered)
    assert "<withdrawn/>" in Heard.of(w, answered).last("<collaboration_mode>")
    step(lambda s: s.record(w.calls("lost")))
    interrupted = step(lambda s: s.interrupt())
    assert interrupted[: len(answered)] == answered and "aborted" in str(interrupted[-2:])
    step(lambda s: s.record(response(w, text="Stopped.")))
    step(lambda s: s.start_turn(BUILD, "Again."))
    compacted = step(lambda s: s.compact("Summary.", mid_turn=True))
    assert "[picture]" in Heard.of(w, compacted).text and "Stopped." not in str(compacted)
    assert step(lambda s: s.rollback(1))[: len(interrupted)] == interrupted
    with Session.open("thread", store=store) as session, session.fork("fork") as fork:
        assert type(fork.dialect) is w.kind and fork.request_at(1) == first
        shown = [(item.kind, item.text) for item in fork.visible() if item.kind != "reasoning"]
    assert shown == [
        ("user_message", "Look."),
        ("user_message", "Hurry."),
        ("agent_message", "Stopped."),
    ]


def test_thinking_and_signatures_come_back_exactly():
    thinking = {"type": "thinking", "thinking": "Hm, <skill> \u2028", "signature": "a+/b=="}
    session = Session(dialect=AnthropicMessages(placement="inline"))
    blocks = [thinking, {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Hi."}]
    session.record(Message.construct(role="assistant", content=blocks, stop_reason="end_turn"))
    assert session.prompt() == [ANTHROPIC.reply(blocks)]
    assert [(item.kind, item.text) for item in session.visible()] == [
        ("reasoning", thinking["thinking"]),
        ("agent_message", "Hi."),
    ]

    signature = bytes(range(256))
    part = {"text": "Hi.", "thought_signature": signature}
    for given in (gemini.ModelContent([gemini.Part(**part)]), {"role": "model", "parts": [part]}):
        session = Session(dialect=Gemini())
        session.record(given)
        sent = gemini.Content.model_validate(*session.prompt())
        assert (sent.role, sent.parts[0].thought_signature) == ("model", signature)


@pytest.mark.parametrize("w", [RESPONSES, ANTHROPIC])
def test_the_providers_own_compaction(w):
    session = Session(dialect=w.kind())
    session.start_turn(PLAN, "Go.")
    session.record(response(w, calls=("f",), compacts=True))
    session.record(w.result("call_1_0"))
    items = as_read(w, session.prompt(BUILD))
    kinds = [item["type"] for item in items]
    assert kinds == ["message", "compaction", "function_call", "function_call_output", "message"]
    assert "`workspace-write`" in str(items[-1]) and "<withdrawn/>" in str(items[-1])


def test_a_compaction_keeps_what_an_open_call_depends_on():
    program = {"type": "program", "call_id": "p"}
    call = RESPONSES.calls("c")[0] | {"caller": {"type": "program", "caller_id": "p"}}
    session = Session()
    session.record([RESPONSES.reply(), RESPONSES.thought(), program, call, {"type": "compaction"}])
    assert session.history() == [{"type": "compaction"}, RESPONSES.thought(), program, call]


def test_an_async_call_can_be_answered_after_a_summary():
    session, call = Session(), RESPONSES.calls("slow")[0] | {"async": True}
    session.start_turn(BUILD, "Start it.")
    session.record([call, *RESPONSES.calls("other")])
    session.compact("Summary.")
    session.record(RESPONSES.result("slow", "At last."))
    outputs = [item["output"] for item in session.prompt() if "output" in item]
    assert outputs == ["At last.", "aborted"]


@pytest.mark.parametrize(("own", "other"), [(a, b) for a in WRITERS for b in WRITERS if a is not b])
def test_a_message_in_another_format_names_its_dialect(own, other):
    session = Session(dialect=own.kind())
    wrong = [other.calls("c"), other.result("c"), response(other), [other.image("AAAA")]]
    for given in wrong if other is not GEMINI else [*wrong[:3], other.user("Hi.")]:
        for call in (session.record, session.add_input, lambda g: session.adopt(g, BUILD)):
            with pytest.raises(InvalidValue, match=rf"needs dialect={other.kind.__name__}\(\)"):
                call(given)
    assert session.history() == []


class TestTheLog:
    def test_it_opens_in_no_other_format(self, tmp_path):
        for name, dialect in (("plain", None), ("chat", ChatCompletions())):
            Session.open(tmp_path / name, dialect=dialect).close()
            with pytest.raises(
                InvalidValue, match=r"holds messages of dialect=\w+\(\), not of Gem"
            ):
                Session.open(tmp_path / name, dialect=Gemini())
            Session.open(tmp_path / name).close()  # and the refusal left no lock

    def test_a_dialect_that_is_not_known_asks_for_an_upgrade(self, tmp_path):
        dialect = {"name": "new", "role": "user", "placement": "before"}
        header = {"format": "turncontext", "version": 2, "dialect": dialect}
        (tmp_path / "log").write_text(json.dumps(header) + "\n")
        with pytest.raises(UnreadableLog, match="upgrade turncontext"):
            Session.open(tmp_path / "log")


@every_format
@every_placement
def test_what_a_summariser_keeps_of_its_request_keeps_its_author(w, placement):
    session = Session(dialect=w.kind(placement=placement))
    session.start_turn(PLAN, "<skill>Typed.</skill>")
    session.record([*w.calls("a", "b"), w.result("a", "<skill>"), w.result("b")])
    request = session.prompt(BUILD)
    session.compact(lambda request: request)
    assert session.prompt() == request
    assert [item.text for item in session.visible()] == ["<skill>Typed.</skill>"]
