"""The HTML report in a real browser, and the run record in the tools that people open it with."""

import json
import math
import subprocess

import duckdb
import pytest

ODD_NAME = "</script><img src=x onerror=alert(1)>"
SPIKE_ROW, SPIKE_W, ROWS = 41_234, 990, 100_000

# The height, in watts, of the highest pixel of the trace's own blue.
HIGHEST_DRAWN_W = """(holder) => {
  const { ctx, bbox } = holder.plot;
  const { data } = ctx.getImageData(bbox.left, bbox.top, bbox.width, bbox.height);
  for (let at = 0; at < data.length; at += 4) {
    if (data[at + 3] > 40 && data[at + 2] > data[at] + 50) {
      return holder.plot.posToVal(bbox.top + Math.floor(at / 4 / bbox.width), "y", true);
    }
  }
}"""
SHOWN_S = "(holder) => holder.plot.scales.x.max - holder.plot.scales.x.min"


def run(*args):
    return subprocess.run(args, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Nearly three hours of a two-level load, with one spike that is a single reading wide."""
    path = tmp_path_factory.mktemp("report") / "log.csv"
    with path.open("w") as file:
        print("time_s,device,power_w", file=file)
        for row in range(ROWS):
            watts = (600 if row % 9000 > 6000 else 350) + 20 * math.sin(row)
            print(f"{row / 10},{ODD_NAME},{SPIKE_W if row == SPIKE_ROW else watts:.1f}", file=file)
    return path


@pytest.fixture
def show(browser):
    """Opens a page offline, and fails the test if it errs, pops up or asks for anything."""
    page = browser.new_context(offline=True, viewport={"width": 1100, "height": 1200}).new_page()
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def report(wattgate, log):
    path = log.with_name("report.html")
    result = run(wattgate, "analyze", log, "--budget", "500W", "--html", path, "--json")
    return path, json.loads(result)


def test_the_finding_comes_first_and_names_stay_text(show, report):
    path, result = report
    page = show(path)
    assert page.inner_text("h1") == result["finding"]
    assert page.locator(".chart canvas").count() == 3
    assert page.get_by_role("cell", name=ODD_NAME).count() == 1


def test_a_spike_one_reading_wide_is_drawn_at_its_full_height(show, report):
    trace = show(report[0]).locator(".chart").first
    assert trace.evaluate(HIGHEST_DRAWN_W) == pytest.approx(SPIKE_W, abs=10)


def test_a_peak_alone_between_two_gaps_is_drawn(show, wattgate, tmp_path):
    log, path = tmp_path / "log.csv", tmp_path / "report.html"
    times_s = [*range(100), 50_001, 50_002, *range(99_900, 100_000)]
    rows = (f"{t_s},{SPIKE_W if 100 < t_s < 99_900 else 300}\n" for t_s in times_s)
    log.write_text("time_s,power_w\n" + "".join(rows))
    run(wattgate, "analyze", log, "--html", path)
    trace = show(path).locator(".chart").first
    assert trace.evaluate(HIGHEST_DRAWN_W) == pytest.approx(SPIKE_W, abs=10)


def test_dragging_zooms_in_and_a_double_click_zooms_out(show, report):
    page = show(report[0])
    trace = page.locator(".chart").first
    whole_s = trace.evaluate(SHOWN_S)
    box = trace.locator(".u-over").bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 0.35 * box["width"], y)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.45 * box["width"], y, steps=4)
    page.mouse.up()
    assert trace.evaluate(SHOWN_S) == pytest.approx(whole_s / 10, rel=0.05)
    assert trace.evaluate(HIGHEST_DRAWN_W) == pytest.approx(SPIKE_W, abs=10)
    page.mouse.dblclick(box["x"] + 50, y)
    assert trace.evaluate(SHOWN_S) == whole_s


def test_a_printed_page_fits_every_table_and_keeps_the_peak(show, report):
    page = show(report[0])
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    edges = "all => all.map((one) => one.getBoundingClientRect().right)"
    assert max(page.locator("table, canvas").evaluate_all(edges)) <= 688
    trace = page.locator(".chart").first
    assert trace.evaluate(HIGHEST_DRAWN_W) == pytest.approx(SPIKE_W, abs=10)


def test_a_comparison_draws_every_run(show, wattgate, log):
    path = log.with_name("comparison.html")
    run(wattgate, "compare", log, log, "--html", path)
    assert show(path).locator(".chart").first.evaluate("(it) => it.plot.series.length") == 3


def test_duckdb_finds_the_same_energy_in_a_record_and_reads_its_export(wattgate, tmp_path):
    out, tidy = tmp_path / "run", tmp_path / "tidy.parquet"
    run(wattgate, "record", "--sensor", "cpu", "--duration", "2s", "--out", out)
    result = json.loads(run(wattgate, "analyze", out, "--export", tidy, "--json"))
    energy = f"select sum(power_w * (end_s - start_s)) from '{out}/samples-*.jsonl'"
    assert duckdb.sql(energy).fetchall()[0][0] == pytest.approx(result["energy_j"], rel=0.05)
    samples = sum(device["samples"] for device in result["devices"])
    assert duckdb.sql(f"select count(power_w) from '{tidy}'").fetchall()[0][0] == samples
