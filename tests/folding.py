"""Reads amended sections as a careful person would. It imports nothing of ours, on purpose.

It knows three sections: a `State` with the id "shop", the skills and the project instructions.
"""

import json
import re

CONFUSED = "the reader cannot tell"
MARKERS = {
    "shop": ('<context_section id="shop">\n', "\n</context_section>"),
    "skills": ("<skills_instructions>\n", "\n</skills_instructions>"),
    "rules": ("# AGENTS.md instructions\n\n<INSTRUCTIONS>\n", "\n</INSTRUCTIONS>"),
}
_STARTS = {start.split("\n")[0]: section for section, (start, _) in MARKERS.items()}


def strings_in(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)
    elif isinstance(value, str):
        yield value


def blocks_in(request):
    """Each section and the lines of its body, or None for a body that is cut short."""
    for text in strings_in(request):
        _, *pieces = re.split(f"({'|'.join(map(re.escape, _STARTS))})", text)
        for opening, rest in zip(pieces[::2], pieces[1::2], strict=True):
            start, end = MARKERS[section := _STARTS[opening]]
            body, is_closed, _ = (opening + rest).removeprefix(start).partition(end)
            yield section, body.split("\n") if is_closed else None


def beliefs(request):
    """The data, the set of skills and the lines of instructions that a request leaves in force."""
    believed = {}
    for section, lines in blocks_in(request):
        read, amend = _READERS[section]
        if lines and lines[0] == "<withdrawn/>":
            believed.pop(section, None)
            continue
        try:
            if lines[0] != "<amended/>":
                believed[section] = read(lines[lines[0].startswith("This supersedes") :])
            elif believed[section] is not CONFUSED:
                amend(believed[section], lines[2:])
        except (LookupError, TypeError, ValueError):
            believed[section] = CONFUSED
    return believed


def _amend_data(data, lines):
    decode = json.JSONDecoder().raw_decode
    for rest in lines:
        path = []
        while not rest.startswith(" "):
            if rest.startswith("["):
                key, end = decode(rest, 1)
                rest = rest[end + 1 :]
            else:
                key, rest = re.fullmatch(r"\.?([^ .\[]+)(.*)", rest).groups()
            path.append(key)
        table = data
        for key in path[:-1]:
            table = table[key]
        if rest == " is removed":
            del table[path[-1]]
        else:
            table[path[-1]] = json.loads(rest.removeprefix(" = "))


def _amend_skills(skills, lines):
    for line in lines:
        if not line.startswith("- "):
            goes = line.startswith("Removed") or line.endswith("were:")
        elif goes:
            skills.remove(line[2:])
        else:
            skills.add(line[2:])


def _amend_prose(text, lines):
    edits = []
    for line in lines:
        if line.startswith(">"):
            edits[-1][-1].append(line[2:])
        elif line[0].islower():
            edits[-1].append([])
        else:
            edits.append([line.split()[0], []])
    slots = [[line] for line in text] + [[]]
    for verb, quoted, *more in edits:
        if verb == "Add":
            slots[-1] += quoted
            continue
        size, new = len(quoted), more[0] if more else []
        [at] = [at for at in range(len(text)) if text[at : at + size] == quoted]
        new = {"After": quoted + new, "Before": new + quoted}.get(verb, new)
        slots[at : at + size] = [new] + [[]] * (size - 1)
    text[:] = [line for slot in slots for line in slot]


_READERS = {
    "shop": (lambda lines: json.loads("".join(lines[lines.index("{") :])), _amend_data),
    "skills": (lambda lines: {line[2:] for line in lines[1:]}, _amend_skills),
    "rules": (list, _amend_prose),
}
