import pytest

from dlbench.system import limits
from dlbench.system.disturbances import find_disturbances
from dlbench.system.machine import describe_machine


def tree(root, cgroup, files):
    for name, text in {"../../../proc/self/cgroup": cgroup, **files}.items():
        path = (root / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


@pytest.mark.parametrize(
    ("cgroup", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, 0.5),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_the_cpu_quota(tmp_path, cgroup, files, quota):
    assert limits.cpu_quota(tree(tmp_path, cgroup, files)) == quota


def test_the_memory_limit_counts_cache_as_free(tmp_path):
    files = {"memory.max": "1000", "memory.current": "900", "memory.stat": "inactive_file 300"}
    assert limits.free_memory_bytes(tree(tmp_path, "0::/", files)) == 400


def test_the_limit_that_stalls_counts_as_the_one_that_kills(tmp_path):
    files = {"memory.max": "max", "memory.high": "1000", "memory.current": "900", "memory.stat": ""}
    assert limits.free_memory_bytes(tree(tmp_path, "0::/", files)) == 100


def test_a_version_1_parent_counts_its_childrens_cache_as_free(tmp_path):
    stat = "inactive_file 0\nactive_file 0\ntotal_inactive_file 300\ntotal_active_file 50"
    files = {"limit_in_bytes": "1000", "usage_in_bytes": "900", "stat": stat}
    files = {f"memory/job/memory.{name}": text for name, text in files.items()}
    assert limits.free_memory_bytes(tree(tmp_path, "4:memory:/job/step", files)) == 450


def test_default_threads_stay_within_the_quota(monkeypatch):
    monkeypatch.setattr(limits, "cores", lambda: [[0, 4], [1, 5], [2, 6], [3, 7]])
    monkeypatch.setattr(limits, "cpu_quota", lambda: 2.5)
    assert limits.default_threads() == 2
    assert limits.cpus_by_preference([1, 0, 0, 0, 0, 0, 0.9, 0]) == [1, 3, 0, 2, 5, 7, 4, 6]


def test_only_listed_variables_are_recorded_and_warned_of(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    monkeypatch.setenv("SOME_TOKEN", "secret")
    machine = describe_machine()
    assert "secret" not in repr(machine)
    serious = [item.message for item in find_disturbances(machine, [1.0] * 4096) if item.serious]
    assert "other programs" in serious[0]
    assert "OPENBLAS_CORETYPE=Nehalem" in serious[1]
