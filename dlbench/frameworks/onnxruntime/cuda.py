"""The CUDA provider: how it is asked for, and what a session then really has on the GPU."""

import re
from collections import Counter
from typing import Any, Dict, NamedTuple, Optional, Tuple

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.onnxruntime import HOW_TO_GET_CUDA
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.specs.settings import WorkerSetup

CUDA = "CUDAExecutionProvider"
RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"

Provider = Tuple[str, Dict[str, int]]


class Placement(NamedTuple):
    device: str = "cpu"
    tf32: bool = False
    on_cpu: Tuple[Tuple[str, int], ...] = ()  # Each type of operator that fell back, and how many.


def load_cuda() -> None:
    if CUDA not in ort.get_available_providers():
        raise Unavailable(f"this ONNX Runtime is built without CUDA; {HOW_TO_GET_CUDA}")
    if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
        raise Unavailable(
            f"ONNX Runtime {ort.__version__} cannot say which operators it leaves on the CPU; "
            f"{HOW_TO_GET_CUDA}"
        )
    ort.preload_dlls()  # Those of NVIDIA's wheels, which are on no search path.


def cuda_provider(setup: WorkerSetup, channels_last: bool) -> Provider:
    """TF32 is on unless it is turned off. The search for convolutions is exhaustive by default."""
    assert setup.gpu is not None
    return CUDA, {
        "device_id": setup.gpu,
        "use_tf32": int(setup.tf32),
        "prefer_nhwc": int(channels_last),
    }


def why_unavailable(error: Exception) -> Optional[str]:
    """Explains an error in opening a session, if CUDA's absence is its cause."""
    found = re.search(r"(?:CUDA|CUBLAS|CUDNN) failure \d+: [^;]*", str(error))
    if not found:
        return None
    advice = f"it needs a driver and a GPU that CUDA {ort.cuda_version} supports"
    return f"ONNX Runtime cannot use the GPU ({found.group().strip()}); {advice}"


def read_placement(session: Any) -> Placement:
    """Reads where the operators run, in a session that was opened with RECORD_PLACEMENT."""
    if CUDA not in session.get_providers():  # It only logs that, and goes on with the CPU.
        raise Unavailable(
            f"ONNX Runtime could not load the libraries of CUDA {ort.cuda_version}, and fell back "
            f"to the CPU; {HOW_TO_GET_CUDA}"
        )
    parts = session.get_provider_graph_assignment_info()
    if parts and all(part.ep_name != CUDA for part in parts):
        raise Unsupported("ONNX Runtime's CUDA provider has none of this model's operators")
    left = [node.op_type for part in parts if part.ep_name != CUDA for node in part.get_nodes()]
    options = session.get_provider_options()[CUDA]
    return Placement(
        f"cuda:{options['device_id']}",
        options["use_tf32"] == "1",
        tuple(sorted(Counter(left).items())),
    )
