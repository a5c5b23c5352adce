"""Judges requests against P1-P4. It imports nothing from turncontext, on purpose.

Settings are plain data, as in a settings file. A statement is true if it holds the facts of the
current value and none that belong only to an earlier value.
"""

import json
import re

STARTS = {
    "model": ("developer", "<model_switch>", "</model_switch>"),
    "permissions": ("developer", "<permissions instructions>", "</permissions instructions>"),
    "collaboration_mode": ("developer", "<collaboration_mode>", "</collaboration_mode>"),
    "realtime": ("developer", "<realtime_conversation>", "</realtime_conversation>"),
    "personality": ("developer", "<personality_spec>", "</personality_spec>"),
    "developer_instructions": (
        "developer",
        "<developer_instructions>",
        "</developer_instructions>",
    ),
    "skills": ("developer", "<skills_instructions>", "</skills_instructions>"),
    "plugins": ("developer", "<plugins_instructions>", "</plugins_instructions>"),
    "apps": ("developer", "<apps_instructions>", "</apps_instructions>"),
    "user_instructions": ("user", "# AGENTS.md instructions", "</INSTRUCTIONS>"),
    "environment": ("user", "<environment_context>", "</environment_context>"),
}
ANY_START = re.compile(
    "|".join([*(re.escape(start) for _, start, _ in STARTS.values()), '<context_section id="'])
)
IN_DOUBT = "[in doubt]"
NAMED_AS = {
    "model": "model in use is {}.",
    "collaboration_mode": "mode is {}.",
    "personality": "personality is {}.",
}


def texts(item):
    content = item.get("content") or []
    return [content] if isinstance(content, str) else [p["text"] for p in content if "text" in p]


def block(role, text):
    """The section that a part opens and whether it is closed, or None."""
    for section, (own_role, start, end) in STARTS.items():
        if role == own_role and text.startswith(start):
            return section, text.endswith(end)
    if extra := re.match(r'<context_section id="([\w-]+)"', text):
        return extra[1], text.endswith("</context_section>")
    return None


def blocks(text):
    """Each start marker's section and role, with the text up to the next. Stores join texts."""
    starts = [found.start() for found in ANY_START.finditer(text)]
    for start, stop in zip(starts, [*starts[1:], len(text)], strict=False):
        piece = text[start:stop]
        for section, (role, opening, end) in STARTS.items():
            if piece.startswith(opening):
                yield section, role, "".join(piece.rpartition(end)[:2]) or piece.rstrip()
        if extra := re.match(r'<context_section id="([\w-]+)"', piece):
            yield extra[1], None, "".join(piece.rpartition("</context_section>")[:2]) or piece


def last_words(items, authors_known=False, wanted=None):
    """The last text about each section, or IN_DOUBT.

    That is where a compaction item hid a statement, where a developer's block stands in the middle
    of a sentence, and where a block stands in a role that cannot state it.
    It may once have been in the right role, unless its author is known.
    """
    said, roles = {}, {}
    for item in items:
        if item.get("type") == "compaction":
            said = {section: IN_DOUBT for section in said if not is_withdrawal(said[section])}
        role = item.get("role")
        for text in texts(item) if role in ("developer", "user") else ():
            end = 0
            for section, own_role, piece in blocks(text):
                start = text.index(piece, end)
                end = start + len(piece)
                is_quoted = role == "developer" and text[:start].rstrip(" ")[-1:] not in "\n>"
                in_force = section in said and not is_withdrawal(said[section])
                is_outranked = in_force and (roles[section], role) == ("developer", "user")
                if own_role in (None, role) and not is_outranked:
                    said[section], roles[section] = IN_DOUBT if is_quoted else piece, role
                elif not authors_known:
                    said[section] = IN_DOUBT
                    roles[section] = own_role or roles[section]
    for section, value in (wanted or {}).items():  # an extra section has the role that it is given
        if section in said and roles[section] != value.get("role", roles[section]):
            said[section] = IN_DOUBT
    return said


def is_whole(text):
    return any((block(role, text) or (0, 0))[1] for role in ("developer", "user"))


def is_withdrawal(text):
    return "<withdrawn/>" in text and is_whole(text)


def flatten(settings):
    sections = {**settings, **settings.get("extra", {})}
    return {key: value for key, value in sections.items() if value and key != "extra"}


def is_implied(section, value):
    bare_name = None if value.get("instructions") else value.get("name")
    return bool(
        value.get("in_system_prompt")
        or (section == "realtime" and not value["active"])
        or (section, bare_name) == ("personality", "none")
    )


def facts(section, value):
    if section == "permissions":
        full_access = value["sandbox"] == "danger-full-access"
        network = value.get("network_access", full_access)
        roots = value.get("writable_roots", []) if value["sandbox"] == "workspace-write" else []
        return {
            f"`{value['sandbox']}`",
            f"`{value['approval']}`",
            f"Network access is {'enabled' if network else 'restricted'}",
            *(f"- {plain(root)}" for root in roots),
        }
    if section == "realtime":
        return {"A realtime conversation is" if value["active"] else "No realtime conversation"}
    found = {NAMED_AS[section].format(value["name"])} if section in NAMED_AS else set()
    for key, field in value.items():
        if key not in ("name", "role", "in_system_prompt") and field:
            found.update(map(plain, field if isinstance(field, list) else [field]))
    return found


def plain(text):
    """A value up to its first character that may be escaped."""
    return re.split(r"[<#&\n]", text)[0]


def dumps(items):
    return json.dumps(items)[:-1]


class Checker:
    """Feed it every request of one conversation, and tell it when the history is rewritten."""

    def __init__(self, authors_known=False):
        self.authors_known = authors_known
        self.previous = []
        self.known_facts = {}
        self.owed = set()  # in force at a compaction, and not spoken of since
        self.may_repeat = False

    def rewritten(self, *, summarised=None, may_repeat=False):
        """`summarised` is the history that a summary now stands for."""
        self.previous = []
        self.may_repeat |= may_repeat
        if summarised is None:
            self.owed.clear()
        else:
            said = last_words(summarised, self.authors_known)
            self.owed -= set(said)
            self.owed |= {section for section in said if not is_withdrawal(said[section])}

    def check(self, request, settings, injected):
        """`injected` gives the indexes of the messages that were added for this request."""
        self.learn(settings)
        wanted = flatten(settings)
        said = last_words(request, self.authors_known, wanted)
        for section in {*said, *wanted, *self.owed}:
            assert self.is_true(section, said, wanted), f"P1: {section}: {said.get(section)!r}"
        self.check_updates(request, settings, injected)
        assert dumps(request).startswith(dumps(self.previous)), "P3: the prefix changed"
        check_pairs(request)
        self.previous, self.may_repeat = json.loads(json.dumps(request)), False

    def learn(self, settings):
        for section, value in flatten(settings).items():
            self.known_facts.setdefault(section, set()).update(facts(section, value))

    def check_updates(self, request, settings, injected):
        for index in injected:
            self.check_needed(request, index, flatten(settings))
        check_order([request[index] for index in injected])

    def is_true(self, section, said, wanted):
        text, value = said.get(section), wanted.get(section)
        if text is None:
            return section not in self.owed and (value is None or is_implied(section, value))
        if value is None or is_withdrawal(text):
            return value is None and is_withdrawal(text)
        present = {fact for fact in self.known_facts[section] if fact in text}
        return is_whole(text) and present == facts(section, value)

    def check_needed(self, request, index, wanted):
        said = last_words(request[:index], self.authors_known, wanted)
        for text in texts(request[index]):
            section, whole = block(request[index]["role"], text)
            assert whole, f"P6: {text!r} is not one block"
            needed = self.may_repeat or not self.is_true(section, said, wanted)
            assert needed, f"P2: {section} was sent again"


def check_order(messages):
    assert [m["role"] for m in messages] in ([], ["developer"], ["user"], ["developer", "user"]), (
        "P4"
    )
    for message in messages:
        sections = [block(message["role"], text)[0] for text in texts(message)]
        built_in = [section for section in STARTS if section in sections]
        assert sections == built_in + sorted(set(sections) - set(built_in)), f"P4: {sections}"


def check_pairs(request):
    waiting = []
    for item in request:
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            assert item["call_id"] in waiting, "an output has no call"
            waiting.remove(item["call_id"])
        elif item.get("role") in ("developer", "user"):
            assert not waiting, "P4: a message splits a call from its output"
    assert not waiting, "a call has no output"
