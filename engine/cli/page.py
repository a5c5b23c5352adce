"""Renders a timeline as one page that needs no network."""

import base64
import hashlib
import os
from importlib.resources import files
from string import Template
from typing import Any

from turncontext.cli.labels import describe_setting, lane_label, size_label
from turncontext.cli.output import one_line, to_json
from turncontext.codex import Timeline
from turncontext.fragments.catalog import send_order
from turncontext.reports.timeline import Said


def render_page(timeline: Timeline) -> str:
    """Text from the file travels as JSON, and the script only ever sets it as text."""
    page, style, script = (
        files("turncontext.cli").joinpath(f"page.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = to_json(_page_data(timeline)).decode().replace("<", "\\u003c")
    return Template(page).substitute(style=style, script=script, digest=digest, data=data)


def _page_data(timeline: Timeline) -> dict[str, Any]:
    """Turns refer to statements, and statements to texts, by index: most of them repeat."""
    statements: dict[Said, int] = {}
    turns = [
        {
            "number": turn.number,
            "id": turn.turn_id,
            "line": turn.line,
            "tokens": turn.tokens,
            "rolledBack": turn.rolled_back,
            "inherited": turn.inherited,
            "changes": [f"line {c.line}: {describe_setting(c)}" for c in turn.changes],
            "said": [statements.setdefault(said, len(statements)) for said in turn.statements],
        }
        for turn in timeline.turns
    ]
    texts: dict[str, int] = {}
    said = [
        [one.section, one.line, one.in_parent, texts.setdefault(one.text, len(texts))]
        for one in statements
    ]
    return {
        "name": one_line(os.path.basename(timeline.path)),
        "release": timeline.release,
        "turns": turns,
        "statements": said,
        "texts": list(texts),
        "lanes": _lanes(timeline),
        "marks": timeline.marks,
        "findings": timeline.findings,
        "sizes": [[kind, n, size_label(n)] for kind, n in timeline.bytes_by_type.items()],
    }


def _lanes(timeline: Timeline) -> list[tuple[str, list[tuple[int, str | None]]]]:
    """For each section, the index of each turn that changed it and its label from then on."""
    lanes: dict[str, dict[int, str | None]] = {
        f.section: {} for f in timeline.findings if f.section
    }
    values: dict[str, dict[str, Any]] = {}
    for index, turn in enumerate(timeline.turns):
        for change in turn.changes:
            known = {} if change.kind == "added" else values.get(change.section, {})
            fields = values[change.section] = known | {f.name: f.new for f in change.fields}
            label = None if change.kind == "withdrawn" else lane_label(fields)
            lanes.setdefault(change.section, {})[index] = label
    in_order = sorted(lanes, key=lambda section: send_order(section, "developer"))
    return [(section, list(lanes[section].items())) for section in in_order]
