from uuid import uuid4

import pytest
from psycopg.conninfo import make_conninfo

from tests.cluster import Cluster
from tests.databases import execute, server_url
from tests.proxy import Proxy
from turncontext.session.postgres import PostgresStore


@pytest.fixture
def database():
    """The address of an empty schema that only this test uses."""
    server, schema = server_url(), f"test_{uuid4().hex}"
    execute(server, f"CREATE SCHEMA {schema}")
    yield make_conninfo(server, options=f"-csearch_path={schema}")
    execute(server, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(scope="session")
def cluster():
    """A server that a test may crash."""
    server_url()  # these run where the other database tests do
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def url(cluster):
    cluster.start()
    schema = f"test_{uuid4().hex}"
    execute(cluster.url, f"CREATE SCHEMA {schema}; GRANT USAGE ON SCHEMA {schema} TO public")
    return make_conninfo(cluster.url, options=f"-csearch_path={schema}")


@pytest.fixture
def proxy(cluster, url):
    with Proxy(cluster, url) as proxy:
        yield proxy


@pytest.fixture
def direct(url):
    with PostgresStore(url) as store:
        yield store
