"""The blocks in which the model is told of a `Tools` section, and how they are read back.

They hold names and no definitions. The start marker has a *version*, which changes with any
definition. The last line has the names, whatever the wording:

    <context_section id="github" tools="3fa1c09be277">
    You can call these tools:
    create_issue, search
    </context_section>

A version is the sum of one hash for each definition. So the versions of several sections add up to
that of the whole tool list, however its tools are divided among them.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence

from turncontext.fragments.markers import EXTRA_MARKERS, WITHDRAWN, Frame, frame_extra
from turncontext.templates.mends import TOOLS_REMOVED

TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")

# Both of these stand where no value can, since values have these markers escaped.
_VERSION = re.compile(r'<context_section id="[^"]++" tools="([0-9a-f]{12})">\n')
_WITHDRAWAL = f"{WITHDRAWN}\n<tools/>\n"
_REMOVAL = re.compile(rf"^{re.escape(TOOLS_REMOVED)}(.+)\.\n", re.MULTILINE)
_VERSION_BYTES = 6
_BETWEEN_NAMES = ", "


def compute_version(definitions: Iterable[str]) -> int:
    """Return the version of some definitions, each given as JSON."""
    hashes = (hashlib.sha256(json.encode()).digest()[:_VERSION_BYTES] for json in definitions)
    return add_versions(map(int.from_bytes, hashes))


def add_versions(versions: Iterable[int]) -> int:
    """Return the version of several sections' tools together."""
    return sum(versions) % (1 << 8 * _VERSION_BYTES)


def frame_tools(section: str, names: Iterable[str], version: int) -> Frame:
    """Return the frame of a statement of tools. Its tail has their names."""
    head = f'{EXTRA_MARKERS.start}{section}" tools="{version:012x}">\n'
    return Frame(head, f"\n{_BETWEEN_NAMES.join(names)}{frame_extra(section).tail}")


def frame_tools_withdrawal(section: str) -> Frame:
    """Return the frame of a withdrawal of tools, which is also that of an ordinary withdrawal."""
    head, tail = frame_extra(section)
    return Frame(head + _WITHDRAWAL, tail)


def write_removal(names: Sequence[str]) -> str:
    """Return the line that says that those tools have gone, or nothing if there are none."""
    return f"{TOOLS_REMOVED}{_BETWEEN_NAMES.join(names)}.\n" if names else ""


def drop_from_removals(names: Collection[str], text: str) -> str:
    """Return `text` without `names` in the lines of `write_removal`, or itself if it has none."""
    if TOOLS_REMOVED not in text:
        return text

    def rewrite(line: re.Match[str]) -> str:
        return write_removal([one for one in line[1].split(_BETWEEN_NAMES) if one not in names])

    edited = _REMOVAL.sub(rewrite, text)
    return text if edited == text else edited


def read_version(block: str) -> int | None:
    """Return the version of a statement of tools, and None for any other block."""
    match = _VERSION.match(block)
    return None if match is None else int(match[1], 16)


def read_names(block: str) -> tuple[str, ...]:
    """Return the names in a statement of tools. Any other block has none."""
    if _VERSION.match(block) is None:
        return ()
    last_line = block.rsplit("\n", 2)[-2]
    return tuple(filter(TOOL_NAME.fullmatch, last_line.split(_BETWEEN_NAMES)))


def is_tools_withdrawal(section: str, block: str) -> bool:
    """Return whether a block of that section withdraws tools."""
    return block.startswith(frame_tools_withdrawal(section).head)


def may_speak_of_tools(text: str) -> bool:
    """Return False if a text surely has no block about tools. It is far quicker than a scan."""
    return EXTRA_MARKERS.start in text and ('" tools="' in text or _WITHDRAWAL in text)
