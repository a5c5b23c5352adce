"""`turncontext diff OLD NEW`: shows what a change of settings would send."""

import argparse

from turncontext.baseline import TurnContextItem, get_beliefs
from turncontext.changes import diff
from turncontext.cli.output import FINE, print_json
from turncontext.context import render_context
from turncontext.fragments.wording import Wording
from turncontext.host import load_settings
from turncontext.reports.escaping import escape_controls
from turncontext.reports.labels import describe_change
from turncontext.reports.transcript import format_updates
from turncontext.rules.updates import find_missing_items


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the settings told so far, as JSON or TOML")
    parser.add_argument("new", metavar="NEW", help="the settings wanted")
    parser.add_argument("--templates", metavar="FOLDER", help="override the built-in wording")


def run(arguments: argparse.Namespace) -> int:
    """Print the changes, and then the messages that would tell the model of them."""
    wording = Wording.from_folder(arguments.templates) if arguments.templates else Wording()
    old = load_settings(arguments.old).replace(wording=wording)
    new = load_settings(arguments.new).replace(wording=wording)
    baseline = TurnContextItem().advance(old)
    changes = diff(baseline, new)
    items = find_missing_items(get_beliefs(baseline), render_context(new), wording)
    if arguments.json:
        print_json({"changes": changes, "items": items})
    elif changes:
        lines = [*map(describe_change, changes), "", *format_updates(items)]
        print(escape_controls("\n".join(lines)))
    else:
        print("Nothing that the model reads has changed.")
    return FINE
