"""Picks a command, runs it, and turns its errors into one line and an exit status.

A command is a module of this package with two functions. `add_arguments(parser)` declares its own
arguments, and `run(arguments)` prints the result and returns the exit status. Only the chosen
command is imported, which keeps start-up short.

The options that commands share are declared here:

- `arguments.json` is true if the output is to be one JSON document.
- `arguments.store` is a context manager. It gives the store that `--store` names, or else None.
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from turncontext.cli.output import FINE, INTERRUPTED, UNUSABLE_INPUT, print_problem
from turncontext.fragments.errors import TurnContextError

if TYPE_CHECKING:
    from turncontext.session.stores.interface import Store


class _Command(NamedTuple):
    name: str
    summary: str
    store_help: str | None = None  # None if the command does not take `--store`


_COMMANDS = (
    _Command("demo", "show a conversation turn by turn, with no key and no network"),
    _Command("diff", "show what a change of settings would send"),
    _Command(
        "replay",
        "show the history that a resume starts from, or one turn's request",
        store_help="FILE is then a session's name",
    ),
    _Command(
        "timeline",
        "show which settings changed on which turn",
        store_help="FILE is then a session's name",
    ),
    _Command(
        "audit",
        "compare the recorded settings with what the model was told",
        store_help="each PATH is then a session's name (default: all)",
    ),
    _Command("probe", "find out how updates must be sent to a Chat Completions server"),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit status.

    Args:
        argv: The words after the program's name. The default is this process's own.

    Raises:
        SystemExit: The arguments are wrong, or they ask for `--help` or `--version`.
    """
    if argv is None:
        argv = sys.argv[1:]
    arguments = _parse_arguments(list(argv))
    if sys.stdout is None:
        print_problem("standard output is closed")
        return UNUSABLE_INPUT
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal's encoding lacks is printed as an escape.
        sys.stdout.reconfigure(errors="backslashreplace")
    return _run_command(arguments)


def _run_command(arguments: argparse.Namespace) -> int:
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Discard the rest, or the flush at exit fails too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FINE
    except MemoryError as error:
        # The error's frames hold on to the input. Free them, so that there is memory to print.
        error.__traceback__ = None
        error.__context__ = None
        print_problem("there is not enough memory to read the input")
        return UNUSABLE_INPUT
    except (TurnContextError, OSError, RecursionError) as error:
        print_problem(_describe_error(error))
        return UNUSABLE_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the input is nested too deeply, past Python's recursion limit"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="turncontext",
        description="Keep a model's picture of its settings true.",
        epilog="Exit status: 0 fine, 1 findings, 2 unusable input.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in _COMMANDS:
        subparser = subparsers.add_parser(
            command.name, help=command.summary, description=command.summary
        )
        is_chosen = words[:1] == [command.name]
        if is_chosen:
            _load_command(command, subparser)
    return parser.parse_args(words)


def _load_command(command: _Command, parser: argparse.ArgumentParser) -> None:
    """Import the command's module, and declare the shared options and then its own."""
    module = import_module(f"turncontext.cli.{command.name}")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    if command.store_help:
        parser.add_argument(
            "--store",
            metavar="URL",
            type=_open_store,
            default=nullcontext(),
            help=f"a PostgreSQL URL; {command.store_help}",
        )
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)


@contextmanager
def _open_store(url: str) -> Iterator["Store"]:
    """Open a PostgreSQL store. Nothing happens until the command enters the context."""
    try:
        from turncontext.session.postgres import PostgresStore
    except ImportError as error:  # Its message names the extra to install.
        raise TurnContextError(str(error)) from None
    with PostgresStore(url) as store:
        yield store


class _Parser(argparse.ArgumentParser):
    """Keeps passwords out of argparse's errors, which quote the words that it cannot place."""

    def error(self, message: str) -> NoReturn:
        super().error(re.sub(r"(://|password=).*", r"\1(not shown)", message))


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked. argparse's own action would slow every start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("turncontext"))
        parser.exit()
