"""What was done to a real Codex, done to each usage mode, and what Codex injected, classified."""

import json
from functools import partial
from pathlib import PurePosixPath

import pytest

from tests.checker import texts
from tests.integrations.conftest import provider, running_provider
from tests.integrations.dialect_harness import DialectHarness
from tests.integrations.langchain_harness import LangChainHarness
from tests.integrations.openai_agents_harness import AgentsHarness
from tests.integrations.pydantic_ai_harness import PydanticAIHarness
from tests.items import assistant, call, output, user
from tests.loops import KeepsBaseline, KeepsMessages, KeepsSession
from tests.testing.dialect_loop import DIALECTS, SHAPES
from turncontext import (
    InternalContext,
    Permissions,
    Session,
    TurnContext,
    TurnContextItem,
    build_settings_update_items,
    is_contextual_user_fragment,
)
from turncontext.codex import audit
from turncontext.fragments import TurnAborted, UserShellCommand, is_contextual_developer_fragment
from turncontext.fragments.blocks import read_opening_block
from turncontext.testing import (
    Scenario,
    Unsupported,
    assert_append_only,
    assert_current,
    assert_no_repeats,
    assert_tool_calls_paired,
)

__all__ = ["provider", "running_provider"]

RELEASE = "0.177.3"
WINDOW_FULL = 250_000
SECTION_OF = {
    "permissions.instructions": "permissions",
    "agents_md.instructions": "user_instructions",
    "environments.environment_context": "environment",
    "model_switch.instructions": "model",
    "model.instructions": "model",
    "collaboration_mode.instructions": "collaboration_mode",
    "host_skills.instructions": "skills",
}
UNMARKED = {
    "compaction.summary",
    "user.image",
    "model.base_instructions",
    "tools.incremental_update",
    "tools.removed_definition",
    "generic.developer_instructions",
}


class Player:
    """Plays one `steps.json`."""

    def __init__(self, loop):
        self.loop = loop
        self.files, self.day, self.zone = {}, 1, "Etc/UTC"
        self.first_model = None
        self.turns = self.calls = 0
        self.is_full = False

    def settings(self, recorded):
        self.first_model = self.first_model or recorded["model"]
        model, cwd = recorded["model"], recorded["cwd"]
        rules = [text for path, text in sorted(self.files.items()) if text and applies(path, cwd)]
        return {
            "model": {
                "name": model,
                "instructions": f"Instructions for {model}.",
                "in_system_prompt": model == self.first_model,
            },
            "permissions": {
                "sandbox": recorded["sandbox"],
                "approval": recorded["approval"],
                "network_access": recorded["network"],
                "writable_roots": [cwd, *recorded["writable_roots"]],
            },
            "collaboration_mode": recorded["mode"]
            and {"name": recorded["mode"], "instructions": recorded["mode_instructions"]},
            "personality": recorded["personality"] and {"name": recorded["personality"]},
            "developer_instructions": (text := recorded["developer_instructions"])
            and {"text": text},
            "user_instructions": {"text": f"[{' '.join(rules)}]", "directory": cwd}
            if rules
            else None,
            "environment": {
                "cwd": cwd,
                "current_date": f"2026-01-{self.day:02}",
                "timezone": self.zone,
            },
        }

    def play(self, step):
        loop, op = self.loop, step["op"]
        if op == "write":
            self.files[step["path"]] = step["text"]
        elif op == "clock":
            self.day += bool(step.get("other_day"))
            self.zone = step.get("zone", self.zone)
        elif op == "turn":
            self.turn(step, user(step.get("text", f"Step {step['step']}.")))
        elif op == "goal":
            self.turn(step, InternalContext("goal", "Keep going.").to_item())
        elif op == "compact":
            loop.compact(self.settings(step["settings"]))
        elif op == "rollback":
            if turns := min(step["n"], self.turns):
                loop.rollback(turns)
                self.turns -= turns
        elif op == "fork":
            loop.fork(step.get("drop", 0))
            self.turns -= step.get("drop", 0)
        elif op == "shell":
            loop.add(UserShellCommand("ls", 0, 0.1, "README").to_item())
        elif op == "inject":
            loop.add(*step["items"])
        elif op in ("resume", "compress", "migrate"):
            loop.resume()
        else:
            assert op in ("start", "settings"), op

    def turn(self, step, item):
        loop, settings = self.loop, self.settings(step["settings"])
        if self.is_full:
            loop.compact(settings)
        self.is_full = False
        self.turns += 1
        loop.start_turn(settings, item)
        during = {event["op"]: event for event in step.get("during", [])}
        if "settings" in during:
            settings = self.settings(step["settings"] | during["settings"]["set"])
        for reply in step.get("replies", []):
            self.is_full = reply.get("tokens", 0) > WINDOW_FULL
            if "call" in reply:
                self.calls += 1
                loop.add(call(f"c{self.calls}"), output(f"c{self.calls}"))
                if self.is_full:
                    loop.compact(settings, mid_turn=True)
                self.is_full = False
                loop.request(settings)
        if "steer" in during:
            loop.add(user("One more thing."))
            loop.request(settings)
        if "interrupt" in during:
            loop.add(TurnAborted().to_item())
        elif "kill" in during:
            loop.add(call("unanswered"))
            loop.resume()
            loop.abort_call("unanswered")
        else:
            loop.add(assistant())


def applies(path, cwd):
    return PurePosixPath(path).parent.name == ".codex" or str(PurePosixPath(path).parent) == cwd


class SessionInDialect:
    """A session in a file, given the player's items in its own format. The kit judges it."""

    def __init__(self, folder, dialect):
        self.dialect, self.path = dialect, folder / "thread.jsonl"
        self.session = Session.open(self.path, dialect=dialect)
        self.previous = []

    def converted(self, item):
        format, shapes = self.dialect._format, SHAPES[type(self.dialect)]
        if item["type"] == "function_call":
            return format.build_calls("work", [item["call_id"]])
        if item["type"] == "function_call_output":
            return [shapes.result(item["call_id"], item["output"])]
        if item["role"] == "assistant":
            return [format.build_reply(*texts(item))]
        return self.dialect.convert([item])

    def start_turn(self, settings, item):
        self.session.start_turn(TurnContext.from_dict(settings), self.converted(item))
        self.request(settings)

    def add(self, *items):
        self.session.record([message for item in items for message in self.converted(item)])

    def request(self, settings):
        context, dialect = TurnContext.from_dict(settings), self.dialect
        request = self.session.prompt(context)
        assert_current(request, context, dialect=dialect)
        assert_no_repeats(request, dialect=dialect)
        assert_append_only(self.previous, request, dialect=dialect)
        assert_tool_calls_paired(request, dialect=dialect)
        self.previous = request

    def abort_call(self, call_id):
        self.session.prompt()

    def compact(self, settings, mid_turn=False):
        self.session.compact("Summary.", mid_turn=mid_turn)
        self.previous = []

    def rollback(self, turns):
        self.session.rollback(turns)
        self.previous = []

    def resume(self):
        self.session.close()
        self.session = Session.open(self.path)

    def fork(self, drop):
        self.path = self.path.with_stem(self.path.stem + "-fork")
        with self.session as parent:
            self.session = parent.fork(self.path, turn=parent.turns - drop)
        self.previous = [] if drop else self.previous


class ScenarioWriter(Player):
    """Writes one `steps.json` as a scenario of the kit, for a harness that owns its loop.

    A step that the harness cannot take becomes the nearest one that it can:

    - An event between turns opens the user's next message.
    - An interruption is a request that is never answered.
    - Where the harness lacks them, input during a turn is left out, and a compaction during a turn
      comes before the next.
    - In the Agents SDK a rollback stops at the last compaction, which deleted what came before.
    """

    def __init__(self, harness):
        super().__init__(loop=None)
        self.harness = harness
        self.scenario = Scenario(TurnContext())
        self.events = []

    def build_changes(self, recorded):
        settings = self.settings(recorded)
        context = TurnContext.from_dict(settings)
        return {section: getattr(context, section) for section in settings}

    def play(self, step):
        op = step["op"]
        if op == "compact":
            self.compact()
        elif op == "rollback":
            self.roll_back(step["n"])
        elif op == "fork":
            self.scenario = self.scenario.fork()
            self.roll_back(step.get("drop", 0))
        elif op == "shell":
            self.events.append(UserShellCommand("ls", 0, 0.1, "README").render())
        elif op == "inject":
            self.events += [text for item in step["items"] for text in texts(item)]
        elif op in ("resume", "compress", "migrate"):
            self.scenario = self.scenario.resume()
        else:
            super().play(step)

    def compact(self):
        if self.turns:  # A provider refuses to compact an empty history.
            self.scenario = self.scenario.compact()
        self.is_full = False
        if self.harness is AgentsHarness:
            self.turns = 0

    def roll_back(self, turns):
        turns = min(turns, self.turns)
        if turns:
            self.scenario = self.scenario.rollback(turns)
            self.turns -= turns

    def turn(self, step, item):
        if self.is_full:
            self.compact()
        self.turns += 1
        text = None  # The kit makes one up, and checks that it is never lost or repeated.
        if self.events or step["op"] == "goal" or "text" in step:
            text = "\n\n".join([*self.events, *texts(item)])
            self.events = []
        scenario = self.scenario.change(**self.build_changes(step["settings"])).turn(text)

        lacks = getattr(self.harness, "lacks", ())
        during = {event["op"]: event for event in step.get("during", [])}
        changes = {}
        if "settings" in during:
            changes = self.build_changes(step["settings"] | during["settings"]["set"])
        for reply in step.get("replies", []):
            self.is_full = self.is_full or reply.get("tokens", 0) > WINDOW_FULL
            if "call" in reply:
                compacts = self.is_full and "mid_turn_compaction" not in lacks
                scenario = scenario.tool_call(compact=compacts, **changes)
                self.is_full = self.is_full and not compacts
        if "steer" in during:
            scenario = scenario.tool_call(steer="steer" not in lacks)
        if "interrupt" in during:
            scenario = scenario.model_error()
            self.events.append(TurnAborted().render())
        elif "kill" in during:
            scenario = scenario.crash().resume()
        self.scenario = scenario


def list_sequences(corpus):
    sequences = sorted(corpus.glob(f"{RELEASE}/*/steps.json"))
    assert len(sequences) > 50
    return sequences


def play_every_sequence(corpus, folder, make_loop):
    for file in list_sequences(corpus):
        (own := folder / file.parent.name).mkdir()
        player = Player(make_loop(own))
        try:
            for step in json.loads(file.read_text())["steps"]:
                player.play(step)
        except AssertionError as error:
            error.add_note(f"in {file.parent.name}, step {step['step']}")
            raise
        assert player.first_model, "no turn was played"


@pytest.mark.parametrize("mode", [KeepsBaseline, KeepsMessages, KeepsSession])
def test_every_request_of_every_recorded_sequence_keeps_p1_to_p4(corpus, tmp_path, mode):
    play_every_sequence(corpus, tmp_path, mode if mode is KeepsSession else lambda _: mode())


@pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
def test_they_pass_through_a_session_in_each_dialect_and_leave_clean_logs(
    corpus, tmp_path, dialect
):
    play_every_sequence(corpus, tmp_path, lambda folder: SessionInDialect(folder, dialect))
    logs = sorted(tmp_path.glob("*/*.jsonl"))
    assert len(logs) > 50
    assert {log: found for log in logs if (found := audit(log).findings)} == {}


@pytest.mark.parametrize(
    "harness", [DialectHarness, LangChainHarness, AgentsHarness, PydanticAIHarness]
)
def test_they_reach_a_provider_through_a_list_and_through_each_adapter(corpus, provider, harness):
    """Each sequence runs once, taking the harness's APIs and modes in turn."""
    for number, file in enumerate(list_sequences(corpus)):
        writer = ScenarioWriter(harness)
        for step in json.loads(file.read_text())["steps"]:
            writer.play(step)
        api, mode = harness.setups[number % len(harness.setups)]
        try:
            transcript = writer.scenario.run(partial(harness, provider, api, mode))
        except Unsupported as error:
            pytest.fail(f"{file.parent.name} cannot be played on {api}: {error}")
        except Exception as error:
            error.add_note(f"in {file.parent.name}, on {api}, {mode}")
            raise
        assert transcript.requests, "no turn was played"


def labelled_parts(corpus):
    """Each text part with the label that Codex itself stamped on it."""
    for rollout in corpus.glob(f"{RELEASE}/*/sessions/**/*.jsonl"):
        for line in rollout.read_text().splitlines():
            payload = json.loads(line)["payload"]
            for item in payload.get("replacement_history") or [payload]:
                stamp = item.get("internal_chat_message_metadata_passthrough") or {}
                if item.get("role") in ("user", "developer") and "content" in item:
                    kinds = stamp.get("content_item_kinds", [])
                    yield from (
                        (item["role"], *pair) for pair in zip(kinds, item["content"], strict=False)
                    )


def test_every_block_that_codex_injected_is_classified_as_codex_labelled_it(corpus):
    seen = set()
    for role, label, part in labelled_parts(corpus):
        if label in ("user.text", "unknown"):  # typed by the user or the client, look-alikes too
            continue
        seen.add(label)
        is_contextual = (
            is_contextual_user_fragment if role == "user" else is_contextual_developer_fragment
        )
        assert is_contextual(part) == (label not in UNMARKED), label
        found = read_opening_block(role, part.get("text", ""))
        assert (found and (found.section, found.whole)) == (
            (SECTION_OF[label], True) if label in SECTION_OF else None
        ), label
    assert seen >= set(SECTION_OF)


def test_a_history_from_codex_needs_only_one_round_of_updates(corpus):
    context = TurnContext(permissions=Permissions("read-only"))
    for file in corpus.glob("*/*/expected.json"):
        history = json.loads(file.read_text())["history"] or []
        history += build_settings_update_items(TurnContextItem.from_history(history), context)
        told = TurnContextItem.from_history(history)
        in_force = [
            section for section, last in told.sections.items() if last.status != "withdrawn"
        ]
        assert in_force == ["permissions"], file
        assert build_settings_update_items(told, context) == []
