"""A model as an nn.Sequential, trained by SGD on its flattened parameters."""

from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.passes import method_for
from dlbench.frameworks.torch7.backend import Torch7Backend, blas_name, require_support
from dlbench.frameworks.torch7.kernels import NO_RNN, NO_SINGLE_SAMPLE
from dlbench.frameworks.torch7.lua import Kept, LuaTensor, over, type_of
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.network import Layer, Network
from dlbench.specs.tensors import volume

_FIELDS = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "variance": "running_var"}
_PLAIN = {"sigmoid": "nn.Sigmoid()", "tanh": "nn.Tanh()"}
# Their gradients do not need their outputs, which a ReLU may therefore overwrite.
_OVERWRITABLE = ("dense", "conv", "batchnorm", "residual")
_STEP = """
local model, criterion = {model}, nn.CrossEntropyCriterion()
local net, weights, gradients, velocity = model.net, model.weights, model.gradients, model.velocity
return function(x, y)
  x, y = {x}, {y}
  if not net.train then net:training() end
  gradients:zero()
  model.loss[1] = criterion:forward(net:forward(x), y) * {steps}
  net:backward(x, criterion:backward(net.output, y):mul({steps}))
  if {clip} > 0 then gradients:mul(math.min(1, {clip} / gradients:norm())) end
  weights:add(-model.lr, velocity and velocity:mul({momentum}):add(gradients) or gradients)
end"""
_PREDICT = """
local net = {model}.net
return function(x)
  if net.train ~= false then net:evaluate() end
  net:forward({x})
end"""


class _Layers:
    """Spells a network. The modules that have weights are also kept in the table `own`."""

    def __init__(self, network: Network) -> None:
        self.lines = ["local own = {}"]
        self.places: Dict[str, str] = {}  # Of each tensor, by its key.
        self.net = self._through(network.layers)

    def _through(self, layers: Sequence[Layer]) -> str:
        modules: List[str] = []
        for before, layer in zip([None, *layers], layers):
            if layer.kind == "relu":
                modules.append(f"nn.ReLU({_may_overwrite(before)})")
            else:
                modules.append(_PLAIN.get(layer.kind) or method_for(self, layer)(layer))
        return "nn.Sequential()" + "".join(
            f":add({module})" for module in modules or ["nn.Identity()"]
        )

    def _keep(self, layer: Layer, module: str) -> str:
        name = f"own[{len(self.lines)}]"
        self.lines.append(f"{name} = {module}")
        self.places.update({layer.key(r): f"{name}.{_FIELDS.get(r, r)}" for r in layer.tensors()})
        return name

    def _dense(self, layer: Layer) -> str:
        module = f"nn.Linear({layer.input_shape[-1]}, {layer.output_shape[-1]})"
        return self._keep(layer, module + ("" if layer.bias else ":noBias()"))

    def _conv(self, layer: Layer) -> str:
        channels = f"{layer.input_shape[0]}, {layer.output_shape[0]}"
        module = f"nn.SpatialConvolution({channels}, {_window(layer)})"
        return self._keep(layer, module + ("" if layer.bias else ":noBias()"))

    def _batchnorm(self, layer: Layer) -> str:
        kind = "SpatialBatchNormalization" if layer.input_shape[1:] else "BatchNormalization"
        return self._keep(layer, f"nn.{kind}({layer.input_shape[0]}, {EPSILON!r}, {1 - KEEP!r})")

    def _embedding(self, layer: Layer) -> str:
        return self._keep(layer, f"nn.LookupTable({layer.size}, {layer.output_shape[-1]})")

    def _max_pool(self, layer: Layer) -> str:
        return f"nn.SpatialMaxPooling({_window(layer)})"

    def _average_pool(self, layer: Layer) -> str:
        return f"nn.SpatialAveragePooling({_window(layer)})"

    def _global_pool(self, layer: Layer) -> str:
        _, height, width = layer.input_shape
        pool = f"nn.SpatialAveragePooling({width}, {height})"
        return f"nn.Sequential():add({pool}):add({self._flatten(layer)})"

    def _flatten(self, layer: Layer) -> str:
        return f"nn.View(-1, {volume(layer.output_shape)})"

    def _pad_channels(self, layer: Layer) -> str:
        return f"nn.Padding(2, {layer.output_shape[0] - layer.input_shape[0]})"

    def _residual(self, layer: Layer) -> str:
        body, shortcut = map(self._through, (layer.body, layer.shortcut))
        in_place = _may_overwrite(layer.body[-1] if layer.body else None)
        both = f"nn.ConcatTable():add({body}):add({shortcut})"
        return f"nn.Sequential():add({both}):add(nn.CAddTable({in_place}))"

    def _lstm(self, layer: Layer) -> str:
        raise Unsupported(NO_RNN)


def _may_overwrite(layer: Optional[Layer]) -> str:
    return "true" if layer and layer.kind in _OVERWRITABLE else "false"


def _window(layer: Layer) -> str:
    return ", ".join(f"{size}, {size}" for size in (layer.size, layer.stride, layer.pad))


class Torch7Model(Model):
    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        assert isinstance(backend, Torch7Backend)
        require_support(task.dtype, task.execution or "eager")
        if task.training and task.batch_size == 1 and network.has("batchnorm"):
            raise Unsupported(NO_SINGLE_SAMPLE)
        self._lua, layers = backend.lua, _Layers(network)
        lines = [f"torch.setdefaulttensortype({type_of(task.dtype)})", *layers.lines]
        lines.append(f"local model = {{net = {layers.net}, own = own, loss = torch.Tensor(1)}}")
        if network.layers[0].kind in ("dense", "conv"):
            lines.append("own[1].gradInput = nil")  # Nothing needs the input's gradient.
        if task.training:
            lines.append("model.weights, model.gradients = model.net:getParameters()")
        if task.training and network.momentum:
            lines.append("model.velocity = model.weights:clone()")
        self._model = self._lua.keep("\n".join([*lines, "return model"]))
        name, self._shapes = self._model.name, network.tensors()
        self._places = {key: f"{name}.{place}" for key, place in layers.places.items()}
        self._logits = LuaTensor(
            f"{name}.net.output", (task.batch_size * network.steps, network.classes)
        )
        self._results = LuaTensor(f"{name}.loss", (1,)), self._logits
        self._step: Optional[Kept] = None
        self._predict: Optional[Kept] = None
        self._load(weights)
        self.route = f"nn's modules{', SGD' if task.training else ''}, on {blas_name()}"

    def _load(self, weights: Arrays) -> None:
        for key, place in self._places.items():
            values = np.ascontiguousarray(weights[key], self.task.storage)
            self._lua.run(f"{place}:copy({over(values)})")

    def restart(self, weights: Arrays, lr: float) -> None:
        self._load(weights)
        stopping = "model.velocity:zero()" if self.network.momentum else ""
        self._lua.run(f"local model = {self._model.name} model.lr = {float(lr)!r} {stopping}")

    def read(self, key: str) -> np.ndarray:
        return self.backend.fetch(LuaTensor(self._places[key], self._shapes[key]))

    def parameters(self) -> int:
        counting = "for _, own in ipairs(({}.net:parameters())) do n = n + own:nElement() end"
        return int(self._lua.run(f"local n = 0 {counting.format(self._model.name)} return n"))

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        """Lua counts from 1."""
        given = (
            x.astype(np.int64) + 1 if self.network.vocabulary else x.astype(self.task.storage, "C")
        )
        return given, y.astype(np.int64) + 1

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        if self._step is None:
            network = self.network
            settings = {
                "steps": network.steps,
                "momentum": network.momentum,
                "clip": network.clip_norm or 0,
            }
            tensors = {"model": self._model.name, "x": over(x, "x"), "y": over(y, "y")}
            self._step = self._lua.keep(_STEP.format(**tensors, **settings))
        self._step(x.ctypes.data, y.ctypes.data)
        return self._results

    def predict(self, x: Tensor) -> Tensor:
        if self._predict is None:
            self._predict = self._lua.keep(_PREDICT.format(model=self._model.name, x=over(x, "x")))
        self._predict(x.ctypes.data)
        return self._logits

    def execution(self) -> str:
        return "eager"


MODEL = Torch7Model
