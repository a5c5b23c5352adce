import os

import pytest

from tests.integrations.loopback import Provider
from tests.integrations.offline import NO_TELEMETRY

# Set before the frameworks are imported, since some of them read it only then.
os.environ.update(NO_TELEMETRY)


@pytest.fixture
def provider():
    with Provider() as running:
        yield running
    assert running.refusals == []
