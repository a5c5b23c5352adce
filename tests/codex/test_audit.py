import msgspec
import pytest

from tests.codex import rollouts as r
from turncontext.codex import audit

SWITCH_TO_B = r.developer(r.model_switch("You are model-b."))
PLAN = {"collaboration_mode": r.in_mode("plan", r.PLAN)}
DEFAULT = {"collaboration_mode": r.in_mode("default")}


@pytest.fixture
def findings(tmp_path):
    return lambda writer, **options: audit(writer.save(tmp_path), **options).findings


@pytest.fixture
def found(findings):
    return lambda writer: [(f.kind, f.section, f.turns) for f in findings(writer)]


def opened(release="0.136.0", *developer_texts, **settings):
    return r.Writer(release).turn(*r.bundle(*developer_texts), **settings)


def test_a_stuck_plan_mode_is_one_finding_that_explains_itself(findings):
    writer = opened().turn(r.developer(r.mode()), **PLAN).turn(**DEFAULT).turn().turn()
    [finding] = findings(writer)
    assert (finding.turn_ids, finding.line) == (["t3", "t4", "t5"], 18)
    assert finding.message == (
        'The model believed collaboration mode "plan" (told on line 11), but since line 18 the '
        'settings had collaboration mode "default"; likely cause: Codex sends nothing when the '
        "new mode has no instructions."
    )


@pytest.mark.parametrize(
    ("change", "section", "update"),
    [
        ({"model": "model-b"}, "model", SWITCH_TO_B),
        ({"approval_policy": "never"}, "permissions", r.developer(r.permissions("Never ask."))),
        (
            {"approval_policy": {"granular": {"rules": True}}},
            "permissions",
            r.developer(r.permissions("Ask for some things.")),
        ),
        (
            {"sandbox_policy": {"type": "workspace-write", "writable_roots": ["/data"]}},
            "permissions",
            r.developer(r.permissions("Also /data.")),
        ),
        (
            {"sandbox_policy": {"type": "workspace-write", "network_access": True}},
            "permissions",
            r.developer(r.permissions("With network.")),
        ),
        (DEFAULT, "collaboration_mode", r.developer(r.mode(""))),
        (
            {"collaboration_mode": r.in_mode("plan", "Plan twice.")},
            "collaboration_mode",
            r.developer(r.mode("Plan twice.")),
        ),
        ({"personality": "none"}, "personality", r.developer("<personality_spec>Plain.")),
        ({"timezone": "Asia/Tokyo"}, "environment", r.user(r.environment(timezone="Asia/Tokyo"))),
        ({"user_instructions": "Two."}, "user_instructions", r.user(r.agents_md("Two."))),
        ({"realtime_active": False}, "realtime", r.developer("<realtime_conversation>Over.")),
    ],
)
def test_a_change_is_stale_until_it_is_stated(found, change, section, update):
    opening = r.bundle(r.mode(), "<realtime_conversation>Live.", timezone="UTC")
    settings = {"personality": "friendly", "timezone": "UTC", "realtime_active": True, **PLAN}
    writer = r.Writer().turn(
        *opening, r.user(r.agents_md("One.")), user_instructions="One.", **settings
    )
    assert found(writer.turn(**change).turn().turn(update).turn()) == [("stale", section, [2, 3])]


def test_a_new_cwd_changes_the_permissions_only_under_workspace_write(found):
    moved = r.user(r.environment(cwd="/lib"))
    assert found(opened().turn(moved, cwd="/lib")) == [("stale", "permissions", [2])]
    assert found(opened(sandbox_policy={"type": "read-only"}).turn(moved, cwd="/lib")) == []


def test_a_fault_that_returns_is_a_second_finding(found):
    writer = opened().turn(model="model-b").turn(model="model-a").turn(model="model-b")
    assert found(writer) == [("stale", "model", [2]), ("stale", "model", [4])]


def test_a_compaction_drops_the_model_switch(findings):
    writer = opened().turn(SWITCH_TO_B, model="model-b").compact(r.user("sum")).turn(*r.bundle())
    [finding] = findings(writer)
    assert (finding.kind, finding.section, finding.turns, finding.line) == (
        "stale",
        "model",
        [3],
        19,
    )
    assert finding.message.startswith('Since line 19 the model believed model "model-a"')
    assert "the compaction on line 19 dropped the statement" in finding.message


@pytest.mark.parametrize(
    ("world", "is_stale"),
    [({"model": "a", "personality": {}}, True), ({"agents_md": {}}, True), ({"model": "a"}, False)],
    ids=["with personalities", "before the world held either", "after they were dropped"],
)
def test_a_personality_counts_only_in_a_release_that_has_them(found, world, is_stale):
    writer = r.Writer("0.160.0").start().items(*r.bundle()).world(full=True, **world)
    writer.context(personality="pragmatic").ask().answer().turn(personality="friendly")
    assert found(writer) == [("stale", "personality", [2])] * is_stale


def test_a_lost_switch_is_harmless_if_the_models_share_their_instructions(found):
    switch = r.developer(r.model_switch(r.BASE_INSTRUCTIONS))
    assert found(opened().turn(switch, model="b").compact(r.user("sum")).turn(*r.bundle())) == []


def test_every_request_of_a_turn_is_judged(found):
    writer = opened().start().items(SWITCH_TO_B).context(model="model-b").ask()
    writer.items(r.call("c"), r.output("c")).compacted(*r.bundle(), r.user("sum")).context()
    assert found(writer.answer()) == [("stale", "model", [2])]


def test_recorded_base_instructions_belong_to_the_model_of_their_moment(found):
    base = r.developer("You are model-b.", **r.stamp("t2", "model.base_instructions"))
    writer = opened("0.177.3").turn(SWITCH_TO_B, model="model-b").event("task_started")
    assert found(writer.compacted(base, *r.bundle(), r.user("sum")).context().end().turn()) == []


def test_the_header_can_name_the_model_of_the_base_instructions(found):
    base = {"text": "You are model-z.", "provenance": {"type": "model", "model": "model-z"}}
    writer = r.Writer("0.154.0", base_instructions=base).turn(*r.bundle())
    assert found(writer) == [("stale", "model", [1])]


def test_an_old_rollback_after_a_compaction_loses_everything(findings):
    writer = opened().turn().compact(r.user("sum")).rollback(1).turn()
    found = findings(writer)
    assert [(f.kind, f.section) for f in found] == [
        ("missing", "permissions"),
        ("missing", "environment"),
    ]
    assert "rollback on line 20, reaching past a compaction" in found[0].message


def test_an_environment_update_cannot_stand_in_for_the_first_block(found):
    update = r.user(r.environment(current_date="2026-03-03"))
    writer = opened().compact(r.bundle()[0], r.user("sum")).turn(update)
    assert found(writer) == [("missing", "environment", [2])]


def test_a_look_alike_with_no_children_changes_nothing(found):
    writer = opened().start().context().ask("<environment_context>x</environment_context>")
    assert found(writer.answer().turn()) == []


def test_markers_in_other_roles_state_nothing(found):
    writer = opened().start().context(approval_policy="never").ask(r.permissions("Never ask."))
    writer.items(r.call("c"), r.output("c", r.permissions()), r.assistant(r.permissions()))
    assert found(writer.end()) == [("stale", "permissions", [2])]


@pytest.mark.parametrize(
    ("told", "true"),
    [
        ("C:\\Work\\app", "c:/work/app"),
        ("C:\\app", "\\\\?\\C:\\app"),
        ("/r&amp;d", "/r&d"),
        ("/r&amp;d", "/r&amp;d"),
        ("[redacted]", "/repo"),
    ],
)
def test_spellings_of_one_cwd(found, told, true):
    assert found(r.Writer().turn(*r.bundle(cwd=told), cwd=true)) == []


def test_the_date_comes_from_the_world_state_and_a_rollback_rewinds_it(found):
    def turn(writer, *updates, full=False, **environments):
        writer.start().items(*updates)
        if environments:
            writer.world(full, environments=environments)
        return writer.context().ask().answer()

    writer = turn(r.Writer("0.177.3"), *r.bundle(timezone="UTC"), full=True, timezone="UTC")
    turn(writer, r.user(r.environment(timezone="Asia/Tokyo")), timezone="Asia/Tokyo")
    assert found(turn(writer.rollback(1))) == []
    assert found(turn(writer, timezone="Europe/Oslo")) == [("stale", "environment", [4])]


def test_early_releases_state_permissions_in_the_environment(found):
    writer = r.Writer("0.44.0")
    writer.items(r.user(r.environment(cwd="/repo", sandbox_mode="workspace-write")))
    for updates, changes in [
        ([], {}),
        ([r.user(r.environment(cwd="/lib"))], {"cwd": "/lib"}),
        ([], {"sandbox_policy": {"mode": "read-only"}}),
    ]:
        writer.settings |= changes
        writer.items(*updates).ask().add("turn_context", writer.settings).items(r.assistant("ok"))
    assert found(writer) == [("stale", "permissions", [3])]


def test_only_what_the_file_shows_somewhere_can_be_missing(found):
    writer = r.Writer().turn(r.bundle()[1], **PLAN)
    assert found(writer) == []
    assert found(writer.turn(r.developer(r.mode()))) == [("missing", "collaboration_mode", [1])]


def test_a_file_stripped_of_its_statements_is_not_judged(found):
    assert found(r.Writer().turn().turn(model="model-b", cwd="/lib")) == []
    redacted = r.developer("[redacted]")
    assert found(r.Writer().turn(redacted, r.bundle()[1]).turn(redacted, model="model-b")) == []


def test_a_file_stripped_of_all_but_its_compactions_is_not_judged(found):
    writer = r.Writer().start().context().event("user_message").end().compacted(*r.bundle())
    assert found(writer.start().context().event("user_message").end()) == []


def test_concatenated_sessions_are_judged_apart_and_by_their_own_release(found):
    writer = opened("0.154.0").header("redacted").turn().header("old", "0.136.0")
    writer.turn(*r.bundle()).turn().compact(r.user("sum")).rollback(1).turn()
    assert found(writer) == [("missing", "permissions", [5]), ("missing", "environment", [5])]


def test_a_file_that_ends_at_a_compaction_is_missing_nothing(found):
    assert found(opened().compact({"type": "compaction", "encrypted_content": "x"})) == []


def test_a_bundle_sent_twice(findings):
    found = findings(opened().rollback(1).turn(*r.bundle()))
    assert [(f.kind, f.section, f.line) for f in found] == [
        ("duplicate", "permissions", 12),
        ("duplicate", "environment", 13),
    ]
    assert "from line 3" in found[0].message and "rollback on line 10" in found[0].message


def test_a_return_to_an_earlier_value_is_no_duplicate(found):
    writer = opened().turn(r.developer(r.permissions("Never ask.")), approval_policy="never")
    assert found(writer.turn(r.bundle()[0], approval_policy="on-request")) == []


def test_unpaired_calls_and_outputs(findings):
    writer = opened().start().context().ask()
    writer.items(r.output("early"), r.call("early"), r.call("twice"), *[r.output("twice")] * 2)
    writer.items(r.call("open"), r.output("open", kind="custom_tool_call_output"))
    found = findings(writer)
    assert [(f.kind, f.line, f.turn_ids) for f in found] == [
        ("unpaired", 19, ["t2"]),
        ("unpaired", 20, ["t2"]),
    ]
    assert 'call "open"' in found[0].message and 'output "open"' in found[1].message


def test_damage_is_named_as_a_cause(findings):
    writer = opened().start().raw(b"{torn\n").context(approval_policy="never").ask().answer()
    damaged, stale = findings(writer)
    assert (damaged.kind, stale.kind) == ("damaged", "stale")
    assert "on line 11, which is damaged" in stale.message


def test_a_redacted_report_has_no_paths_and_no_text(tmp_path):
    writer = r.Writer("SECRET").turn(
        *r.bundle(r.mode("SECRET"), cwd="/SECRET"), cwd="/SECRET", **PLAN
    )
    writer.event("task_started", turn_id="SECRET turn").context(
        cwd="/SECRET/b",
        model="/SECRET/model.gguf",
        collaboration_mode=r.in_mode("plan", "SECRET two"),
        approval_policy="never",
    )
    path = (
        writer.ask("SECRET").items(r.call("SECRET")).raw(b"SECRET").save(tmp_path, "SECRET.jsonl")
    )
    plain, redacted = audit(path), audit(path, redact=True)
    assert [f.line for f in plain.findings] == [f.line for f in redacted.findings]
    assert len(plain.findings) == 6
    text = msgspec.json.encode(redacted).decode()
    assert "SECRET" not in text and "/" not in text and "never" in text


def early(writer, *updates, **changes):
    """A turn as releases before 0.98 wrote it."""
    writer.settings |= changes
    return writer.items(*updates).ask().add("turn_context", writer.settings).items(r.assistant("."))


@pytest.mark.parametrize(
    ("tags", "believed"),
    [
        ({"sandbox_mode": "read-only"}, 'sandbox "read-only"'),
        ({"approval_policy": "never"}, 'approval "never"'),
        ({"network_access": "enabled"}, "network_access on"),
        (
            {"sandbox_mode": "workspace-write", "writable_roots": "<root>/data</root>"},
            'writable_roots ["/data"]',
        ),
        ({"sandbox_mode": "[redacted]", "approval_policy": "on-request"}, None),
        ({"network": "<allowed>a.example,c.example</allowed>"}, "allowed_domains"),
        ({"network": "<allowed>b.example</allowed><allowed>a.example</allowed>"}, None),
        ({"filesystem": '<permission_profile type="disabled" />'}, 'file_system "unrestricted"'),
        ({"filesystem": '<file_system type="restricted" />'}, None),
    ],
)
def test_a_tag_is_believed_over_the_next_turn_context(findings, tags, believed):
    network = {"allowed_domains": ["a.example", "b.example"]}
    writer = early(r.Writer("0.58.0"), r.user(r.environment(cwd="/repo", **tags)), network=network)
    messages = [finding.message for finding in findings(writer)]
    assert len(messages) == bool(believed)
    assert all(f"believed {believed}" in m and "already differed" in m for m in messages)


def test_tags_in_several_blocks_are_merged_and_each_is_cited(findings):
    first = r.environment(cwd="/repo", sandbox_mode="workspace-write", approval_policy="on-request")
    writer = early(r.Writer("0.58.0"), r.user(first))
    never = r.user(r.environment(approval_policy="never"))
    early(writer, never, approval_policy="never", sandbox_policy={"type": "read-only"})
    one, two = findings(early(writer, approval_policy="untrusted"))
    assert 'believed sandbox "workspace-write" (told on line 2)' in one.message
    assert 'approval "never" (told on line 2 and line 7)' in two.message


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("ends", [False, True])
def test_a_turn_context_may_precede_the_start_of_its_turn(found, tmp_path, has_ids, ends):
    writer = r.Writer()
    for updates, policy in [
        (r.bundle(), "on-request"),
        ([r.developer(r.permissions("Never ask."))], "never"),
        ([], "untrusted"),
    ]:
        turn_id = {"turn_id": f"t{writer.turns + 1}"} if has_ids else {}
        writer.add("turn_context", writer.settings | turn_id | {"approval_policy": policy})
        writer.start().items(*updates).ask().items(r.assistant("Done."))
        if ends:
            writer.end()
    assert found(writer) == [("stale", "permissions", [3])]
    assert audit(writer.save(tmp_path)).turns == 3


@pytest.mark.parametrize(
    ("writer", "reason"),
    [
        (opened(), None),
        (r.Writer(), None),
        (r.Writer().ask().answer(), "no turn records its settings"),
        (opened().start().ask().answer(), "some turns record no settings"),
        (r.Writer().start().context().event("user_message").end(), "messages have been removed"),
        (r.Writer().turn(r.developer("[redacted]")), "the permissions or the environment"),
        (r.Writer().turn(r.bundle()[1]), "no developer message"),
        (opened(**PLAN), "no message states the collaboration mode"),
        (opened().header("second").turn(), "the permissions or the environment"),
    ],
)
def test_a_report_says_what_it_could_not_judge(tmp_path, writer, reason):
    report = audit(writer.save(tmp_path), redact=True)
    assert (report.findings, len(report.not_judged)) == ([], bool(reason))
    assert all(reason in given for given in report.not_judged)


@pytest.mark.parametrize(
    ("release", "cure"),
    [
        ("0.136.0", "Compact the thread, or resume it in Codex 0.154 or later."),
        ("0.154.0", "Compact the thread."),
    ],
)
def test_the_cure_for_a_stuck_plan_mode(findings, release, cure):
    [finding] = findings(opened(release, r.mode(), **PLAN).turn(**DEFAULT))
    assert finding.cure == cure


def test_a_finding_ends_when_the_statement_that_it_cites_is_gone(findings):
    writer = opened(personality="friendly").turn(SWITCH_TO_B, model="model-b")
    writer.turn(personality="none").compact(r.user("sum")).turn(*r.bundle())
    told, based = (finding for finding in findings(writer) if finding.section == "personality")
    assert (told.turns, based.turns) == ([3], [4])
    assert "(told on line 11)" in told.message and "base instructions" in based.message


FACTS = {"cwd": "/repo", "current_date": "2026-03-02", "timezone": "Etc/GMT+1"}


@pytest.mark.parametrize("placeholder", ["[removed]", "REDACTED", "***", "&lt;redacted&gt;"])
@pytest.mark.parametrize("name", FACTS)
def test_a_placeholder_is_never_taken_for_a_value(tmp_path, name, placeholder):
    hidden = FACTS | {name: placeholder}
    in_text = audit(r.Writer().turn(*r.bundle(**hidden), **FACTS).save(tmp_path))
    assert (in_text.findings, in_text.not_judged) == ([], [])
    in_settings = audit(r.Writer().turn(*r.bundle(**FACTS), **hidden).save(tmp_path))
    assert in_settings.findings == []
    assert in_settings.not_judged == [f"these recorded values look redacted: {name}"]


def test_a_redacted_tag_stands_for_the_settings_that_follow_it(findings):
    writer = r.Writer().turn(*r.bundle(timezone="[removed]"), timezone="Asia/Tokyo")
    [finding] = findings(writer.turn(timezone="Europe/Oslo"))
    assert finding.turns == [2] and 'believed timezone "Asia/Tokyo"' in finding.message


@pytest.mark.parametrize(("told", "count"), [("[removed]", 0), ("*.a.test", 0), ("b.test", 1)])
def test_a_redacted_domain_is_no_finding(findings, told, count):
    network = {"allowed_domains": ["*.a.test"], "denied_domains": []}
    assert len(findings(r.Writer().turn(*r.bundle(allowed=told), network=network))) == count
