"""Renders a timeline as one HTML page that needs no network.

Text from the file is never markup. It travels as JSON, and the script only ever sets it as text.
The page's content security policy allows that one script, by its digest, and nothing remote.
"""

import base64
import hashlib
from importlib.resources import files
from string import Template

from turncontext.reports.escaping import encode_json
from turncontext.reports.page.data import build_page_data
from turncontext.reports.timeline import Timeline

# They are joined into one script in this order, and share its scope. `main.js` starts the page.
_SCRIPTS = (
    "direction.js",
    "text.js",
    "difference.js",
    "data.js",
    "layout.js",
    "sections.js",
    "chart.js",
    "detail.js",
    "navigation.js",
    "main.js",
)


def render_page(timeline: Timeline) -> str:
    """Return the whole page, with its style, script and data inside it."""
    script = "\n".join(['"use strict";', *map(_read_asset, _SCRIPTS)])
    digest = hashlib.sha256(script.encode()).digest()
    data = encode_json(build_page_data(timeline)).decode()
    return Template(_read_asset("page.html")).substitute(
        style=_read_asset("page.css"),
        script=script,
        digest=base64.b64encode(digest).decode(),
        data=data.replace("<", "\\u003c"),  # A "</script>" in the data would end its element.
    )


def _read_asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
