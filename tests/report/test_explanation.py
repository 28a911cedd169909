"""What is said of chosen times."""

import pytest
from msgspec.structs import replace

from dlbench.report.breakdown import breakdown_table
from dlbench.report.explanation import explain
from dlbench.report.flat import flatten
from dlbench.report.formats import render
from dlbench.results.breakdown import breakdowns
from dlbench.results.records import ENTRY
from dlbench.results.rows import summarise
from tests.recorded import HEADER, by, explained

KERNELS = {
    ("conv", "conv1 conv2"): (30, 30),
    ("batchnorm", "norm1 norm2"): (5, 18),
    ("batchnorm", "norm3"): (10, 12),
}


def findings(steps_ms, kernels_ms):
    [steps] = breakdowns(summarise(explained(steps_ms, kernels_ms)))
    return explain(steps)


def texts(*arguments):
    return [finding.text for finding in findings(*arguments)]


def test_a_gap_is_shared_between_a_kernel_and_the_remainder():
    opening, kernel, rest = findings({"torch": 100, "mxnet": 140}, KERNELS)
    assert opening.text.startswith("mxnet's step is 1.400× torch's [")
    assert kernel.text.startswith("70% [")
    assert kernel.text.endswith("of the gap is BatchNorm, mostly on this shape:")
    assert kernel.commands == [
        "dlbench micro batchnorm --shape 4x4 --execution graph --framework torch,mxnet"
    ]
    assert rest.text.startswith("30% [")
    assert "outside the kernels" in rest.text


def test_the_remainder_is_a_line_of_its_own_and_moves_no_kernel():
    def table(step_ms):
        rows = summarise(explained({"torch": 100, "mxnet": step_ms}, KERNELS))
        return {
            line[:14].strip(): line.split()[-2]
            for line in list(render([(HEADER, rows)], "table", verbose=True))
            if "±" in line and line[0] == " "
        }

    slow, fused = table(140), table(100)
    assert (slow["unaccounted"], fused["unaccounted"]) == ("32.0", "-8.00")
    assert float(slow["all kernels"]) == float(fused["all kernels"]) == 108


def test_a_faster_rival_is_explained_by_what_the_baseline_loses():
    swapped = {key: times[::-1] for key, times in KERNELS.items()}
    opening, kernel, _ = texts({"mxnet": 140, "torch": 100}, swapped)
    assert opening.endswith(" less.")
    assert kernel.startswith("70% [")


def test_differences_that_offset_are_given_as_times_and_not_as_shares():
    kernels = {("conv", "conv1"): (60, 35), ("batchnorm", "norm1"): (20, 50)}
    said = findings({"torch": 100, "mxnet": 105}, kernels)
    assert said[1].text.startswith("In BatchNorm, mxnet takes 30 ms")
    assert said[2].text.startswith("In convolution, torch takes 25 ms")
    assert said[2].commands
    assert not any("%" in finding.text for finding in said)


def test_a_gap_that_the_noise_hides_is_said_to_be():
    made = explained({"torch": 100, "mxnet": 120}, {("conv", "a"): (90, 110)})
    noisy = replace(made.rows[3], replicates=by("mxnet", 110, scatter=(0.7, 1, 1.4)).replicates)
    [steps] = breakdowns(summarise(replace(made, rows=[*made.rows[:3], noisy])))
    assert explain(steps)[-1].text.startswith("Most of the gap is lost in the noise")


def test_equal_steps_get_no_share_of_a_gap():
    said = texts({"torch": 100, "mxnet": 100}, {("conv", "conv1"): (60, 60)})
    assert said[0].endswith(": the same.")
    assert not any("of the gap" in text for text in said)


def test_one_step_alone_gets_its_largest_kernels():
    said = texts({"torch": 100}, {key: times[:1] for key, times in KERNELS.items()})
    assert "its kernels add up to 80% [" in said[0]
    assert [text.split()[0] for text in said[1:]] == ["60%", "20%"]


def test_a_kernel_that_failed_is_blamed_for_nothing():
    said = texts({"torch": 100, "mxnet": 140}, {**KERNELS, ("batchnorm", "norm3"): (10, None)})
    assert said[1:] == [
        "No one kernel clearly accounts for much of the gap.",
        "Not all of BatchNorm could be measured, so the rest cannot be placed.",
    ]


def test_what_was_measured_of_a_kernel_still_counts():
    said = texts(
        {"torch": 100}, {("conv", "a"): (80,), ("conv", "b"): (None,), ("gemm", "c"): (4,)}
    )
    assert said[1].startswith("At least 80% [")


def test_a_kernel_that_one_step_lacks_is_not_taken_for_a_free_one():
    made = explained({"torch": 100, "mxnet": 90}, {("conv", "a"): (80, 80), ("bias", "a"): (9, 1)})
    rows = summarise(replace(made, rows=made.rows[:-1]))
    text = " ".join(render([(HEADER, rows)], "table", verbose=True))
    assert "of the gap is biases (for which mxnet has no kernel)" in text
    assert "mxnet adds a bias within its layer" in text


def test_layers_that_share_a_call_in_only_one_step_get_lines_of_their_own():
    kernels = {("gemm", "one"): (10, 5), ("gemm", "two"): (30, 5)}
    made = explained({"train": 100, "infer": 20}, kernels)
    merged = replace(made.rows[3], entry=replace(made.rows[3].entry, layers=["one", "two"]))
    [steps] = breakdowns(summarise(replace(made, rows=[*made.rows[:3], merged, made.rows[4]])))
    cells = [line.cells for line in breakdown_table(steps).sections[0].lines]
    assert [[float(cell.split()[0]) for cell in own] for own in cells] == [
        [1, 10, 5],
        [1, 30, 5],
        [2, 40, 10],
    ]


def test_kernels_that_exceed_their_step_get_a_warning():
    _, kernel, warning = texts({"torch": 50}, {("conv", "conv1"): (70,)})
    assert kernel.startswith("Timed apart, 70 ms")
    assert "rough guide" in warning


def test_entering_a_graph_is_counted_once_and_not_for_each_kernel():
    kernels = {("conv", "a b c d"): (21,), ("add", ENTRY): (1,)}
    step, conv, entry = map(flatten, summarise(explained({"tensorflow": 100}, kernels)))
    assert (conv["calls"], entry["calls"]) == (4, 0)
    figures = [conv["time_s"], conv["in_step_s"], step["kernels_s"], step["unaccounted_s"]]
    assert figures == pytest.approx([0.021, 0.08, 0.08, 0.02], rel=1e-3)
