"""The messages to append before a request."""

from turncontext.baseline import TurnContextItem, require_baseline, told_by
from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.settings_diff import messages_for, updates_needed
from turncontext.statements import statements_of


def build_initial_context(context: TurnContext) -> list[Item]:
    """The full bundle for a conversation that has been told nothing."""
    return build_settings_update_items(None, context)


def build_settings_update_items(
    baseline: TurnContextItem | None, context: TurnContext
) -> list[Item]:
    """The messages that make the model's picture equal `context`. Usually there are none.

    Append them after any tool outputs, then use `baseline.advance(context)` next time.
    """
    told = told_by(require_baseline(baseline))
    return messages_for(updates_needed(told, statements_of(context)), context.wording)
