"""The timeline page, opened from a file in a real Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.codex import rollouts as r
from tests.missing import lacking
from tests.reports.test_amendments import log_of, replacing, rewrite
from tests.session import conftest as session_fixtures
from turncontext import (
    Environment,
    Permissions,
    Section,
    Session,
    Skills,
    State,
    Tools,
    TurnContext,
    UserInstructions,
)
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


def without(tag, box):
    """The text of a box, but for its <del> or its <ins> elements."""
    return box.evaluate(
        """(box, tag) => {
            const copy = box.cloneNode(true);
            copy.querySelectorAll(tag).forEach((mark) => mark.remove());
            return copy.textContent;
        }""",
        tag,
    )


def marks(box):
    return box.locator("del, ins").all_text_contents()


def test_a_cart_is_shown_whole_with_its_last_change_marked(open_page, tmp_path):
    cart = {f"SKU{n:02}": {"name": f"Tea number {n} of the house", "qty": 1} for n in range(60)}
    contexts = []
    for turn in range(1, 18):
        cart[f"SKU{turn * 3:02}"]["qty"] = turn + 100
        lines = [{"sku": sku, **line} for sku, line in cart.items()]
        contexts.append(TurnContext(extra={"shop": State({"cart": lines}, keys={"cart": "sku"})}))
    page = open_page(log_of(tmp_path, *contexts, contexts[-1]))
    page.fill("#turn", "17")
    assert page.inner_text(".statement > summary") == "shop · line 2, with 16 amendments"
    recorded, told = page.locator("#settings pre"), page.locator(".statement > pre")
    assert json.loads(without("del", recorded)) == {"cart": cart}
    assert without("del", recorded) in without("del", told)
    for box in (recorded, told):
        assert marks(box) == ["1", "117"]
        box.scroll_into_view_if_needed()
        playwright.expect(box.locator("ins")).to_be_in_viewport()

    page.click(".sent summary")
    lines = [f"amended on line {line}" for line in range(3, 19)]
    playwright.expect(page.locator(".sent p")).to_have_text(lines)
    page.fill("#turn", "18")
    assert (json.loads(recorded.text_content()), marks(recorded)) == ({"cart": cart}, [])


def test_each_value_of_a_state_is_exact(open_page, tmp_path):
    values = [
        {"a.b": {"__proto__": 1}, "big": 2**62 + 1, "(x)": [1]},
        {"a.b": {"__proto__": 1.0, "10": None}, "big": 2**62 + 2},
        {"a.b": True, "": {"x": {}}},
        {"a.b": True, "": {"x": {"y": "two\nlines"}}},
        {},
    ]
    contexts = [TurnContext(extra={"s": State(v, description=str(v))}) for v in values]
    page = open_page(log_of(tmp_path, *contexts, TurnContext(), contexts[0]))
    for turn, value in [*enumerate(values, 1), (7, values[0])]:
        page.fill("#turn", str(turn))
        shown = json.loads(without("del", page.locator("#settings pre")))
        assert json.dumps(shown, sort_keys=True) == json.dumps(value, sort_keys=True)


def with_lines(section, lines):
    values = {
        "skills": {"skills": Skills(lines)},
        "user_instructions": {"user_instructions": UserInstructions("\n".join(lines))},
        "permissions": {"permissions": Permissions("workspace-write", writable_roots=lines)},
        "environment": {"environment": Environment(allowed_domains=lines)},
        "note": {"extra": {"note": Section("\n".join(lines))}},
        "shop": {"extra": {"shop": State(dict.fromkeys(lines, True))}},
    }
    return TurnContext(**values[section], amend=True)


@pytest.mark.parametrize(
    "section", ["skills", "user_instructions", "permissions", "environment", "note", "shop"]
)
def test_every_amended_section_is_shown_whole_also_after_a_rollback(open_page, tmp_path, section):
    lines = [f"entry-{n}.example.org" for n in range(10, 99)]
    first, undone, last = (f"entry-{n}x.example.org" for n in (20, 30, 40))
    steps = [[], [first], [first, undone], [first, last]]
    contexts = [with_lines(section, sorted(lines + added)) for added in steps]
    page = open_page(log_of(tmp_path, *contexts[:3], 1, contexts[3]))
    page.fill("#turn", "4")
    assert page.inner_text(".statement > summary").endswith("with 2 amendments")
    if section != "shop":
        page.click("#settings summary")
    told = page.locator(".statement > pre")
    for box in (page.locator("#settings pre"), told):
        shown = re.findall(r"entry-[\w.]+", without("del", box))
        assert sorted(shown) == sorted([*lines, first, last])
        assert last in "".join(box.locator("ins").all_text_contents())
    assert re.findall(r"entry-[\w.]+", "".join(marks(told))) == [last]


def test_an_amendment_that_does_not_fit_is_shown_as_it_was_sent(open_page, tmp_path):
    lines = [f"Rule {n} holds here." for n in range(60)]
    log = log_of(tmp_path, *(with_lines("note", lines[n:]) for n in range(3)))
    rewrite(log, 2, replacing(b"Rule 0", b"Rule X"))
    page = open_page(log)
    page.fill("#turn", "3")
    assert "The amendment on line 3 does not fit" in page.inner_text(".cited")
    assert page.locator(".cited .amendment").count() == 2


def test_a_large_state_that_changes_on_every_turn_is_stored_once(tmp_path):
    stock = {f"item{n}": 0 for n in range(3000)}
    log = log_of(tmp_path, *(TurnContext(extra={"s": State(stock | {"n": n})}) for n in range(50)))
    assert main(["timeline", str(log), "--html", str(tmp_path / "page.html")]) == 0
    assert (tmp_path / "page.html").stat().st_size < 400_000


# Where each occurrence of each of some words is drawn, in the elements that a selector finds.
FIND_WORDS = """([selector, words]) => [...document.querySelectorAll(selector)].map((element) => {
    const found = [];
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        for (const match of walker.currentNode.data.matchAll(new RegExp(words.join("|"), "g"))) {
            const range = new Range();
            range.setStart(walker.currentNode, match.index);
            range.setEnd(walker.currentNode, match.index + match[0].length);
            const { x, y } = range.getBoundingClientRect();
            found.push([Math.round(y / 8), x, match[0]]);
        }
    }
    return found;
})"""


def read_left_to_right(page, selector, *words):
    """For each element that has some of the words, those words as they stand on the screen."""
    elements = page.evaluate(FIND_WORDS, [selector, words])
    return [[word for *_, word in sorted(found)] for found in elements if found]


@pytest.mark.parametrize(
    "sentence", ["העבר 100 לחשבון 200", "حوّل 100 إلى 200", "העבר 100 PayPal עכשיו"]
)
@pytest.mark.parametrize(
    "build",
    [
        lambda text: TurnContext(extra={"note": Section(text)}),
        lambda text: TurnContext(extra={"note": State({"k": [text]})}),
        lambda text: TurnContext(extra={"note": State({text: 1})}),
        lambda text: TurnContext(environment=Environment(cwd=text)),
    ],
    ids=["text", "data", "key", "tag"],
)
def test_a_right_to_left_value_is_one_piece_wherever_it_is_drawn(
    open_page, tmp_path, build, sentence
):
    page = open_page(log_of(tmp_path, build(sentence)))
    first, number, *_, last = sentence.split()
    for selector in (".value", "p.change", "#changes div", "#settings dd", ".statement pre"):
        assert read_left_to_right(page, selector, first, number, last) == [[last, number, first]]
    assert re.search(f'\u2067"?{sentence}"?\u2069', page.get_attribute(".value", "title"))


def test_neighbouring_right_to_left_values_keep_their_order(open_page, tmp_path, capsys):
    padding = {f"item{n}": 0 for n in range(50)}
    texts = [f"העבר {amount} לחשבון" for amount in (100, 300)]
    log = log_of(
        tmp_path, *(TurnContext(extra={"s": State({"סל": {"פתק": t}} | padding)}) for t in texts)
    )
    page = open_page(log, width=1600)
    page.fill("#turn", "2")
    page.click(".sent summary")
    page.wait_for_selector(".amendment")
    words = ("סל", "פתק", "העבר", "100", "300", "לחשבון")
    old, new = (["לחשבון", amount, "העבר"] for amount in ("100", "300"))
    assert read_left_to_right(page, "p.change", *words) == [["סל", "פתק", *old, *new]]
    assert read_left_to_right(page, ".amendment", *words) == [["סל", "פתק", *new]]
    marked_line = ["סל", "פתק", "לחשבון", "300", "100", "העבר"]
    assert read_left_to_right(page, "#settings pre", *words) == [marked_line]
    assert main(["timeline", str(log)]) == 0
    assert f'סל.פתק "{texts[0]}" -> "{texts[1]}"' in capsys.readouterr().out


def test_a_right_to_left_value_that_fits_a_line_is_not_broken(open_page, tmp_path):
    texts = [f"העבר {amount} לחשבון 200 עכשיו" for amount in (100, 300)]
    log = log_of(tmp_path, *(TurnContext(extra={"note": Section(text)}) for text in texts))
    page = open_page(log, width=360)
    count_lines = "all => all.map(one => one.getClientRects().length)"
    assert page.locator("#changes bdi").evaluate_all(count_lines) == [1, 1, 1]


def test_a_value_that_is_cut_keeps_its_direction_and_cannot_end_its_isolate(open_page, tmp_path):
    texts = [f"העבר {'PayPal ' * 20}אל {amount} עכשיו\u2069" for amount in (100, 300)]
    page = open_page(log_of(tmp_path, *(TurnContext(extra={"n": Section(t)}) for t in texts)))
    page.fill("#turn", "2")
    for selector in ("p.change bdi", "#settings bdi", ".difference bdi"):
        for isolate in page.locator(selector).all():
            assert isolate.get_attribute("dir") == "rtl"
            assert "עכשיו\\u2069" in isolate.text_content()
    assert page.locator("p.change bdi").count() == 2


@pytest.mark.parametrize("width", [360, 700, 1200])
def test_the_focus_stays_on_screen_after_enter(open_page, width):
    page = open_page(STUCK, width=width)
    page.set_viewport_size({"width": width, "height": 560})
    for selector in ("#findings button", "#events button", "#detail button", "#changes button"):
        page.locator(selector).last.press("Enter")
        playwright.expect(page.locator(":focus")).to_be_in_viewport(ratio=0.99)
        playwright.expect(page.locator("#detail h2")).to_be_in_viewport()


def clock_log(folder):
    sandboxes = ["read-only"] * 3 + ["workspace-write"] * 2
    contexts = [
        TurnContext(permissions=Permissions(sandbox), extra={"clock": Section(f"12:0{minute}")})
        for minute, sandbox in enumerate(sandboxes)
    ]
    return log_of(folder, *contexts)


def test_a_section_can_be_left_out_and_brought_back(open_page, tmp_path):
    page = open_page(clock_log(tmp_path))
    page.get_by_label("clock").uncheck()
    for _ in ("at once", "after a reload"):
        assert page.locator("#changes strong").all_inner_texts() == ["turn 1", "turn 4"]
        assert page.locator(".notch").count() == 2
        assert "clock" not in page.inner_text("#chart") + page.inner_text("main")
        page.reload()
    page.click("#next-change")
    assert (chosen(page), page.url.partition("#")[2]) == ("Turn 4", "turn=4&without=clock")
    page.get_by_label("clock").check()
    assert (settings(page)["clock"], page.locator(".notch").count()) == ("12:03", 5)


def test_the_command_leaves_a_section_out_of_the_text_the_json_and_the_page(
    open_page, tmp_path, capsys
):
    log = clock_log(tmp_path)
    assert main(["timeline", str(log), "--without", "clock"]) == 0
    heading, text = capsys.readouterr().out.split("\n", 1)
    assert heading.endswith("(5 turns, without clock)")
    assert "turns 2-3, line 3: no change" in text and "clock" not in text
    assert main(["timeline", str(log), "--without", "clock", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document.pop("without") == ["clock"] and "12:0" not in str(document)
    assert main(["timeline", str(log), "--without", "clok"]) == 2
    assert "no section 'clok'; it has clock, permissions" in capsys.readouterr().err
    page = open_page(log, "--without", "clock")
    assert "12:0" not in page.content() and "without clock" in page.inner_text("#summary")


def test_the_findings_of_a_section_that_is_left_out_stay(open_page):
    page = open_page(STUCK, "--without", "collaboration_mode")
    assert (chosen(page), marked(page)) == ("Turn 4", ["collaboration_mode · line 13"])
    assert "collaboration_mode" not in page.inner_text("#chart")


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


def test_a_lane_of_tools_names_them_and_puts_the_new_ones_first(open_page, tmp_path):
    def offer(*names):
        definitions = [{"type": "function", "name": name} for name in names]
        return TurnContext(extra={"git": Tools(definitions)})

    many = [f"tool_{number:02}" for number in range(25)]
    with Session.open(tmp_path / "log.jsonl") as session:
        for context in (offer("blame", "keys"), offer("blame", "value"), offer(*many)):
            session.start_turn(context, "Go on.")
    page = open_page(tmp_path / "log.jsonl")
    assert page.locator(".value").all_text_contents() == [
        "keys, blame",
        "value, blame",
        ", ".join([*many[:20], "and 5 more"]),
    ]
    page.fill("#turn", "2")
    assert re.search("value added .*; keys removed", page.inner_text("p.change"))
    page.click("#settings summary")
    playwright.expect(page.locator("#settings pre")).to_contain_text('"name": "blame"')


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
