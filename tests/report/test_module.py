"""The closing sentence and the explanation of a gap, from samples that are made up."""

import pytest
from msgspec.structs import replace

from dlbench.report.answers import answers
from dlbench.report.layout import lay_out
from dlbench.results.operators import kind_of
from dlbench.results.records import (
    Entry,
    Group,
    Measured,
    ModuleFacts,
    Replicate,
    Runtime,
    Turn,
    Work,
)
from dlbench.results.rows import summarise


def row(label, times_ms, error=1e-6, operators_ms=None):
    facts = ModuleFacts(about="A model.", reference="float64", max_error=0.05)
    unread = dict.fromkeys(["version", "python", "libraries", "timer"], "")
    runtime = Runtime(
        **unread, threads=1, vendor_kernels=None, cpus=[], resolution_ns=1, floor_ns=1, module=facts
    )
    runtime = replace(runtime, dtype="int8" if error > 1e-3 else "float32")
    replicates = [
        Replicate(
            first_call_ns=1,
            warm_up_ns=[],
            calls=1,
            turns=[Turn(start_s=0, wall_ns=[round(time * 1e6)], cpu_ns=0)] * 2,
            operators_ns={
                name: (own + n / 100) * 1e6 for name, own in (operators_ms or {}).items()
            },
        )
        for n, time in enumerate(times_ms)
    ]
    return Measured(
        entry=Entry.of_no_case(label),
        kind="module",
        work=Work(samples=1),
        status="ok",
        runtime=runtime,
        error=error,
        verified=error <= 0.05,
        replicates=replicates,
    )


def summarised(*rows):
    return summarise(Group(id="", budget_s=1, margin=0.02, elapsed_s=1, rows=list(rows)))


def tables(*rows):
    return lay_out(summarised(*rows))


def answer(*rows):
    return answers(summarised(*rows))[0].findings[0].text


@pytest.mark.parametrize(
    ("times_ms", "error", "start", "end"),
    [
        ([2, 2.1, 2], 0.01, "c is the fastest: it takes 0.2", "is 0.01, within --max-error 0.05."),
        ([2, 2.1, 2], 0.3, "b is faster than a: it takes 0.5", "Left out as too inexact: c."),
        ([4, 5.6, 4.9], 0.01, "It is unclear which of b and c is the fastest", "0.05."),
    ],
)
def test_the_answer_is_clearly_fastest_and_within_the_error(times_ms, error, start, end):
    rows = row("a", [9, 9.1, 9]), row("b", [5, 5.1, 5]), row("c", times_ms, error)
    assert answer(*rows).startswith(start)
    assert answer(*rows).endswith(end)
    [table] = tables(*rows)
    assert ("too inexact" in table.lines[2].cells) == (error == 0.3)
    assert "unverified" not in " ".join(table.notes)


def test_a_slowed_operator_is_named_first_and_the_remainder_has_a_line():
    usual = {"aten::linear": 6, "aten::gelu": 1, "aten::add": 1, "aten::layer_norm": 1}
    slowed = {**usual, "aten::gelu": 4, "aten::linear": 6.6}
    rows = row("a", [10] * 3, 0, usual), row("b", [13.6, 13.7, 13.6], 0, slowed)
    assert "are: elementwise (most in aten::gelu) 3.0 ms, matrix product 600" in answer(*rows)
    _, table = tables(*rows)
    assert (table.lines[-1].name, table.lines[-1].cells[0].split()) == (
        "remainder",
        ["960", "µs", "10%"],
    )


def test_on_a_gpu_the_notes_say_that_the_times_are_its_kernels():
    on_cpu = row("a", [10] * 3, 0, {"aten::linear": 6})
    on_gpu = replace(on_cpu, entry=replace(on_cpu.entry, parameters={"device": "cuda:0"}))
    said = ["kernels and copies" in " ".join(tables(own)[1].notes) for own in (on_cpu, on_gpu)]
    assert said == [False, True]


def test_attention_is_not_blamed_for_being_fused_in_only_one():
    fused = {"aten::linear": 5, "aten::scaled_dot_product_attention": 3, "aten::layer_norm": 2}
    apart = {"MatMul": 7.5, "Softmax": 0.5, "LayerNormalization": 1}
    rows = row("a", [9] * 3, 0, apart), row("b", [10, 10.05, 10], 0, fused)
    assert "are: normalisation 1.0 ms." in answer(*rows)


@pytest.mark.parametrize(
    ("kind", "operators"),
    [
        ("matrix product", "aten::addmm mkl::_mkl_linear FullyConnected DynamicQuantizeMatMul"),
        ("type conversion", "DequantizeLinear QuantizeLinear Convert aten::to"),
        ("convolution", "aten::conv2d QLinearConv mkldnn::_convolution_pointwise_"),
        ("elementwise", "aten::relu_ QLinearAdd Eltwise BiasGelu"),
        ("optimiser", "aten::_fused_adamw_"),
        ("fused kernels", "cpp_fused_add_native_layer_norm Subgraph"),
        ("upsample_bilinear2d", "aten::upsample_bilinear2d"),
    ],
)
def test_kinds(kind, operators):
    assert set(map(kind_of, operators.split())) == {kind}
