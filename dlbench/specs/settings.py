"""Where and how a case runs."""

import re
from typing import NamedTuple, Optional

ITEM_BYTES = {"float32": 4, "float64": 8, "bfloat16": 2, "float16": 2, "tf32": 4}
DTYPE_ALIASES = {"fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "fp16": "float16"}
QUANTISED = "int8"  # A dtype of users' models alone.
EXECUTIONS = ("eager", "graph", "compiled")
REPLAYED = "cudagraph"  # An execution mode of users' models alone.
# These values stay out of ids and titles, so that naming a default does not rename a case.
IMPLIED = {
    "vendor_kernels": "on",
    "cache": "warm",
    "context": "alone",
    "data": "synthetic",
    "concurrency": 1,
    "chunk_size": "1MiB",
    "compression": "none",
    "tls": "off",
    "allocator": "usual",  # Only older files have it.
}


def parse_device(text: str) -> str:
    if text.lower() == "cpu":
        return "cpu"
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", text.lower())
    if not match:
        raise ValueError(f"{text!r} is neither cpu nor cuda:N")
    return f"cuda:{int(match.group(1) or 0)}"


class WorkerSetup(NamedTuple):
    """What is fixed for a worker's life, because frameworks read it once, on import."""

    device: str = "cpu"
    threads: int = 1
    vendor_kernels: bool = True
    tf32: bool = False
    overlap: bool = False  # Independent operators may run at once, as those of a model can.
    keeps_memory: bool = True  # What it frees stays with the process.
    shared: bool = False  # It is one of several ranks.
    winograd: bool = True  # cuDNN may choose its Winograd convolutions.

    @property
    def gpu(self) -> Optional[int]:
        """The CUDA ordinal, or None on the CPU."""
        return None if self.device == "cpu" else int(self.device.split(":")[1])


class KernelJob(NamedTuple):
    """What may change from one case to the next in the same worker."""

    dtype: str = "float32"
    backward: bool = False
    execution: Optional[str] = None  # None leaves the choice to the framework's route.
    cold_cache: bool = False
    weights_only: bool = False  # The backward pass leaves out the first input's gradient.
    in_model: bool = False  # Images come and go in the layout that they have between two layers.

    @property
    def pass_name(self) -> str:
        return "weights" if self.weights_only else "backward" if self.backward else "forward"

    @property
    def storage(self) -> str:
        """The tensors' type. TF32 is a way to multiply float32 tensors."""
        return "float32" if self.dtype == "tf32" else self.dtype
