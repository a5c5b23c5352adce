"""Finding what `.ci/servers` installed."""

import os
from pathlib import Path

from tests.missing import lacking

VARIABLE = "TURNCONTEXT_TEST_SERVERS"
MISSING = "no llama.cpp or chat templates; put `.ci/servers` before the command, to install them"


def installed():
    if folder := os.environ.get(VARIABLE):
        return Path(folder)
    return lacking(MISSING)
