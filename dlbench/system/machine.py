"""The facts about a machine that a result file keeps."""

import os
import platform
import re

import msgspec
import psutil

from dlbench.system import limits
from dlbench.system.redaction import RECORDED_VARIABLES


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
            for name in RECORDED_VARIABLES
            if name in os.environ
        },
    )
