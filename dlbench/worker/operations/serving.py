"""One instance of a user's model, which answers batches of requests."""

from typing import List, NamedTuple, Sequence, Tuple

import numpy as np

from dlbench.checking.reference import NamedOutput
from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.specs.options import Shape
from dlbench.worker.modules.outputs import thin
from dlbench.worker.modules.samples import load_draw
from dlbench.worker.modules.texts import without_padding
from dlbench.worker.operation import Context
from dlbench.worker.operations.module import LoadModule, ModuleOperation
from dlbench.worker.user_file import running_users_code

_KEPT_BATCHES, _KEPT_BYTES = 32, 1 << 26  # Of a turn, to be checked after it.


class LoadInstance(NamedTuple):
    module: LoadModule
    draws: int  # A request's input is one of the first so many.
    rows: int  # That one request has along the first axis.
    most_requests: int  # In a batch.

    def load(self, context: Context) -> "Instance":
        return Instance(context, self)


class Serve(NamedTuple):
    draws: List[int]  # One for each request.

    @property
    def is_timed(self) -> bool:
        return True

    def answer(self, instance: "Instance") -> None:
        instance.serve(self.draws)


class ReadServed(NamedTuple):
    """Asks for the outputs of some requests since the last time, each with its draw's number."""

    shapes: List[List[Shape]]  # Of each checked draw's outputs.
    kept: int

    def answer(self, instance: "Instance") -> List[Tuple[int, List[NamedOutput]]]:
        return instance.served(self)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Joins them along the first axis, with zeros after those that are shorter in another."""
    rows, shape = len(arrays[0]), map(max, zip(*(array.shape[1:] for array in arrays)))
    batch = np.zeros((rows * len(arrays), *shape), arrays[0].dtype)
    for place, array in enumerate(arrays):
        batch[(slice(place * rows, (place + 1) * rows), *map(slice, array.shape[1:]))] = array
    return batch


class Instance(ModuleOperation):
    def __init__(self, context: Context, case: LoadInstance) -> None:
        module, self._rows = case.module, case.rows
        self._draws = [load_draw(module.folder, number) for number in range(case.draws)]
        first, varying = self._draws[0], dict(module.traits.varying)
        self._batched = [name for name, array in first.items() if array.shape[:1] == (case.rows,)]
        if case.most_requests > 1:
            if varying and "attention_mask" not in first:
                raise Unsupported(
                    "its inputs differ in size and have no mask, so none can be joined"
                )
            varying.update({name: [0, *varying.get(name, ())] for name in self._batched})
        super().__init__(context, module._replace(traits=module.traits._replace(varying=varying)))
        self._kept: List[Tuple[List[int], List[np.ndarray]]] = []
        self._count, self._every = 0, 1
        with running_users_code(self.path, self.backend):
            for size in range(2, case.most_requests + 1):  # Some compile for each size.
                self.serve([number % case.draws for number in range(size)])
            for number in range(module.mix):
                self.serve([number])

    def _batch(self, numbers: List[int]) -> Arrays:
        first = self._draws[numbers[0]]
        if len(numbers) == 1:
            return first
        joined = {name: _joined([self._draws[n][name] for n in numbers]) for name in self._batched}
        return {**first, **joined}

    def serve(self, numbers: List[int]) -> None:
        """Takes the inputs in and the outputs out, as a server must."""
        self.was_timed, runner = True, self.runner
        runner.refill(self._batch(numbers))
        outputs = runner.outputs(runner.run())
        if self._count % self._every == 0:
            self._kept.append((numbers, outputs))
            size = len(self._kept) * sum(output.nbytes for output in outputs)
            if len(self._kept) > 1 and (len(self._kept) >= _KEPT_BATCHES or size > _KEPT_BYTES):
                self._kept, self._every = self._kept[::2], 2 * self._every
        self._count += 1

    def served(self, request: ReadServed) -> List[Tuple[int, List[NamedOutput]]]:
        found: List[Tuple[int, List[NamedOutput]]] = []
        kept = self._kept
        self._kept, self._count, self._every = [], 0, 1
        for numbers, outputs in kept:
            for place, number in enumerate(numbers):
                pairs = zip(outputs, request.shapes[number]) if number < len(request.shapes) else ()
                parts = [_part(output, shape, place, len(numbers)) for output, shape in pairs]
                own = [thin(without_padding(p, self._draws[number]), request.kept) for p in parts]
                found += [(number, own)] if own else []
        return found


def _part(output: np.ndarray, shape: Shape, position: int, requests: int) -> np.ndarray:
    """Cuts one request's output from its batch's, and from its padding."""
    if requests == 1:
        return output
    if not shape or output.ndim != len(shape) or len(output) != shape[0] * requests:
        raise Unsupported("an output has no row for each request, so requests cannot be joined")
    rows = slice(position * shape[0], (position + 1) * shape[0])
    return np.asarray(output[(rows, *map(slice, shape[1:]))])
