"""A Python file in KernelBench's convention, as a source."""

import functools
from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np
import torch

from dlbench.errors import Crash, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import (
    Arguments,
    Objective,
    Program,
    allow_any_mode,
    tensors_in,
    to_array,
)
from dlbench.specs.module import LENGTH_VARIABLES, ModuleJob
from dlbench.worker.modules.own_quality import own_quality
from dlbench.worker.modules.samples import InputBatches, own_arrays
from dlbench.worker.modules.torch_loader import TorchLoader
from dlbench.worker.reference_file import ReferenceFile

_STEP = {"get_targets": "()", "loss": "(output, *targets)", "optimizer": "(parameters)"}


class FileLoader(TorchLoader):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        torch.set_default_dtype(torch.float32)
        self._file = ReferenceFile(job.path, job.assignments, job.seed)
        self._name = self._file.name

    def _objective(self) -> Objective:
        """A part that is not read would have dlbench's own step timed in its place."""
        found = vars(self._file.module)
        for name in (name for name in _STEP if name in found and not callable(found[name])):
            raise Crash(f"{self._name}: {name} must be a function, as in {name}{_STEP[name]}")
        if callable(found.get("optimiser")) and "optimizer" not in found:
            raise Crash(f"{self._name}: rename optimiser to optimizer")
        return Objective(found.get("loss"), found.get("optimizer"), list(self._targets()))

    def _targets(self) -> Dict[str, Any]:
        """Draws them after the inputs, with no new seed, so that they can belong to those."""
        draw = self._file.function("get_targets") if self.job.training else None
        given = draw() if draw else []
        listed = given if isinstance(given, (list, tuple)) else [given]
        return {f"target{place}": target for place, target in enumerate(listed)}

    def _inputs(self, number: int) -> Arguments:
        torch.set_default_dtype(torch.float32)
        return self._file.draw_arguments(self.job.seed + 1 + number)

    def _arguments(self, number: int) -> Arguments:
        args, kwargs = self._inputs(number)
        return args, {**kwargs, **self._targets()}

    def build(self, names: Sequence[str] = (), dtype: str = "float32") -> Program:
        torch.set_default_dtype(torch.float32)
        module = self._file.build()
        allow_any_mode(module)
        program = Program(module, self._arguments(0), self.state_path)
        if self.job.training:
            program.objective = self._objective()
        if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            with torch.no_grad():
                args, kwargs = self._inputs(0)
                module.eval()(*args, **kwargs)
        return program

    def _arrays(self, number: int) -> List[np.ndarray]:
        tensors = [tensor.detach().cpu() for _, tensor in tensors_in(self._arguments(number))]
        return [
            to_array(tensor.float()) if tensor.is_floating_point() else tensor.numpy()
            for tensor in tensors
        ]

    def own_quality(self) -> Optional[Callable[[Any, Sequence[Any]], float]]:
        quality = self._file.function("quality")
        return functools.partial(own_quality, quality) if quality else None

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


LOADER = FileLoader
