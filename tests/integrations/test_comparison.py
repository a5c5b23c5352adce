import re
from pathlib import Path

import pytest

from tests.integrations.comparison import (
    ROWS,
    AgentsAlone,
    LangChainAlone,
    PydanticAIAlone,
    table,
)
from turncontext.testing import SCENARIOS, BrokenPromise

DOCS = Path(__file__).parents[2] / "docs" / "reference" / "figures.md"
ROW = re.compile(r"^(\|.*) \| (\d+) kB \|$", re.MULTILINE)


def test_the_table_in_the_docs_is_what_is_measured(provider):
    measured = dict(ROW.findall(table(provider)))
    shown = dict(ROW.findall(DOCS.read_text(encoding="utf-8")))
    assert len(measured) == len(ROWS)
    for counts, kilobytes in measured.items():
        # The size varies a little from run to run.
        assert int(shown[counts]) == pytest.approx(int(kilobytes), rel=0.05), counts


@pytest.mark.parametrize("harness", [LangChainAlone, AgentsAlone, PydanticAIAlone])
def test_the_suite_fails_a_framework_without_its_adapter(provider, harness):
    with pytest.raises(BrokenPromise, match="P1"):
        SCENARIOS["new_date"].run(lambda folder: harness(provider, "responses", "sync", folder))
