"""Two harnesses without turncontext, for `bench_bill`: an expert's, and the usual kind.

Both ask for a summary behind their cached prefix, and keep the user's messages before it.
"""

from tests.benchmarks.bill_story import FIXED_TOOLS, OPTIONS, SUMMARISE, SYSTEM
from tests.integrations.claude import BINDING_BETA, INLINE_TOOLS_BETA

_MODES = {
    "plan": "Plan mode: read and search, but edit nothing. End with steps for the user to approve.",
    "default": "Plan mode is off. Carry out requests.",
}


def _text(text):
    return {"type": "text", "text": text}


def _user(text):
    return {"role": "user", "content": [_text(text)]}


def _mark(blocks, lifetime):
    return [*blocks[:-1], blocks[-1] | {"cache_control": {"type": "ephemeral", "ttl": lifetime}}]


class _Harness:
    def __init__(self):
        self.messages = []
        self.typed = []

    def start_turn(self, settings, text):
        self.typed.append(_user(text))
        self.messages.append(_user(text))

    def record(self, message):
        self.messages.append(message)


class Tuned(_Harness):
    """Never changes what it has sent, and says each change in as few words as it can.

    The tool list and the system prompt are frozen, with the first AGENTS.md in it. So they stay in
    the cache through a compaction. All else is a system turn: the clock, the mode, the changed
    lines of AGENTS.md, and the provider's own tool changes. One mark ends the system prompt, one
    the previous request, and one this request.
    """

    def __init__(self, shared_lifetime, lifetime):
        super().__init__()
        self.shared_lifetime = shared_lifetime
        self.lifetime = lifetime
        self.frozen = None  # the settings that the system prompt gives
        self.told = None
        self.sent = 0  # how many messages the previous request had

    def build_body(self, settings):
        if self.frozen is None:
            self.frozen = settings._replace(clock=None, mode=None, servers=())
            self.told = self.frozen
        if changes := self._describe(settings):
            self.messages.append({"role": "system", "content": changes})
        self.told = settings
        body = self._assemble(self.messages, marked_ends=[self.sent, len(self.messages)])
        self.sent = len(self.messages)
        return body

    def compact(self, send):
        # Nothing will read what this request adds, so it writes nothing.
        summary = send(self._assemble([*self.messages, _user(SUMMARISE)], marked_ends=[self.sent]))
        self.messages = [*self.typed, _user(summary)]
        self.told = self.frozen
        self.sent = 0

    def _describe(self, settings):
        lines = []
        if settings.clock != self.told.clock:
            lines.append(f"Time: {settings.clock}")
        if settings.mode != self.told.mode:
            lines.append(_MODES[settings.mode])
        for old, new in zip(self.told.rules, settings.rules, strict=True):
            if old != new:
                lines.append(f'AGENTS.md: the line "{old[:30]}..." is now: {new}')
        blocks = [_text("\n".join(lines))] if lines else []
        before = self.told.list_server_tools()
        after = settings.list_server_tools()
        for tool in before:
            if tool not in after:
                reference = {"type": "tool_reference", "name": tool["name"]}
                blocks.append({"type": "tool_removal", "tool": reference})
        for tool in after:
            if tool not in before:
                definition = {"type": "tool_definition", "definition": tool}
                blocks.append({"type": "tool_addition", "tool": definition})
        return blocks

    def _assemble(self, messages, marked_ends):
        messages = list(messages)
        for end in filter(None, marked_ends):
            last = messages[end - 1]
            messages[end - 1] = last | {"content": _mark(last["content"], self.lifetime)}
        system = [_text("\n".join([SYSTEM, "AGENTS.md:", *self.frozen.rules]))]
        return OPTIONS | {
            "tools": FIXED_TOOLS,
            "system": _mark(system, self.shared_lifetime),
            "messages": messages,
            "extra_headers": {"anthropic-beta": INLINE_TOOLS_BETA},
        }


class Rewriting(_Harness):
    """Builds the system prompt and the tool list anew for each request, with caching on.

    It marks the tools, the fixed part of the system prompt and the end. It asks the provider to
    drop the thinking that it unbinds, since it would be refused otherwise.
    """

    def __init__(self):
        super().__init__()
        self.settings = None

    def build_body(self, settings):
        self.settings = settings
        return self._assemble(self.messages)

    def compact(self, send):
        summary = send(self._assemble([*self.messages, _user(SUMMARISE)]))
        self.messages = [*self.typed, _user(summary)]

    def _assemble(self, messages):
        settings = self.settings
        lines = ["AGENTS.md:", *settings.rules, _MODES[settings.mode], f"Time: {settings.clock}"]
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        return OPTIONS | {
            "tools": _mark(FIXED_TOOLS + settings.list_server_tools(), "5m"),
            "system": [*_mark([_text(SYSTEM)], "5m"), _text("\n".join(lines))],
            "messages": messages,
            "cache_control": {"type": "ephemeral"},
            "thinking": OPTIONS["thinking"] | binding,
            "extra_headers": {"anthropic-beta": BINDING_BETA},
        }
