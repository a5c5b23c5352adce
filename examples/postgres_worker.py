"""Four workers answer one conversation at once, and no message is lost or stored twice.

Run it as `python examples/postgres_worker.py URL`. In a clone, with a throwaway server:

    .ci/postgres sh -c 'python examples/postgres_worker.py "$TURNCONTEXT_TEST_POSTGRES"'
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from turncontext import Permissions, Session, SessionConflict, TurnContext
from turncontext.session.postgres import PostgresStore

CONTEXT = TurnContext(permissions=Permissions(sandbox="read-only", approval="never"))


def ask_model(request):
    """Stands in for your provider's client."""
    return [{"type": "message", "role": "assistant", "content": f"I read {len(request)} items."}]


def handle(store, thread, message):
    while True:
        with Session.open(thread, store=store) as session:
            try:
                session.start_turn(CONTEXT, message)
            except SessionConflict:
                continue  # nothing was stored, so start again from the other worker's turn
            try:
                session.record(ask_model(session.prompt()))
            except SessionConflict:
                return "overtaken"  # the message is stored, and the newer turn's request has it
            return "answered"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    thread = f"example-{uuid4()}"
    with PostgresStore(sys.argv[1]) as store:
        with ThreadPoolExecutor(4) as workers:
            outcomes = list(workers.map(lambda n: handle(store, thread, f"Message {n}"), range(20)))
        with Session.open(thread, store=store, read_only=True) as session:
            print(f"{len(outcomes)} messages sent, {session.turns} turns stored")
        print(f"{outcomes.count('answered')} answered, {outcomes.count('overtaken')} overtaken")
        store.delete(thread)
