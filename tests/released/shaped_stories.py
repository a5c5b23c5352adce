"""Stories with dialects, roles, placements and amendments, which releases store since 04f8ef8.

Each ends with an answered request under the settings `LAST`. A fixture holds what was stored, and
as `next` the request that the release sends for one more turn under the same settings. Every role
is named, so that a later change of a default does not change a story.
"""

import json
from typing import NamedTuple

from tests.integrations.loopback import Reply
from tests.released.frameworks import read_last_request, run_turn
from turncontext import (
    CollaborationMode,
    DeveloperInstructions,
    Goal,
    Permissions,
    Section,
    Session,
    Skills,
    State,
    TurnContext,
    TurnContextItem,
    build_settings_update_items,
    integrations,
)
from turncontext.session import MemoryStore


def build_context(version, **fields):
    """Return settings in which data, a list and prose each differ by a line between versions."""
    cart = {f"tea{number}": 1 for number in range(20)} | {"tea0": version}
    rules = [f"Rule {number}: keep café <b> & co small." for number in range(5)]
    return TurnContext(
        developer_instructions=DeveloperInstructions("\n".join([f"Version {version}.", *rules])),
        skills=Skills([f"skill-{number}" for number in range(4 + version)]),
        extra={"cart": State(cart, role="developer"), "notes": Section("I like tea.", "user")},
        amend=True,
        **fields,
    )


FIRST = build_context(1, collaboration_mode=CollaborationMode("plan", "Only plan."))
SECOND = build_context(2)
LAST = build_context(3)
CHANGED = build_context(4, permissions=Permissions("read-only"))


class Shape(NamedTuple):
    """`api` is a name of the loopback provider's. With no role, the defaults are the story."""

    api: str
    role: str | None = None
    placement: str | None = None

    @property
    def name(self):
        return "-".join(filter(None, self))

    @property
    def options(self):
        if self.role is None:
            return {}
        return {"role": self.role, "placement": self.placement}

    def build_dialect(self):
        return DIALECTS[self.api](**self.options)


DIALECTS = {
    "responses": integrations.Responses,
    "chat": integrations.ChatCompletions,
    "anthropic": integrations.AnthropicMessages,
    "gemini": integrations.Gemini,
}
LISTS = [
    Shape("responses", "developer", "before"),
    Shape("responses", "user", "inline"),
    Shape("chat", "developer", "before"),
    Shape("chat", "developer", "inline"),
    Shape("chat", "system", "after"),
    Shape("anthropic", "user", "before"),
    Shape("anthropic", "system", "before"),
    Shape("gemini", "user", "after"),
]
LOGS = [
    Shape("responses"),
    Shape("responses", "system", "after"),
    Shape("chat"),
    Shape("chat", "user", "inline"),
    Shape("anthropic", "user", "inline"),
    Shape("anthropic", "system", "before"),
    Shape("gemini", "user", "before"),
]
# A fork and a sub-agent are taken from the log of this shape.
PARENT = Shape("anthropic", "system", "before")
ADAPTERS = {
    "langchain": [
        Shape("responses"),
        Shape("chat", "system", "after"),
        Shape("chat", "user", "inline"),
        Shape("anthropic", "user", "before"),
    ],
    "pydantic_ai": [
        Shape("responses"),
        Shape("anthropic", "user", "after"),
        Shape("chat", "user", "inline"),
        Shape("gemini", "user", "before"),
    ],
    "openai_agents": [
        Shape("responses"),
        Shape("responses", "system", "after"),
        Shape("responses", "user", "before"),
        Shape("chat", "developer", "before"),
        Shape("chat", "user", "inline"),
        Shape("chat-elsewhere"),
    ],
}

_FUNCTION = {"name": "work", "arguments": "{}"}
_SIGNATURE = "c2lnbmVk"
# For each API: a reply that calls a tool, after signed thinking where the API has it.
CALLS = {
    "responses": [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": _SIGNATURE},
        {"type": "function_call", "call_id": "c1", **_FUNCTION},
    ],
    "chat": [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "c1", "type": "function", "function": _FUNCTION}],
        }
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": _SIGNATURE},
                {"type": "tool_use", "id": "c1", "name": "work", "input": {}},
            ],
        }
    ],
    "gemini": [
        {
            "role": "model",
            "parts": [
                {
                    "function_call": {"id": "c1", "name": "work", "args": {}},
                    "thought_signature": _SIGNATURE,
                }
            ],
        }
    ],
}
RESULTS = {
    "responses": {"type": "function_call_output", "call_id": "c1", "output": "ok"},
    "chat": {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    "anthropic": {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "ok"}],
    },
    "gemini": {
        "role": "user",
        "parts": [
            {"function_response": {"id": "c1", "name": "work", "response": {"output": "ok"}}}
        ],
    },
}


def build_message(api, role, text):
    if api != "gemini":
        return {"role": role, "content": text}
    return {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}


def dump_messages(messages):
    """Return each message as JSON, with its keys in their order."""
    return [json.dumps(message) for message in messages]


def send_next_list_turn(shape, stored, context):
    dialect = shape.build_dialect()
    messages = [*map(json.loads, stored), build_message(shape.api, "user", "Next.")]
    return dump_messages(dialect.request(dialect.prepare(messages, context)))


def send_next_session_turn(session, context):
    session.start_turn(context, "Next.")
    return dump_messages(session.prompt())


def send_next_adapter_turn(provider, framework, shape, stored, context):
    run_turn(provider, framework, shape.api, stored, context, "Next.", **shape.options)
    return read_last_request(provider)


def record(provider):
    """Yield the name and the content of each fixture."""
    yield "baselines.json", _record_baselines()
    yield "lists.json", {shape.name: _record_list(shape) for shape in LISTS}
    yield "logs.json", _record_logs()
    for framework, shapes in ADAPTERS.items():
        threads = {shape.name: _record_adapter(provider, framework, shape) for shape in shapes}
        yield f"{framework}.json", threads


def _record_baselines():
    amended = TurnContextItem().advance(FIRST).advance(SECOND).advance(LAST)
    return {
        name: {
            "stored": baseline.to_json(),
            "unchanged": dump_messages(build_settings_update_items(baseline, LAST)),
            "changed": dump_messages(build_settings_update_items(baseline, CHANGED)),
        }
        for name, baseline in {"amended": amended, "cleared": amended.cleared()}.items()
    }


def _record_list(shape):
    api = shape.api
    dialect = shape.build_dialect()
    reply = build_message(api, "assistant", "Done.")
    messages = dialect.prepare([build_message(api, "user", "Plan it.")], FIRST)
    messages = dialect.prepare([*messages, *CALLS[api], RESULTS[api]], SECOND)
    messages = dialect.prepare([*messages, reply, build_message(api, "user", "Build it.")], LAST)
    sent = dump_messages(dialect.request(messages))
    stored = dump_messages([*messages, reply])
    return _build_fixture(stored, sent, send_next_list_turn(shape, stored, LAST))


def _record_logs():
    store = MemoryStore()  # A fork names its parent, which in a file would be a machine's path.
    logs = {}
    for shape in LOGS:
        with Session.open(shape.name, store=store, dialect=shape.build_dialect()) as session:
            _fill_session(session, shape.api)
            logs[shape.name] = _finish_log(session, shape.api, store, shape.name)

    with Session.open(PARENT.name, store=store) as parent:
        with parent.fork("fork", store=store, turn=1) as fork:
            fork.start_turn(LAST, "Try another way.")
            logs["fork"] = _finish_log(fork, PARENT.api, store, "fork")
        with parent.spawn(LAST, "Review it.", name="sub-agent", store=store) as child:
            logs["sub-agent"] = _finish_log(child, PARENT.api, store, "sub-agent")
    return logs


def _fill_session(session, api):
    reply = build_message(api, "assistant", "Done.")
    session.start_turn(FIRST, [Goal("Ship it").continuation(), "Plan it."])
    session.record(reply)
    session.start_turn(FIRST, "Sum it up.")
    session.record(reply)
    session.release("goal")
    session.compact("A plan was made.")
    session.start_turn(FIRST, "Check it.")
    session.record(CALLS[api])
    session.add_input("And then build it.")
    session.record(RESULTS[api])
    session.prompt(SECOND)
    session.record(reply)
    session.start_turn(FIRST, "A turn to undo.")
    session.rollback(1)
    session.start_turn(LAST, "Build it.")


def _finish_log(session, api, store, name):
    """Answer the session's last turn, and return its fixture."""
    sent = dump_messages(session.prompt())
    session.record(build_message(api, "assistant", "Done."))
    stored = [line.decode().removesuffix("\n") for line in store.lines(name)]
    fixture = _build_fixture(stored, sent, send_next_session_turn(session.fork(), LAST))
    return fixture | describe_session(session)


def describe_session(session):
    """Return what a session shows of its past, beyond the next request."""
    dialect = session.dialect
    return {
        "dialect": [type(dialect).__name__, dialect.role, dialect.placement],
        "turns": session.turns,
        "first_request": dump_messages(session.request_at(1)),
    }


def _record_adapter(provider, framework, shape):
    thread = (provider, framework, shape.api)
    provider.script.append(Reply(calls=("work",), thinks=True))
    stored = run_turn(*thread, "", FIRST, "Plan it.", after_tool=SECOND, **shape.options)
    stored = run_turn(*thread, stored, LAST, "Build it.", **shape.options)
    sent = read_last_request(provider)
    following = send_next_adapter_turn(provider, framework, shape, stored, LAST)
    return _build_fixture(stored, sent, following)


def _build_fixture(stored, sent, following):
    assert following[: len(sent)] == sent, "the release itself does not keep its prefix"
    return {"stored": stored, "next": following}
