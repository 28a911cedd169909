"""Where a PyTorch model comes from, and a module file as one such source."""

import abc
import os
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import torch

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import Arguments, Flattened, Program, tensors_in, to_array
from dlbench.specs.module import LENGTH_VARIABLES, ModuleJob
from dlbench.worker.modules.outputs import Traffic
from dlbench.worker.modules.samples import InputBatches, own_arrays
from dlbench.worker.reference_file import ReferenceFile


class Exportable(NamedTuple):
    """The arguments of torch.onnx.export."""

    module: Any
    example: Tuple[Any, ...]
    options: Dict[str, Any]


class ModelLoader(abc.ABC):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        self.job, self.state_path = job, os.path.join(folder, "state.pt")

    @abc.abstractmethod
    def build(self, names: Sequence[str] = ()) -> Program:
        """A new copy in float32, for inputs of those names."""

    def build_for(self, names: Sequence[str], dtype: str) -> Program:
        """A new copy that is to run in that dtype."""
        return self.build(names)

    @abc.abstractmethod
    def samples(self, program: Program) -> InputBatches: ...

    def batch_size(self, inputs: Arrays) -> int:
        return self.job.batch_size or next(
            (len(array) for array in inputs.values() if array.ndim), 1
        )

    def drawn_state(self, program: Program) -> Dict[str, Any]:
        """The weights that another process might not give the same values."""
        return dict(program.module.state_dict())

    def traffic(self, program: Program, inputs: Arrays) -> Optional[Traffic]:
        return None

    def own_quality(self) -> Optional[Callable[..., Any]]:
        return None

    def has_usual_quality(self) -> bool:
        """Whether the names of its outputs can tell what it is used for."""
        return True

    def save_preprocessing(self, folder: str) -> str:
        """Saves what makes its inputs, and gives the lines that use that."""
        return ""

    def length_axes(self, inputs: Arrays) -> Dict[str, Dict[int, str]]:
        """Names the axes that a sequence's length sets, by input."""
        return {}

    def exportable(self, inputs: Arrays, opset: Optional[int]) -> Exportable:
        """Readies the model for export with the shapes of `inputs`. None is the usual opset."""
        program = self.build(list(inputs))
        program.restore()
        program.convert("cpu", torch.float32)
        tensors = tuple(program.place(inputs, "cpu", torch.float32))
        options = {"input_names": list(inputs), "opset_version": opset}
        return Exportable(Flattened(program), tensors, options)


class FileLoader(ModelLoader):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        torch.set_default_dtype(torch.float32)
        self._file = ReferenceFile(job.path, job.assignments, job.seed)
        self._name = self._file.name

    def _arguments(self, number: int) -> Arguments:
        torch.set_default_dtype(torch.float32)
        return self._file.draw_arguments(self.job.seed + 1 + number)

    def build(self, names: Sequence[str] = ()) -> Program:
        torch.set_default_dtype(torch.float32)
        module = self._file.build()
        for part in module.modules():
            if type(part).__module__.startswith(("torch.fx", "torch.export")):
                # An exported program refuses these two, though its graph has no mode to change.
                vars(part).pop("train", None)
                vars(part).pop("eval", None)
        program = Program(module, self._arguments(0), self.state_path)
        if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            with torch.no_grad():
                args, kwargs = self._arguments(0)
                module.eval()(*args, **kwargs)
        return program

    def _arrays(self, number: int) -> List[np.ndarray]:
        tensors = [tensor.detach().cpu() for _, tensor in tensors_in(self._arguments(number))]
        return [
            to_array(tensor.float()) if tensor.is_floating_point() else tensor.numpy()
            for tensor in tensors
        ]

    def own_quality(self) -> Optional[Callable[..., Any]]:
        return self._file.function("quality")

    def length_axes(self, inputs: Arrays) -> Dict[str, Dict[int, str]]:
        lengths = [getattr(self._file.module, name, None) for name in LENGTH_VARIABLES]
        length = next(filter(None, lengths), None)
        return {
            name: {array.shape.index(length, 1): "length"}
            for name, array in inputs.items()
            if length in array.shape[1:]
        }

    def _own_batch_size(self) -> Optional[int]:
        size = getattr(self._file.module, "batch_size", None)
        return size if isinstance(size, int) and size > 0 else None

    def batch_size(self, inputs: Arrays) -> int:
        return self._own_batch_size() or super().batch_size(inputs)

    def samples(self, program: Program) -> InputBatches:
        first = self._arrays(0)
        usual = next((len(array) for array in first if array.ndim), 1)
        if self.job.arrays:
            sizes = [len(array) if array.ndim and len(array) != usual else None for array in first]
            return own_arrays(
                self.job, self.job.batch_size or usual, dict(zip(program.names, sizes))
            )
        size = usual if self._own_batch_size() else self.job.batch_size or usual
        asked = self.job.batch_size if self._own_batch_size() else None
        if asked and not any(asked in array.shape for array in first):
            raise Unsupported(f"{self._name}: get_inputs() does not use batch_size")
        count = -(-size // max(1, usual))

        def draw(number: int) -> Arrays:
            """Another batch size is cut from as many calls of get_inputs() as it takes."""
            parts = [self._arrays(number * count + part) for part in range(max(1, count))]
            if any([a.shape for a in part] != [a.shape for a in first] for part in parts):
                raise Unsupported(f"{self._name}: get_inputs() must give the same shapes each time")
            return {
                name: np.concatenate(arrays)[:size]
                if arrays[0].shape[:1] == (usual,)
                else arrays[0]
                for name, arrays in zip(program.names, zip(*parts))
            }

        return InputBatches(draw, "get_inputs()")
