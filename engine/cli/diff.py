"""`turncontext diff OLD NEW`."""

import argparse

from turncontext.baseline import TurnContextItem, build_settings_update_items
from turncontext.changes import diff
from turncontext.cli.changes import describe_change, message_lines
from turncontext.cli.output import print_json, printable
from turncontext.fragments.wording import Wording
from turncontext.host import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the settings told so far, as JSON or TOML")
    parser.add_argument("new", metavar="NEW", help="the settings wanted")
    parser.add_argument("--templates", metavar="FOLDER", help="override the built-in wording")


def run(arguments: argparse.Namespace) -> int:
    wording = Wording.from_folder(arguments.templates) if arguments.templates else Wording()
    old, new = (load_settings(f).replace(wording=wording) for f in (arguments.old, arguments.new))
    baseline = TurnContextItem().advance(old)
    changes, items = diff(baseline, new), build_settings_update_items(baseline, new)
    if arguments.json:
        print_json({"changes": changes, "items": items})
    elif changes:
        print(printable("\n".join([*map(describe_change, changes), "", *message_lines(items)])))
    else:
        print("Nothing that the model reads has changed.")
    return 0
