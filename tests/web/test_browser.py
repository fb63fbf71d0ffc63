"""The dashboard in a real browser."""

import shutil
import signal
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

import cellvigil
from helpers import INTERVAL, PATIENCE_S, PIXEL_UM, command, free_addresses, options, running, table

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture
def page():
    if not (browser := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("no Chromium is on the PATH")
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=browser, args=["--no-proxy-server"]).new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        yield page
    assert errors == []


def wait_for_dashboard(process):
    assert any("dashboard is at" in line for line in process.stderr)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_the_demos_alert_leads_to_its_deaths_and_an_answer_to_a_new_model(page, analysis, tmp_path):
    addresses = free_addresses("publish", "replay", "http")
    with running(command("demo", "--fast", "--out", tmp_path, *options(addresses))) as demo:
        wait_for_dashboard(demo)
        page.goto(f"http://{addresses['http']}/")
        expect(page.locator(".card")).to_have_count(4)
        expect(page.locator("#firing")).to_contain_text("Cells are dying in B2")
        expect(page.locator(".card.alarmed b")).to_have_text(["B2"])
        demo.send_signal(signal.SIGINT)
        assert demo.wait() == 0
    expect(page.locator("#trouble")).to_contain_text("does not answer")

    with running(command("view", tmp_path, "--http", addresses["http"])) as view:
        wait_for_dashboard(view)
        page.get_by_text("See the deaths").click()
        expect(page.locator("figure").first).to_contain_text("death in B2")
        assert page.locator("figure").count() >= 10
        assert all("in B2" in caption for caption in page.locator("figcaption").all_inner_texts())
        for key in "nyyy":
            page.keyboard.press(key)
        expect(page.locator("[aria-pressed=true]")).to_have_text(["✗ No death", *["✓ A death"] * 3])

        page.get_by_role("link", name="teach").click()
        expect(page.locator(".panel")).to_contain_text("4 labels")
        shipped = page.locator(".panel p").first.inner_text()
        page.get_by_role("button", name="Retrain").click()
        expect(page.locator(".panel")).to_contain_text("was swapped in")
        assert page.locator(".panel p").first.inner_text() != shipped
        page.get_by_role("button", name="Undo the swap").click()
        expect(page.locator(".panel p").first).to_have_text(shipped)


def test_a_field_steps_shows_a_lineage_takes_a_click_and_keeps_its_name_as_text(page, movie_folder, tmp_path):
    name, (address,) = (
        "=&lt;b onclick='x'&gt;" if sys.platform == "win32" else "<img src=x>",
        free_addresses("http").values(),
    )
    shutil.copytree(movie_folder, tmp_path / name)
    cellvigil.analyze(tmp_path / name, tmp_path / "out", pixel_size=PIXEL_UM, interval=INTERVAL)
    daughter = next(row for row in table(tmp_path / "out", "tracks") if row["parent"] and row["last_frame"] == "35")
    cell = [row for row in table(tmp_path / "out", "cells") if row["track"] == daughter["track"]][-2]
    with running(command("view", tmp_path / "out", "--http", address)) as view:
        wait_for_dashboard(view)
        page.goto(f"http://{address}/")
        expect(page.locator(".card b")).to_have_text(name)
        page.locator(".card").click()
        expect(page.locator(".charts svg")).to_have_count(3)
        page.keyboard.press("ArrowLeft")
        expect(page.locator(".field")).to_contain_text("Frame 34")
        place = page.locator(".viewer").evaluate(
            "(view, [x, y]) => new DOMPoint(x, y).matrixTransform(view.getScreenCTM()).toJSON()",
            [float(cell["x"]), float(cell["y"])],
        )
        page.get_by_label("A click").select_option("adds a missed death")
        page.mouse.click(place["x"], place["y"])
        expect(page.locator(".viewer .label")).to_have_count(1)
        page.get_by_label("A click").select_option("shows the lineage")
        page.mouse.click(place["x"], place["y"])
        expect(page.locator(".field")).to_contain_text(f"Lineage of track {daughter['track']}")
        expect(page.locator(".lineage path")).to_have_count(3)
        page.set_viewport_size({"width": 360, "height": 740})
        for address_of_page in ("plate", "events", "alerts", "teach", "health", "field?field=p0"):
            page.goto(f"http://{address}/#{address_of_page}")
            page.wait_for_load_state("networkidle")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
