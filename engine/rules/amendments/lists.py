"""Amends the lists in the built-in wording, such as skills, writable roots and domains.

The entries that go or come stand under headings:

    Removed skills:
    - csv
    Added skills:
    - pdf

The rules:

- A list is a set, so the order of its entries is no change.
- The text around the lists must stay the same. So a new sandbox or approval policy is stated whole,
  and so is a list's first entry or the removal of its last.
- If an entry goes and another of the same name comes, it is shown as changed, in both versions.

The patterns below find each list in a statement, so they have to follow the templates.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from turncontext.fragments.errors import Unfit

_BULLET = "- "

# A list's entries as the keys of a dict, which is a set that keeps its order.
_Entries = dict[str, None]


class _ListKind(NamedTuple):
    """Where a template puts one list, and how it writes the entries."""

    start_marker: str  # of the section that has the list
    pattern: str  # its one group matches all the entries
    separator: str = f"\n{_BULLET}"
    # True if an entry is a name, perhaps with a description and a location. The template keeps such
    # entries in the caller's order. Any others are sorted.
    has_names: bool = False


class _Layout(NamedTuple):
    """A statement, taken apart. Two are equal whatever the order of their lists' entries."""

    surroundings: list[str]  # the text before each list, and then the text after the last
    lists: dict[str, _Entries]  # by label, in the order of the statement


class _Heading(NamedTuple):
    """What a heading says of the entries under it."""

    label: str
    adds: bool  # False if it removes them


_BULLETS = r"\n- (.*+(?:\n- .*+)*+)"
# The run of bullets just before the end marker. Earlier runs belong to the instructions.
_LAST_BULLETS = rf"^(?!- ).*+{_BULLETS}\n.*+\Z"

# The kinds of list, by the label that headings call them.
_LIST_KINDS = {
    "skills": _ListKind("<skills_instructions>", _LAST_BULLETS, has_names=True),
    "plugins": _ListKind("<plugins_instructions>", _LAST_BULLETS, has_names=True),
    "apps": _ListKind("<apps_instructions>", _LAST_BULLETS, has_names=True),
    # These two match from the start of a line, so that an entry with the same words opens no list.
    "writable roots": _ListKind(
        "<permissions instructions>", f"^Commands .*inside these roots:{_BULLETS}"
    ),
    "approved command prefixes": _ListKind(
        "<permissions instructions>", f"^Commands .*already approved:{_BULLETS}"
    ),
    "allowed domains": _ListKind("<environment_context>", "<allowed>([^<\n]*+)</allowed>", ","),
    "denied domains": _ListKind("<environment_context>", "<denied>([^<\n]*+)</denied>", ","),
}

# The headings are read back from histories, so a `Wording` cannot change them.
_REMOVED = "Removed {}:"
_CHANGED_FROM = "Changed {}, as they were:"
_CHANGED_TO = "Changed {}, as they are now:"
_ADDED = "Added {}:"
HEADINGS = {
    heading.format(label): _Heading(label, adds=heading in (_CHANGED_TO, _ADDED))
    for label in _LIST_KINDS
    for heading in (_REMOVED, _CHANGED_FROM, _CHANGED_TO, _ADDED)
}


def write_changes(old: str, new: str, body_at: int) -> list[str]:
    """Return the headings and entries that lead from the lists of `old` to those of `new`."""
    before = _split_statement(old)
    after = _split_statement(new)
    if before.surroundings != after.surroundings or before.lists.keys() != after.lists.keys():
        raise Unfit
    lines = []
    for label, new_entries in after.lists.items():
        groups = _group_by_heading(before.lists[label], new_entries, _LIST_KINDS[label])
        for heading, entries in groups.items():
            if entries:
                lines.append(heading.format(label))
                lines += [_BULLET + entry for entry in entries]
    return lines


def apply_changes(text: str, amendments: Iterable[list[str]]) -> str:
    """Return a statement with the entries of each amendment added to its lists, or removed."""
    layout = _split_statement(text)
    for lines in amendments:
        heading = HEADINGS[lines[0]]
        for line in lines[1:]:
            if line in HEADINGS:
                heading = HEADINGS[line]
            else:
                _apply_entry(layout, heading, line)
    if not all(layout.lists.values()):  # the templates word an empty list differently
        raise Unfit
    return _join_statement(layout)


def matches_in_any_order(text: str, statements: Iterable[str]) -> bool:
    """Return whether `text` is one of `statements`, but for the order of its lists' entries."""
    return _split_statement(text) in map(_split_statement, statements)


def ends_in_bullet(prose: str) -> bool:
    """Return whether the last line of `prose` would be taken for an entry of a list after it."""
    return prose.rpartition("\n")[2].startswith(_BULLET)


def _group_by_heading(old: _Entries, new: _Entries, kind: _ListKind) -> dict[str, list[str]]:
    """Return the entries that go under each heading, in the order in which these are written."""
    removed = [entry for entry in old if entry not in new]
    added = [entry for entry in new if entry not in old]
    if not kind.has_names:
        return {_REMOVED: removed, _ADDED: added}

    removed_names = set(map(_read_name, removed))
    added_names = set(map(_read_name, added))
    kept = (entry for entry in new if entry in old)
    if removed_names and any(_read_name(entry) in removed_names for entry in kept):
        raise Unfit  # the model could take it that the kept entry of that name was removed
    return {
        _REMOVED: [entry for entry in removed if _read_name(entry) not in added_names],
        _CHANGED_FROM: [entry for entry in removed if _read_name(entry) in added_names],
        _CHANGED_TO: [entry for entry in added if _read_name(entry) in removed_names],
        _ADDED: [entry for entry in added if _read_name(entry) not in removed_names],
    }


def _read_name(entry: str) -> str:
    """Return the name in "name: description (location)", where the last two are optional."""
    return entry.partition(": ")[0].partition(" (")[0]


def _apply_entry(layout: _Layout, heading: _Heading, line: str) -> None:
    """Add one entry to its list, or remove it. The list must exist, and so must a removed entry."""
    entries = layout.lists.get(heading.label)
    if entries is None or not line.startswith(_BULLET):
        raise Unfit
    entry = line.removeprefix(_BULLET)
    if heading.adds:
        entries[entry] = None
    elif entry in entries:
        del entries[entry]
    else:
        raise Unfit


def _split_statement(text: str) -> _Layout:
    layout = _Layout([], {})
    position = 0
    for label, kind in _LIST_KINDS.items():
        if not text.startswith(kind.start_marker):
            continue
        match = re.compile(kind.pattern, re.MULTILINE).search(text, position)
        if match is not None:
            layout.surroundings.append(text[position : match.start(1)])
            layout.lists[label] = dict.fromkeys(match[1].split(kind.separator))
            position = match.end(1)
    layout.surroundings.append(text[position:])
    return layout


def _join_statement(layout: _Layout) -> str:
    pieces = []
    for text_before, (label, entries) in zip(
        layout.surroundings[:-1], layout.lists.items(), strict=True
    ):
        kind = _LIST_KINDS[label]
        in_order = entries if kind.has_names else sorted(entries)
        pieces += [text_before, kind.separator.join(in_order)]
    pieces.append(layout.surroundings[-1])
    return "".join(pieces)
