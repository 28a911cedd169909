"""What a reader comes to the page for, done in headless Chromium."""

import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from dlbench.results.records import Work
from tests.recorded import by, case, group, measured
from tests.report import runs
from tests.report.test_module import row as module_row

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]
RECORDED = Path(__file__).parents[1] / "released/ffeb3ad/results"
PHONE = {"viewport": {"width": 390, "height": 700}}


def first_screen(page):
    return page.evaluate(
        """[...document.querySelectorAll("main p, main li")]
        .filter((own) => own.getBoundingClientRect().bottom <= innerHeight)
        .map((own) => own.innerText).join("\\n")"""
    )


def is_in_view(page, locator):
    box = locator.bounding_box()
    return 0 <= box["x"] <= box["x"] + box["width"] <= page.viewport_size["width"]


def revisions(**fields):
    def at(name, time_ms):
        row = case(by("numpy", time_ms, name), "shop.py", kind="pytest", test="test_total")
        return replace(row, entry=replace(row.entry, revision="c0ffee"), verified=False, error=0.0)

    return [replace(group(at("main", 1), at(".", 1.5)), **fields)]


def test_which_revision_is_slower(made):
    page = made(revisions())
    assert "working tree (unverified) is slower than main" in first_screen(page)
    text = page.locator("main").inner_text()
    assert ("test test_" in text, ". (unverified)" in text) == (False, False)


def test_what_regressed_in_an_earlier_run(made):
    page = made(revisions(gate=0.05), (runs.gemm(), {"started": "2026-03-01T00:00:00+00:00"}))
    assert "0.jsonl: Regression: of 1 compared, 1 is over 5% slower. Slower: test_total." in (
        first_screen(page)
    )
    assert page.locator("#all-results th").first.inner_text() == "file"


def test_which_runtime_to_use_and_how_long_the_first_token_takes(made):
    def mode(name):
        rows = [module_row(*given) for given in [("a", [9] * 3), ("b", [5] * 3), ("c", [1] * 3, 1)]]
        work = Work(samples=1, tokens=1)
        rows = [case(row, "gpt", work, "module", mode=name, sequence_length=8) for row in rows]
        return replace(group(*rows), id=name)

    page = made([mode("prefill"), mode("decode")])
    for words in ("The first token (prefill): b is faster", "too inexact: c", "error 1e-06"):
        assert words in first_screen(page)
    assert page.locator("#overview .wins span:first-child").all_inner_texts() == ["b", "b"]
    assert page.locator("#overview .faster span:first-child").all_inner_texts() == ["b", "b"]
    assert "first" not in page.locator("#all-results th").all_inner_texts()


def test_whether_my_kernel_is_right_on_a_phone(visit, dlbench):
    packed = (RECORDED / "judge.jsonl.gz").read_bytes()
    (dlbench.folder / "r.jsonl").write_bytes(gzip.decompress(packed))
    dlbench.run("report", "r.jsonl", "--format=html", "--output=page.html")
    page = visit(dlbench.folder / "page.html", **PHONE)
    assert "fused is right" in first_screen(page)
    assert is_in_view(page, page.locator("#failures td", has_text="is allowed"))


def test_filtering_by_a_setting_that_a_benchmark_has_throughout(made):
    gated = [replace(own, gate=0.05) for own in runs.gemm(dtype="float32")]
    grid = made([*gated, *runs.batchnorm(dtype="float16")]).locator("#all-results .grid")
    for query, count in {"float32": 6, "float16": 4, "slower": 5}.items():
        grid.locator("input").first.fill(query)
        assert grid.locator("output").inner_text() == f"{count} of 10 rows match"


def test_names_stay_in_view_as_a_wide_table_scrolls(made):
    failed = group(case(measured("torch", (), "crash", "a long reason " * 30), "rnn", hidden=4))
    page = made([*runs.gemm(), *runs.transports(), failed], **PHONE)
    grid = page.locator("#all-results .grid")
    assert is_in_view(page, grid.locator("td", has_text="13.1 µs"))
    assert grid.locator(".scroll").evaluate("own => (own.scrollLeft = 9999, own.scrollLeft)") > 150
    assert is_in_view(page, grid.locator("tbody td", has_text="mxnet").first)
    assert is_in_view(page, page.locator("#failures td", has_text="a long reason"))


def test_back_keeps_the_order_and_a_button_copies_again(made):
    page = made(runs.gemm(), permissions=["clipboard-read"])
    for _ in range(2):
        page.get_by_role("button", name="time", exact=True).click()
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#all-results tbody tr").first).to_contain_text("80.5 ms")
    button = page.locator("#machine button")
    button.click()
    expect(button).to_have_text("Copy", timeout=60_000)
    assert page.evaluate("navigator.clipboard.readText()") == "dlbench micro gemm"
