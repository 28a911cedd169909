"""One transfer of a tensor, and the server that it goes to."""

from typing import Any, List, NamedTuple, Optional

import numpy as np

from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume

TRANSPORTS = ("protobuf", "bytes", "stream", "tcp")
SINGLE_MESSAGES = ("protobuf", "bytes")
DIRECTIONS = ("push", "pull", "roundtrip")
COMPRESSIONS = ("none", "gzip", "deflate")
DTYPES = ("float32", "float64", "float16", "uint8")
MOST_CONCURRENCY = 64
MESSAGE_OVERHEAD_BYTES = 1024  # More than a protobuf's dtype and shape take.
LARGEST_MESSAGE_BYTES = 2**31 - 1  # gRPC's and protobuf's lengths are signed 32-bit numbers.


class Transfer(NamedTuple):
    shape: Shape
    dtype: str = "float32"
    transport: str = "stream"
    direction: str = "push"
    concurrency: int = 1  # Each of these calls has tensors of its own.
    chunk_bytes: int = 1 << 20
    compression: str = "none"

    @property
    def size_bytes(self) -> int:
        return volume(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def single_message(self) -> bool:
        return self.transport in SINGLE_MESSAGES

    @property
    def moved_bytes(self) -> int:
        return self.size_bytes * self.concurrency * (2 if self.direction == "roundtrip" else 1)

    def footprint_bytes(self) -> int:
        """Estimates one side's memory, where a single message exists in several copies."""
        copies = {"protobuf": 5, "bytes": 4}.get(self.transport, 1)
        in_flight = 8 * min(self.chunk_bytes, self.size_bytes) * (self.transport == "stream")
        return copies * self.moved_bytes + in_flight * self.concurrency


def transfer_from_json(fields: List[Any]) -> Transfer:
    """Reads a transfer that a server got from outside. Raises ValueError unless it is sound."""
    spec = Transfer(tuple(fields[0]), *fields[1:])
    counts = [*spec.shape, spec.concurrency, spec.chunk_bytes]
    if not (
        all(type(count) is int and count > 0 for count in counts)
        and 0 < len(spec.shape) <= 8
        and spec.concurrency <= MOST_CONCURRENCY
        and (spec.dtype in DTYPES and spec.compression in COMPRESSIONS)
        and (spec.transport in TRANSPORTS and spec.direction in DIRECTIONS)
    ):
        raise ValueError("not a transfer that this dlbench knows")
    return spec


class Listening(NamedTuple):
    """How a server is to listen. Port 0 is any free one."""

    host: str
    port: int
    token: str
    limit_bytes: int  # For one tensor.
    memory_bytes: int  # For all that it holds at once.
    certificate: Optional[str] = None  # With the key, in PEM; they turn TLS on.
    key: Optional[str] = None
    fixed_window: bool = False  # See `transfer.wire.options`.
    lasting: bool = False  # It outlives its clients, so it gives back their memory.


class Address(NamedTuple):
    """How a client reaches a server."""

    host: str
    port: int
    token: str
    tls: bool = False
    authority: Optional[str] = None  # The certificate to trust, in PEM; by default the system's.
    fixed_window: bool = False
    is_own: bool = False  # dlbench started the server, and watches it as it does any worker.

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
