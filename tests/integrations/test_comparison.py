from pathlib import Path

import pytest

from tests.integrations.comparison import (
    AgentsAlone,
    LangChainAlone,
    PydanticAIAlone,
    table,
)
from turncontext.testing import SCENARIOS, BrokenPromise

DOCS = Path(__file__).parents[2] / "docs" / "reference" / "figures.md"


def test_the_table_in_the_docs_is_what_is_measured(provider):
    assert table(provider) in DOCS.read_text(encoding="utf-8")


@pytest.mark.parametrize("harness", [LangChainAlone, AgentsAlone, PydanticAIAlone])
def test_the_suite_fails_a_framework_without_its_adapter(provider, harness):
    with pytest.raises(BrokenPromise, match="P1"):
        SCENARIOS["new_date"].run(lambda folder: harness(provider, "responses", "sync", folder))
