"""The engine's GPU path, in real processes, with both doubles and a NumPy that poses as a GPU."""

import json

import pytest

from dlbench.system.nvml import GpuReading, mean_power_w
from tests.running import contestant


@pytest.fixture
def on_gpu(dlbench, posing_numpy):
    def rows(*words, device="cuda:0", status=0, **options):
        words = ["--shape=8x8x8", f"--device={device}", *words]
        return dlbench.rows("gemm", *words, "--framework", posing_numpy(**options), status=status)

    return rows


def test_a_row_has_nvmls_figures_and_the_clock_at_which_it_was_timed(dlbench, on_gpu):
    dlbench.variables["DOUBLE_NVML_BOOSTED"] = "5"
    [row] = on_gpu("--output=r.jsonl", "--cache=warm", "--metric=wall")
    assert (row["device"], row["device_time_s"]) == ("cuda:0", pytest.approx(250e-6))
    assert (row["gpu_name"], row["gpu_driver"], row["gpu_missing"]) == ("Double A", "999.1", None)
    assert (row["gpu_sm_clock_mhz"], row["gpu_memory_clock_mhz"]) == (1500, 5000)
    assert (row["gpu_other_processes"], row["gpu_throttled_samples"]) == (0, 0)
    assert row["gpu_peak_memory_bytes"] == 2**30
    assert row["gpu_energy_j"] > 0
    table = dlbench.run("report", "r.jsonl", "--verbose").stdout
    assert "250 µs" in table
    assert "GPU: Double A" in table


def test_cold_cache_and_tf32_on_a_second_gpu_matched_by_uuid(on_gpu):
    [row] = on_gpu("--cache=cold", "--dtype=tf32", device="cuda:1")
    assert (row["gpu_name"], row["cache"], row["dtype"]) == ("Double B", "cold", "tf32")
    assert row["gpu_energy_j"] is None
    assert row["device_time_s"] == pytest.approx(250e-6)


def test_a_silent_fall_back_to_the_cpu_is_a_failure(on_gpu):
    [row] = on_gpu(falls_back=True, status=1)
    assert (row["time_s"], row["reason"]) == (None, "it ran on cpu instead of cuda:0")


def test_throttled_samples_are_flagged_and_kept_and_neighbours_counted(dlbench, on_gpu):
    (dlbench.folder / "gpu-processes").write_text("1\n")
    dlbench.variables.update(
        DOUBLE_NVML_THROTTLE="0x24",
        DOUBLE_NVML_FAIL="nvmlDeviceGetCurrentClocksEventReasons",
        DOUBLE_NVML_ERROR="13",
    )
    [row] = on_gpu()
    assert row["gpu_throttled_samples"] == row["samples"] > 0
    assert row["gpu_other_processes"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "column", "reason"),
    [
        ("nvmlDeviceGetTotalEnergyConsumption", "gpu_energy_j", "energy: Not Supported"),
        ("nvmlDeviceGetClockInfo", "gpu_sm_clock_mhz", "clocks: Not Supported"),
        ("nvmlDeviceGetComputeRunningProcesses_v3", "gpu_other_processes", "processes: Not"),
        ("nvmlDeviceGetCurrentClocksEventReasons", "gpu_throttled_samples", "throttling: Not"),
        ("nvmlDeviceGetMemoryInfo", "reason", "free memory: Not"),
        ("all", "gpu_name", "NVML: Not"),
    ],
)
def test_what_nvml_cannot_give_is_null_with_a_reason(dlbench, on_gpu, function, column, reason):
    dlbench.variables["DOUBLE_NVML_FAIL"] = function
    [row] = on_gpu("--cache=warm")
    assert (row["status"], row[column]) == ("ok", None)
    assert reason in row["gpu_missing"]


@pytest.mark.parametrize(("free_bytes", "workers"), [(2**33, 2), (1500, 4)])
def test_workers_are_ended_only_when_gpu_memory_is_tight(dlbench, on_gpu, free_bytes, workers):
    dlbench.variables["DOUBLE_NVML_FREE"] = str(free_bytes)
    rows = on_gpu("--shape=8x8x9,99999x99999x8", "--replicates=2", status=1)
    assert [row["status"] for row in rows] == ["ok", "ok", "out-of-memory"]
    assert "cuda:0's memory" in rows[2]["reason"]
    assert len((dlbench.folder / "gpu-processes").read_text().split()) == workers


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "tensorflow", "mxnet"])
def test_a_framework_that_cannot_reach_the_gpu_never_runs_on_the_cpu(dlbench, doubles, name):
    dlbench.variables.update(LD_LIBRARY_PATH=str(doubles), CUDA_VISIBLE_DEVICES="")
    framework = contestant(name).framework
    [row] = dlbench.rows(
        "gemm", "--shape=8x8x8", "--device=cuda:1", "--framework", framework, status=1
    )
    assert (row["status"], row["time_s"]) == ("unavailable", None)


@pytest.mark.parametrize(
    ("result", "device", "cause"),
    [("34", "cuda:0", "stub"), ("100", "cuda", "no device"), ("0", "cuda:2", "cuda:0, cuda:1")],
)
def test_a_missing_gpu_gets_one_line(dlbench, doubles, result, device, cause):
    dlbench.variables.update(LD_LIBRARY_PATH=str(doubles), DOUBLE_CUINIT=result)
    assert cause in dlbench.refusal("micro", "gemm", "--device", device)


def test_no_driver_gets_one_line(dlbench):
    dlbench.variables["CUDA_VISIBLE_DEVICES"] = ""
    assert "cuda:0: no GPU here" in dlbench.refusal("micro", "gemm", "--device", "cuda:0")
    assert list(dlbench.folder.iterdir()) == []


def test_power_is_exact_from_a_counter_that_steps_rarely():
    readings = [
        GpuReading(ms / 1000, ms // 100 * 100 * 300, None, None) for ms in range(35, 480, 5)
    ]
    assert mean_power_w(readings) == pytest.approx(300)
    assert mean_power_w(readings[:20]) is None


def test_a_tool_script_is_told_its_gpus_and_their_power_is_recorded(dlbench, doubles):
    dlbench.variables["LD_LIBRARY_PATH"] = str(doubles)
    (folder := dlbench.folder / "tools/own").mkdir(parents=True)
    (folder / "ownbm.py").write_text(
        "import sys, time\ntime.sleep(1.5)\nprint(*sys.argv)\nprint('-t 1 -a 1 -I 1:-:1')"
    )
    (dlbench.folder / "hosts").write_text("a.invalid\nb.invalid\n")
    row = "fc; fcn5; 0,1; 4; 8; 1; 8; 0.1"
    (dlbench.folder / "x.config").write_text(f"tools: own\nhost_file: hosts\n{{{row}}}")
    row = json.loads(dlbench.run("run", "x.config", "--format=jsonl").stdout)
    [log] = [path.read_text() for path in dlbench.folder.glob("logs/*")]
    assert "-devId 0,1 " in log
    assert f"-gpuCount 4 -hostFile {dlbench.folder / 'hosts'}" in log
    assert row["gpu_power_w"] > 0
