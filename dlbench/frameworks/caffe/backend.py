"""Caffe: a kernel is a net, and its tensors are NumPy's views of the blobs."""

from typing import Dict, Tuple

import caffe
import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arguments, Backend, Call, Route, Settings, Tensor
from dlbench.frameworks.caffe.plan import Plan, WeightPlace
from dlbench.frameworks.threadpools import blas_settings
from dlbench.specs.settings import KernelJob, WorkerSetup


def require_support(dtype: str, execution: str) -> None:
    if dtype != "float32":
        raise Unsupported("Caffe's Python interface has float32 only")
    if execution != "graph":
        raise Unsupported(f"Caffe runs a net, and has no {execution} mode")


class CaffeBackend(Backend):
    plain_cpu = "Caffe"

    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(setup)
        caffe.set_mode_cpu()

    def settings(self) -> Settings:
        return blas_settings(caffe.__version__)

    def place(self, array: np.ndarray, dtype: str) -> Tensor:
        if dtype == "bfloat16":
            require_support(dtype, "graph")
        return array.astype(dtype, "C")

    def refill(self, tensor: Tensor, array: np.ndarray) -> Tensor:
        tensor[...] = array
        return tensor

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return np.array(tensor)

    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        return "cpu", tensor.dtype.name

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        """A route's `forward` takes a plan and the name of its input, and names its output."""
        require_support(job.dtype, execution)
        (names, tensors, learned), plan = arguments, Plan()
        plan.definition.force_backward = job.backward
        plan.slots[names[0]] = WeightPlace(plan.input(tensors[0].shape))
        last = route.forward(plan, plan.slots[names[0]].name)
        net = plan.net(training=True)
        y, end = net.blobs[last], len(net.layers) - 1
        for index, name in enumerate(names):
            view = y.diff if name == "dy" else plan.slots[name].blob(net).data
            tensors[index] = self.refill(view, tensors[index])

        def both() -> None:
            net.clear_param_diffs()
            net._forward(0, end)
            net._backward(end, 0)

        def outputs(result: None) -> Dict[str, Tensor]:
            gradients = [plan.slots[names[index]].blob(net).diff for index in learned]
            return arguments.name_outputs([y.data, *gradients])

        return Call(
            both if job.backward else lambda: net._forward(0, end), outputs, lambda: "graph"
        )


BACKEND = CaffeBackend
