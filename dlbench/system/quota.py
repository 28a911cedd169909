"""How long a cgroup's CPU quota has held this process and its children back."""

from collections.abc import Callable
from pathlib import Path

from dlbench.system.limits import cgroup_folders, read_text


def _throttled_ns(folder: Path) -> int:
    counts = dict(line.split() for line in read_text(folder / "cpu.stat").splitlines())
    return int(counts.get("throttled_time", 0)) + 1000 * int(counts.get("throttled_usec", 0))


def throttle_counter(root: Path = Path("/")) -> Callable[[], int]:
    """Makes a counter of the nanoseconds for which a quota has held the processors back."""
    limited = [
        folder
        for folder in cgroup_folders("cpu", root)
        if (read_text(folder / "cpu.max") or read_text(folder / "cpu.cfs_quota_us"))[:1].isdigit()
    ]
    return lambda: sum(map(_throttled_ns, limited))
