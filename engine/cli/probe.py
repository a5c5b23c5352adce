"""`turncontext probe URL --model NAME`: finds out how updates must be sent to a server."""

import argparse
import os

from turncontext.cli.output import FINE, FOUND_FAULTS, print_json, print_problem
from turncontext.reports.probe import Trial, choose_shape, probe_server
from turncontext.reports.probe_client import ChatClient, ProbeError
from turncontext.wire.shape import Shape

_MAX_TIMEOUT = 3600
_COLUMN_WIDTH = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the base URL that you give your client")
    parser.add_argument("--model", metavar="NAME", required=True, help="the model to ask")
    parser.add_argument(
        "--key-env", metavar="VARIABLE", help="the environment variable that holds the API key"
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=float, default=60, help="for each request (default 60)"
    )


def run(arguments: argparse.Namespace) -> int:
    """Print each shape's verdict and the dialect to use. The status is 1 if none is carried."""
    if not 0 < arguments.timeout <= _MAX_TIMEOUT:
        raise ProbeError(f"--timeout: expected more than 0 and at most {_MAX_TIMEOUT} seconds")
    key = None
    if arguments.key_env is not None:
        key = _read_key(arguments.key_env)
    trials = probe_server(ChatClient(arguments.url, arguments.model, key, arguments.timeout))
    best = choose_shape(trials)

    if any(trial.tool_loop is None for trial in trials):
        print_problem("the server refuses a tool loop even without updates, so none was judged")
    if arguments.json:
        print_json(_build_document(trials, best))
    else:
        _print_table(trials)
        print()
        print(_advise(best))
    if best is None:
        return FOUND_FAULTS
    return FINE


def _read_key(variable: str) -> str:
    # The errors leave out the variable's name, in case the user typed the key in its place.
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ProbeError("--key-env: that environment variable is empty or not set")
    if not (key.isascii() and key.isprintable()):
        raise ProbeError("--key-env: the key holds a character that a header cannot carry")
    return key


def _build_document(trials: list[Trial], best: Shape | None) -> dict[str, object]:
    shapes = [_encode_shape(trial.shape) | {"verdict": trial.verdict} for trial in trials]
    recommended = None if best is None else _encode_shape(best)
    return {"shapes": shapes, "recommended": recommended}


def _encode_shape(shape: Shape) -> dict[str, str]:
    return {"role": shape.role, "placement": shape.placement}


def _print_table(trials: list[Trial]) -> None:
    _print_row("role", "placement", "later turn", "tool loop")
    for shape, later_turn, tool_loop in trials:
        _print_row(shape.role, shape.placement, later_turn, tool_loop or "untested")


def _print_row(*cells: str) -> None:
    print("".join(cell.ljust(_COLUMN_WIDTH) for cell in cells).rstrip())


def _advise(shape: Shape | None) -> str:
    if shape is None:
        return "No shape is carried. Check the server's chat template."
    return f'Use: dialect = ChatCompletions(role="{shape.role}", placement="{shape.placement}")'
