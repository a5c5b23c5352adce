"""Reaching the PostgreSQL server that the tests were given."""

import os

import psycopg
import pytest

from tests.cluster import VARIABLE


def server_url():
    url = os.environ.get(VARIABLE)
    return url or lacking(f"{VARIABLE} is not set; run the tests under .ci/postgres")


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def execute(url, query, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None
