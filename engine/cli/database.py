"""The option `--store`, with which a command reads sessions from PostgreSQL instead of files."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from turncontext.fragments.errors import TurnContextError

if TYPE_CHECKING:
    from turncontext.session.stores.interface import Store


def add_store_option(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--store", metavar="URL", help=f"a PostgreSQL URL; {summary}")


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """For a command that reads one file, or one session in a database."""
    parser.add_argument(
        "file", metavar="FILE", type=not_a_url, help="a Codex rollout or a turncontext log"
    )
    add_store_option(parser, "FILE is then a session's name")


def not_a_url(word: str) -> str:
    """A `type` for file arguments, since an error would name the file, password and all."""
    if word.startswith("postgres") and "://" in word:
        raise argparse.ArgumentTypeError("a database URL goes after --store")
    return word


@contextmanager
def store_at(url: str | None) -> Iterator["Store | None"]:
    if url is None:
        yield None
        return
    try:
        from turncontext.session.postgres import PostgresStore
    except ImportError as error:
        raise TurnContextError(str(error)) from None
    with PostgresStore(url) as store:
        yield store
