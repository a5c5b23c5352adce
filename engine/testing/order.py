"""P4: updates that are sent together come in a fixed order, in one message a role."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from turncontext.fragments.catalog import send_order
from turncontext.rules.statements import Statement
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.mentions import Mention
from turncontext.testing.sent import SentRequest


def first_out_of_order(
    sent: SentRequest, new: Sequence[Mention], wanted: Mapping[str, Statement]
) -> BrokenPromise | None:
    """Updates are compared only with their neighbours: a look-alike leads to a second batch."""
    alone = {section for section, statement in wanted.items() if statement.own_message}
    roles = {section: statement.role for section, statement in wanted.items()}
    placed = [(m, role) for m in new if (role := m.role or roles.get(m.section))]
    for (first, first_role), (second, role) in pairwise(placed):
        if second.at > first.at + 1 or (sent.has_one_system_turn and first_role != role):
            continue
        if send_order(second.section, role) < send_order(first.section, first_role):
            problem = f"is out of order: it belongs before {first.section} at item {first.at}"
        elif first.at < second.at and first_role == role:
            if not alone.isdisjoint((first.section, second.section)):
                continue
            problem = f"belongs in one message with {first.section} at item {first.at}"
        else:
            continue
        problem = f"{second.section} at item {second.at} {problem}"
        return BrokenPromise("P4", problem, second.section, second.at)
    return None
