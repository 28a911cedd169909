"""A built-in kernel's route, as the baseline of `judge`."""

from typing import Any, Callable, List, Tuple

import numpy as np

from dlbench.specs.judge import Slot, Template, decode
from dlbench.specs.kernel import output_shapes
from dlbench.worker.judge.timed_code import TimedCode
from dlbench.worker.operation import Context
from dlbench.worker.operations.kernel import KernelOperation, LoadKernel


class RouteCode(TimedCode):
    """Runs a built-in route on the buffers, as a candidate runs, unless it rearranges them."""

    def __init__(
        self, context: Context, case: LoadKernel, slots: List[Slot], buffers: List[np.ndarray]
    ) -> None:
        self._slots, self._buffers = slots, buffers
        self._kernel = KernelOperation(context, *case)
        self._names = list(output_shapes(case.spec, case.job.backward))
        self.route, self.execution = self._kernel.route.name, self._kernel.execution
        can_share = context.framework in ("numpy", "torch") and context.backend.setup.gpu is None
        self._shared = buffers if can_share and not self._kernel.route.adjacent else []

    def bind(self, template: Template) -> Callable[[], Any]:
        pairs = zip(self._slots, self._buffers)
        self._kernel.place({s.name: decode(array, s.dtype) for s, array in pairs}, self._shared)
        self.binds_ahead = self._kernel.follows_its_arrays
        return self._kernel.timed_call()

    def outputs(self, result: Any) -> List[Tuple[str, Any]]:
        arrays = self._kernel.fetch_outputs(result, self._names)
        names = [name for name in self._names if name in arrays and name != self._kernel.omitted]
        is_gradient = {"d" + slot.name for slot in self._slots}.__contains__
        return [(name, arrays[name]) for name in sorted(names, key=is_gradient)]
