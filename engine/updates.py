"""The messages to append before a request."""

from turncontext.baseline import TurnContextItem, is_settled, require_baseline, unsettled
from turncontext.context import TurnContext
from turncontext.fragments.base import Item, group_into_messages
from turncontext.fragments.catalog import send_order
from turncontext.statements import statements_of
from turncontext.told import messages_for, updates_needed


def build_initial_context(context: TurnContext) -> list[Item]:
    """The full bundle for a conversation that has been told nothing."""
    statements = statements_of(context)
    in_order = sorted(statements, key=lambda section: send_order(section, statements[section].role))
    return group_into_messages(
        (statement.role, statement.text, statement.own_message)
        for statement in map(statements.__getitem__, in_order)
        if not statement.implied
    )


def build_settings_update_items(
    baseline: TurnContextItem | None, context: TurnContext
) -> list[Item]:
    """The messages that make the model's picture equal `context`. Usually there are none.

    Append them after any tool outputs, then use `baseline.advance(context)` next time.
    """
    baseline = require_baseline(baseline)
    if is_settled(baseline, context):
        return []
    if not baseline.sections:
        return build_initial_context(context)
    told, wanted, _ = unsettled(baseline, context)
    return messages_for(updates_needed(told, wanted), context.wording)
