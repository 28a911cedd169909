"""What goes on a page, before anything is drawn."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from dlbench.report.charts.chart import Axis, Chart, Panel, Series
from dlbench.report.charts.drawing import _figure
from dlbench.report.charts.palette import COLOURS
from dlbench.report.charts.scales import wrapped
from dlbench.report.page.outline import MOST_CHARTS, outline
from dlbench.results.collection import read_source, sort_sources
from dlbench.results.records import GpuUse, Work
from dlbench.stats.intervals import Estimate
from tests.recorded import HEADER, by, group, write
from tests.report import runs

TIMED = {"Time and ratio", "Samples over time", "All results"}


@pytest.fixture
def page(tmp_path):
    def make(*files):
        """Each file is its groups, or those and what differs in its header."""
        sources = []
        for number, file in enumerate(files):
            groups, header = file if isinstance(file, tuple) else (file, {})
            path = write(tmp_path / f"{number}.jsonl", groups, **header)
            sources.append(read_source(path, pytest.fail, path.name, keep=True))
        return outline(sort_sources(sources))

    return make


def topics(made):
    return {topic.title: topic for topic in made.topics}


def said(made):
    return [finding.text for _, own in made.findings for finding in own]


@pytest.mark.parametrize(
    ("groups", "wanted"),
    [
        (runs.gemm(), TIMED | {"Rate against size", "Roofline"}),
        (runs.gemm([64]), TIMED | {"Roofline"}),
        (runs.batchnorm(), TIMED | {"BatchNorm by axis"}),
        (runs.throughput(), TIMED | {"Throughput"}),
        (runs.training(), TIMED | {"Loss by epoch"}),
        (runs.transfers(), TIMED - {"Time and ratio"} | {"Latency and bandwidth"}),
        (runs.scaling(), TIMED | {"Scaling and communication"}),
        (runs.breakdown(), TIMED | {"Where a step's time goes"}),
        (runs.failure(), {"Failures"}),
        ([], set()),
    ],
)
def test_only_the_charts_that_the_data_calls_for(page, groups, wanted):
    assert topics(page(groups)).keys() == wanted


def test_a_rate_is_the_work_over_the_time_with_its_interval_turned_round(page):
    [chart] = topics(page(runs.gemm()))["Rate against size"].charts
    size, rate = chart.panels[0].series[0].points[-1]
    assert (size, rate.value) == (2 * 1024**3, pytest.approx(40, rel=1e-3))
    assert rate.low < rate.value < rate.high


def test_a_ratio_that_is_unclear_is_not_named_as_the_best(page):
    noisy = group(by("torch", 1), by("mxnet", 0.5, scatter=(0.3, 1, 3)))
    [text] = said(page([*runs.gemm([64]), noisy]))
    assert text.startswith("Against torch, mxnet is slower in 1 and unclear in 1 of 2 cases.")
    assert "At worst it takes 1.5" in text
    assert "At best" not in text


def test_an_unverified_time_is_marked_wherever_it_shows(page):
    made = page(
        [runs.changed(own, lambda row: replace(row, verified=False)) for own in runs.gemm()]
    )
    charts = [chart for topic in made.topics for chart in topic.charts]
    names = {series.name for chart in charts for panel in chart.panels for series in panel.series}
    assert names == {"torch (unverified)", "mxnet (unverified)"}
    assert "mxnet (unverified)" in said(made)[0]
    assert "torch (unverified)" in topics(made)["All results"].grids[0].rows[0]


def test_files_of_one_machine_give_a_history_in_order_of_date(page):
    later = (runs.gemm(slowed=2), {"started": "2026-02-01T00:00:00+00:00"})
    made = page(later, runs.gemm())
    assert said(made)[0].startswith("Against 1.jsonl, 0.jsonl is slower in 6 of 6 rows.")
    history = topics(made)["History"].charts[0].panels[0]
    assert history.along.categories == ["1.jsonl 2026-01-01", "0.jsonl 2026-02-01"]
    (_, old), (_, new) = history.series[0].points
    assert new.value == pytest.approx(2 * old.value, rel=1e-3)
    assert len(topics(made)["All results"].grids[0].rows) == 12


def test_two_machines_are_compared_and_never_share_a_roofline(page):
    other = (runs.gemm(slowed=0.5), {"machine": replace(HEADER.machine, cpu="Other CPU")})
    made = page(runs.gemm(), other)
    assert "(Other CPU, 2 cores, 8 GiB) is faster in 6 of 6 rows" in said(made)[0]
    assert "History" not in topics(made)
    machines = [chart.title.split("; on ")[1][:9] for chart in topics(made)["Roofline"].charts]
    assert machines == ["Test CPU,", "Other CPU"]


def test_files_with_nothing_in_common_are_just_joined(page):
    titles = topics(page(runs.gemm(), runs.batchnorm())).keys()
    assert titles >= {"Roofline", "BatchNorm by axis"}
    assert not titles & {"History", "Between runs"}


def test_a_case_that_is_measured_again_takes_its_old_rivals_off_the_chart(page):
    again = [replace(own, rows=own.rows[:1]) for own in runs.gemm(slowed=2)]
    [chart] = topics(page(runs.gemm(), again))["Time and ratio"].charts
    assert [series.name for panel in chart.panels for series in panel.series] == ["torch"]


def test_a_later_run_retires_an_explanation(page):
    [old] = runs.breakdown()
    made = page([old], [replace(old, rows=old.rows[:2])])
    assert "Where a step's time goes" not in topics(made)
    assert not any("of the gap" in text for text in said(made))


def test_a_run_on_the_cpu_is_of_the_same_machine_as_one_on_its_gpu(page):
    figures = dict.fromkeys(GpuUse.__struct_fields__[:-1])
    gpu = GpuUse(**{**figures, "uuid": "GPU-1", "name": "H100"})
    on_gpu = [runs.changed(own, lambda row: replace(row, gpu=gpu)) for own in runs.batchnorm()]
    assert "History" in topics(page(runs.gemm(), [*runs.gemm(), *on_gpu]))


def test_bars_begin_at_zero(page):
    charts = [chart for topic in page(runs.everything()).topics for chart in topic.charts]
    assert [chart.panels[0].level for chart in charts if chart.style == "bars"] == [0, 0]


def test_an_interval_that_crosses_zero_is_seen_to():
    series = Series("torch", "torch", [(0, Estimate(90, 80, 900)), (1, Estimate(2, -7, 11))])
    chart = Chart("", "bars", [Panel(Axis(categories=["a", "b"]), Axis(), [series], level=0)])
    low, high = _figure(chart).axes[0].get_xlim()
    assert low < -7 < 90 < high < 900


def test_long_labels_keep_the_ends_that_tell_them_apart():
    assert wrapped("word " * 40 + "one", 20, 2).endswith("word one")


def test_charts_past_the_limit_are_counted(page):
    groups = [runs.rivals(f"own{n}", 1, Work(), n=1) for n in range(MOST_CHARTS + 3)]
    topic = topics(page(groups))["Time and ratio"]
    assert (len(topic.charts), topic.undrawn) == (MOST_CHARTS, 3)


def test_the_command_can_be_run_again(page):
    words = [
        "micro",
        "my file.py",
        "--output",
        "a.jsonl",
        "--resume",
        "--format=csv",
        "--seed",
        "3",
    ]
    machine = replace(HEADER.machine, variables={"XLA_FLAGS": "--a --b"})
    [run] = page(([], {"command": words, "machine": machine})).runs
    assert run.command == ["env 'XLA_FLAGS=--a --b' dlbench micro 'my file.py' --seed 3"]


# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
SIGHTS = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_WHITE_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


@pytest.mark.parametrize("sight", SIGHTS)
def test_the_colours_stay_apart_for_colour_blind_readers(sight):
    def lab(colour):
        linear = (np.array(list(bytes.fromhex(colour[1:]))) / 255) ** 2.2
        x, y, z = np.cbrt(TO_WHITE_XYZ @ np.clip(SIGHTS[sight] @ linear, 0, 1))
        return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])

    for one, other in itertools.combinations(COLOURS.values(), 2):
        assert np.linalg.norm(lab(one) - lab(other)) > 12, (one, other)


def test_the_overview_names_a_winner_only_if_it_beats_every_rival(page):
    close = group(by("numpy", 2), by("torch", 1), by("mxnet", 1.01, scatter=(0.9, 1, 1.1)))
    [line] = page([close]).overview
    assert [cell.tone for cell in line.cells] == ["", "faster", "faster"]
    assert not any(cell.wins for cell in line.cells)


def test_a_ratio_that_moved_during_the_run_gets_a_caution(page):
    moving = group(by("numpy", 1), by("torch", 1, scatter=(0.6, 1, 1.2)))
    assert any("from 0.60 to 1.20" in text for text in page([moving]).cautions)
    assert page(runs.gemm()).cautions == []


@pytest.mark.parametrize("ratio", [0.001, 0.3, 0.83, 0.97, 0.999])
@pytest.mark.parametrize("high", [1.001, 1.4, 30])
def test_a_ratios_axis_has_a_tick_on_each_side_of_1(ratio, high):
    series = Series(
        "torch", "torch", [(0, Estimate(ratio, None, None)), (1, Estimate(high, None, None))]
    )
    panel = Panel(Axis(categories=["a", "b"]), Axis("", "ratio", log=True), [series], level=1)
    ticks = list(_figure(Chart("", "dots", [panel])).axes[0].get_xticks())
    assert (ticks[0] < 1 < ticks[-1], 1 in ticks, len(ticks) <= 7) == (True,) * 3


def test_a_charts_caption_names_only_the_frameworks_in_it(page):
    made = page([*runs.gemm(), *runs.transports()])
    [chart] = topics(made)["Latency and bandwidth"].charts
    assert chart.caption.endswith("; numpy 1.0.")


@pytest.mark.parametrize(
    ("framework", "ratio", "cautioned"),
    [("torch", 1.03, True), ("torch", 0.975, True), ("torch", 1.1, False), ("numpy", 1.03, False)],
)
def test_a_close_verdict_between_frameworks_gets_a_caution(page, framework, ratio, cautioned):
    cautions = page([group(by("numpy", 1), by(framework, ratio, "rival"))]).cautions
    assert any("may not repeat" in text for text in cautions) == cautioned
