"""A shop assistant whose picture of the cart stays true, at the price of a line or two a turn.

It needs no model: `reply` stands in for one, and the script prints what each request gained.
"""

import tempfile
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from turncontext import DeveloperInstructions, Session, State, TurnContext
from turncontext.integrations import ChatCompletions


@dataclass
class Line:
    sku: str
    name: str
    price: Decimal
    qty: int = 1


@dataclass
class Shop:
    customer: str
    cart: list[Line] = field(default_factory=list)
    coupon: str | None = None


def context_for(shop):
    return TurnContext(
        developer_instructions=DeveloperInstructions("You help customers of a tea shop."),
        extra={"shop": State(shop, keys={"cart": "sku"}, description="The customer's order.")},
    )


def reply(messages):
    """Put your model here: client.chat.completions.create(model=..., messages=messages)."""
    return {"role": "assistant", "content": "Of course."}


def ask(log, shop, question):
    """One web request: open the customer's thread, say what changed, and answer."""
    with Session.open(log, dialect=ChatCompletions(placement="inline")) as session:
        session.start_turn(context_for(shop), question)
        messages = session.prompt()
        session.record(reply(messages))
    print(messages[-1]["content"], end="\n\n")


with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "ada.jsonl")
    shop = Shop(
        "Ada",
        [
            Line("T1", "Sencha", Decimal("6.50")),
            Line("T2", "Assam", Decimal("4.00")),
            Line("P1", "Teapot", Decimal("32.00")),
        ],
    )
    ask(log, shop, "What is in my cart?")
    ask(log, shop, "Is the Assam strong?")

    # The customer clicks around the page, where the model cannot see it.
    shop.cart[0].qty, shop.coupon = 3, "SPRING"
    del shop.cart[2]
    ask(log, shop, "What do I owe now?")
