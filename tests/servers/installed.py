"""Finding what `.ci/servers` installed."""

import os
from pathlib import Path

import pytest

VARIABLE = "TURNCONTEXT_TEST_SERVERS"
MISSING = f"{VARIABLE} is not set; run this under .ci/servers"


def installed():
    if folder := os.environ.get(VARIABLE):
        return Path(folder)
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)
