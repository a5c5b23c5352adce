"""A withdrawal is read by its token, so one in an earlier release's words stays in force."""

import pytest

from tests.folding import strings_in
from turncontext import (
    DeveloperInstructions,
    Environment,
    Session,
    TurnContext,
    UserInstructions,
    Wording,
)
from turncontext.integrations import AnthropicMessages, ChatCompletions, Responses

STATED = TurnContext(
    developer_instructions=DeveloperInstructions("Be brief."),
    user_instructions=UserInstructions("Run the tests."),
    environment=Environment("/repo"),
)

# What release 04f8ef8 said of these three sections.
RELEASED_TEMPLATE = """\
{% if section == "user_instructions" %}
The project instructions given earlier no longer apply.
{% else %}
The earlier statements about {{ section | replace("_", " ") }} no longer apply.
{% endif %}
"""


@pytest.mark.parametrize("kind", [Responses, ChatCompletions, AnthropicMessages])
@pytest.mark.parametrize("placement", ["before", "inline"])
def test_it_is_not_sent_again_and_stays_hidden(kind, placement, tmp_path):
    (tmp_path / "withdrawal.j2").write_text(RELEASED_TEMPLATE)
    dialect = kind(placement=placement)
    stored = []
    for context in (STATED, TurnContext(wording=Wording.from_folder(tmp_path))):
        stored = dialect.prepare([*stored, {"role": "user", "content": "Go on."}], context)
        stored.append({"role": "assistant", "content": "Done."})
    assert "".join(strings_in(stored)).count("no longer apply") == 3

    messages = [*stored, {"role": "user", "content": "Next."}]
    assert dialect.prepare(messages, TurnContext()) == messages
    assert "withdrawn" not in "".join(strings_in(dialect.visible(stored)))

    session = Session(dialect=dialect)
    session.adopt(stored, TurnContext())
    session.start_turn(TurnContext(), "Next.")
    assert "".join(strings_in(session.prompt())).count("<withdrawn/>") == 3
