"""Device time as a metric: from records to verdicts, in real workers on the doubles."""

import itertools
import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dlbench import load
from dlbench.engine.schedule import pilot
from dlbench.options import Given
from dlbench.results.records import DeviceTurn, Group
from dlbench.system.gpu_peaks import gpu_peaks
from dlbench.worker.device_time import choose_cupti, reduce_records
from dlbench.workloads.benchmark import Planning
from dlbench.workloads.registry import require_benchmark
from tests import recorded

ON_GPU = ["--shape=8x8x8", "--device=cuda:0"]
REFUSING = {"DOUBLE_CUPTI_REFUSES": "39"}
spans = st.tuples(st.integers(1, 200), st.integers(0, 40)).map(lambda own: (own[0], sum(own)))


@given(st.lists(spans, min_size=1), st.randoms(), st.integers(0, 2**62))
def test_records_reduce_to_what_counting_each_nanosecond_gives(records, random, origin):
    busy = {moment for start, end in records for moment in range(start, end)}
    span = max(end for _, end in records) - min(start for start, _ in records)
    moved = [(start + origin, end + origin) for start, end in records]
    random.shuffle(moved)
    assert reduce_records(moved) == (span, len(busy), len(records))


@given(st.lists(spans), st.sampled_from([(0, 0), (0, 9), (9, 0), (9, 8)]))
def test_one_record_without_times_spoils_the_call(records, lost):
    assert reduce_records([*records, lost]) is None


def test_the_cupti_that_is_loaded_wins_and_then_that_of_the_frameworks_cuda():
    installed = ["/site/cu13/libcupti.so.13", "/site/cupti/libcupti.so.12"]
    line = "7f00-7f10 r-xp 00000000 08:01 42    /my site/{}\n"
    assert choose_cupti(line.format("libcupti.so.12"), installed) == "/my site/libcupti.so.12"
    assert choose_cupti(line.format("libcublas.so.12"), installed) == installed[1]
    assert choose_cupti(line.format("libc.so.6"), installed) == installed[0]
    assert choose_cupti("", []) == "libcupti.so"


@pytest.mark.parametrize(
    ("clock_at", "round_s", "is_steady", "ends_s"),
    [
        (lambda s: 1500, 0.05, True, 0.5),
        (lambda s: max(1400, 1980 - 600 * s), 0.05, True, 1.5),
        (lambda s: 1980 - 300 * s, 0.05, False, 3.25),
        (lambda s: None, 0.05, True, 0.5),
        (lambda s: 1500, 4, True, 4),
    ],
)
def test_the_warm_up_lasts_until_the_clock_is_steady(clock_at, round_s, is_steady, ends_s):
    rounds = []

    def now_s():
        return len(rounds) * (round_s + 1e-6)

    def run_round():
        rounds.append(clock_at(now_s()))
        return list(filter(None, rounds[-1:]))

    assert pilot.steady_the_clock(run_round, now_s) == is_steady
    assert now_s() == pytest.approx(ends_s, abs=0.26)


@pytest.mark.parametrize(
    ("gpu", "teraflops", "terabytes"),
    [  # NVIDIA's data sheets: float64, float32, TF32 and bfloat16.
        (("NVIDIA A100", 8, 0, 108, 1_410_000, 1_215_000, 5120), (19.5, 19.5, 156, 312), 1.555),
        (("NVIDIA L40S", 8, 9, 142, 2_520_000, 9_001_000, 384), (1.43, 91.6, 183, 362), 0.864),
        (("NVIDIA L40", 8, 9, 142, 2_490_000, 9_001_000, 384), (1.41, 90.5, 90.5, 181), 0.864),
        (("NVIDIA H20", 9, 0, 78, 1_980_000, 2_619_000, 6144), (1, 40, 74, 148), 4.0),
        (("GeForce RTX 4090", 8, 9, 128, 2_520_000, 10_501_000, 384), (1.3, 82.6, 82.6, 330), 1.0),
    ],
)
def test_a_gpus_peaks_are_its_data_sheets(gpu, teraflops, terabytes):
    names = ["major", "minor", "multiprocessors", "clock_khz", "memory_khz", "bus_bits"]
    name, attributes = gpu[0], dict(zip(names, gpu[1:], strict=True), cache_bytes=0)
    peaks = [gpu_peaks(name, attributes, own) for own in ("float64", "float32", "tf32", "bfloat16")]
    assert [peak.flop_per_s / 1e12 for peak in peaks] == pytest.approx(teraflops, 0.08)
    assert peaks[0].bytes_per_s / 1e12 == pytest.approx(terabytes, 0.01)
    assert gpu_peaks(name, {**attributes, "major": 99}, "float32").flop_per_s is None


def planned(command, **options):
    benchmark = require_benchmark(*command.split())
    given = {name: Given([text]) for name, text in {"framework": "torch", **options}.items()}
    return benchmark.plan(benchmark.read(given), Planning(lenient=True))


def test_default_shapes_are_larger_where_every_device_is_a_gpu():
    def first_shape(**options):
        return planned("micro gemm", **options)[0].rows[0].entry.parameters["shape"]

    assert first_shape(device="cuda:0") == "4096x4096x4096"
    assert first_shape(device="cuda:0", shape="2x3x4") == "2x3x4"
    assert first_shape(device="cpu,cuda:0") == first_shape() == "256x256x256"


def test_explain_takes_device_time_on_a_gpu_and_then_needs_no_empty_call():
    for options, metric in [({}, "device"), ({"metric": "wall"}, "wall")]:
        [group] = planned("explain fcn5", device="cuda:0", **options)
        assert group.limits.metric == metric
        assert any(row.entry.is_empty_call for row in group.rows) == (metric == "wall")


@pytest.mark.parametrize("words", [["micro", "gemm"], ["comm", "grpc"], ["macro", "fcn5"]])
def test_the_metric_needs_a_gpu(dlbench, words):
    assert "--metric: device time needs" in dlbench.refusal(*words, "--metric=device")


def test_verdicts_rest_on_device_time_in_a_run_and_between_runs(dlbench, posing_numpy):
    def run(output, **contestants):
        who = ",".join(
            f"{label}={posing_numpy(**contestant)}" for label, contestant in contestants.items()
        )
        words = ["--metric=device", "--replicates=2", f"--output={output}", "--framework", who]
        dlbench.rows("gemm", *ON_GPU, *words)
        return load(dlbench.folder / output)  # Here, other tests do not count as rivals.

    a, b = run("old.jsonl", a={"kernels": [1000, 1000]}, b={"kernels": [1000], "hidden": [7000]})
    assert (a["device_time_s"], a["device_busy_s"]) == pytest.approx((6e-6, 2e-6))
    assert (a["device_launches"], a["device_method"], a["metric"]) == (2, "cupti", "device")
    assert a["device_time_low_s"] <= a["device_time_s"] <= a["device_time_high_s"]
    assert a["gflop_per_s"] == pytest.approx(1024 / 6000)
    assert "waits for launches" in a["warnings"]
    assert (b["ratio"], b["verdict"]) == (pytest.approx(2), "slower")
    resumed = [*ON_GPU, "--metric=wall", "--framework=numpy", "--output=old.jsonl", "--resume"]
    assert "was measured with --metric device" in dlbench.refusal(
        "micro", "gemm", *resumed, "--threads=1"
    )

    run("new.jsonl", a={"kernels": [18_000]})
    dlbench.variables.clear()
    assert "rest on that" in " ".join(
        dlbench.run("report", "old.jsonl", "--verbose").stdout.split()
    )
    gate = ["compare", "old.jsonl", "new.jsonl", "--fail-on-regression=5", "--format=jsonl"]
    pair = json.loads(dlbench.run(*gate, status=1).stdout.splitlines()[0])
    assert (pair["ratio"], pair["metric"]) == (pytest.approx(3), "device")
    text = (dlbench.folder / "new.jsonl").read_text()
    (dlbench.folder / "new.jsonl").write_text(text.replace('"cupti"', '"events"'))
    assert "by one method" in dlbench.run(*gate, status=2).stderr
    assert "by cupti in the old run" in " ".join(dlbench.run(*gate[:3]).stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["wall", "device"])
def test_a_fall_back_is_announced_and_no_ratio_mixes_methods(dlbench, posing_numpy, metric):
    contestants = {
        "traced": {},
        "lossy": {"DOUBLE_CUPTI_DROPS": "3"},
        "refused": REFUSING,
        "losing": {"DOUBLE_CUPTI_DROPS": "1"},
        "streamless": {"exposes_stream": False, **REFUSING},
        "idle": {"kernels": []},
    }
    who = ",".join(
        f"{label}={posing_numpy(**contestant)}" for label, contestant in contestants.items()
    )
    words = [*ON_GPU, f"--metric={metric}", "--framework", who]
    rows = dlbench.rows("gemm", *words, status=int(metric == "device"))
    told = [row["reason"] or row["warnings"] for row in rows[2:]]
    causes = ["a profiler is using", "keeps losing records", "exposes no stream", "ran nothing"]
    assert [cause in text for cause, text in zip(causes, told, strict=True)] == [True] * 4
    if metric == "wall":
        methods = ["cupti", "cupti", "events", "events", None, None]
        assert [row["device_method"] for row in rows] == methods
        assert [row["device_time_s"] for row in rows[:4]] == [pytest.approx(250e-6)] * 4
        assert "fell back to CUDA events" in told[0]
    else:
        assert [row["status"] for row in rows] == ["ok"] * 2 + ["unavailable"] * 4
        assert [row["ratio"] for row in rows[1:3]] == [pytest.approx(1), None]


def test_a_roofline_and_an_impossible_rate(dlbench, posing_numpy):
    who = f"right={posing_numpy(kernels=[8025])},broken={posing_numpy(kernels=[100])}"
    words = ["--shape=512x512x512", "--device=cuda:0", "--metric=device", "--framework", who]
    right, broken = dlbench.rows("gemm", *words, "--output=r.jsonl", status=1)
    assert right["roofline_share"] == pytest.approx(0.5, 0.01)  # Of an H100's 66.9 TFLOP/s.
    assert "a broken measurement" in broken["reason"]
    dlbench.variables.clear()
    dlbench.run("report", "r.jsonl", "--format=html", "--output=page.html")
    assert "(sm_90)" in (dlbench.folder / "page.html").read_text()


@pytest.mark.slow
def test_judge_times_a_candidates_other_streams(dlbench, posing_numpy):
    source = "from sitecustomize import launch\nimport numpy\ndef candidate(a, b):\n    {}\n"
    bodies = {"aside": "launch(1, 1000); launch(2, 495_000); return a @ b", "wrong": "return a"}
    for name, body in bodies.items():
        (dlbench.folder / f"{name}.py").write_text(source.format(body))
    words = ["--shape=8x8x8", "--device=cuda:0", "--metric=device", "--framework", posing_numpy()]
    _, aside, wrong = dlbench.rows_of("judge", "gemm", "aside.py", "wrong.py", *words, status=1)
    assert (aside["ratio"], aside["device_launches"]) == (pytest.approx(2), 2)
    assert wrong["status"] == "wrong-result"


def test_the_event_times_of_an_older_file_are_kept_and_named(dlbench):
    dlbench.rows("gemm", "--shape=8x8x8", "--framework=numpy", "--output=r.jsonl")
    header, group = map(json.loads, (file := dlbench.folder / "r.jsonl").read_text().splitlines())
    [row] = group["rows"]
    names = "name driver sm_clock_mhz memory_clock_mhz peak_memory_bytes power_w energy_j"
    row["gpu"] = {"uuid": "GPU-1", "other_processes": 0, **dict.fromkeys(names.split())}
    for turn, times in zip(
        row["replicates"][0]["turns"], itertools.cycle([[10, 20, 30]]), strict=False
    ):
        turn["device_ns"] = times
    file.write_text(f"{json.dumps(header)}\n{json.dumps(group)}\n")
    [loaded] = load(file)
    assert loaded["device_time_s"] == pytest.approx(20e-9)
    assert loaded["device_method"] == "events with launch"
    assert "launching and waiting" in loaded["warnings"]


def test_a_step_shows_its_busy_share_and_is_explained_by_its_kernels_busy_time(dlbench):
    def traced(row, span_ms, busy_ms):
        turn = DeviceTurn(span_ns=[span_ms * 10**6], busy_ns=[busy_ms * 10**6], launches=[2])
        replicates = [replace(replicate, device_turns=[turn]) for replicate in row.replicates]
        return replace(row, replicates=replicates, device_method="cupti")

    by_wall = recorded.explained({"torch": 40}, {("gemm", "a b"): [30]})
    step, kernel = by_wall.rows
    rows = [traced(step, 20, 10), traced(kernel, 7, 4)]
    file = recorded.write(
        dlbench.folder / "r.jsonl", [replace(by_wall, rows=rows, metric="device")]
    )
    first = load(file)[0]
    assert (first["kernels_s"], first["unaccounted_s"]) == pytest.approx((0.008, 0.012))
    text = dlbench.run("report", file, "--verbose").stdout
    assert re.search(r"busy.*\n.* 25% ", text)
    assert "--metric device" in text


def test_a_file_whose_ratios_would_mix_methods_is_refused():
    rows = [recorded.by(name, 1) for name in "ab"]
    turns = [DeviceTurn(span_ns=[1])]
    rows = [
        replace(
            row,
            device_method=own,
            replicates=[replace(r, device_turns=turns) for r in row.replicates],
        )
        for row, own in zip(rows, ["cupti", "events"], strict=True)
    ]
    line = msgspec.json.encode(recorded.group(*rows))[:-1] + b',"metric":"device"}'
    with pytest.raises(msgspec.ValidationError, match="by one method"):
        msgspec.json.decode(line, type=Group)
