"""`turncontext demo`."""

import argparse
import tempfile
from pathlib import Path

from turncontext.cli.changes import describe_change, message_lines
from turncontext.cli.demo_story import DemoTurn, play
from turncontext.cli.output import print_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--brief", action="store_true", help="leave out the text that was sent")


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        turns = play(Path(folder, "demo.jsonl"))
    sent, repeated = sum(t.tokens for t in turns), sum(t.bundle_tokens for t in turns)
    if arguments.json:
        print_json({"turns": turns, "tokens_sent": sent, "tokens_saved": repeated - sent})
    else:
        _show(turns, arguments.brief)
        print(
            f"Settings took about {sent} tokens. Repeating them on every turn would take "
            f"{repeated}: {repeated - sent} saved ({1 - sent / repeated:.0%})."
        )
    return 0


def _show(turns: list[DemoTurn], brief: bool) -> None:
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for number, turn in enumerate(turns, start=1):
        if turn.before:
            console.print(f"-- {turn.before}", style="magenta")
        console.print(f"Turn {number}: {turn.user}", style="bold")
        for change in turn.changes:
            console.print(f"  {describe_change(change)}", style="yellow")
        summary = (
            f"sent about {turn.tokens} tokens" if turn.sent else "nothing changed, nothing sent"
        )
        console.print(f"  {summary}", style="green")
        for line in () if brief else message_lines(turn.sent):
            console.print(f"    {line}".rstrip(), style="dim")
        console.print()
