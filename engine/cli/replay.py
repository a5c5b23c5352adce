"""`turncontext replay FILE`: shows the history that a resume starts from, or one request."""

import argparse

from turncontext.cli.output import FINE, print_json, print_problem, refuse_database_url
from turncontext.reports.replay import Replay
from turncontext.reports.sources import replay


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        type=refuse_database_url,
        help="a Codex rollout or a turncontext log",
    )
    parser.add_argument("--turn", metavar="N_OR_ID", help="show this turn's first request")
    parser.add_argument(
        "--request", metavar="K", type=int, default=1, help="show that turn's Kth request instead"
    )
    parser.add_argument("--visible", action="store_true", help="show only what a person saw")


def run(arguments: argparse.Namespace) -> int:
    """Print the messages. Damaged lines get a note, and leave the exit status at 0."""
    with arguments.store as store:
        result = replay(arguments.file, arguments.turn, request=arguments.request, store=store)
        if result.damaged_lines:
            print_problem(
                f"left out {result.damaged_lines} damaged line(s); `turncontext audit` names them"
            )
        # The store stays open, since the visible items are read from it on demand.
        if arguments.json:
            print_json(_build_document(result, arguments.visible))
        else:
            _print_transcript(result, arguments.visible)
    return FINE


def _build_document(result: Replay, only_visible: bool) -> dict[str, object]:
    history = result.visible() if only_visible else result.history
    if result.dialect:
        return {"history": history, "dialect": result.dialect}
    return {"history": history}


def _print_transcript(result: Replay, only_visible: bool) -> None:
    # This import loads every format, which `--json` does without.
    from turncontext.reports.transcript import format_history, format_visible

    if only_visible:
        pieces = format_visible(result.visible())
    else:
        pieces = format_history(result.history, result.dialect)
    for piece in pieces:
        print(piece)
