"""Amends the lists in the built-in wording, with a heading such as `Added skills:` over entries.

Nothing else in the statement may differ, so a new sandbox or approval policy is stated whole.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from turncontext.fragments.errors import Unfit

_BULLET = "- "


class _List(NamedTuple):
    """Where a template puts a list: the pattern's one group is its entries, with `between` them."""

    start_marker: str
    pattern: str
    between: str = f"\n{_BULLET}"
    is_named: bool = False  # an entry is a name, and then perhaps a description and a location


_BULLETS = r"\n- (.*+(?:\n- .*+)*+)"
# The run of bullets that the end marker follows. Earlier runs belong to the instructions.
_LAST_BULLETS = rf"^(?!- ).*+{_BULLETS}\n.*+\Z"
_LISTS = {
    "skills": _List("<skills_instructions>", _LAST_BULLETS, is_named=True),
    "plugins": _List("<plugins_instructions>", _LAST_BULLETS, is_named=True),
    "apps": _List("<apps_instructions>", _LAST_BULLETS, is_named=True),
    # Each starts at the start of its line, or an entry with those words would open a list.
    "writable roots": _List(
        "<permissions instructions>", f"^Commands .*inside these roots:{_BULLETS}"
    ),
    "approved command prefixes": _List(
        "<permissions instructions>", f"^Commands .*already approved:{_BULLETS}"
    ),
    "allowed domains": _List("<environment_context>", "<allowed>([^<\n]*+)</allowed>", ","),
    "denied domains": _List("<environment_context>", "<denied>([^<\n]*+)</denied>", ","),
}
_REMOVED, _WERE, _ARE, _ADDED = _TEMPLATES = (
    "Removed {}:",
    "Changed {}, as they were:",
    "Changed {}, as they are now:",
    "Added {}:",
)
# The list that each heading speaks of, and whether the entries under it come or go.
HEADINGS = {
    template.format(label): (label, template in (_ARE, _ADDED))
    for label in _LISTS
    for template in _TEMPLATES
}


def changes(old: str, new: str, start: int) -> list[str]:
    (old_rest, before), (new_rest, after) = _parts(old), _parts(new)
    if old_rest != new_rest or before.keys() != after.keys():
        raise Unfit
    lines = []
    for label in after:
        groups = _grouped(before[label], after[label], _LISTS[label].is_named)
        for template, entries in zip(_TEMPLATES, groups, strict=True):
            if entries:
                lines += [template.format(label), *(_BULLET + entry for entry in entries)]
    return lines


def apply(text: str, amendments: Iterable[list[str]]) -> str:
    rest, found = _parts(text)
    for lines in amendments:
        for line in lines:
            if line in HEADINGS:
                label, comes = HEADINGS[line]
                continue
            entry = line.removeprefix(_BULLET)
            if entry == line or label not in found or not (comes or entry in found[label]):
                raise Unfit
            if comes:
                found[label][entry] = None
            else:
                del found[label][entry]
    if not all(found.values()):  # the wording around an empty list is not the same
        raise Unfit
    return _joined(rest, found)


def in_any_order(text: str) -> object:
    """Equal for two statements that differ only in the order of their lists' entries."""
    return _parts(text)


def ends_in_a_list(prose: str) -> bool:
    """Whether entries that followed `prose` would run on from bullets of its own."""
    return prose.rpartition("\n")[2].startswith(_BULLET)


def _grouped(old: Mapping[str, None], new: Mapping[str, None], is_named: bool) -> list[list[str]]:
    """The entries that go under each of the four headings."""
    gone = [entry for entry in old if entry not in new]
    come = [entry for entry in new if entry not in old]
    if not is_named:
        return [gone, [], [], come]
    names_gone, names_come = set(map(_name, gone)), set(map(_name, come))
    if names_gone and any(_name(entry) in names_gone for entry in new if entry in old):
        raise Unfit  # it would read as the removal of the namesake that stays
    return [
        [entry for entry in gone if _name(entry) not in names_come],
        [entry for entry in gone if _name(entry) in names_come],
        [entry for entry in come if _name(entry) in names_gone],
        [entry for entry in come if _name(entry) not in names_gone],
    ]


def _name(entry: str) -> str:
    return entry.partition(": ")[0].partition(" (")[0]


def _parts(text: str) -> tuple[list[str], dict[str, dict[str, None]]]:
    """The texts around the lists, and the entries of each list as an ordered set."""
    rest, found, position = [], {}, 0
    for label, kind in _LISTS.items():
        if text.startswith(kind.start_marker) and (
            match := re.compile(kind.pattern, re.MULTILINE).search(text, position)
        ):
            rest.append(text[position : match.start(1)])
            found[label] = dict.fromkeys(match[1].split(kind.between))
            position = match.end(1)
    return [*rest, text[position:]], found


def _joined(rest: list[str], found: Mapping[str, Iterable[str]]) -> str:
    lists = [
        _LISTS[label].between.join(entries if _LISTS[label].is_named else sorted(entries))
        for label, entries in found.items()
    ]
    return "".join(around + entries for around, entries in zip(rest, [*lists, ""], strict=True))
