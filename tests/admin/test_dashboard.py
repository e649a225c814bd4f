"""The live dashboard in a real browser."""

import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from .stage import ODD_NAME, Gate, engine

expect.set_options(timeout=60_000)

POINTS = "(chart) => chart.plot.data[0].length"
# The lowest contrast of any text against what lies behind it, by WCAG's formula.
LOWEST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((it) => it / 255)
      .map((it) => it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((it) => it.nodeType === 3 && it.data.trim());
  const nodes = [...document.querySelectorAll("main *")]
    .filter((it) => it.offsetWidth && hasText(it));
  const ratios = nodes.map((it) => light(getComputedStyle(it).color) / light(behind(it)));
  return Math.min(...ratios.map((it) => Math.max(it, 1 / it)));
}"""


@pytest.fixture
def show(browser):
    """Opens a page, and fails the test if it errs, pops up or asks another host for anything."""
    trouble, pages = [], []

    def go(url, **options):
        page = browser.new_page(**options)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda it: "Content Security" in it.text and trouble.append(it.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("request", lambda it: it.url.startswith(url) or trouble.append(it.url))
        pages.append(page)
        page.goto(url)
        return page

    yield go
    for page in pages:
        page.close()
    assert trouble == []


def test_it_shows_each_part_of_a_busy_gate_and_keeps_its_history_over_a_reload(show, busy):
    page = show(busy.url)
    expect(page.locator("h1")).to_contain_text("Holding")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"Power\s*(39|40)\d W\s*measured"))
    expect(page.locator("#figures")).to_contain_text(re.compile(r"Joules per token\s*\d"))
    expect(page.locator("#alarms")).to_contain_text("goal_missed")
    expect(page.locator("#budgets")).to_contain_text("lowered from 1 kW by")
    expect(page.locator("#devices tbody tr")).to_have_text([re.compile("GPU-.*W")] * 2)
    expect(page.locator("#replicas tbody .chip.good")).to_have_count(2)
    expect(page.locator("#meters")).to_contain_text("900 W")
    expect(page.locator("#latency")).to_contain_text("interactive")
    expect(page.locator("#decisions tbody tr").first).to_be_visible()
    expect(page.locator("#events")).to_contain_text(ODD_NAME)
    if "fleet" in busy.status():
        expect(page.locator("#fleet .name")).to_have_text(["site", "rack-2", "node-1", "gate-1"])

    points = page.locator(".chart").first.evaluate(POINTS)
    page.reload()
    assert page.locator(".chart").first.evaluate(POINTS) >= points >= 2
    page.locator(".chart").first.press("End")
    expect(page.locator("#budgets .key").first).to_contain_text(re.compile(r"budget \d+ W"))


def test_it_fits_a_phone_and_is_legible_in_light_and_dark(show, busy):
    page = show(busy.url, viewport={"width": 360, "height": 740}, color_scheme="dark")
    expect(page.locator("#events")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    backgrounds = []
    for _theme in ["auto", "light"]:
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
        page.locator("#theme").click()
    dark, light = (int(re.search(r"\d+", colour)[0]) for colour in backgrounds)
    assert dark < 50 and light > 200


def test_it_steers_by_keyboard_and_tells_of_a_fallback_and_a_lost_connection(
    show, wattgate, driver, tmp_path
):
    gate = Gate(wattgate, driver, tmp_path)
    with engine() as url:
        with gate.running("--upstream", url, "--budget", "1kW@2s"):
            token = gate.command("steer", "--print-token").strip()
            page = show(gate.url)
            expect(page.locator("h1")).to_have_text("Holding 1 kW over 2 s")
            keys = page.keyboard
            for key in ["Tab", "Tab", "Enter"]:
                keys.press(key)
            for text, key in [("900W", "Tab"), (ODD_NAME, "Tab"), ("guess", "Enter")]:
                keys.insert_text(text)
                keys.press(key)
            expect(page.locator("dialog .error")).to_contain_text("not this run's admin token")
            assert gate.status()["budgets"][0]["watts"] == 1000
            keys.insert_text(token)
            keys.press("Enter")
            expect(page.locator("h1")).to_have_text("Holding 900 W over 2 s")
            expect(page.locator("#happenings")).to_contain_text(f"by {ODD_NAME} (dashboard)")
            for mode in ["Shadow", "Pinned"]:
                for key in ["Tab", "Enter", "Enter"]:
                    keys.press(key)
                expect(page.locator("#modes")).to_contain_text(mode)

            gate.set_gpus("1.instant=hang")
            expect(page.locator("h1")).to_have_text("No fresh readings")
            expect(page.locator("#happenings")).to_contain_text("fallback")
            expect(page.locator("#devices .chip.bad")).to_have_count(1)
            gate.set_gpus("")
        expect(page.locator("#lost")).to_contain_text("No connection")
        expect(page.locator("#set-budget")).to_be_disabled()
        events = (tmp_path / "run/events-000001.jsonl").read_text()
        signed = [it for it in map(json.loads, events.splitlines()) if "by" in it.get("value", {})]
        assert [it["name"] for it in signed] == ["budget_set", "shadow", "pinned"]

        with gate.running("--upstream", url, "--budget", "700W"):
            expect(page.locator("h1")).to_have_text("Holding 700 W over 1 s")
            expect(page.locator("#lost")).to_be_hidden()


def test_another_page_cannot_steer_even_with_the_token(browser, busy):
    token = busy.command("steer", "--print-token").strip()
    attempts = """async ([url, token]) => {
      const post = { method: "POST", body: '{"pinned": true}' };
      await fetch(url, { ...post, mode: "no-cors" });
      const headers = { Authorization: `Bearer ${token}` };
      return fetch(url, { ...post, headers }).then(() => "sent", () => "blocked");
    }"""
    with engine() as elsewhere, browser.new_page() as page:
        page.goto(elsewhere)
        assert page.evaluate(attempts, [f"{busy.url}/steer", token]) == "blocked"
    status = busy.status()
    assert (status["pinned"], status["change_count"], status["refused_change_count"]) == (
        False,
        0,
        1,
    )


def test_under_a_domain_name_it_asks_for_the_token_first(browser, busy):
    def as_from_a_proxy(route):
        route.fulfill(
            response=route.fetch(headers=route.request.headers | {"host": "gate.example"})
        )

    with browser.new_page() as page:
        page.route(re.compile("/(status|history)"), as_from_a_proxy)
        page.goto(busy.url)
        expect(page.locator("#unlock")).to_be_visible()
        page.locator("#unlock input").fill(busy.command("steer", "--print-token").strip())
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("Holding")
        page.unroute_all(behavior="ignoreErrors")


def test_the_demo_prints_the_address_of_its_dashboard(show, wattgate, tmp_path):
    command = [wattgate, "demo", "--duration", "3min", "--out", tmp_path]
    environment = os.environ | {"WATTGATE_STATE_DIR": str(tmp_path / "state")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            url = next(
                found[0] for line in demo.stderr if (found := re.search(r"http://\S+", line))
            )
            expect(show(url).locator("#modes")).to_contain_text("Power is simulated")
        finally:
            demo.terminate()
