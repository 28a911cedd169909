"""Each rank's processors, GPU and address, given what its host has."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dlbench.engine.cluster.hosts import Host, RemoteHost
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import Layout
from dlbench.specs.settings import WorkerSetup

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Place:
    host: Host
    setup: WorkerSetup
    cpus: list[int]  # Empty for no pinning.
    address: str
    crowding: str | None


def _addresses(hosts: Sequence[Host]) -> list[str]:
    far = [h for h in hosts if isinstance(h, RemoteHost) and h.address != h.our_address]
    far = [host for host in far if not host.address.startswith("127.")]
    ours = far[0].our_address if far else LOOPBACK
    return [
        host.address if isinstance(host, RemoteHost) and host in far else ours for host in hosts
    ]


def place_ranks(hosts: Sequence[Host], layout: Layout, setup: WorkerSetup) -> list[Place]:
    # A launcher may have given each task processors and GPUs of its own.
    shares = [(host.facts.boot, frozenset(host.facts.cpus)) for host in hosts]
    places, sharing = [], Counter(shares)
    for rank, (host, address) in enumerate(zip(hosts, _addresses(hosts), strict=True)):
        cpus = hosts[shares.index(shares[rank])].facts.cpus  # Each lists them in its own order.
        start = shares[:rank].count(shares[rank]) * setup.threads
        wanted, rank_setup, crowding = sharing[shares[rank]] * setup.threads, setup, None
        if wanted > len(cpus):
            crowding = (
                f"{wanted} threads of {sharing[shares[rank]]} ranks share {len(cpus)} processors "
                f"on {host.facts.name}, so the times include that contention"
            )
        if setup.gpu is not None:
            seen = [(other.facts.boot, other.facts.gpus) for other in hosts]
            before = seen[:rank].count(seen[rank])
            if layout.gpus and before >= len(layout.gpus):
                raise Failure("unavailable", f"--gpus has none left for rank {rank} on {host.name}")
            gpu = layout.gpus[before] if layout.gpus else setup.gpu + before
            if "SLURM_JOB_ID" in os.environ and 0 < len(host.facts.gpus) <= gpu:
                raise Failure(
                    "unavailable",
                    f"rank {rank} needs cuda:{gpu}, and Slurm shows {host.name} only "
                    f"{len(host.facts.gpus)} of its GPUs; ask for them with --gpus-per-node, since "
                    "--gpus-per-task hides the other tasks'",
                )
            rank_setup = setup._replace(device=f"cuda:{gpu}")
        pinned = cpus[start : start + setup.threads] if not crowding and setup.gpu is None else []
        places.append(Place(host, rank_setup, pinned, address, crowding))
    return places
