"""Copies a session's log from one store to another."""

from contextlib import closing

from turncontext.session.records import check_header
from turncontext.session.stores.interface import Store
from turncontext.session.stores.locating import Name, checked_name, store_or_files


def copy_session(
    name: Name,
    new_name: Name | None = None,
    *,
    source: Store | None = None,
    target: Store | None = None,
) -> None:
    """Copy a whole log, line for line, as it stands now. It never overwrites.

    Either store defaults to files, and `new_name` to `name`. A writer may have the session open.
    """
    source, target, name = store_or_files(source), store_or_files(target), checked_name(name)
    with closing(source.open(name, read_only=True)) as log:
        check_header(next(log.read())[1], name)
        lines = (line for _, line in log.read())
        target.create(name if new_name is None else checked_name(new_name), lines)
