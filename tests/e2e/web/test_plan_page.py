"""The page of `cairn plan --html`, in a browser, against the JSON of the same run."""

import itertools
import re
import shutil

import pytest
from playwright.sync_api import expect

A3 = ["--hardware", "ascend-a3"]


@pytest.fixture
def show(browser, cairn, tmp_path):
    """Plans, and returns the report and its page. The page must ask for nothing, and raise nothing."""
    faults, pages = [], []

    def open_page(*args, **options):
        path = tmp_path / "the plan.html"
        report = cairn.json("plan", *args, "--html", path)
        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        assert not re.search(r"\b(nan|inf)\b", page.content())
        return report, page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def box(locator):
    """Without the stroke."""
    return locator.evaluate("shape => { const {x, y, width} = shape.getBBox(); return {x, y, width}; }")


def test_the_page_shows_what_the_report_says(show, k31_pro):
    report, page = show(k31_pro, *A3, "--devices", 64, "--context", "32k", "--concurrency", 16)
    expect(page.locator(".verdict")).to_contain_text("It fits.")
    rows = page.locator(".plans").first.locator("tbody").all()
    assert len(rows) == min(len(report["layouts"]), 24)
    for row, layout in zip(rows, report["layouts"], strict=False):
        assert row.locator("code").text_content() == layout["flags"]
        assert row.locator("pre").all_text_contents() == ([layout["command"]] if layout["fits"] else [])
        assert f"{layout['cache_tokens']:,}" in row.locator("td").all_text_contents()


def test_bars_are_in_proportion_and_within_the_limit(show, k31_pro):
    report, page = show(k31_pro, *A3, "--tp", 16, "--pp", 4, "--ep", 16)
    (layout,) = report["layouts"]
    limit = box(page.locator(".bars .limit"))["x"]
    bars = page.locator(".bar").all()
    assert len(bars) == len(layout["memory"]) >= 4
    for bar, ranks in zip(bars, layout["memory"], strict=True):
        end = 0
        sizes = {name: size for name, size in ranks["parts"].items() if size}
        for part, (name, size) in zip(bar.locator(".part").all(), sizes.items(), strict=True):
            assert part.text_content().startswith(name)
            drawn = box(part)
            assert drawn["x"] == pytest.approx(end, abs=0.1)
            assert drawn["width"] == pytest.approx(limit * size / layout["memory_limit_bytes"], abs=0.1)
            end += drawn["width"]
        assert end <= limit + 0.1
    expect(page.locator(".over")).to_have_count(0)


def test_each_bound_lies_below_and_beyond_its_likely_point(show, k31_pro):
    report, page = show(k31_pro, *A3, "--tp", 16, "--dp", 4, "--ep", 64, "--concurrency", 16, "--tpot", "1s")
    curve = report["layouts"][0]["curve"]
    expect(page.locator(".curves")).to_have_count(2)
    for chart in page.locator(".curves").all():
        likely, bound = ([box(p) for p in chart.locator(f".{k} circle").all()] for k in ["likely", "bound"])
        assert len(likely) == len(bound) == len(curve) > 2
        assert all(b["x"] > p["x"] and b["y"] > p["y"] for p, b in zip(likely, bound, strict=True))
        assert likely[-1]["x"] > likely[0]["x"]
        assert box(chart.locator(".range"))["y"] < min(p["y"] for p in likely)


def test_when_nothing_fits_it_shows_by_how_much_and_what_would(show, k31_pro):
    report, page = show(k31_pro, *A3, "--devices", 8)
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"Nothing fits\..* lacks [\d.]+ GB"))
    expect(page.locator(".over").first).to_be_visible()
    expect(page.locator(".curves")).to_have_count(0)
    expect(page.get_by_text(report["remedies"][0]["text"])).to_be_visible()


def test_a_gpu_has_a_notice_and_no_command(show, k31_pro):
    _, page = show(k31_pro, "--hardware", "b300", "--tp", 8)
    expect(page.locator(".notice")).to_contain_text("does not run")
    expect(page.locator(".cards")).to_be_visible()
    expect(page.locator("pre")).to_have_count(0)


def test_a_thousand_ranks_stay_legible(show, k31_pro):
    report, page = show(k31_pro, *A3, "--tp", 16, "--pp", 64, "--ep", 16)
    assert len(report["layouts"][0]["memory"]) > 32
    chart = page.locator(".memory").bounding_box()
    labels = [label.bounding_box() for label in page.locator(".bar > text:first-child").all()]
    assert 16 <= len(labels) <= 32
    assert all(label["x"] >= chart["x"] for label in labels)
    assert all(a["y"] + a["height"] <= b["y"] for a, b in itertools.pairwise(labels))


def test_names_stay_text_and_a_phone_needs_no_sideways_scroll(show, tiny_k31, tmp_path):
    name = "<img src=x> \"a\" &amp; 'b'"
    folder = shutil.copytree(tiny_k31, tmp_path / name)
    rack = tmp_path / "rack.json"
    rack.write_text('{"base": "ascend-a2", "name": "</title><i>rack"}')
    report, page = show(folder, "--hardware", rack, "--devices", 1, viewport={"width": 360, "height": 700})
    expect(page.locator("h1")).to_contain_text(f"{name} on </title><i>rack")
    assert page.title().endswith("</title><i>rack")
    page.locator("pre").first.click()
    assert page.evaluate("getSelection().toString()").strip("\n") == report["layouts"][0]["command"]
    expect(page.locator("img, i, script")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_dark_page_prints_light(show, tiny_k31):
    _, page = show(tiny_k31, *A3, "--devices", 1, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(25, 26, 26)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator("body")).to_have_css("color", "rgb(34, 33, 30)")


def test_pools_have_both_their_commands(show, k31_pro):
    report, page = show(k31_pro, "--hardware", "ascend-950dt", "--devices", 64, "--concurrency", 64)
    pair, row = report["pools"][0], page.locator(".plans").last.locator("tbody").first
    assert row.locator("pre").all_text_contents() == [pair[pool]["command"] for pool in ["prefill", "decode"]]
