"""Reaching the PostgreSQL server that the tests were given."""

import os

import psycopg

from tests.cluster import VARIABLE
from tests.missing import lacking


def server_url():
    url = os.environ.get(VARIABLE)
    return url or lacking("no PostgreSQL; install its server, then run `.ci/postgres make test`")


def execute(url, query, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None
