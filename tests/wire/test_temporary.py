"""`Temporary`: sent for one turn, and then left out."""

import pytest

from tests.formats import WRITERS, Heard, every_format, every_placement
from turncontext import CollaborationMode, Session, Temporary, TurnContext, estimate_tokens
from turncontext.integrations import AnthropicMessages, BedrockConverse
from turncontext.reports.log_source import LogSource

ANTHROPIC, CONVERSE = WRITERS[2], WRITERS[4]
PLAN = TurnContext(collaboration_mode=CollaborationMode("plan"))
PASSAGES = Temporary("Otters hold hands. " * 200)


class InAList:
    """A list with as much of `Session` as these tests call."""

    def __init__(self, dialect, w):
        self.dialect, self.w, self.messages = dialect, w, []

    def start_turn(self, context, pieces):
        for piece in pieces:
            self.add_input(piece)
        self.messages = self.dialect.prepare(self.messages, context)

    def add_input(self, piece):
        is_text = isinstance(piece, str)
        self.messages += (
            [self.w.user(piece)] if is_text else self.dialect.convert([piece.to_item()])
        )

    def record(self, items):
        self.messages += items

    def prompt(self):
        return self.dialect.request(self.messages)


@pytest.fixture(params=["list", "session"])
def chat(request, w, placement):
    dialect = w.kind(placement=placement)
    return Session(dialect=dialect) if request.param == "session" else InAList(dialect, w)


def think_and_reply(w):
    return [w.reply(w.thought()["content"] + [{"type": "text", "text": "Yes."}])]


@every_format
@every_placement
def test_it_lasts_for_its_turn_and_leaves_no_trace(w, placement, chat):
    without = InAList(w.kind(placement=placement), w)
    steps = [
        lambda c: c.record([*w.calls("a"), w.result("a")]),
        lambda c: c.add_input("Hurry."),
        lambda c: c.record([w.reply()]),
    ]
    chat.start_turn(PLAN, [PASSAGES, "Do they?"])
    without.start_turn(PLAN, ["Do they?"])
    for step in steps:
        assert "Otters" in Heard.of(w, chat.prompt()).text
        step(chat)
        step(without)
    for each in (chat, without):
        each.start_turn(PLAN, [Temporary("Owls do not."), "And owls?"])
    assert Heard.of(w, chat.prompt()) == Heard.of(w, without.prompt())
    assert "Owls do not." in Heard.of(w, chat.prompt()).text


@every_format
@every_placement
def test_a_reply_that_answered_nothing_else_still_follows_a_turn(w, placement, chat):
    chat.start_turn(TurnContext(), [PASSAGES])
    chat.record([w.reply()])
    chat.start_turn(PLAN, ["Next."])
    heard = Heard.of(w, chat.prompt()).text
    assert "Otters" not in heard and "(No message.)" in heard


def test_only_the_thinking_of_its_turn_is_dropped():
    session = Session(dialect=AnthropicMessages())
    for pieces in (["One."], [PASSAGES, "Two."], ["Three."]):
        session.start_turn(PLAN, pieces)
        session.record(think_and_reply(ANTHROPIC))
    replies = [message for message in session.prompt() if message["role"] == "assistant"]
    assert [len(reply["content"]) for reply in replies] == [2, 1, 2]


def test_one_that_shares_a_message_with_the_users_words_goes_alone():
    parts = [{"type": "text", "text": text} for text in (PASSAGES.render(), "Do they?")]
    joined = f"{PASSAGES.render()}\n\nDo they?"
    for content, left in ((parts, parts[1:]), (joined, "Do they?")):
        messages = [ANTHROPIC.user(content), ANTHROPIC.reply(), ANTHROPIC.user("Next.")]
        assert AnthropicMessages().request(messages)[0] == ANTHROPIC.user(left)


@every_format
def test_it_is_hidden_from_people_and_once_expired_from_a_summariser(w):
    session = Session(dialect=w.kind())
    session.start_turn(PLAN, [PASSAGES, "Do they?"])
    session.record(w.reply())
    assert [item.text for item in session.visible()] == ["Do they?", "Done."]
    assert "Otters" not in str(w.kind().visible(session.history()))
    session.start_turn(PLAN, [Temporary("Owls do not."), "And owls?"])
    given = []
    session.compact(lambda request: given.append(request) or "A summary.")
    assert "Otters" not in str(given) and "Owls do not." in str(session.prompt())


def test_a_rollback_brings_it_back_and_a_users_imitation_stays():
    session = Session()
    session.start_turn(PLAN, [PASSAGES, Temporary("Mine.").render()])
    session.record(ANTHROPIC.reply())
    session.start_turn(PLAN, "Next.")
    assert "Otters" not in str(session.prompt()) and "Mine." in str(session.prompt())
    session.rollback()
    assert "Otters" in str(session.prompt())


@pytest.mark.parametrize("has_usage", [False, True])
def test_an_expired_one_is_not_counted(has_usage):
    session = Session(dialect=AnthropicMessages())
    for _ in range(3):
        session.start_turn(PLAN, [PASSAGES, "Do they?"])
        for reply in (ANTHROPIC.calls("a")[0], ANTHROPIC.reply([{"type": "text", "text": "Yes."}])):
            size = estimate_tokens(session.prompt())
            assert session.estimate_tokens() == pytest.approx(size, rel=0.1)
            usage = {"input_tokens": size, "output_tokens": 5}
            session.record(reply | {"type": "message", "usage": usage} if has_usage else reply)
            if reply["content"][0]["type"] == "tool_use":
                session.record(ANTHROPIC.result("a"))
    assert session.estimate_tokens("Thanks.") < size / 2


@pytest.mark.parametrize(
    ("w", "dialect"), [(ANTHROPIC, AnthropicMessages()), (CONVERSE, BedrockConverse(cache="5m"))]
)
def test_a_mark_goes_before_it_and_the_next_turn_finds_that_mark(w, dialect):
    def find_marks():
        """For each mark, the number of parts up to it, and whether the passages are among them."""
        parts = []
        for message in session.body()["messages"]:
            for part in [None] if isinstance(message["content"], str) else message["content"]:
                parts.append(part or message["content"])
                if "cache" in str(part):
                    yield len(parts), "Otters" in str(parts)

    session = Session(dialect=dialect)
    session.start_turn(PLAN, [PASSAGES, "Do they?"])
    [(written, holds_passages)] = find_marks()
    assert not holds_passages
    for call in range(15):
        session.record([*w.calls(f"c{call}"), w.result(f"c{call}")])
    assert [holds for _, holds in find_marks()] == [True, True]
    session.record(w.reply())
    session.start_turn(PLAN, "Next.")
    assert any(0 <= at - written < 20 for at, _ in find_marks())


def test_a_system_prompt_that_speaks_of_the_marker_gets_its_mark():
    system = f"Cite what is in {Temporary.markers.start}."
    body = AnthropicMessages().body([ANTHROPIC.user("Hi.")], TurnContext(), system=system)
    assert "cache_control" in body["system"][0]


def test_the_timeline_does_not_count_an_expired_one(tmp_path):
    with Session.open(tmp_path / "log") as session:
        for pieces in ([PASSAGES, "Do they?"], ["Thanks."]):
            session.start_turn(PLAN, pieces)
            session.record(ANTHROPIC.reply())
    lines = (tmp_path / "log").read_bytes().splitlines()
    first, second = LogSource("log", lambda: lines).timeline().turns
    assert second.requests[0].tokens < first.requests[0].tokens / 2
