"""From the options of `comm grpc` to its cases."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from dlbench.engine.plan import Case
from dlbench.specs import transfer
from dlbench.specs.options import Option, Value, choice, integer, one_of, spell
from dlbench.specs.settings import WorkerSetup, parse_device
from dlbench.specs.sizes import parse_size, size_or_shape, spell_size
from dlbench.system.limits import most_threads
from dlbench.workloads.sweeps import Sweeps, combinations
from dlbench.workloads.transfer.workload import Remote, TransferWorkload

_LARGEST_CHUNK_BYTES = 1 << 30


def _chunk_size(text: str) -> str:
    if (size := parse_size(text)) > _LARGEST_CHUNK_BYTES:
        raise ValueError(f"{text} is more than 1GiB")
    return spell_size(size)


def _direction(text: str) -> str:
    return choice(*transfer.DIRECTIONS)(re.sub("[-_ ]", "", text))


_SIZES = ",".join(spell_size(1024 * 4**step) for step in range(10))
_CHUNK = spell_size(transfer.Transfer(()).chunk_bytes)
TRANSFER_OPTIONS = [
    Option("size", "BYTES|SHAPE", size_or_shape, _SIZES, "as in 4MiB, 4MiB+1 or 512x512"),
    Option("transport", "NAME", choice(*transfer.TRANSPORTS), ",".join(transfer.TRANSPORTS), "how"),
    Option("direction", "|".join(transfer.DIRECTIONS), _direction, "push", "push is to the server"),
    Option(
        "concurrency", "N", integer(1, transfer.MOST_CONCURRENCY), "1", "calls in flight at once"
    ),
    Option("chunk_size", "BYTES", _chunk_size, _CHUNK, "of each message of `stream`"),
    one_of("compression", "|".join(transfer.COMPRESSIONS), "gRPC's own"),
    one_of("tls", "off|on", "on every connection"),
    one_of("allocator", "stock|keeping", "glibc's as it comes, or told to keep freed memory"),
    one_of("dtype", "|".join(transfer.DTYPES), "a size that it does not divide is sent as uint8"),
    Option("device", "cpu|cuda:N", parse_device, "cpu", "where the tensors start and end"),
    Option("threads", "N", integer(), "", "processors that both sides share (default: all)"),
]


def transfer_cases(
    sweeps: Sweeps, remote: Remote | None = None, sizes_interleave: bool = False
) -> list[Case]:
    sweeps = {**sweeps, "threads": sweeps.get("threads") or [most_threads()]}
    # Each has its own memory of silence: a server speaks either TLS or not.
    remotes = {
        tls: remote and replace(remote, address=remote.address._replace(tls=tls))
        for tls in (False, True)
    }
    cases, every = [], list(combinations(TRANSFER_OPTIONS, sweeps))
    sizes = list(dict.fromkeys(_transfer(settings).size_bytes for settings in every))
    ascending = sizes == sorted(sizes) and not sizes_interleave
    for settings in every:
        spec, tls, size = _transfer(settings), settings["tls"] == "on", settings["size"]
        parameters: dict[str, Value] = {
            **settings,
            "size": spell_size(size) if isinstance(size, int) else spell(size),
            "dtype": spec.dtype,
            **({"server": str(remote.address)} if remote else {}),
        }
        keeping = settings["allocator"] == "keeping"
        setup = WorkerSetup(settings["device"], settings["threads"], keeps_memory=keeping)
        # The stock allocator stops returning blocks as large as any that it has seen freed. So a
        # process may serve smaller tensors first, but no larger one, and no other way to send them.
        company = "" if keeping else repr({**settings, "size": sizes if ascending else size})
        workload = TransferWorkload(spec, setup, tls, remotes[tls], company)
        cases.append(Case("grpc", parameters, workload))
    return cases


def _transfer(settings: dict[str, Any]) -> transfer.Transfer:
    shape, dtype = settings["size"], settings["dtype"]
    if isinstance(shape, int):
        dtype = "uint8" if shape % np.dtype(dtype).itemsize else dtype
        shape = (shape // np.dtype(dtype).itemsize,)
    how = [settings[name] for name in ("transport", "direction", "concurrency")]
    return transfer.Transfer(shape, dtype, *how)._replace(
        chunk_bytes=parse_size(settings["chunk_size"]), compression=settings["compression"]
    )
