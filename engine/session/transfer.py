"""Copies a session's log from one store to another."""

import os
from contextlib import closing

from turncontext.session.file_store import FileStore
from turncontext.session.records import check_header
from turncontext.session.store import Store


def copy_session(
    name: str | os.PathLike[str],
    new_name: str | os.PathLike[str] | None = None,
    *,
    source: Store | None = None,
    target: Store | None = None,
) -> None:
    """Copy a whole log, line for line, as it stands now. It never overwrites.

    Either store defaults to files, and `new_name` to `name`. A writer may have the session open.
    """
    source = FileStore() if source is None else source
    target = FileStore() if target is None else target
    with closing(source.open(os.fspath(name), read_only=True)) as log:
        check_header(next(log.read())[1], os.fspath(name))
        lines = (line for _, line in log.read())
        target.create(os.fspath(name if new_name is None else new_name), lines)
