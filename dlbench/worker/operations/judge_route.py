"""A built-in kernel's route, as the baseline of `judge`."""

from typing import Any, Callable, List, Tuple

from dlbench.specs.judge import Slot, Template, decode
from dlbench.specs.kernel import output_shapes
from dlbench.worker.judge.input_memory import InputMemory
from dlbench.worker.judge.tensors import stored_on_host
from dlbench.worker.judge.timed_code import TimedCode
from dlbench.worker.operation import Context
from dlbench.worker.operations.kernel import KernelOperation, LoadKernel


class RouteCode(TimedCode):
    """Runs a built-in route on the buffers, as a candidate runs.

    One that rearranges its tensors, or is of another library, gets them through the host.
    """

    def __init__(
        self, context: Context, case: LoadKernel, slots: List[Slot], memory: InputMemory
    ) -> None:
        self._slots, self._memory, setup = slots, memory, context.backend.setup
        self._kernel = kernel = KernelOperation(context, *case)
        self._names, route = list(output_shapes(case.spec, case.job.backward)), kernel.route
        self.route, self.execution = route.name, kernel.execution
        has_tensors = all(slot.library == "torch" for slot in slots)
        is_here = has_tensors and str(memory.arrays[0].device) == setup.device
        self._can_share = context.framework in ("numpy", "torch") and setup.gpu is None
        self._can_share &= not route.adjacent
        self._gives_tensors = has_tensors and route.unpack is dict
        self._takes_tensors = is_here and route.pack is dict and not route.adjacent
        if self._takes_tensors:
            tensors = dict(zip([slot.name for slot in slots], memory.tensors(setup.device)))
            self._takes_tensors = self.binds_ahead = kernel.adopt(tensors)

    def bind(self, template: Template) -> Callable[[], Any]:
        if not self._takes_tensors:
            arrays = [stored_on_host(array)[0] for array in self._memory.arrays]
            inputs = {s.name: decode(array, s.dtype) for s, array in zip(self._slots, arrays)}
            self._kernel.place(inputs, arrays if self._can_share else [])
            self.binds_ahead = self._kernel.follows_its_arrays
        return self._kernel.timed_call()

    def outputs(self, result: Any) -> List[Tuple[str, Any]]:
        kernel = self._kernel
        if self._gives_tensors:
            found = {k: v.detach() for k, v in kernel.placed_outputs(result, self._names).items()}
        else:
            found = kernel.fetch_outputs(result, self._names)
        names = [name for name in self._names if name in found and name != kernel.omitted]
        is_gradient = {"d" + slot.name for slot in self._slots}.__contains__
        return [(name, found[name]) for name in sorted(names, key=is_gradient)]
