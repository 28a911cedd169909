"""One experiment of a config, as a tool script is told it."""

import os
from dataclasses import dataclass

from dlbench.engine.contestants import Contestant
from dlbench.engine.executor import require_present
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workload import Kind, Workload
from dlbench.results.records import Work
from dlbench.specs.settings import WorkerSetup


@dataclass(frozen=True)
class ToolWorkload(Workload):
    """Runs a tool script. Its contestant has that as `where`, and its interpreter as `python`."""

    kind = Kind("tool", once_in_a_job=True)

    net_type: str
    network: str
    batch_size: int
    lr: float
    epochs: int
    epoch_size: int
    gpus: tuple[int, ...]  # Empty on the CPU.
    count: int  # Threads on the CPU, and otherwise ranks.
    host_file: str | None = None

    def work(self) -> Work:
        return Work(samples=min(self.batch_size * (self.count if self.gpus else 1), 2**62))

    def workers(self, contestant: Contestant, replicate: int) -> list[WorkerKey]:
        setup = (
            WorkerSetup(f"cuda:{max(self.gpus)}") if self.gpus else WorkerSetup(threads=self.count)
        )
        require_present(contestant, setup)
        return []

    def arguments(self, log: str) -> list[str]:
        told = {
            "-netType": self.net_type,
            "-log": log,
            "-batchSize": self.batch_size,
            "-network": self.network,
            "-lr": self.lr,
            "-devId": ",".join(map(str, self.gpus)) or -1,
            "-numEpochs": self.epochs,
            "-epochSize": self.epoch_size,
            "-gpuCount" if self.gpus else "-cpuCount": self.count,
            **({"-hostFile": os.path.abspath(self.host_file)} if self.host_file else {}),
        }
        return [str(word) for pair in told.items() for word in pair]
