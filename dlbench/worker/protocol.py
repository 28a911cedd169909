"""The messages between the coordinator and a worker, and their encoding.

A frame is its length, then parts that each follow their own length: one of JSON, and one `.npy`
for each tensor. Nothing is pickled.
"""

import io
import json
import struct
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

VERSION = 4
LENGTH = struct.Struct("<Q")

Tensors = Dict[str, np.ndarray]


class Start(NamedTuple):
    """The first request: import this framework. Answered by Ready."""

    protocol: int
    framework: str
    setup: List[Any]
    cpus: List[int]  # To be pinned to; empty for no pinning.
    native_directory: str


class Ready(NamedTuple):
    version: str
    threads: Optional[int]
    vendor_kernels: Optional[bool]
    libraries: str
    warnings: Sequence[str]
    python: str
    cpus: List[int]
    timer: str
    resolution_ns: int
    floor_ns: float
    resident_bytes: int


class Prepare(NamedTuple):
    """Holds a kernel in a slot. Answered by Done."""

    slot: int
    kernel: str
    spec: Dict[str, Any]
    job: List[Any]


class Verify(NamedTuple):
    """Loads the tensors `input/NAME` and calls once. Answered by Called.

    Of each output, the reply has the indices in the tensors `select/NAME/AXIS`.
    """

    slot: int
    outputs: List[str]


class Called(NamedTuple):
    elapsed_ns: int  # The first time, with the building of the call.
    route: str
    execution: str
    device: str
    dtype: str
    shapes: Dict[str, List[int]]
    finite: Dict[str, bool]
    peak_resident_bytes: Optional[int]  # While this slot was being timed.
    parameters: Optional[int] = None  # A model's, counted in the framework's own objects.
    connect_ns: Optional[int] = None  # A transfer's.
    fault: Optional[str] = None  # A transfer's, which its receiver checks; or a script's.
    error: Optional[float] = None  # A script's, if it says what to expect.
    usual_execution: Optional[str] = None  # A kernel's, when the case names none.


class Build(NamedTuple):
    """Holds a model in a slot. Answered by Done."""

    slot: int
    network: List[Any]
    task: List[Any]


class Exercise(NamedTuple):
    """Takes `steps` steps from drawn weights, on the tensors `x[picks]` and `y[picks]`.

    Answered by Called, with the checked elements of the first loss and logits and the last weights.
    """

    slot: int
    draw: List[Any]
    lr: float
    steps: int


class Settle(NamedTuple):
    """Gives a model its initial weights and a synthetic batch, to be timed. Answered by Done."""

    slot: int
    seed: int
    lr: float


class Enrol(NamedTuple):
    """Gives a model its initial weights and a data set, in the tensors. Answered by Done."""

    slot: int
    seed: int
    lr: float


class Train(NamedTuple):
    """Trains on the next batches of the data set. Answered by Trained."""

    slot: int
    steps: int


class Trained(NamedTuple):
    step_ns: List[int]
    input_ns: List[int]
    cpu_ns: int
    losses: List[float]  # For one label.


class Test(NamedTuple):
    """Evaluates the model on the test data. Answered by Tested."""

    slot: int


class Tested(NamedTuple):
    loss: Optional[float]  # None without test data.
    accuracy: Optional[float]
    peak_resident_bytes: Optional[int]


class Script(NamedTuple):
    """Holds a user's own benchmark in a slot, which then answers Verify. Answered by Done."""

    slot: int
    path: str
    case: Dict[str, Any]


class Serve(NamedTuple):
    """Holds a server of transfers in a slot. Answered by Done."""

    slot: int
    listening: List[Any]


class Ports(NamedTuple):
    """Answered by Listens."""

    slot: int


class Listens(NamedTuple):
    port: int
    plain_port: int


class Dial(NamedTuple):
    """Holds a transfer in a slot, connected to its server. Answered by Done."""

    slot: int
    transfer: List[Any]
    address: List[Any]


class Move(NamedTuple):
    """Gives the sender new values, transfers them once and checks them. Answered by Called."""

    slot: int
    seed: int
    trial: int


class Reserve(NamedTuple):
    """Finds two free ports on this address. Answered by Listens."""

    address: str


class Join(NamedTuple):
    """Joins the other ranks. Answered by Joined."""

    membership: List[Any]


class Joined(NamedTuple):
    kind: str


class Reduce(NamedTuple):
    """Holds an all-reduce in a slot, which then answers Move. Answered by Done."""

    slot: int
    elements: int
    dtype: str


class Sample(NamedTuple):
    """Times `blocks` blocks of `calls` calls. Answered by Sampled."""

    slot: int
    calls: int
    blocks: int


class Sampled(NamedTuple):
    wall_ns: List[int]
    cpu_ns: int
    device_ns: List[int]  # CUDA-event times of single calls, made after the blocks.
    phases_ns: Optional[Dict[str, List[int]]] = None


class Release(NamedTuple):
    """Frees a slot. Answered by Done."""

    slot: int


class Forked(NamedTuple):
    """A parent's answer; see `forking`."""

    pid: int


class Done(NamedTuple):
    pass


class Failed(NamedTuple):
    """The answer to any request that raised."""

    status: str
    reason: str


_MESSAGES = {
    name: kind
    for name, kind in globals().items()
    if isinstance(kind, type) and issubclass(kind, tuple)
}


def encode(message: Tuple[Any, ...], tensors: Optional[Tensors] = None) -> bytes:
    tensors = tensors or {}
    parts = [json.dumps([type(message).__name__, message, list(tensors)]).encode()]
    for array in tensors.values():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        parts.append(buffer.getvalue())
    pieces = [piece for part in parts for piece in (LENGTH.pack(len(part)), part)]
    return b"".join([LENGTH.pack(sum(map(len, pieces))), *pieces])


def decode(body: bytes) -> Tuple[Any, Tensors]:
    """The message in a frame, given without its leading length."""
    stream = io.BytesIO(body)

    def part() -> bytes:
        return stream.read(LENGTH.unpack(stream.read(LENGTH.size))[0])

    kind, fields, names = json.loads(part().decode())
    tensors = {name: np.load(io.BytesIO(part()), allow_pickle=False) for name in names}
    return _MESSAGES[kind](*fields), tensors
