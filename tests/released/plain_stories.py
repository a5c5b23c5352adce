"""Stories that every release can store: each built-in section, under the default options."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.databases import server_url
from tests.integrations.loopback import Reply, call
from tests.released.frameworks import FRAMEWORKS, read_last_request, run_turn
from turncontext import (
    Apps,
    CollaborationMode,
    DeveloperInstructions,
    Entry,
    Environment,
    Goal,
    Model,
    Permissions,
    Personality,
    Plugins,
    Realtime,
    Section,
    Session,
    Skills,
    TurnContext,
    TurnContextItem,
    UserInstructions,
    build_settings_update_items,
)

PLANNING = TurnContext(
    model=Model("model-a", "Be careful."),
    permissions=Permissions("read-only", approved_prefixes=["git status"]),
    collaboration_mode=CollaborationMode("plan"),
    realtime=Realtime(False),
    personality=Personality("friendly"),
    developer_instructions=DeveloperInstructions("Answer in English."),
    skills=Skills([Entry("pdf", "Reads <b> & more", "/skills/pdf")]),
    plugins=Plugins(["git"]),
    apps=Apps(["mail"]),
    user_instructions=UserInstructions("Run the tests.\n\nNo café talk.", "/repo"),
    environment=Environment("/repo", "bash", "2026-01-31", "UTC", ["a.example"], ["b.example"]),
    extra={"team": Section("Be brief."), "notes": Section("I like tea.", "user", True)},
)
BUILDING = PLANNING.replace(
    collaboration_mode=None,
    permissions=Permissions("workspace-write", writable_roots=["/repo"]),
    extra={"team": Section("Be thorough.")},
)
NEXT = {
    "unchanged": BUILDING,
    "changed": BUILDING.replace(collaboration_mode=CollaborationMode("plan"), apps=None),
}


def fill_session(session):
    def reply():
        session.record({"role": "assistant", "content": "Done."})

    session.start_turn(PLANNING, "Plan it.")
    session.inject(Goal("Ship it").continuation())
    reply()
    session.compact("A plan was made.")
    session.start_turn(PLANNING, "Check it.")
    session.record({"type": "function_call", "call_id": "c1", "name": "work", "arguments": "{}"})
    session.add_input("And then build it.")
    session.record({"type": "function_call_output", "call_id": "c1", "output": "ok"})
    session.prompt(BUILDING)
    reply()
    session.start_turn(PLANNING, "A turn to undo.")
    session.rollback(1)
    session.start_turn(BUILDING, "Go on.")
    session.record({"type": "function_call", "call_id": "c2", "name": "work", "arguments": "{}"})
    session.interrupt()


def read_session(session):
    """Return all that a session holds, and the requests that it goes on with."""
    seen = {
        "turns": session.turns,
        "history": session.history(),
        "requests": [session.request_at(turn + 1) for turn in range(session.turns)],
        "baseline": json.loads(session.baseline.to_json()),
    }
    for name, context in NEXT.items():
        session.start_turn(context, "Next.")
        seen[name] = session.prompt()
    return seen


def send_next_turn(provider, framework, api, stored, context, **shape):
    run_turn(provider, framework, api, stored, context, "Next.", **shape)
    return read_last_request(provider)


def record(provider):
    """Yield the name and the content of each fixture."""
    with tempfile.TemporaryDirectory() as folder, Session.open(Path(folder, "log")) as session:
        fill_session(session)
        yield "session.jsonl", Path(folder, "log").read_text(encoding="utf-8")
        yield "session.json", read_session(session.fork())

    baseline = TurnContextItem().advance(PLANNING).advance(BUILDING)
    yield "baseline.json", baseline.to_json()
    updates = {name: build_settings_update_items(baseline, new) for name, new in NEXT.items()}
    yield "baseline_updates.json", updates

    yield "postgres.sql", _record_postgres(server_url())

    for framework, api in FRAMEWORKS:
        provider.script.extend([call("work"), Reply(), Reply()])
        stored = run_turn(provider, framework, api, "", PLANNING, "Plan it.")
        stored = run_turn(provider, framework, api, stored, BUILDING, "Build it.")
        fixture = {"stored": stored}
        for name, context in NEXT.items():
            fixture[name] = send_next_turn(provider, framework, api, stored, context)
        yield f"{framework}_{api}.json", fixture


def _record_postgres(url):
    """Return the SQL that makes the tables and their rows anew, in any schema."""
    from turncontext.session.postgres import PostgresStore

    with PostgresStore(url) as store, Session.open("café", store=store) as session:
        fill_session(session)
    command = ["pg_dump", "--inserts", "--no-owner", "--table=turncontext_*", url]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    settings_and_comments = ("SET ", "SELECT pg_catalog.set_config", "\\", "--")
    lines = [line for line in dump.splitlines() if not line.startswith(settings_and_comments)]
    return "\n".join(filter(None, lines)).replace(" public.", " ")
