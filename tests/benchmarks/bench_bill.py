"""What a conversation's input costs on a simulated Claude, and the time that `body` adds."""

from tests.benchmarks.bill_rivals import HandTuned, Rewriting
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


def build_context(settings):
    servers = {name: Tools(SERVERS[name]) for name in settings.servers}
    return TurnContext(
        collaboration_mode=CollaborationMode(settings.mode),
        user_instructions=UserInstructions("\n".join(settings.rules)),
        extra={"clock": Section(f"Time: {settings.clock}"), **servers},
    )


class OnSession:
    """A session, used as the manual shows."""

    def __init__(self, **options):
        self.session = Session(dialect=AnthropicMessages(**options))

    def start_turn(self, settings, text):
        self.session.start_turn(build_context(settings), text)

    def build_body(self, settings):
        context = build_context(settings)
        return self.session.body(context, system=SYSTEM, tools=FIXED_TOOLS, **OPTIONS)

    def record(self, message):
        self.session.record(message)

    def compact(self, settings, send):
        question = {"role": "user", "content": SUMMARISE}
        self.session.compact(lambda request: send(OPTIONS | {"messages": [*request, question]}))


class SummarisingInFork(OnSession):
    """It asks for the summary in a fork, whose request repeats the cached prefix."""

    def compact(self, settings, send):
        with self.session.fork() as fork:
            fork.add_input(SUMMARISE)
            self.session.compact(send(fork.body(system=SYSTEM, tools=FIXED_TOOLS, **OPTIONS)))


def bill_agent(harness, **options):
    account = Account(**options)
    play_agent(harness, account)
    return account.cost


def bill_retrieval(wrap):
    account = Account()
    play_retrieval(Session(dialect=AnthropicMessages()), TurnContext(), wrap, account)
    return account.cost


def main():
    bills = {lifetimes: bill_agent(HandTuned(*lifetimes)) for lifetimes in LIFETIMES}
    best = min(bills.values())
    print(f"Input cost against the cheapest hand-tuned harness, {best:,.0f} uncached tokens")
    for lifetimes, bill in bills.items():
        print(f"hand-tuned, marks for {' and '.join(lifetimes)}: {bill / best:.3g}")
    print(f"rewriting, with caching on: {bill_agent(Rewriting()) / best:.3g}")
    print(f"cache=None: {bill_agent(OnSession(cache=None)) / best:.3g}")
    for kind in (OnSession, SummarisingInFork):
        name = kind.__name__
        report(f'{name}, tools="append"', bill_agent(kind(tools="append")) / best, at_most=1.03)
        report(f"{name}, defaults", bill_agent(kind()) / best, at_most=1.15)
    ratio = bill_retrieval(Temporary) / bill_retrieval(str)
    report("Temporary passages against kept ones", ratio, at_most=0.5)


if __name__ == "__main__":
    main()
