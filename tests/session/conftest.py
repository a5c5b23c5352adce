from uuid import uuid4

import pytest
from psycopg.conninfo import make_conninfo

from tests.databases import execute, server_url


@pytest.fixture
def database():
    """The address of an empty schema that only this test uses."""
    server, schema = server_url(), f"test_{uuid4().hex}"
    execute(server, f"CREATE SCHEMA {schema}")
    yield make_conninfo(server, options=f"-csearch_path={schema}")
    execute(server, f"DROP SCHEMA {schema} CASCADE")
