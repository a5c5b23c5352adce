"""`turncontext replay FILE`."""

import argparse

from turncontext.cli.database import add_source_arguments, store_at
from turncontext.cli.output import print_json, print_problem
from turncontext.reports.sources import replay


def configure(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--turn", metavar="N_OR_ID", help="show this turn's first request")
    parser.add_argument("--visible", action="store_true", help="show only what a person saw")


def run(arguments: argparse.Namespace) -> int:
    with store_at(arguments.store) as store:
        result = replay(arguments.file, arguments.turn, store=store)
    if result.damaged_lines:
        count = result.damaged_lines
        print_problem(f"left out {count} damaged line(s); `turncontext audit` names them")
    if arguments.json:
        history = result.visible() if arguments.visible else result.history
        print_json({"history": history} | ({"dialect": result.dialect} if result.dialect else {}))
        return 0
    from turncontext.cli.transcript import print_items, print_visible

    if arguments.visible:
        print_visible(result.visible())
    else:
        print_items(result.history, result.dialect)
    return 0
