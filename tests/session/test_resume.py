"""What a resume must keep true: the wording, the settings after damage, and each call's outcome."""

import json
import re

import pytest
from msgspec.structs import replace

from tests.formats import as_read, every_format
from tests.items import assistant, call, output
from turncontext import Environment, Permissions, Session, TurnContext, Wording
from turncontext.integrations import AnthropicMessages, Gemini
from turncontext.session import MemoryStore, SessionError
from turncontext.session.records import decode_record, encode_record

WIDE = TurnContext(permissions=Permissions("danger-full-access"))
NARROW = TurnContext(permissions=Permissions("read-only"))
BILLING = Wording({"permissions": "Sandbox: {{ sandbox }}. Never touch the billing tables."})


def list_outputs(w, request):
    return [item["output"] for item in as_read(w, request) if "output" in item]


def build_response(w, messages):
    if w.api == "responses":
        return {"object": "response", "output": messages}
    [message] = messages
    if w.api == "chat":
        return {"object": "chat.completion", "choices": [{"message": message}]}
    if w.api == "anthropic":
        return {"type": "message", "id": "msg_1", "model": "m", "stop_reason": "end_turn"} | message
    if w.api == "converse":
        return {"output": {"message": message}, "stopReason": "end_turn"}
    return {"candidates": [{"content": message, "finish_reason": "STOP"}]}


class TestWording:
    @pytest.fixture
    def session(self):
        self.store = MemoryStore()
        with Session.open("log", store=self.store) as session:
            session.start_turn(NARROW.replace(wording=BILLING), "Hi.")
            session.record(assistant())
        return Session.open("log", store=self.store)

    def test_passing_the_context_back_says_nothing_new(self, session):
        before = session.prompt()
        assert session.prompt(session.context) == before
        assert session.prompt(session.context_at(1)) == before

    def test_it_outlasts_another_sections_change_and_a_compaction(self, session):
        session.compact("Summary.")
        session.start_turn(session.context.replace(environment=Environment(cwd="/a")), "Go on.")
        assert "billing tables" in str(session.prompt())

    def test_it_words_a_new_value_too(self, session):
        assert session.context == NARROW.replace(wording=BILLING)
        request = session.prompt(session.context.replace(permissions=WIDE.permissions))
        assert "danger-full-access. Never touch the billing tables." in str(request[-1])

    def test_a_log_without_the_templates_keeps_its_texts(self, session):
        header, *lines = self.store.lines("log")
        records = (replace(decode_record(line), options=None) for line in lines)
        self.store.create("released", [header, *map(encode_record, records)])
        released = Session.open("released", store=self.store)
        assert released.prompt(released.context) == session.prompt()

    @pytest.mark.parametrize("is_own_context", [True, False])
    def test_the_caller_can_go_back_to_the_built_in_wording(self, session, is_own_context):
        context = NARROW if is_own_context else session.context.replace(wording=Wording())
        last = str(session.prompt(context)[-1])
        assert "<permissions" in last
        assert "billing tables" not in last


@pytest.mark.filterwarnings("ignore::turncontext.session.LogDamageWarning")
class TestDamage:
    @pytest.fixture
    def log(self, tmp_path):
        """Its lost line narrowed the permissions, and an intact turn follows it."""
        log = tmp_path / "log"
        with Session.open(log) as session:
            for context, text in [(WIDE, "first"), (NARROW, "second"), (NARROW, "third")]:
                session.start_turn(context, text)
                session.record(assistant())
        log.write_bytes(log.read_bytes().replace(b"second", b"sec0nd"))
        return log

    @staticmethod
    def assert_refuses(session):
        for ask in (session.prompt, session.pending_request, lambda: session.context):
            with pytest.raises(SessionError, match="pass your own context"):
                ask()

    @pytest.mark.parametrize(
        "step",
        [
            lambda session: session.add_input("More."),
            lambda session: session.rollback(3),
            lambda session: session.compact("Summary.", mid_turn=True),
        ],
        ids=["input", "rollback", "compaction"],
    )
    def test_only_a_context_ends_the_refusal(self, log, step):
        with Session.open(log) as session:
            step(session)
        with Session.open(log) as session:
            for branch in (session, session.fork(), session.fork(turn=0)):
                self.assert_refuses(branch)
            session.update(NARROW)
        with Session.open(log) as session:
            assert session.context == session.fork(turn=0).context == NARROW
            assert "read-only" in str(session.prompt()[-1])

    def test_an_unchanged_context_ends_it_too(self, log):
        with Session.open(log) as session:
            session.update(WIDE)
            assert session.context == WIDE

    def test_a_compaction_does_not_restate_the_older_permissions(self, log):
        def summarise(request):
            assert str(request).count("<permissions") == 1
            return "Summary."

        with Session.open(log) as session:
            session.compact(summarise, mid_turn=True)
            assert "danger-full-access" not in str(session.history())

    def test_a_line_that_was_written_twice_took_nothing(self, tmp_path):
        with Session.open(tmp_path / "log") as session:
            session.start_turn(NARROW, "Hi.")
        lines = (tmp_path / "log").read_bytes().splitlines(keepends=True)
        (tmp_path / "log").write_bytes(b"".join([*lines, lines[-1]]))
        assert Session.open(tmp_path / "log", read_only=True).context == NARROW


def test_a_result_that_takes_no_text_is_followed_by_the_warning():
    store = MemoryStore()
    with Session.open("log", store=store) as session:
        session.start_turn(TurnContext(), "Click it.")
        session.record({"type": "computer_call", "call_id": "c1", "action": {"type": "click"}})
    with Session.open("log", store=store) as session:
        *_, result, warning = session.prompt()
        assert result["type"] == "computer_call_output"
        assert "may have run" in str(warning)
        assert [item.text for item in session.visible()] == ["Click it."]


@every_format
class TestRecordedTwice:
    @pytest.fixture
    def session(self, w):
        session = Session(dialect=w.kind())
        session.start_turn(TurnContext(), "Pay.")
        return session

    @pytest.mark.parametrize("order", ["CCR", "CRC", "CCRC", "CRCC", "CIRC", "CRCI"])
    @pytest.mark.parametrize("go_on", ["prompt", "start_turn", "interrupt"])
    def test_a_call_succeeds_once(self, w, session, order, go_on):
        for step in order:
            if step == "C":
                session.record(build_response(w, w.calls("c1", "c2")))
            elif step == "R":
                session.record(w.results("c1", "c2"))
            else:
                session.add_input("Hurry.")
        if go_on == "start_turn":
            session.start_turn(TurnContext(), "Next.")
        elif go_on == "interrupt":
            session.interrupt()
        request = session.pending_request()
        assert session.prompt() == request == session.fork().prompt()
        assert len(list_outputs(w, request)) == 2
        assert not any("aborted" in text.split("<")[0] for text in list_outputs(w, request))
        assert json.dumps(request).count("Hurry.") == order.count("I")

    @pytest.mark.parametrize("mid_turn", [False, True])
    @pytest.mark.parametrize("given", ["text", "request", "history", "tail"])
    @pytest.mark.parametrize("is_repeated_call", [False, True])
    def test_a_compaction_changes_nothing(self, w, session, mid_turn, given, is_repeated_call):
        session.record(build_response(w, w.calls("c1")))
        session.record(w.result("c1", "busy"))
        session.record(build_response(w, w.calls("c1")))
        summaries = {
            "text": "Summary.",
            "request": lambda request: request,
            "history": session.history(),
            "tail": [w.user("Summary."), *session.history()[-1:]],
        }
        session.compact(summaries[given], mid_turn=mid_turn)
        expected = ["busy"] if given in ("request", "history") else []
        if is_repeated_call:
            session.record(w.result("c1", "ready"))
            expected.append("ready")
        for one in (session.fork(), session):
            outputs = list_outputs(w, one.prompt())
            assert [re.search("busy|ready|aborted", text)[0] for text in outputs] == expected

    def test_a_reply_is_said_once(self, w, session):
        for _ in range(2):
            session.record(build_response(w, [w.reply("Paid.")]))
        assert [item.text for item in session.visible()] == ["Pay.", "Paid."]
        assert len(session.prompt()) == 2

    def test_a_repeated_call_that_gets_its_own_result_is_kept(self, w, session):
        for text in ("busy", "ready"):
            session.prompt()
            session.record(build_response(w, w.calls("c1")))
            session.record(w.result("c1", text))
        first, second = list_outputs(w, session.prompt())
        assert "busy" in first
        assert "ready" in second


def test_a_response_that_compacts_counts_once():
    compaction = {"type": "compaction", "content": "So far."}
    use = {"type": "tool_use", "id": "c1", "name": "f", "input": {}}
    reply = {"role": "assistant", "content": [compaction, use]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1"}]}
    session = Session(dialect=AnthropicMessages())
    session.start_turn(TurnContext(), "Pay.")
    for message in (reply, result, reply):
        session.record(message)
    assert session.prompt()[-2:] == [reply, result]


def test_equal_chunks_of_a_stream_are_all_kept():
    session = Session(dialect=Gemini())
    for _ in range(2):
        session.record({"candidates": [{"content": {"role": "model", "parts": [{"text": "ha"}]}}]})
    assert [item.text for item in session.visible()] == ["ha", "ha"]


def test_a_response_adds_only_what_its_stream_had_not_given():
    words = assistant("Paying.") | {"id": "msg_1"}
    first = call("c1") | {"id": "fc_1"}
    second = call("c2") | {"id": "fc_2"}
    session = Session()
    session.record([words, first])
    session.record(output("c1"))
    session.record({"object": "response", "output": [words, first, second]})
    assert session.history() == [words, first, output("c1"), second]
