"""Checks the name and the store by which a caller points to a session."""

import os

from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.session.stores.files import FileStore
from turncontext.session.stores.interface import Store

Name = str | os.PathLike[str]


def checked_name(name: Name) -> str:
    if not isinstance(name, str | os.PathLike):
        raise invalid("name", name, "a string or a Path")
    return os.fspath(name)


def store_or_files(store: Store | None) -> Store:
    if store is None:
        return FileStore()
    if not isinstance(store, Store):  # only its type is shown, since a URL may hold a password
        raise InvalidValue(
            f"store: got a {type(store).__name__}; expected a Store, such as PostgresStore(url)"
        )
    return store
