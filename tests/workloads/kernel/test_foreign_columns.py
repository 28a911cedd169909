import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.errors import InputError
from dlbench.specs.kernel import kernel_names
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.workloads.kernel.shapes import tabled_specs

GEMM, CONV = {"m": 6, "n": 5, "k": 4}, {"input": "2x4x9x9", "filters": "8x3x3"}
RNN, POOL = {"hidden": 4, "batch": 2, "steps": 3}, {"input": "2x4x9x9"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "cases.csv"

    def read_row(kernel, cells, warn=print, **sweeps):
        path.write_text(",".join(cells) + "\n" + ",".join(map(str, cells.values())))
        return tabled_specs(kernel, path, (), sweeps, warn)

    return read_row


@pytest.mark.parametrize("names", [("transA", "transB"), ("a_t", "b_t"), ("Op A", "Op B")])
@pytest.mark.parametrize(
    ("a", "b", "transpose"),
    [("N", "T", "b"), ("t", "n", "a"), ("C", "CUBLAS_OP_T", "ab"), ("CblasNoTrans", "0", "none")],
)
def test_transposes_are_read_under_other_names(read, names, a, b, transpose):
    cells = {names[0]: a, names[1]: b, **GEMM}
    assert read("gemm", cells, pytest.fail) == [Gemm((6, 5, 4), transpose, "column")]


def test_a_blas_log_is_read_and_only_its_timings_are_ignored(read):
    work = {"transA": "T", "transB": "N", **GEMM, "alpha": 1.0, "beta": 0, "batch_count": 1}
    cells = {**work, "lda": 4, "ldb": 4, "ldc": 6, "a_type": "f32_r", "Gflops": 12, "us": 3}
    notes = []
    assert read("gemm", cells, notes.append) == [Gemm((6, 5, 4), "a", "column")]
    assert [note.split()[-1] for note in notes] == ["'gflops'", "'us'"]


def test_a_convolution_is_read_under_cudnns_letters(read):
    cells = dict(zip("NCHWKRSuvg", [2, 4, 9, 11, 8, 3, 5, 1, 2, 2], strict=True))
    assert read("conv", cells, pytest.fail) == [Conv((2, 4, 9, 11), (8, 3, 5), (1, 2), groups=2)]


@pytest.mark.parametrize(
    ("kernel", "cells", "cause"),
    [
        ("gemm", {**GEMM, "groups": 3}, ":2: groups is 3, .* only with groups 1"),
        ("gemm", {**GEMM, "beta": 1}, ":2: beta is 1, .* only with beta 0"),
        ("gemm", {**GEMM, "lda": 64}, ":2: lda is 64, .* only with lda 6"),
        ("gemm", {**GEMM, "transA": "T"}, ":1: the column transpose_b is missing"),
        ("gemm", {**GEMM, "precision": "half"}, ":2: .* with --dtype float16"),
        ("gemm", {**GEMM, "function": "zgemm"}, ":2: function is zgemm, which gemm cannot run"),
        ("gemm", {**GEMM, "layout": "row_major"}, ":2: .* order would be column; .* --order row"),
        ("gemm", {**GEMM, "pass": "backward"}, ":2: .* with --pass backward"),
        ("gemm", {**GEMM, "l": 2}, ":2: l is 2, which looks like a size"),
        ("gemm", {"order": "row", "rows": 2, "columns": 3}, ": no column gives shape"),
        ("conv", {"input": "2x4x9x9", "maps": 8}, ": no column gives filters"),
        ("conv", {**CONV, "bias": "true"}, ":2: bias is true"),
        ("conv", {**CONV, "direction": "wgrad"}, ":2: .* with --pass weights"),
        ("pool", {**POOL, "kernel": 3}, ":2: kernel is 3, .* only with kernel 2"),
        ("rnn", {**RNN, "num_layers": 2}, ":2: num_layers is 2"),
        ("rnn", {**RNN, "type": "gru"}, ":2: type is gru, and cell would be lstm"),
    ],
)
def test_a_column_that_asks_for_other_work_refuses_the_file(read, kernel, cells, cause):
    with pytest.raises(InputError, match="cases.csv" + cause):
        read(kernel, cells)


@pytest.mark.parametrize("column", ["batch", "batch_count", "batchCount", "B"])
def test_a_batch_of_products_is_read(read, column):
    [spec] = read("gemm", {column: 7, **GEMM, "transA": "T", "transB": "N"})
    assert (spec.batch_size, spec.transpose) == (7, "a")


def test_a_batch_that_shares_an_operand_is_refused(read):
    assert read("gemm", {"batch_count": 1, **GEMM, "stride_a": 0})
    with pytest.raises(InputError, match=r"cases\.csv:2: stride_a is 0"):
        read("gemm", {"batch_count": 7, **GEMM, "stride_a": 0})


def test_the_option_that_a_refusal_names_meets_it(read):
    assert read("gemm", {**GEMM, "precision": "half"}, dtype=["float16"])
    assert read("gemm", {**GEMM, "layout": "row_major"}, order=["row"]) == [Gemm((6, 5, 4))]


def test_labels_and_results_change_nothing(read):
    extra = {"i": 7, "name": "fc1", "type": "dense", "device": "V100", "time_ms": 3, "count": 12}
    assert read("gemm", {**GEMM, **extra}) == [Gemm((6, 5, 4), "none", "column")]


@given(
    st.sampled_from(kernel_names()),
    st.dictionaries(
        st.sampled_from(
            ["batch", "lda", "type", "mode", "dtype", "training", "pad_top", "kh", "x"]
        ),
        st.sampled_from(["", "0", "1", "2", "1.000", "f16:row", "max", "infer", "²", "nan"]),
    ),
)
def test_any_other_columns_give_cases_or_an_input_error(read, kernel, extra):
    own = {"gemm": GEMM, "conv": CONV, "rnn": RNN, "pool": POOL}.get(kernel, {"shape": "2x4"})
    with contextlib.suppress(InputError):
        assert read(kernel, {**own, **extra})
