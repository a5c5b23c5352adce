"""What a conversation's input costs on a simulated Claude, and the time that `body` adds."""

from functools import partial

from tests.benchmarks.bench_wire import best_times, history
from tests.benchmarks.bill_rivals import Rewriting, Tuned
from tests.benchmarks.bill_story import (
    FIXED_TOOLS,
    OPTIONS,
    SERVERS,
    SUMMARISE,
    SYSTEM,
    Account,
    play_agent,
    play_retrieval,
)
from tests.benchmarks.timing import report
from tests.formats import WRITERS
from tests.integrations.arguments import build_arguments
from turncontext import (
    CollaborationMode,
    Section,
    Session,
    Temporary,
    Tools,
    TurnContext,
    UserInstructions,
)
from turncontext.integrations import AnthropicMessages

# Of the mark on the system prompt, and of those on the messages.
LIFETIMES = [("5m", "5m"), ("1h", "5m"), ("1h", "1h")]
ARGUMENTS = OPTIONS | {"system": SYSTEM, "tools": FIXED_TOOLS}


class OnSession:
    """A session with the default context, and the summariser that `compact` calls."""

    label = "a summariser function"
    amend = False

    def __init__(self, **options):
        self.session = Session(dialect=AnthropicMessages(**options))

    def build_context(self, settings):
        servers = {name: Tools(SERVERS[name]) for name in settings.servers}
        return TurnContext(
            collaboration_mode=CollaborationMode(settings.mode),
            user_instructions=UserInstructions("\n".join(settings.rules)),
            extra={"clock": Section(f"Time: {settings.clock}"), **servers},
            amend=self.amend,
        )

    def start_turn(self, settings, text):
        self.session.start_turn(self.build_context(settings), text)

    def build_body(self, settings):
        return self.session.body(self.build_context(settings), **ARGUMENTS)

    def record(self, message):
        self.session.record(message)

    def compact(self, send):
        question = {"role": "user", "content": SUMMARISE}
        self.session.compact(lambda request: send(OPTIONS | {"messages": [*request, question]}))


class SummarisingInFork(OnSession):
    """It asks for the summary in a fork, whose request repeats the cached prefix."""

    label = "a summary from a fork"

    def compact(self, send):
        with self.session.fork() as fork:
            fork.add_input(SUMMARISE)
            self.session.compact(send(fork.body(**ARGUMENTS)))


class Amending(SummarisingInFork):
    label = "a summary from a fork, and amend=True"
    amend = True


def bill_agent(harness):
    account = Account()
    play_agent(harness, account)
    return account.cost


def bill_retrieval(wrap):
    account = Account()
    play_retrieval(Session(dialect=AnthropicMessages()), TurnContext(), wrap, account)
    return account.cost


def report_time_of_body(w):
    """Compare the time of `body` with that of `prompt`, with marks where the format has any."""
    has_marks = w.api in ("chat", "anthropic", "converse")
    dialect = w.kind(cache="5m" if has_marks else None)
    messages, context = history(w, dialect)
    for size in (100, 1_000, 10_000):
        session = Session(dialect=dialect)
        session.adopt(messages[:size], context)
        body, prompt = best_times(partial(session.body, **build_arguments(w.api)), session.prompt)
        what = f"body against prompt ({prompt * 1000:.1f} ms), {w.api}, {size:,} messages"
        report(what, body / prompt, at_most=1.25)


def main():
    bills = {lifetimes: bill_agent(Tuned(*lifetimes)) for lifetimes in LIFETIMES}
    best = min(bills.values())
    print(f"Input cost against the cheapest tuned harness, {best:,.0f} uncached tokens")
    for lifetimes, bill in bills.items():
        print(f"tuned, marks for {' and '.join(lifetimes)}: {bill / best:.3f}")
    print(f"rewriting, with caching on: {bill_agent(Rewriting()) / best:.3g}")
    print(f"cache=None: {bill_agent(OnSession(cache=None)) / best:.3g}")
    for kind in (OnSession, SummarisingInFork, Amending):
        appending = bill_agent(kind(tools="append")) / best
        report(f'tools="append", with {kind.label}', appending, at_most=1.03)
        report(f"the default dialect, with {kind.label}", bill_agent(kind()) / best, at_most=1.15)
    ratio = bill_retrieval(Temporary) / bill_retrieval(str)
    report("Temporary passages against kept ones", ratio, at_most=0.5)
    for w in WRITERS:
        report_time_of_body(w)


if __name__ == "__main__":
    main()
