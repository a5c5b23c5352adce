from tests.integrations.conftest import provider, running_provider
from tests.session.conftest import database

__all__ = ["database", "provider", "running_provider"]
