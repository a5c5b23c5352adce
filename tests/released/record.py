"""Writes `data/`. It was run once, in a checkout of release 6639069 with this folder copied in:

    .ci/postgres .venv/bin/python -m tests.released.record

What it wrote is never edited. A later release gets a folder of its own.
"""

import json
import os
from pathlib import Path

from tests.databases import execute, server_url
from tests.integrations.loopback import Provider
from tests.integrations.offline import NO_TELEMETRY
from tests.released import stories, surface
from turncontext import Session, TurnContextItem, build_settings_update_items

DATA = Path(__file__).with_name("data")


def write(name, content):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    (DATA / name).write_text(text + "\n", encoding="utf-8")


def record_session():
    with Session.open(DATA / "session.jsonl") as session:
        stories.fill_session(session)
        write("session.json", stories.read_session(session.fork()))


def record_baseline():
    baseline = TurnContextItem().advance(stories.PLANNING).advance(stories.BUILDING)
    write("baseline.json", baseline.to_json())
    sent = {name: build_settings_update_items(baseline, new) for name, new in stories.NEXT.items()}
    write("baseline_updates.json", sent)


def record_postgres(url):
    from turncontext.session.postgres import PostgresStore
    from turncontext.session.postgres_sql import CREATE_TABLES

    with PostgresStore(url) as store, Session.open("café", store=store) as session:
        stories.fill_session(session)
    inserts = [
        f"INSERT INTO {table} SELECT ({row}::{table}).*;"
        for table in ("turncontext_sessions", "turncontext_lines")
        for (row,) in execute(url, f"SELECT quote_literal(each::text) FROM {table} AS each")
    ]
    write("postgres.sql", "\n".join([CREATE_TABLES.strip(), *inserts]))


def record_frameworks(provider):
    for framework, api in stories.FRAMEWORKS:
        stored = stories.fill_framework(provider, framework, api)
        sent = {
            name: stories.next_request(provider, framework, api, stored, context)
            for name, context in stories.NEXT.items()
        }
        write(f"{framework}_{api}.json", {"stored": stored, **sent})


if __name__ == "__main__":
    os.environ.update(NO_TELEMETRY)
    write("names.txt", "\n".join(surface.listing()))
    record_session()
    record_baseline()
    record_postgres(server_url())
    with Provider() as running:
        record_frameworks(running)
        assert running.refusals == []
