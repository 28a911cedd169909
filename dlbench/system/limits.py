"""The processors and memory that this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil


def read_text(path: Path | str) -> str:
    """The content of a file under /proc or /sys, or nothing if it cannot be read."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """Yields this process's cgroup and its ancestors, any of which may set a limit."""
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            cgroup = Path(path.lstrip("/"))
            yield from (mount / folder for folder in [cgroup, *cgroup.parents])


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The cgroup's allowance, in processors."""
    quotas = []
    for folder in cgroup_folders("cpu", root):
        version_1 = [read_text(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = read_text(folder / "cpu.max").split() or version_1
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def free_memory_bytes(root: Path = Path("/")) -> int:
    free = [psutil.virtual_memory().available]
    for folder in cgroup_folders("memory", root):
        # Past `memory.high`, the kernel stalls a process instead of killing it.
        texts = [read_text(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
        limits = [int(text) for text in texts if text.isdigit()]
        used = read_text(folder / "memory.current") or read_text(folder / "memory.usage_in_bytes")
        if limits and used.isdigit():
            counts = dict(line.split() for line in read_text(folder / "memory.stat").splitlines())
            # In version 1, the usage counts the cgroups below, as only the `total_` counters do.
            reclaimable = sum(
                int(counts.get(f"total_{name}", counts.get(name, 0)))
                for name in ("inactive_file", "active_file")
            )
            free.append(min(limits) - int(used) + reclaimable)
    return max(0, min(free))


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    counts = dict(line.split() for line in read_text("/proc/vmstat").splitlines())
    return int(counts.get("oom_kill", 0))


def cores() -> list[list[int]]:
    """The processors that this process may run on, grouped by physical core."""
    grouped: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = read_text(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        grouped.setdefault(siblings or str(cpu), []).append(cpu)
    return list(grouped.values())


def most_threads() -> int:
    allowed, quota = len(os.sched_getaffinity(0)), cpu_quota()
    return allowed if quota is None else min(allowed, math.ceil(quota))


def default_threads() -> int:
    """One for each physical core, as far as the quota covers whole ones."""
    count, quota = len(cores()), cpu_quota()
    return count if quota is None else max(1, min(count, math.floor(quota)))


def cpus_by_preference(busy_shares: list[float]) -> list[int]:
    """One processor from each core, the idle cores first, and then their siblings."""

    def load(core: list[int]) -> int:
        return round(2 * max(busy_shares[cpu] if cpu < len(busy_shares) else 0 for cpu in core))

    ordered = sorted(cores(), key=load)
    return [core[0] for core in ordered] + [cpu for core in ordered for cpu in core[1:]]


def busy_shares(interval_s: float = 0.1) -> list[float]:
    """How busy each processor is, from 0 to 1."""
    return [percent / 100 for percent in psutil.cpu_percent(interval_s, percpu=True)]
