import math
import os

import pytest
from msgspec.structs import replace

from dlbench import native
from dlbench.results.records import Roofline, Work
from dlbench.results.rows import summarise
from dlbench.system import probes
from dlbench.system.limits import read_text
from tests.recorded import group, measured

CPUS = sorted(os.sched_getaffinity(0))


def test_the_widest_instruction_set_is_chosen():
    flags = read_text("/proc/cpuinfo").split()
    names = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    expected = next((name for flag, name in names.items() if flag in flags), "baseline")
    assert native.bound().instruction_set() == expected


@pytest.mark.parametrize("size_bytes", [0, 4097, 1 << 20])
def test_probes_give_a_rate_and_leave_the_affinity_alone(size_bytes):
    assert 0 < native.bound().bandwidth_bytes_per_s(CPUS[:2], size_bytes) < math.inf
    assert 0 < native.bound().peak_flop_per_s(CPUS[:1]) < math.inf
    assert sorted(os.sched_getaffinity(0)) == CPUS


@pytest.mark.parametrize(("flops", "moved_bytes", "share"), [(50, 1, 0.5), (1, 8, 0.8)])
def test_the_share_is_of_the_limit_that_binds(flops, moved_bytes, share):
    limit = Roofline(instruction_set="", flop_per_s=100, bytes_per_s=10, impossible_flop_per_s=300)
    work = Work(flops=flops, moved_bytes=moved_bytes)
    [row] = summarise(group(replace(measured("a", [10**9] * 2), work=work, roofline=limit)))
    assert row.roofline_share == pytest.approx(share)


def test_probing_again_keeps_the_best_peak(monkeypatch):
    rates = iter([1.0, 9.0, 2.0])
    monkeypatch.setattr(probes, "_float32_peaks", {})
    monkeypatch.setattr(native.bound(), "peak_flop_per_s", lambda cpus: next(rates))
    peaks = [probes.peak_flop_per_s((0,), "float32", again) for again in (False, False, True, True)]
    assert peaks == [1, 1, 9, 9]
