"""Whether NVML's figures in a row are plausible beside nvidia-smi's limits."""

import shutil
import subprocess
from collections.abc import Iterator

from dlbench.gpu_checks.session import TIMEOUT_S, GpuSession, Outcome, Skip, judged
from dlbench.report.numbers import percent

_SIDE = 4096


def _limits(uuid: str) -> list[float | None]:
    query = "--query-gpu=power.max_limit,clocks.max.sm,memory.total"
    command = ["nvidia-smi", f"--id={uuid}", query, "--format=csv,noheader,nounits"]
    cells = subprocess.check_output(command, text=True, timeout=TIMEOUT_S).split(",")
    return [None if "[" in cell else float(cell) for cell in cells]  # As in [N/A].


def readings(bench: GpuSession) -> Iterator[Outcome]:
    if not shutil.which("nvidia-smi"):
        raise Skip("nvidia-smi is not on the PATH")
    shape = "x".join([str(_SIDE)] * 3)
    [row] = bench.measure("micro gemm", bench.contestants[:1], shape=shape, cache="warm")
    if (gpu := row.gpu) is None:
        yield judged(False, str(row.reason))
        return
    watts, megahertz, mebibytes = _limits(gpu.uuid)
    held = gpu.peak_memory_bytes and gpu.peak_memory_bytes / 2**20
    for unit, ours, most, least in [
        ("W", gpu.power_w, watts and 1.2 * watts, 0.15 * (watts or 0)),
        ("MHz", gpu.sm_clock_mhz, megahertz, 0.2 * (megahertz or 0)),
        ("MiB", held, mebibytes, 3 * 4 * _SIDE**2 / 2**20),
    ]:
        if ours and most:
            yield judged(
                least <= ours <= most, f"{ours:,.0f} {unit}, in {least:,.0f} to {most:,.0f}"
            )
        else:
            yield Outcome("skip", f"{unit}: {gpu.why_missing() or 'nvidia-smi gives no limit'}")
    narrow = bench.measure("micro gemm", bench.contestants[:1], shape=shape, dtype="tf32,float16")
    for own in [row, *narrow]:
        if (share := own.roofline_share) is not None:
            reached = f"a {own.entry.parameters['dtype']} GEMM reaches {percent(share)}"
            yield judged(0.2 <= share <= 1.3, f"{reached} of the roofline")
