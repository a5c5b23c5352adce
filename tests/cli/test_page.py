"""The timeline page, opened from a file in a real Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.codex import rollouts as r
from tests.missing import lacking
from tests.session import conftest as session_fixtures
from turncontext import Permissions, Section, Session, State, TurnContext
from turncontext.cli.main import main
from turncontext.codex import timeline
from turncontext.session.postgres import PostgresStore

playwright = pytest.importorskip("playwright.sync_api")
database = session_fixtures.database

STUCK = Path(__file__).parents[2] / "examples" / "stuck_plan_mode.jsonl"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        lacking("no Chromium; run `apt-get install chromium`")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a rollout's page. No page may log an error or ask for anything but itself."""
    page, problems, target = browser.new_page(), [], tmp_path / "page.html"
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda asked: asked.url == target.as_uri() or problems.append(asked.url))

    def open_for(rollout, *options, width=1200):
        assert main(["timeline", str(rollout), "--html", str(target), *options]) == 0
        page.set_viewport_size({"width": width, "height": 800})
        page.goto("about:blank")
        page.goto(target.as_uri())
        return page

    yield open_for
    page.close()
    assert problems == []


def click_turn(page, number, of):
    box = page.locator("#tracks").bounding_box()
    page.mouse.click(box["x"] + box["width"] * (number - 0.5) / of, box["y"] + 10)


def chosen(page):
    return page.inner_text("#detail h2")


def marked(page):
    """What the first finding in the detail cites."""
    return (
        page.locator("#detail .finding")
        .first.locator(".cited > summary, p.cited")
        .all_inner_texts()
    )


def settings(page):
    names, labels = (page.locator(f"#settings {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, labels, strict=True))


def paginated_child(folder):
    parent = r.Writer("0.177.3", "aaa", history_mode="paginated").turn(*r.bundle())
    parent.save(folder, "rollout-aaa.jsonl")
    base = {"thread_id": "aaa", "end_byte_offset": len(parent.data())}
    return r.Writer("0.177.3", "bbb", history_mode="paginated", history_base=base)


def test_lanes_a_stale_span_and_a_turns_statements(open_page):
    page = open_page(STUCK)
    assert page.locator("#labels .row").all_inner_texts()[3:8] == [
        *("model", "permissions", "collaboration_mode", "personality", "environment")
    ]
    tracks, stale = (page.locator(name).bounding_box() for name in ("#tracks", ".fault.stale"))
    assert stale["x"] == pytest.approx(tracks["x"] + tracks["width"] / 2, abs=1)
    assert stale["width"] == pytest.approx(tracks["width"] / 2, abs=1)
    assert page.locator(".plot path").bounding_box()["height"] > 50
    assert (
        page.locator(".mark.rollback").count() == page.locator(".overlay.rolled-back").count() == 1
    )
    assert chosen(page) == "Turn 4"

    click_turn(page, 2, of=6)
    assert chosen(page) == "Turn 2"
    assert "Do not edit any file" in page.inner_text("#detail details[open]")
    page.keyboard.press("ArrowLeft")
    assert chosen(page) == "Turn 1"
    page.click("#findings button")
    assert chosen(page) == "Turn 4"


def test_text_from_the_file_stays_text(open_page, tmp_path):
    markup = "</script><!--<script><img src=x onerror=console.log(1)>$data"
    writer = r.Writer(markup).turn(*r.bundle(r.mode(markup))).add(markup, {})
    writer.event("task_started", turn_id=markup).context(model=markup).ask().answer()
    page = open_page(writer.save(tmp_path, "<img src=x>.jsonl"))
    assert page.locator("img").count() == 0
    assert page.title() == "<img src=x>.jsonl"
    for part in ("#summary", "#detail", "#findings", "#sizes"):
        assert markup in page.text_content(part)


def test_five_thousand_turns(open_page, tmp_path):
    writer = r.Writer().turn(*r.bundle())
    for number in range(2, 5_001):
        update = r.developer(r.model_switch(f"Model {number}."))
        writer.turn(*[update] * (number % 100 != 0), model=f"model-{number}")
    page = open_page(writer.save(tmp_path))
    assert (tmp_path / "page.html").stat().st_size < 2_000_000
    assert page.locator(".fault.stale").first.bounding_box()["width"] >= 3
    page.fill("#turn", "4321")
    for _ in range(4):
        page.click("#zoom-in")
    assert chosen(page) == "Turn 4321" and "Model 4321." in page.inner_text("#detail")
    playwright.expect(page.locator("#cursor")).to_be_in_viewport()
    playwright.expect(page.locator(".value", has_text="model-4321")).to_be_visible()
    click_turn(page, 4_323, of=5_000)
    assert chosen(page) == "Turn 4323"
    assert page.locator("#tracks *").count() < 200


def test_a_file_with_no_turns(open_page, tmp_path):
    assert "no turns" in open_page(r.Writer().save(tmp_path)).inner_text("#detail")


def test_a_fault_opens_the_request_in_which_it_begins(open_page, tmp_path):
    writer = r.Writer().turn(*r.bundle()).start().items(r.developer(r.model_switch("You are B.")))
    writer.context(model="model-b").ask().items(r.call("c"), r.output("c"))
    page = open_page(writer.compacted(*r.bundle(), r.user("sum")).context().answer().save(tmp_path))
    assert (chosen(page), marked(page)) == ("Turn 2", ["base instructions · line 1"])
    assert page.inner_text("#requests [aria-pressed=true]") == "Requests after line 17"
    assert r.BASE_INSTRUCTIONS in page.inner_text(".cited")
    tracks, stale = (page.locator(name).bounding_box() for name in ("#tracks", ".fault.stale"))
    assert stale["width"] == pytest.approx(tracks["width"] / 4, abs=1)

    page.click("text=First request")
    assert page.locator("#detail .cited").count() == 0
    assert "You are B." in page.inner_text("#detail")


def test_a_missing_section_says_that_nothing_was_in_force(open_page, tmp_path):
    writer = r.Writer().turn(*r.bundle()).compact(r.bundle()[1], r.user("sum")).turn()
    assert marked(open_page(writer.save(tmp_path))) == ["No statement of permissions was in force."]


def test_a_change_and_its_reversal_within_a_turn(open_page, tmp_path):
    careful, free = (
        TurnContext(permissions=Permissions(s)) for s in ("read-only", "danger-full-access")
    )
    with Session.open(tmp_path / "log.jsonl") as session:
        session.start_turn(careful, "Go.")
        for context in (free, careful):
            session.record(r.assistant("Working."))
            session.prompt(context)
    page, seen = open_page(tmp_path / "log.jsonl"), []
    for _ in range(3):
        seen.append((chosen(page), settings(page)["permissions"].split()[0]))
        page.click("#next-change", force=True)
    assert seen == [("Turn 1", s) for s in ("read-only", "danger-full-access", "read-only")]
    assert page.locator(".value").count() == 3


@pytest.mark.parametrize("has_turns", [False, True])
def test_lanes_start_from_what_is_inherited(open_page, tmp_path, has_turns):
    child = paginated_child(tmp_path)
    page = open_page((child.turn(approval_policy="never") if has_turns else child).save(tmp_path))
    wanted = f"workspace-write · {'never' if has_turns else 'on-request'}"
    assert page.locator(".value").all_inner_texts()[:2] == ["model-a", wanted]
    assert settings(page)["permissions"] == wanted


def test_every_event_opens_by_mouse_and_by_keyboard(open_page, tmp_path):
    writer = paginated_child(tmp_path).compact(r.user("sum")).turn(*r.bundle())
    writer.compact(r.user("sum")).compact(r.user("sum")).turn(*r.bundle()).raw(b"torn")
    page = open_page(writer.save(tmp_path))
    wanted = ["Fork, line 1: from aaa", *(f"Compaction, line {n}" for n in (4, 16, 20))]
    wanted.append("Damaged, line 30")
    by_mouse = []
    for at, clicks in enumerate((2, 2, 1)):
        for _ in range(clicks):
            page.locator(".mark").nth(at).click()
            by_mouse.append(chosen(page))
    assert by_mouse == wanted

    by_keyboard = []
    for key in ("Home", *["ArrowRight"] * 6):
        page.press("#viewport", key)
        by_keyboard.append(chosen(page))
    assert by_keyboard == [*wanted[:2], "Turn 1", *wanted[2:4], "Turn 2", wanted[4]]
    page.locator("#events button").nth(2).press("Enter")
    assert chosen(page) == wanted[2]


def test_a_duplicate_has_a_mark_that_opens_it(open_page, tmp_path):
    page = open_page(r.Writer().turn(*r.bundle()).turn().turn(r.bundle()[0]).save(tmp_path))
    page.click(".fault.duplicate")
    assert (chosen(page), marked(page)) == ("Turn 3", ["permissions · line 17"])


def test_one_turn_among_thousands_can_be_seen_and_reached(open_page, tmp_path):
    writer = r.Writer().turn(*r.bundle(), sandbox_policy={"type": "read-only"})
    for number in range(2, 2_501):
        sandbox = "danger-full-access" if number == 1_234 else "read-only"
        update = [r.developer(r.permissions(sandbox))] * (number in (1_234, 1_235))
        writer.turn(*update, sandbox_policy={"type": sandbox})
    page = open_page(writer.save(tmp_path))
    assert page.locator(".value.brief").bounding_box()["width"] >= 5
    assert page.locator("#changes strong").all_inner_texts() == ["turn 1", "turn 1234", "turn 1235"]
    page.click(".value.brief")
    assert chosen(page) == "Turn 1234"
    page.click("#next-change")
    assert chosen(page) == "Turn 1235"
    page.click("#previous-change")
    for _ in range(4):
        page.click("#zoom-in")
    playwright.expect(page.locator(".value", has_text="danger")).to_be_in_viewport(ratio=1)


def test_a_long_value_shows_the_part_that_differs(open_page, tmp_path):
    rules = [f"Rule {number} holds." for number in range(200)]
    writer = r.Writer().turn(*r.bundle(), developer_instructions="\n".join(rules))
    rules[150] = "Rule 150 lapses."
    rules.insert(190, "A new rule.")
    page = open_page(writer.turn(developer_instructions="\n".join(rules)).save(tmp_path))
    page.click("#next-change")
    assert page.locator("del, ins").all_inner_texts() == ["holds.\n", "lapses.\n", "A new rule.\n"]
    assert "Rule 170" not in page.inner_text(".difference")
    assert "150 lapses" in page.inner_text("p.change")
    assert "150 lapses" in settings(page)["developer_instructions"]


@pytest.mark.parametrize("width", [390, 700])
def test_a_narrow_screen(open_page, tmp_path, width):
    page = open_page(STUCK, width=width)
    page.click("#findings button")
    for part in ("#detail h2", "#cursor", ".cited > summary"):
        playwright.expect(page.locator(part)).to_be_in_viewport()

    with Session.open(tmp_path / "log.jsonl") as session:
        session.start_turn(TurnContext(extra={"w" * 64: Section("x" * 300)}), "Go.")
    for source in (STUCK, tmp_path / "log.jsonl"):
        page = open_page(source, width=width)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        boxes = "rows => rows.map(row => [row.getBoundingClientRect().top, row.clientHeight])"
        names, tracks = (page.locator(f"{part} .row") for part in ("#labels", "#tracks"))
        assert names.evaluate_all(boxes) == tracks.evaluate_all(boxes)
        assert names.evaluate_all("rows => rows.every(row => row.scrollWidth <= row.clientWidth)")


def test_right_to_left_text_keeps_its_place_and_controls_are_spelled_out(open_page, tmp_path):
    writer = r.Writer().turn(*r.bundle(), cwd="/אחד").turn(cwd="/שניים", model="a\u202eb")
    page = open_page(writer.save(tmp_path, "c\u202ed.jsonl"))
    page.fill("#turn", "2")
    old, new = (page.locator("p.change bdi").nth(at).bounding_box() for at in (0, 1))
    assert old["x"] < new["x"]
    assert "a\\u202eb" in page.inner_text("#detail")
    titles = page.locator("[title]").evaluate_all("all => all.map(one => one.title).join()")
    assert "\u202e" not in page.inner_text("body") + page.title() + titles


def test_the_url_keeps_the_turn_and_a_turn_that_does_not_exist_is_refused(open_page):
    page = open_page(STUCK)
    page.fill("#turn", "2")
    page.reload()
    assert (page.url.partition("#")[2], chosen(page)) == ("turn=2", "Turn 2")
    for number in ("7", "0", "1.5"):
        page.fill("#turn", number)
        assert f"no turn {number}." in page.inner_text("#refusal")
        assert chosen(page) == "Turn 2"
    page.goto(page.url.replace("turn=2", "turn=99"))
    playwright.expect(page.locator("#refusal")).to_contain_text("no turn 99")
    page.goto(page.url.replace("turn=99", "turn=5"))
    playwright.expect(page.locator("#detail h2")).to_have_text("Turn 5")
    assert page.inner_text("#refusal") == ""


def test_a_statement_is_shown_with_its_amendments(open_page, tmp_path):
    with Session.open(tmp_path / "log.jsonl") as session:
        for count in range(6):
            stock = {f"item{n}": 0 for n in range(200)} | {"item7": count}
            session.start_turn(TurnContext(extra={"shop": State(stock)}), "Go.")
    page = open_page(tmp_path / "log.jsonl")
    page.press("#viewport", "End")
    assert page.inner_text("#detail > details > summary") == "shop · line 2, with 5 amendments"
    assert settings(page)["shop"] == "item7 4 -> 5"
    page.click(".earlier summary")
    lines = [f"amended on line {line}" for line in range(3, 8)]
    playwright.expect(page.locator("#detail details p")).to_have_text(lines)


def test_the_page_of_a_session_in_a_database(open_page, database):
    with PostgresStore(database) as store, Session.open("thread-1", store=store) as session:
        session.start_turn(TurnContext(permissions=Permissions("read-only")), "Go.")
    page = open_page("thread-1", "--store", database)
    assert (page.title(), chosen(page)) == ("thread-1", "Turn 1")
    assert settings(page)["permissions"].startswith("read-only")


def test_in_every_recording_a_finding_marks_what_it_cites_and_every_event_opens(open_page, corpus):
    seen = 0
    for expected in sorted(corpus.glob("*/*/expected.json")):
        path = expected.parent / json.loads(expected.read_bytes())["file"]
        result = timeline(path)
        if not (result.findings or "random" in expected.parent.name):
            continue
        page = open_page(path)
        for at, finding in enumerate(result.findings):
            page.locator("#findings button").nth(at).dispatch_event("click")
            lines = [re.sub(r".* · ", "", text) for text in marked(page)]
            if finding.kind == "missing":
                assert lines == [f"No statement of {finding.section} was in force."]
            elif finding.kind == "duplicate":
                assert lines == [f"line {finding.line}"]
            elif "base instructions" in finding.message:
                assert marked(page) == ["base instructions · line 1"]
            else:
                assert f"(told on {' and '.join(lines)})" in finding.message
            assert chosen(page) == f"Turn {finding.turns[0]}"
            seen += 1
        opened = page.locator("#events button").evaluate_all(
            "all => all.map(one => (one.click(), document.querySelector('#detail h2').innerText))"
        )
        assert sorted(text.lower().partition(":")[0] for text in opened) == sorted(
            f"{mark.kind}, line {mark.line}" for mark in result.marks
        )
    assert seen > 100


def test_a_request_after_a_rollback_is_shown_after_it(open_page, tmp_path, capsys):
    log, reading = tmp_path / "log.jsonl", TurnContext(permissions=Permissions("read-only"))
    with Session.open(log) as session:
        session.start_turn(reading, ["One.", r.assistant("Done.")])
        session.start_turn(reading, "Two.")
        session.rollback()
        session.prompt(TurnContext(permissions=Permissions("danger-full-access")))
    assert main(["timeline", str(log)]) == 0
    assert re.search(r"-- rollback, line 4.*\n  line 5: permissions", capsys.readouterr().out)

    page = open_page(log)
    tracks, undone = (
        page.locator(name).bounding_box() for name in ("#tracks", ".overlay.rolled-back")
    )
    assert undone["width"] == pytest.approx(tracks["width"] / 4, abs=1)
    page.focus("#viewport")
    page.keyboard.press("End")
    assert "sent after this turn was rolled back" in page.inner_text("#detail")
    page.keyboard.press("ArrowLeft")
    assert chosen(page).startswith("Rollback") and "after turn 2" in page.inner_text("#detail")
    assert settings(page)["permissions"].startswith("read-only")


def test_an_empty_state_shows_its_value_and_no_default_is_listed(open_page, tmp_path):
    with Session.open(tmp_path / "log.jsonl") as session:
        extra = {"cart": State({}), "note": Section("Hi.", role="user")}
        session.start_turn(TurnContext(extra=extra), "Go on.")
    page = open_page(tmp_path / "log.jsonl")
    assert settings(page) == {"cart": "{}", "note": "Hi."}
    assert page.locator("#changes div").all_inner_texts() == [
        "cart added: value {}",
        'note added: text "Hi."; role "user"',
    ]


def test_a_zoom_button_keeps_the_focus_at_its_limit(open_page):
    page = open_page(STUCK, width=700)
    for button in ("zoom-in", "zoom-out"):
        page.focus(f"#{button}")
        for _ in range(4):
            page.keyboard.press("Enter")
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.get_attribute(f"#{button}", "aria-disabled") == "true"
        assert page.evaluate("document.activeElement.id") == button


@pytest.mark.parametrize("turns", [2, 501])
def test_the_reported_tokens_of_a_turn_and_of_all_requests(open_page, tmp_path, turns):
    usage = {"input_tokens": 2000, "input_tokens_details": {"cached_tokens": 1500}}
    with Session.open(tmp_path / "log.jsonl") as session:
        for _ in range(turns):
            session.start_turn(TurnContext(), "Hello.")
            session.record({"object": "response", "output": [r.assistant("Hi.")], "usage": usage})
    page = open_page(tmp_path / "log.jsonl")
    cells = page.locator("#detail .usage td").all_inner_texts()
    assert cells == ["1", "3", "2,000", "1,500 (75%)", "0", "0"]
    if turns > 500:
        page.click("#usage summary")
    assert f"{1500 * turns:,} (75%)" in page.inner_text("#usage .sums")
    assert page.locator("#usage tr").count() == 2 + turns
    assert open_page(STUCK).locator("#usage").is_hidden()
