"""A model as a net, trained by Caffe's SGD solver."""

from typing import Any, Dict, List, Optional, Sequence, Tuple

import caffe
import numpy as np
from caffe.proto import caffe_pb2

from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.caffe.backend import require_support
from dlbench.frameworks.caffe.plan import SUM_WEIGHT, Plan, from_file, swap_gates
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.passes import method_for
from dlbench.specs.network import Layer, Network, is_state

_PLAIN = {"relu": "ReLU", "sigmoid": "Sigmoid", "tanh": "TanH", "flatten": "Flatten"}
# Their gradients do not need their outputs, which a ReLU may therefore overwrite.
_OVERWRITABLE = ("dense", "conv", "batchnorm", "residual")


class _Layers(Plan):
    def __init__(self, network: Network, batch_size: int, training: bool) -> None:
        super().__init__()
        self._batch, self._training, self.crops = batch_size, training, False
        rows = network.steps * batch_size
        self.x = self.input((rows,) if network.vocabulary else (rows, *network.input))
        self.logits = self._through(network.layers, self.x)
        if training:
            self.y = self.input((rows,))
            options = {"loss_weight": [1 / batch_size], "loss_param": {"normalization": "NONE"}}
            self.loss = self.add("SoftmaxWithLoss", [self.logits, self.y], **options)

    def _through(self, layers: Sequence[Layer], x: str) -> str:
        for before, layer in zip([None, *layers], layers):
            if layer.kind == "relu" and before and before.kind in _OVERWRITABLE:
                self.add("ReLU", [x], top=[x])
            elif layer.kind in _PLAIN:
                x = self.add(_PLAIN[layer.kind], [x])
            else:
                x = method_for(self, layer)(layer, x, list(map(layer.key, layer.tensors())))
        return x

    def _dense(self, layer: Layer, x: str, keys: List[str]) -> str:
        return self.dense(x, layer.output_shape[-1], keys)

    def _conv(self, layer: Layer, x: str, keys: List[str]) -> str:
        return self.conv(x, keys, layer.tensors()["weight"], stride=[layer.stride], pad=[layer.pad])

    def _pool(self, layer: Layer, x: str, how: str) -> str:
        window = {"pool": how, "kernel_size": layer.size, "stride": layer.stride, "pad": layer.pad}
        y = self.add("Pooling", [x], pooling_param=window)
        if not any(
            (side + 2 * layer.pad - layer.size) % layer.stride for side in layer.input_shape[1:]
        ):
            return y
        self.crops = True  # Caffe rounds the output's size up.
        return self.add("Crop", [y, self.zeros((1, 1, *layer.output_shape[1:]))])

    def _max_pool(self, layer: Layer, x: str, keys: List[str]) -> str:
        return self._pool(layer, x, "MAX")

    def _average_pool(self, layer: Layer, x: str, keys: List[str]) -> str:
        return self._pool(layer, x, "AVE")

    def _global_pool(self, layer: Layer, x: str, keys: List[str]) -> str:
        means = self.add("Pooling", [x], pooling_param={"pool": "AVE", "global_pooling": True})
        return self.add("Flatten", [means])

    def _pad_channels(self, layer: Layer, x: str, keys: List[str]) -> str:
        added = layer.output_shape[0] - layer.input_shape[0]
        return self.add("Concat", [x, self.zeros((self._batch, added, *layer.input_shape[1:]))])

    def _batchnorm(self, layer: Layer, x: str, keys: List[str]) -> str:
        return self.batchnorm(x, keys, self._training, in_place=True)

    def _embedding(self, layer: Layer, x: str, keys: List[str]) -> str:
        sizes = {"input_dim": layer.size, "num_output": layer.output_shape[-1], "bias_term": False}
        return self.with_weights(self.add("Embed", [x], embed_param=sizes), keys)

    def _lstm(self, layer: Layer, x: str, keys: List[str]) -> str:
        steps, hidden = layer.output_shape
        x = self.reshape(x, (steps, self._batch, -1))
        for depth in range(layer.size):
            names = [layer.key(f"{role}{depth}") for role in ("w_ih", "bias", "w_hh")]
            x = self.lstm(x, (steps, self._batch, hidden), names)
        return self.reshape(x, (-1, hidden))

    def _residual(self, layer: Layer, x: str, keys: List[str]) -> str:
        return self.add(
            "Eltwise", [self._through(branch, x) for branch in (layer.body, layer.shortcut)]
        )


class CaffeModel(Model):
    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        require_support(task.dtype, task.execution or "graph")
        self._plan = _Layers(network, task.batch_size, task.training)
        self._gated = network.tensors("lstm")
        self._solver: Any = None
        self._net: Any = None
        self._tester: Optional[Tuple[_Layers, Any]] = None
        self._holds: Dict[bool, Tensor] = {}  # The batch in each net's input.
        if not task.training:
            self._net = self._plan.net(training=False)
            self._tester = (self._plan, self._net)
            self._load(weights)
        cropping = ", pools cropped to round down" if self._plan.crops else ""
        self.route = "Caffe's layers" + cropping + (", SGDSolver" if task.training else "")

    def _load(self, weights: Arrays) -> None:
        for key, slot in self._plan.slots.items():
            values = swap_gates(weights[key]) if key in self._gated else weights[key]
            slot.blob(self._net).data[...] = values * SUM_WEIGHT if is_state(key) else values

    def restart(self, weights: Arrays, lr: float) -> None:
        """A solver's rate is fixed, so this makes a new one."""
        self._solver = self._net = self._tester = None
        self._holds = {}
        settings = caffe_pb2.SolverParameter(
            net_param=self._plan.definition,
            base_lr=lr,
            lr_policy="fixed",
            momentum=self.network.momentum,
            clip_gradients=self.network.clip_norm or -1,
            solver_mode=caffe_pb2.SolverParameter.CPU,
        )
        self._solver = from_file(settings, caffe.SGDSolver)
        self._net = self._plan.settle(self._solver.net)
        self._blobs = self._net.blobs
        self._load(weights)

    def read(self, key: str) -> np.ndarray:
        values: np.ndarray = np.array(self._plan.slots[key].blob(self._net).data)
        if key in self._gated:
            return swap_gates(values)
        return values / SUM_WEIGHT if is_state(key) else values

    def parameters(self) -> int:
        layers = [layer for layer in self._net.layers if layer.type != "BatchNorm"]
        return sum(blob.count for layer in layers for blob in layer.blobs)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        return x.astype(np.float32), y.astype(np.float32)

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        plan, blobs = self._plan, self._blobs
        if self._holds.get(True) is not x:
            blobs[plan.x].data[...], blobs[plan.y].data[...], self._holds[True] = x, y, x
        self._solver.step(1)
        return blobs[plan.loss].data / np.float32(self.task.batch_size), blobs[plan.logits].data

    def predict(self, x: Tensor) -> Tensor:
        if self._tester is None:
            plan = _Layers(self.network, self.task.batch_size, training=False)
            self._tester = (plan, plan.net(training=False))
            self._tester[1].share_with(self._net)
        plan, net = self._tester
        if self._holds.get(False) is not x:
            net.blobs[plan.x].data[...], self._holds[False] = x, x
        net._forward(0, len(net.layers) - 1)
        return net.blobs[plan.logits].data

    def execution(self) -> str:
        return "graph"


MODEL = CaffeModel
