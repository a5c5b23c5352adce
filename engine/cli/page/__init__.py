"""Renders a timeline as one page that needs no network."""

import base64
import hashlib
from importlib.resources import files
from string import Template

from turncontext.cli.output import to_json
from turncontext.cli.page.data import page_data
from turncontext.reports.timeline import Timeline

_SCRIPTS = ("text.js", "difference.js", "layout.js", "chart.js", "detail.js", "main.js")


def render_page(timeline: Timeline) -> str:
    """Text from the file travels as JSON, and the script only ever sets it as text."""
    script = "\n".join(['"use strict";', *map(_read, _SCRIPTS)])
    return Template(_read("page.html")).substitute(
        style=_read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=to_json(page_data(timeline)).decode().replace("<", "\\u003c"),
    )


def _read(name: str) -> str:
    return files("turncontext.cli.page").joinpath(name).read_text(encoding="utf-8")
