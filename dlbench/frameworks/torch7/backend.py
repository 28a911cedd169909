"""Torch7: a call is one Lua function, whose inputs lie in NumPy's arrays."""

import os
from typing import Dict, NamedTuple, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import NO_BLAS, Arguments, Backend, Call, Route, Settings, Tensor
from dlbench.frameworks.threadpools import blas_behind
from dlbench.frameworks.torch7 import PREFIX
from dlbench.frameworks.torch7.lua import Lua, LuaTensor, library_in, over, type_of
from dlbench.specs.options import Shape
from dlbench.specs.settings import KernelJob, WorkerSetup

# A convolution gives each of OpenMP's threads its own samples. If OpenBLAS has a pool of its own,
# they all fight for that pool, which takes ten times as long as one thread does.
_ONE_POOL_IN_CONVOLUTIONS = """
local ffi, threads = require 'ffi', torch.getnumthreads()
ffi.cdef 'int openblas_get_parallel(); void openblas_set_num_threads(int);'
local blas = ffi.load(prefix .. '/lib/libTH.so')
local is_known, pool = pcall(function() return blas.openblas_get_parallel() end)
if threads == 1 or not is_known or pool ~= 1 then return 0 end
for _, name in ipairs{'updateOutput', 'updateGradInput', 'accGradParameters'} do
  local method = nn.SpatialConvolution[name]
  nn.SpatialConvolution[name] = function(self, x, ...)
    if x:size(1) == 1 then return method(self, x, ...) end
    blas.openblas_set_num_threads(1)
    local result = method(self, x, ...)
    blas.openblas_set_num_threads(threads)
    return result
  end
end
return 1
"""


class Script(NamedTuple):
    """A kernel in Lua. Each input is a local variable of its name."""

    setup: str
    forward: str
    backward: str
    outputs: Dict[str, str]  # The expressions of y, and of each input's gradient.
    shape: Shape  # Of y.


def blas_name() -> str:
    return str(blas_behind(library_in(os.environ[PREFIX])) or "no known BLAS")


def require_support(dtype: str, execution: str) -> None:
    if dtype not in ("float32", "float64"):
        raise Unsupported(f"Torch7 does not compute in {dtype} on the CPU")
    if execution != "eager":
        raise Unsupported(f"Torch7 runs eagerly, and has no {execution} mode")


class Torch7Backend(Backend):
    plain_cpu = "Torch7"

    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(setup)
        self.lua = Lua(os.environ[PREFIX])
        self.lua.run(f"torch.setnumthreads({setup.threads})")
        self._has_two_pools = bool(self.lua.run(_ONE_POOL_IN_CONVOLUTIONS))

    def settings(self) -> Settings:
        """Its own loops have OpenMP's threads, if it was built with that, and its BLAS others."""
        blas, own = (
            blas_behind(library_in(os.environ[PREFIX])),
            int(self.lua.run("return torch.getnumthreads()")),
        )
        warnings = [] if blas else [NO_BLAS]
        if own < self.setup.threads:
            warnings.append("it was built without OpenMP, so only its BLAS has several threads")
        if self._has_two_pools:
            warnings.append("any convolution would be faster on an OpenBLAS built for OpenMP")
        return Settings("7", max(own, blas.threads if blas else 1), None, blas_name(), warnings)

    def place(self, array: np.ndarray, dtype: str) -> Tensor:
        if dtype == "bfloat16":
            require_support(dtype, "eager")
        return array.astype(dtype, "C")

    def refill(self, tensor: Tensor, array: np.ndarray) -> Tensor:
        tensor[...] = array
        return tensor

    def fetch(self, tensor: Tensor) -> np.ndarray:
        if not isinstance(tensor, LuaTensor):
            return np.array(tensor)
        values = np.empty(tensor.shape, self.placement(tensor)[1])
        self.lua.run(f"{over(values)}:copy({tensor.name})")
        return values

    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        if not isinstance(tensor, LuaTensor):
            return "cpu", tensor.dtype.name
        return "cpu", f"float{8 * self.lua.run(f'return {tensor.name}:elementSize()'):.0f}"

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        """A route's `forward` gives its Script."""
        require_support(job.dtype, execution)
        script, (names, tensors, learned) = route.forward(), arguments
        wanted = {"y": script.shape, **{"d" + names[n]: tensors[n].shape for n in learned}}
        lines = [f"torch.setdefaulttensortype({type_of(job.dtype)})"]
        lines += [f"local {name} = {over(tensor)}" for name, tensor in zip(names, tensors)]
        getters = ", ".join(
            f"{name} = function() return {script.outputs[name]} end" for name in wanted
        )
        run = f"function() {script.forward} {script.backward if job.backward else ''} end"
        kernel = self.lua.keep(
            "\n".join([*lines, script.setup, f"return {{{getters}, run = {run}}}"])
        )

        def outputs(result: None) -> Dict[str, Tensor]:
            return {name: LuaTensor(f"{kernel.name}.{name}()", wanted[name]) for name in wanted}

        return Call(self.lua.keep(f"return {kernel.name}.run"), outputs, lambda: "eager")

    def release(self) -> None:
        self.lua.run("collectgarbage(); collectgarbage()")


BACKEND = Torch7Backend
