"""`turncontext demo`: shows what each turn of a scripted conversation sent."""

import argparse

from turncontext.cli.output import FINE, print_json
from turncontext.reports.demo import DemoTurn, play_demo
from turncontext.reports.labels import describe_change
from turncontext.reports.transcript import format_updates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--brief", action="store_true", help="leave out the text that was sent")


def run(arguments: argparse.Namespace) -> int:
    """Print each turn, and then the tokens saved by not repeating the settings."""
    turns = play_demo()
    sent = sum(turn.tokens for turn in turns)
    if_repeated = sum(turn.bundle_tokens for turn in turns)
    saved = if_repeated - sent
    if arguments.json:
        print_json({"turns": turns, "tokens_sent": sent, "tokens_saved": saved})
    else:
        _print_turns(turns, arguments.brief)
        print(
            f"Settings took about {sent} tokens. Repeating them on every turn would take "
            f"{if_repeated}: {saved} saved ({saved / if_repeated:.0%})."
        )
    return FINE


def _print_turns(turns: list[DemoTurn], is_brief: bool) -> None:
    from rich.console import Console  # It is slow to import, and `--json` does without it.

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for number, turn in enumerate(turns, start=1):
        if turn.before:
            console.print(f"-- {turn.before}", style="magenta")
        console.print(f"Turn {number}: {turn.user}", style="bold")
        for change in turn.changes:
            console.print(f"  {describe_change(change)}", style="yellow")
        if turn.sent:
            console.print(f"  sent about {turn.tokens} tokens", style="green")
        else:
            console.print("  nothing changed, nothing sent", style="green")
        if not is_brief:
            for line in format_updates(turn.sent):
                console.print(f"    {line}".rstrip(), style="dim")
        console.print()
