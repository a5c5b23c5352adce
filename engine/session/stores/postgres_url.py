"""Reads a database URL in such a way that no error can show its password."""

import contextlib
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from turncontext.fragments.errors import InvalidValue

_SCHEMES = ("postgresql://", "postgres://")
# Without these, a host that stops answering holds a worker for many minutes.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "turncontext",
}


def connection_parameters(url: str) -> dict[str, Any]:
    """What to connect with, from a URL or from libpq's `key=value` form."""
    given = None
    # libpq's own complaints quote the text, so none may become this error's cause or context.
    with contextlib.suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
    if not url.strip():  # most likely an unset variable, and libpq would pick a database itself
        raise InvalidValue("the database URL is empty")
    if given is None or "\0" in url or _splits_password(url) or _misplaces_password(given):
        raise InvalidValue(
            "the database URL cannot be read, and is not shown because it may hold a password; "
            "expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? or % within "
            "a part written as %40 %2F %3F or %25"
        )
    return {**_DEFAULTS, **given}


def _splits_password(url: str) -> bool:
    """Whether libpq would take a piece of the password for a host or port, which errors name."""
    if not url.startswith(_SCHEMES):
        return False
    address, _, query = url.partition("://")[2].partition("?")
    login, at, _ = address.rpartition("@")
    if at:
        return "@" in login or "/" in login
    return "@" in query and "/" not in address


def _misplaces_password(given: dict[str, Any]) -> bool:
    """Whether a value that errors quote may hold the password.

    `user= password=x` is read as a user called `password=x`, and in a URL that has lost its `@`
    the password is read as the port.
    """
    return (
        any("password=" in value for key, value in given.items() if "password" not in key)
        or any("://" in given.get(key, "") for key in ("host", "dbname"))
        or not re.fullmatch(r"[0-9, ]*", given.get("port", ""))
    )
