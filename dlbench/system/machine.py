"""The facts about a machine that a result file keeps."""

import os
import platform
import re
from collections.abc import Iterable

import msgspec
import psutil

from dlbench.system import limits

# Only these are recorded, since an environment also holds secrets.
_RECORDED_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_MAX_CPU_ISA",
    "GOMP_CPU_AFFINITY",
    "GOMP_SPINCOUNT",
    "KMP_AFFINITY",
    "KMP_BLOCKTIME",
    "LD_PRELOAD",
    "MALLOC_ARENA_MAX",
    "MALLOC_MMAP_MAX_",
    "MALLOC_TRIM_THRESHOLD_",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MXNET_ENGINE_TYPE",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_WAIT_POLICY",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    cpu: str
    architecture: str
    cores: int
    processors: int
    cpu_quota: float | None
    memory_bytes: int
    system: str
    python: str
    governor: str | None
    load_average: float
    variables: dict[str, str]

    @property
    def in_brief(self) -> str:
        cores = f"{self.cores} {'core' if self.cores == 1 else 'cores'}"
        return f"{self.cpu}, {cores}, {self.memory_bytes / 2**30:.0f} GiB"


def is_no_secret(variable: str) -> bool:
    return variable in _RECORDED_VARIABLES


def describe_variables(variables: Iterable[tuple[str, str]]) -> str:
    """Each one's name, with its value only if that is known to be no secret."""
    return " ".join(f"{name}={value}" if is_no_secret(name) else name for name, value in variables)


def describe_machine() -> Machine:
    model = re.search(r"^model name\s*: (.+)$", limits.read_text("/proc/cpuinfo"), re.MULTILINE)
    return Machine(
        cpu=model[1] if model else platform.processor() or platform.machine(),
        architecture=platform.machine(),
        cores=len(limits.cores()),
        processors=len(os.sched_getaffinity(0)),
        cpu_quota=limits.cpu_quota(),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.release()}",
        python=platform.python_version(),
        governor=limits.read_text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
        load_average=os.getloadavg()[0],
        variables={
            name: os.fsencode(os.environ[name]).decode(errors="replace")
            for name in _RECORDED_VARIABLES
            if name in os.environ
        },
    )
