"""The kernel's accounts, of real processes."""

import os
import subprocess
import sys

import pytest

from dlbench.system.quota import throttle_counter

pytestmark = pytest.mark.contention
CPU = max(os.sched_getaffinity(0))


def test_rows_that_share_their_only_processor_with_a_busy_loop_get_no_verdict(dlbench):
    dlbench.prefix = ["taskset", "--cpu-list", str(CPU)]
    with subprocess.Popen([*dlbench.prefix, sys.executable, "-c", "while True: pass"]) as rival:
        try:
            words = ["--shape=64x64x64", "--framework=a=numpy,b=numpy", "--budget=0.4"]
            _, row = dlbench.rows("gemm", *words, "--replicates=2")
        finally:
            rival.kill()
    assert (row["status"], row["verdict"], row["ratio_low"]) == ("ok", "unclear", None)
    assert "other programs" in row["warnings"]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job", {"job/cpu.max": "50000 100000", "job/cpu.stat": "throttled_usec 7"}),
        ("1:cpu:/a/b", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.stat": "throttled_time 7000"}),
    ],
)
def test_throttling_is_read_from_the_cgroup_that_has_the_quota(tmp_path, line, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert throttle_counter(tmp_path)() == 7000
