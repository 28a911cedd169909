"""The interface of a model's source, in a worker."""

import abc
import contextlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from dlbench.checking.quality import QualityMeasure, usual_measure
from dlbench.checking.reference import NamedOutput
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import NativeRunner, Runner, RunSettings
from dlbench.specs.module import ModuleJob
from dlbench.specs.settings import ITEM_BYTES
from dlbench.worker.modules.outputs import Traffic
from dlbench.worker.modules.samples import InputBatches

WEIGHT_NUDGE = 1e-5  # More than rounding, and less than a mistake.


class Room(NamedTuple):
    """The memory that is free for a reference."""

    host_bytes: int
    gpu_bytes: int = 0  # If it runs there.

    def widest(self, weights: int, training: bool) -> str:
        """Names the widest type that fits, with something to spare for activations."""
        copies = 4 if training else 1

        def fits(dtype: str) -> bool:
            size = weights * ITEM_BYTES[dtype]
            if not self.gpu_bytes:
                return 1.5 * copies * size <= self.host_bytes
            loaded = min(size, 4 * weights)  # It widens on the GPU.
            return 1.2 * copies * size <= self.gpu_bytes and 1.2 * loaded <= self.host_bytes

        narrowest = "float32" if training else "bfloat16"  # Autocast would save no weights.
        return next(filter(fits, ["float64", "float32"]), narrowest)


class Survey(NamedTuple):
    """What a first look at a model shows."""

    name: str
    weights: int
    data: InputBatches
    widest: str
    convolves: bool = False  # So another memory format may be quicker.
    traffic: Optional[Traffic] = None
    change: str = ""  # That was made to the model, in a sentence.


class Observed:
    """What its calls were seen to do."""

    narrow = ""  # A 16-bit type that it casts to by itself, as under autocast.
    attends = False


class Exportable(NamedTuple):
    """The arguments of torch.onnx.export."""

    module: Any
    example: Tuple[Any, ...]
    options: Dict[str, Any]
    folder: str = ""  # For a second graph, beside the first.


class ModelLoader(abc.ABC):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        self.job, self.folder = job, folder

    @abc.abstractmethod
    def survey(self, room: Room) -> Survey:
        """Also saves in the folder those weights that another process might draw otherwise."""

    @abc.abstractmethod
    def runner(
        self, backend: Backend, settings: RunSettings, inputs: Arrays, nudged: bool = False
    ) -> NativeRunner:
        """Loads a new copy for the reference. If `nudged`, its weights are off by WEIGHT_NUDGE."""

    def contestant(self, backend: Backend, settings: RunSettings, inputs: Arrays) -> Runner:
        """Loads it to be timed."""
        return self.runner(backend, settings, inputs)

    @abc.abstractmethod
    def exportables(self, inputs: Arrays, opset: Optional[int]) -> List[Exportable]:
        """Readies it for export with the shapes of `inputs`. None is the usual opset."""

    @contextlib.contextmanager
    def observing(self) -> Iterator[Observed]:
        yield Observed()

    def batch_size(self, inputs: Arrays) -> int:
        return self.job.batch_size or next(
            (len(array) for array in inputs.values() if array.ndim), 1
        )

    def own_quality(self) -> Optional[Callable[[Any, Sequence[Any]], float]]:
        """Gives the user's measure, of what the model returned and of a contestant's arrays."""
        return None

    def quality_measure(self, outputs: Sequence[NamedOutput]) -> Optional[QualityMeasure]:
        """Tells what it is used for, if anything does."""
        return usual_measure(outputs)

    def save_preprocessing(self, folder: str) -> str:
        """Saves what makes its inputs, and gives the lines that use that."""
        return ""

    def length_axes(self, inputs: Arrays) -> Dict[str, Dict[int, str]]:
        """Names the axes that a sequence's length sets, by input."""
        return {}
