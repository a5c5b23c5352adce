"""`turncontext probe URL --model NAME`."""

import argparse
import os
from collections.abc import Iterator

from turncontext.cli.chat_server import ChatServer
from turncontext.cli.output import print_json, print_problem
from turncontext.cli.probing import ProbeError, Shape, Trial, probe, recommended

_MAX_TIMEOUT = 3600


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the base URL that you give your client")
    parser.add_argument("--model", metavar="NAME", required=True, help="the model to ask")
    parser.add_argument(
        "--key-env", metavar="VARIABLE", help="the environment variable that holds the API key"
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=float, default=60, help="for each request (default 60)"
    )


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.timeout <= _MAX_TIMEOUT:
        raise ProbeError(f"--timeout: expected more than 0 and at most {_MAX_TIMEOUT} seconds")
    key = None if arguments.key_env is None else _key_in(arguments.key_env)
    trials = probe(ChatServer(arguments.url, arguments.model, key, arguments.timeout).count_tokens)
    best = recommended(trials)
    if trials[0].tool_loop is None:
        print_problem("the server refuses a tool loop even without updates, so none was judged")
    if arguments.json:
        shapes = [trial.shape._asdict() | {"verdict": trial.verdict} for trial in trials]
        print_json({"shapes": shapes, "recommended": best and best._asdict()})
    else:
        print(*_table(trials), "", _advice(best), sep="\n")
    return 0 if best else 1


def _key_in(variable: str) -> str:
    # The messages leave out the name, in case it is the key itself.
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ProbeError("--key-env: that environment variable is empty or not set")
    if not (key.isascii() and key.isprintable()):
        raise ProbeError("--key-env: the key holds a character that a header cannot carry")
    return key


def _table(trials: list[Trial]) -> Iterator[str]:
    rows = [(*trial.shape, trial.later_turn, trial.tool_loop or "untested") for trial in trials]
    for row in [("role", "placement", "later turn", "tool loop"), *rows]:
        yield "".join(cell.ljust(12) for cell in row).rstrip()


def _advice(shape: Shape | None) -> str:
    if shape is None:
        return "No shape is carried. Check the server's chat template."
    return f'Use: dialect = ChatCompletions(role="{shape.role}", placement="{shape.placement}")'
