"""Answers from retrieved passages, which only their own turn pays for.

It needs no model: `create` stands in for one, and prints which passages each request holds.
"""

from turncontext import Session, Temporary, TurnContext
from turncontext.integrations import AnthropicMessages

HANDBOOK = {
    "refund": "Refunds reach your card within five working days.",
    "delivery": "Delivery is free for orders over 40 euros.",
}


def retrieve(question):
    """Put your search here."""
    return "\n".join(passage for topic, passage in HANDBOOK.items() if topic in question)


def create(**body):
    """Put your model here: anthropic.Anthropic().messages.create(**body)."""
    print([topic for topic, passage in HANDBOOK.items() if passage in str(body["messages"])])
    return {"role": "assistant", "content": "The handbook covers that."}


session = Session(dialect=AnthropicMessages())
for question in ("When will my refund arrive?", "What does delivery cost?"):
    session.start_turn(TurnContext(), [Temporary(retrieve(question)), question])
    body = session.body(model="your-model", system="Answer from the passages.", max_tokens=500)
    session.record(create(**body))
