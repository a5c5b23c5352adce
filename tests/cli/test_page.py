"""The timeline page, opened from a file in a real Chromium."""

import os
import shutil
from pathlib import Path

import pytest

from tests.codex import rollouts as r
from turncontext.cli.main import main

playwright = pytest.importorskip("playwright.sync_api")

STUCK = Path(__file__).parents[2] / "examples" / "stuck_plan_mode.jsonl"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a rollout's page. No page may log an error or ask for anything but itself."""
    page, problems, target = browser.new_page(), [], tmp_path / "page.html"
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda asked: asked.url == target.as_uri() or problems.append(asked.url))

    def open_for(rollout):
        assert main(["timeline", str(rollout), "--html", str(target)]) == 0
        page.goto(target.as_uri())
        return page

    yield open_for
    page.close()
    assert problems == []


def click_turn(page, number, of):
    box = page.locator("#tracks").bounding_box()
    page.mouse.click(box["x"] + box["width"] * (number - 0.5) / of, box["y"] + 55)


def chosen(page):
    return page.inner_text("#detail h2")


def test_lanes_a_stale_span_and_a_turns_statements(open_page):
    page = open_page(STUCK)
    assert page.locator("#labels .row").all_inner_texts()[2:7] == [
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
    assert page.locator("#tracks *").count() < 100


def test_a_file_with_no_turns(open_page, tmp_path):
    assert "no turns" in open_page(r.Writer().save(tmp_path)).inner_text("#detail")
