"""Where a PyTorch model comes from, and a module file as one such source."""

import abc
import functools
import importlib
import os
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import torch

from dlbench.errors import Crash, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import Arguments, Flattened, Program, tensors_in, to_array
from dlbench.specs.module import ModuleJob
from dlbench.worker import seeds
from dlbench.worker.modules.outputs import Traffic
from dlbench.worker.modules.samples import Samples, own_arrays
from dlbench.worker.user_file import run_file


def seed_all(seed: int) -> None:
    torch.set_default_dtype(torch.float32)
    seeds.seed_all(seed)


class Exportable(NamedTuple):
    """The arguments of torch.onnx.export."""

    module: Any
    example: Tuple[Any, ...]
    options: Dict[str, Any]


class Source(abc.ABC):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        self.job, self.state_path = job, os.path.join(folder, "state.pt")

    @abc.abstractmethod
    def build(self, names: Sequence[str] = ()) -> Program:
        """A new copy in float32, for inputs of those names."""

    @abc.abstractmethod
    def samples(self, program: Program) -> Samples: ...

    def batch_size(self, inputs: Arrays) -> int:
        return self.job.batch_size or next((len(own) for own in inputs.values() if own.ndim), 1)

    def drawn_state(self, program: Program) -> Dict[str, Any]:
        """The weights that another process might not give the same values."""
        return dict(program.module.state_dict())

    def traffic(self, program: Program, inputs: Arrays) -> Optional[Traffic]:
        return None

    def exportable(self, inputs: Arrays, opset: Optional[int]) -> Exportable:
        """With the shapes of `inputs`. None is the exporter's usual opset."""
        program = self.build(list(inputs))
        program.restore()
        program.convert("cpu", torch.float32)
        tensors = tuple(program.place(inputs, "cpu", torch.float32))
        options = {"input_names": list(inputs), "opset_version": opset}
        return Exportable(Flattened(program), tensors, options)


@functools.lru_cache(maxsize=None)
def open_source(job: ModuleJob, folder: str) -> Source:
    """Once in a process, since a file may register operators as it runs."""
    if job.form == "file":
        return FileSource(job, folder)
    make = importlib.import_module(f"{__package__}.hub").HubSource  # It sets transformers offline.
    if job.phase:
        make = importlib.import_module(f"{__package__}.language").LanguageSource
    source: Source = make(job, folder)
    return source


class FileSource(Source):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        seed_all(job.seed)
        self._file = run_file(job.path, dict(job.assignments))
        self._name = os.path.basename(job.path)

    def _arguments(self, number: int) -> Arguments:
        seed_all(self.job.seed + 1 + number)
        given = self._file.get_inputs()
        if isinstance(given, Mapping):
            return (), dict(given)
        return tuple(given) if isinstance(given, (list, tuple)) else (given,), {}

    def build(self, names: Sequence[str] = ()) -> Program:
        seed_all(self.job.seed)
        module = self._file.Model(*getattr(self._file, "get_init_inputs", tuple)())
        if not isinstance(module, torch.nn.Module):
            kind = type(module).__name__
            raise Crash(f"{self._name}: Model must give a torch.nn.Module, and gives a {kind}")
        program = Program(module, self._arguments(0), self.state_path)
        if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            with torch.no_grad():
                args, kwargs = self._arguments(0)
                module.eval()(*args, **kwargs)
        return program

    def _arrays(self, number: int) -> List[np.ndarray]:
        tensors = [tensor.detach().cpu() for _, tensor in tensors_in(self._arguments(number))]
        return [
            to_array(own.float()) if own.is_floating_point() else own.numpy() for own in tensors
        ]

    def _own_batch_size(self) -> Optional[int]:
        size = getattr(self._file, "batch_size", None)
        return size if isinstance(size, int) and size > 0 else None

    def batch_size(self, inputs: Arrays) -> int:
        return self._own_batch_size() or super().batch_size(inputs)

    def samples(self, program: Program) -> Samples:
        first = self._arrays(0)
        usual = next((len(array) for array in first if array.ndim), 1)
        if self.job.arrays:
            return own_arrays(self.job, self.job.batch_size or usual, program.names)
        size = usual if self._own_batch_size() else self.job.batch_size or usual
        asked = self.job.batch_size if self._own_batch_size() else None
        if asked and not any(asked in array.shape for array in first):
            raise Unsupported(f"{self._name}: get_inputs() does not use batch_size")
        count = -(-size // max(1, usual))

        def draw(number: int) -> Arrays:
            """Another batch size is cut from as many calls of get_inputs() as it takes."""
            parts = [self._arrays(number * count + part) for part in range(max(1, count))]
            if any([a.shape for a in own] != [a.shape for a in first] for own in parts):
                raise Unsupported(f"{self._name}: get_inputs() must give the same shapes each time")
            return {
                name: np.concatenate(own)[:size] if own[0].shape[:1] == (usual,) else own[0]
                for name, own in zip(program.names, zip(*parts))
            }

        return Samples(draw, "get_inputs()")
