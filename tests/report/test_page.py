"""The page, made by the real command and opened in headless Chromium."""

import io
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from PIL import Image

from dlbench.report.charts.palette import COLOURS
from dlbench.results.records import Work
from tests.recorded import by, case, group, measured, write
from tests.report import runs
from tests.running import Dlbench

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]
HOSTILE = ['<img src=x onerror="alert(1)">', "_$\\a{$ </script>&amp;名"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a page that has every kind of chart, under hostile labels."""
    path = tmp_path_factory.mktemp("page")
    write(path / "old.jsonl", runs.gemm([64], labels=HOSTILE))
    write(path / "<i>new.jsonl", runs.everything(labels=HOSTILE), command=["micro", HOSTILE[0]])
    options = ["--format", "html", "--output", "page.html", "--charts", "charts"]
    result = Dlbench(path).run("report", "old.jsonl", "<i>new.jsonl", *options)
    assert result.stderr.splitlines() == [
        f"dlbench: {len(list(path.glob('*/*.png')))} charts in charts"
    ]
    return path


@pytest.fixture
def page(visit, folder):
    opened = visit(folder / "page.html")
    yield opened
    assert [fault for fault in opened.faults if not fault.url.startswith("blob:")] == []


def column(grid, heading):
    place = grid.locator("th").all_inner_texts().index(heading) + 1
    return grid.locator(f"tbody td:nth-child({place})").all_inner_texts()


def test_the_answer_comes_first_and_every_chart_is_drawn(page):
    headings = page.locator("h2").all_inner_texts()
    assert (headings[0], headings[-1], len(headings)) == ("Answer", "Machine and command", 18)
    assert page.locator("nav a").all_inner_texts() == headings
    boxes = [svg.bounding_box() for svg in page.locator("figure svg:visible").all()]
    assert len(boxes) >= 12
    assert all(box["width"] > 600 and box["height"] > 100 for box in boxes)


def test_labels_stay_text(page):
    assert page.locator("img, main i:not(.guide i)").count() == 0
    assert page.locator("script").count() == 1
    for place in ("#time-and-ratio figure", "#all-results table", "#findings", "#overview"):
        text = "".join(page.locator(place).all_text_contents())
        assert all(label in text for label in HOSTILE), place
    assert f"{HOSTILE[0]} died" in page.locator("#failures").inner_text()


def test_a_framework_has_one_colour_throughout(folder):
    for chart in (folder / "charts").glob("*.svg"):
        used = {name for name, colour in COLOURS.items() if colour.lower() in chart.read_text()}
        assert used == {"torch", "mxnet"}, chart.name


def test_a_table_sorts_by_value_across_units_and_filters(page):
    grid = page.locator("#all-results .grid").first
    grid.locator("input").first.fill("NEW <img, gemm")
    assert grid.locator("output").inner_text() == "3 of 34 rows match"
    for wanted in (["13.1 µs", "839 µs", "53.7 ms"], ["53.7 ms", "839 µs", "13.1 µs"]):
        grid.get_by_role("button", name="time", exact=True).click()
        assert column(grid, "time") == wanted
    grid.get_by_role("button", name="case").click()
    assert column(grid, "case") == [f"shape {n}x{n}x{n}" for n in (64, 256, 1024)]


@pytest.mark.parametrize("kind", ["png", "svg"])
def test_a_chart_saves_from_the_page_and_from_the_command(page, folder, tmp_path, kind):
    with page.expect_download() as download:
        page.locator(f"#roofline [data-save={kind}]").click()
    name = download.value.suggested_filename
    download.value.save_as(tmp_path / name)
    for path in (tmp_path / name, folder / "charts" / name):
        if kind == "svg":
            assert HOSTILE[0] in "".join(ElementTree.parse(path).getroot().itertext())
        else:
            colours = {colour for _, colour in Image.open(path).convert("RGB").getcolors(1 << 24)}
            assert tuple(bytes.fromhex(COLOURS["torch"][1:])) in colours


def test_it_fits_a_phone(visit, folder):
    page = visit(folder / "page.html", viewport={"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_5000_cases_show_a_hundred_rows_and_keep_them_all(visit, dlbench):
    groups = [runs.rivals("own", 1 + n / 100, Work(flops=n + 1), n=n) for n in range(5000)]
    write(dlbench.folder / "large.jsonl", groups)
    path = dlbench.folder / "large.html"
    path.write_text(dlbench.run("report", "large.jsonl", "--format", "html").stdout)
    assert path.stat().st_size < 3 << 20
    page = visit(path)
    grid = page.locator("#all-results .grid")
    assert grid.locator("output").inner_text() == "100 of 10,000 rows"
    assert page.locator("*").count() < 8000
    for _ in range(2):
        grid.get_by_role("button", name="time", exact=True).click()
    assert column(grid, "time")[0] == "76.5 ms"
    grid.get_by_role("button", name="Show more").click()
    assert grid.locator("tbody tr").count() == 600
    assert page.faults == []


def test_a_real_run_makes_a_page(visit, dlbench):
    dlbench.rows(
        "gemm", "--framework", "a=numpy,b=numpy", "--shape", "8x8x8", "--output", "r.jsonl"
    )
    twice = ["r.jsonl", dlbench.folder / "r.jsonl"]
    dlbench.run("report", *twice, "--format", "html", "--output", "r.html")
    page = visit(dlbench.folder / "r.html", java_script_enabled=False)
    assert " than a: it takes " in page.locator("#answer").inner_text()
    assert page.locator("#all-results tbody tr:visible").count() == 2
    assert page.locator("#machine pre").inner_text().count("dlbench micro gemm --budget") == 1


def test_nothing_is_overwritten_or_left_behind(dlbench):
    write(dlbench.folder / "r.jsonl", runs.gemm([64]))
    options = ["report", "r.jsonl", "--format", "html"]
    assert "already exists" in dlbench.refusal(*options, "--output", "r.jsonl", "--charts", "new")
    assert "name a new folder" in dlbench.refusal(*options, "--charts", ".")
    assert "cannot be made" in dlbench.refusal(*options, "--charts", "r.jsonl/inside")
    assert "no such folder" in dlbench.refusal(*options, "--charts", "new", "--output", "no/page")
    assert "too long" in dlbench.refusal(*options, "--output", "x" * 300)
    assert [path.name for path in dlbench.folder.iterdir()] == ["r.jsonl"]


def test_the_answers_cautions_and_winners_are_on_the_first_screen(made):
    page = made(([*runs.gemm(), *runs.batchnorm()], {"planned_groups": 9}))
    caution, lines = page.locator(".cautions"), page.locator("#overview .line")
    assert "unfinished: it has 5 of its 9 groups" in caution.inner_text()
    tops = [part.bounding_box()["y"] for part in (page.locator("#answer"), caution, lines.first)]
    assert tops[0] < tops[1] < tops[2] < 500
    assert lines.locator(".wins span:first-child").all_inner_texts() == ["torch"] * 5
    assert lines.first.locator(".slower").inner_text().split("\n") == [
        "mxnet",
        "1.500× [1.499, 1.501]",
        "slower",
    ]


def test_one_table_spans_the_benchmarks_and_filters_as_a_reader_means_it(made):
    page = made([*runs.gemm(), *runs.batchnorm(), *runs.transports()])
    grid = page.locator("#all-results .grid")
    box, count = grid.locator("input").first, grid.locator("tbody tr").count
    for query, rows in {
        "torch": 5,
        "4MiB": 3,
        "axis 2": 2,
        "axis 3": 0,
        "mxnet gemm": 3,
        "": 16,
    }.items():
        box.fill(query)
        assert count() == rows, query
    grid.get_by_label("Filter by verdict").fill("slower")
    grid.get_by_label("Filter by benchmark").fill("batch")
    assert column(grid, "framework") == ["mxnet"] * 2
    page.goto("about:blank")
    page.go_back()
    page.locator("#all-results output", has_text="2 of 16 rows match").wait_for(timeout=5000)


def test_a_step_that_is_not_explained_keeps_its_verdict(made):
    [steps] = runs.breakdown()
    rows = [row for row in steps.rows if not row.entry.layers or row.entry.name == "mxnet"]
    rows = [
        replace(row, entry=replace(row.entry, baseline=n * (n > 1))) for n, row in enumerate(rows)
    ]
    text = made([replace(steps, rows=rows)]).locator("#findings").inner_text()
    assert ("than torch: it takes 1.4" in text, "no rival" in text) == (True, False)


def test_a_regression_since_the_run_before_and_a_new_failure_are_named(made):
    works = group(case(by("torch", 1), "rnn", hidden=4))
    fails = group(case(measured("torch", (), "crash", "it died"), "rnn", hidden=4))
    files = [
        [*runs.gemm([64], slowed=2), works],
        [*runs.gemm([64]), works],
        [*runs.gemm([64], slowed=2), fails],
    ]
    dated = [(file, {"started": f"2026-0{n}-01T00:00:00+00:00"}) for n, file in enumerate(files, 1)]
    slower, broken = made(*dated).locator("#answer .headline").all_inner_texts()
    assert slower.startswith("Against 1.jsonl, 2.jsonl is slower in 2 of 2 rows")
    assert broken.endswith("torch, rnn: hidden 4 (crash).")


def test_a_gates_verdict_heads_the_page(made):
    page = made([replace(own, gate=0.05) for own in runs.gemm()])
    assert page.locator(".headline").inner_text().startswith("Regression: of 3 compared, 3 are")


def test_a_suites_command_is_copied_by_keyboard_and_runs_when_pasted(
    visit, dlbench, tmp_path_factory
):
    (dlbench.folder / "own").mkdir()
    (dlbench.folder / "own/it's.toml").write_text(
        """description = "it's $(touch gone) `100%s`"
        defaults = { output = "r.jsonl", budget = 0.01, replicates = 1, threads = 1 }
        contestants.a = { framework = "numpy", env = { TOKEN = "hush" } }
        benchmark = [{ micro = "gemm", shape = "8x8x8" }]"""
    )
    dlbench.run("run", "--seed", "3", "own/it's.toml")
    dlbench.run("report", "own/r.jsonl", "--format=html", "--output=page.html")
    assert "hush" not in (dlbench.folder / "own/r.jsonl").read_text()
    page = visit(dlbench.folder / "page.html", permissions=["clipboard-read"])
    page.locator("#machine button").focus()
    page.keyboard.press("Enter")
    command = page.evaluate("navigator.clipboard.readText()")
    variables = {
        **os.environ,
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.defpath]),
    }
    for folder in (dlbench.folder, tmp_path_factory.mktemp("elsewhere")):
        subprocess.run(["sh", "-ec", command], cwd=folder, env=variables, check=True)
        assert (len(list(folder.glob("results/*.jsonl"))), (folder / "gone").exists()) == (1, False)


@pytest.mark.parametrize("width", [390, 1280])
def test_verdicts_and_whole_charts_are_on_the_screen(made, width):
    both = [*runs.gemm(), *runs.transports()]
    page = made(both, both, viewport={"width": width, "height": 800})
    shown = page.locator("figure svg:visible, th:has-text('verdict')")
    edges = [(box := own.bounding_box())["x"] + box["width"] for own in shown.all()]
    assert max(edges) <= width
    assert page.locator("#all-results .hint").is_visible() or width > 390


def test_the_dark_theme_reaches_the_charts(visit, folder):
    page = visit(folder / "page.html", color_scheme="dark")
    for place in ("#overview", "#roofline figure"):
        picture = Image.open(io.BytesIO(page.locator(place).first.screenshot())).convert("L")
        assert max(picture.getcolors())[1] < 60


def test_a_saved_chart_explains_itself_and_its_marks_can_be_told_apart(made):
    page = made([*runs.batchnorm(), *runs.transports()])
    chart = page.locator("#batchnorm-by-axis svg").first
    text = " ".join(chart.text_content().split())
    assert [part for part in ("Test CPU", "mxnet 1.0", "95% interval") if part not in text] == []
    assert chart.locator("[style*='stroke: #ffffff; stroke-width: 3.2']").count() == 4
    strokes = page.locator("#latency-and-bandwidth svg").first.inner_html()
    assert ["#332288" in strokes, "#cc79a7" in strokes, "#222222" in strokes] == [True, True, False]


def test_a_ratios_axis_has_ticks_on_both_sides_of_one(made):
    rows = [by("numpy", 1), by("torch", 0.8), by("mxnet", 3)]
    page = made([group(*(case(row, "gemm", shape="8x8x8") for row in rows))])
    texts = page.locator("#time-and-ratio svg:visible text").all_text_contents()
    ticks = [float(text[:-1]) for text in texts if re.fullmatch(r"[\d.]+×", text)]
    assert min(ticks) < 1 < max(ticks)
