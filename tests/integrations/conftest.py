import os

import pytest

from tests.integrations.loopback import Provider
from tests.integrations.offline import NO_TELEMETRY

# Set before the frameworks are imported, since some of them read it only then.
os.environ.update(NO_TELEMETRY)


@pytest.fixture(scope="session")
def running_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def provider(running_provider):
    """The loopback server with nothing scripted. The test fails if it refuses a request."""
    running_provider.reset()
    yield running_provider
    assert running_provider.refusals == []
