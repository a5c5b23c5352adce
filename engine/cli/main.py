"""Picks a command, and turns its errors into one line and an exit status."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from turncontext.cli.output import print_problem
from turncontext.fragments.errors import TurnContextError

# Each is a module of this package with `configure(parser)` and `run(arguments) -> status`.
# Only the chosen one is imported, which keeps start-up short.
_COMMANDS = (
    ("demo", "show a conversation turn by turn, with no key and no network"),
    ("diff", "show what a change of settings would send"),
    ("replay", "show the history that a resume starts from, or one turn's request"),
    ("timeline", "show which settings changed on which turn"),
    ("audit", "compare the recorded settings with what the model was told"),
    ("probe", "find out how updates must be sent to a Chat Completions server"),
)
_UNUSABLE_INPUT = 2
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse quotes the words that it cannot place, and a database URL may be among them.
        super().error(re.sub(r"(://|password=).*", r"\1(not shown)", message))


class _ShowVersion(argparse.Action):
    """argparse's own action wants the version up front, which would slow every command's start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("turncontext"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(
        prog="turncontext",
        description="Keep a model's picture of its settings true.",
        epilog="Exit status: 0 fine, 1 findings, 2 unusable input.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = import_module(f"turncontext.cli.{name}")
            command.add_argument("--json", action="store_true", help="print one JSON document")
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    if sys.stdout is None:
        print_problem("standard output is closed")
        return _UNUSABLE_INPUT
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep the flush at exit from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # they hold on to the memory
        print_problem("there is not enough memory to read the input")
        return _UNUSABLE_INPUT
    except (TurnContextError, OSError, RecursionError) as error:
        print_problem(_describe(error))
        return _UNUSABLE_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the input is nested too deeply, past Python's recursion limit"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
