"""A model as torch.nn modules, in channels-last where that pays, with a fused optimiser."""

import contextlib
import warnings
from typing import Any, Callable, Dict, Optional, Sequence, Tuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dlbench.frameworks.backend import Arrays, Backend, Tensor
from dlbench.frameworks.layouts import prefers_nchw
from dlbench.frameworks.model import Model, Task
from dlbench.frameworks.passes import require_route
from dlbench.frameworks.torch import model_execution
from dlbench.frameworks.torch.attention import attend
from dlbench.frameworks.torch.backend import compile_whole
from dlbench.frameworks.torch.kernels import clip, lacks_cudnn_rnn, rms_norm
from dlbench.specs.kernels.attention import attention_of
from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.kernels.norm import EPSILON as NORM_EPSILON
from dlbench.specs.network import Layer, Network, walk

# Their gradients do not need their outputs, which the next operation may therefore overwrite.
_OVERWRITABLE = ("dense", "conv", "batchnorm", "residual")
_ATTRIBUTES = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "variance": "running_var"}


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, body: Any, shortcut: Any, in_place: bool) -> None:
        super().__init__()
        self.body, self.shortcut, self.in_place = body, shortcut, in_place

    def forward(self, x: Tensor) -> Tensor:
        y, other = self.body(x), self.shortcut(x)
        return y.add_(other) if self.in_place else y + other


class _Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Layer, narrowed: bool) -> None:
        super().__init__()
        self.narrowed = narrowed
        self.steps = layer.input_shape[0]
        self.lstm = nn.LSTM(layer.input_shape[-1], layer.output_shape[-1], layer.size)
        for depth in range(layer.size):
            getattr(self.lstm, f"bias_hh_l{depth}").requires_grad_(False).zero_()

    def forward(self, x: Tensor) -> Tensor:
        # Autocast would do this only after choosing oneDNN, which on AVX2 has no bfloat16 LSTM.
        x = x.bfloat16() if self.narrowed else x
        return self.lstm(x.unflatten(0, (self.steps, -1)))[0].flatten(0, 1)


class _NarrowRecurrent(_Recurrent):
    """Runs cuDNN's LSTM in bfloat16, where autocast would use float16 whatever was asked."""

    def forward(self, x: Tensor) -> Tensor:
        layers = self.lstm.all_weights
        depth = len(layers)
        # In one buffer as cuDNN keeps them, or it would copy them again: matrices, then biases.
        stored = [
            weight for part in (0, 2) for layer in layers for weight in layer[part : part + 2]
        ]
        with torch.autocast(x.device.type, enabled=False):
            flat = torch.cat([weight.flatten() for weight in stored]).bfloat16()
            parts = flat.split([weight.numel() for weight in stored])
            views = [part.view(weight.shape) for part, weight in zip(parts, stored)]
            weights = [
                views[2 * n + k] for n in range(depth) for k in (0, 1, 2 * depth, 2 * depth + 1)
            ]
            x = x.bfloat16().unflatten(0, (self.steps, -1))
            zeros = x.new_zeros(depth, x.shape[1], self.lstm.hidden_size)
            # Biases, the layers, no dropout, training or not, one direction, time first.
            options = (True, depth, 0.0, self.training, False, False)
            return torch.lstm(x, (zeros, zeros), weights, *options)[0].flatten(0, 1)


class _Position(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(layer.output_shape))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unflatten(0, (len(self.weight), -1)) + self.weight[:, None]).flatten(0, 1)


class _Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.spec = spec = attention_of(layer, 1)
        self.attend = attend(spec, None, "")  # It needs no mask of its own.
        self.widths = [
            count * spec.head_size for count in (spec.heads, spec.kv_heads, spec.kv_heads)
        ]

    def forward(self, x: Tensor) -> Tensor:
        parts = x.unflatten(0, (self.spec.queries, -1)).split(self.widths, 2)
        heads = [part.unflatten(2, (-1, self.spec.head_size)).permute(1, 2, 0, 3) for part in parts]
        return self.attend(*heads).permute(2, 0, 1, 3).reshape(-1, self.widths[0])


class _RmsNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(layer.output_shape[-1]))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x.to(self.weight.dtype), self.weight)


class _Whole(nn.Module):  # type: ignore[misc]
    """Gives DDP the parameters, whichever way they are run."""

    def __init__(self, net: Any, forward: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.net, self.forward = net, forward


class TorchModel(Model):
    has_adamw = True

    def __init__(self, backend: Backend, network: Network, task: Task, weights: Arrays) -> None:
        super().__init__(backend, network, task, weights)
        self._modules: Dict[str, Any] = {}
        narrow_lstm = network.has("lstm") and task.dtype == "bfloat16"
        self._casts_lstm = narrow_lstm and backend.setup.gpu is not None
        self._net = self._chain(network.layers).train(task.training)
        self._net.to(backend.setup.device, getattr(torch, task.storage))
        images = len(network.input) == 3
        self._channels_last = images and not prefers_nchw(task.dtype, backend.setup)
        if self._channels_last:
            self._net.to(memory_format=torch.channels_last)
        self._tensors = {
            layer.key(role): self._tensor(layer, role)
            for layer in walk(network.layers)
            for role in layer.tensors()
        }
        self._learned = [tensor for tensor in self._net.parameters() if tensor.requires_grad]
        self._load(weights)
        self._execution = task.execution or model_execution(network, task, backend.setup)
        self._forward: Optional[Callable[[Tensor], Tensor]] = None
        self._mode: Callable[[], str] = lambda: self._execution
        self._precision: Callable[[], Any] = contextlib.nullcontext
        if task.dtype == "bfloat16":
            kind = torch.device(backend.setup.device).type
            self._precision = lambda: torch.autocast(kind, torch.bfloat16, cache_enabled=False)
        self._parallel = backend.collective and nn.parallel.DistributedDataParallel(
            _Whole(self._net, self._run), broadcast_buffers=False, gradient_as_bucket_view=True
        )
        facts = {
            "torch.nn": True,
            "DDP": bool(backend.collective),
            "channels last": self._channels_last,
            "autocast": task.dtype == "bfloat16",
            "LSTM without cuDNN": narrow_lstm and lacks_cudnn_rnn(task.dtype, backend.setup),
            "fused AdamW" if network.adam else "fused SGD": task.training,
            "frozen weights": not task.training and self._execution == "graph",
        }
        self.route = ", ".join(fact for fact, holds in facts.items() if holds)

    def _chain(self, layers: Sequence[Layer]) -> Any:
        for before, layer in zip([None, *layers], layers):
            in_place = before is not None and before.kind in _OVERWRITABLE
            self._modules[layer.name] = self._module(layer, in_place)
        return nn.Sequential(*[self._modules[layer.name] for layer in layers])

    def _module(self, layer: Layer, in_place: bool) -> Any:
        input_shape = layer.input_shape
        output_shape = layer.output_shape
        window = (layer.size, layer.stride, layer.pad)
        normalisation = nn.BatchNorm2d if len(input_shape) == 3 else nn.BatchNorm1d
        recurrent = _NarrowRecurrent if self._casts_lstm else _Recurrent
        makers: Dict[str, Callable[[], Any]] = {
            "dense": lambda: nn.Linear(input_shape[-1], output_shape[-1], layer.bias),
            "conv": lambda: nn.Conv2d(input_shape[0], output_shape[0], *window, bias=layer.bias),
            "max_pool": lambda: nn.MaxPool2d(*window),
            "average_pool": lambda: nn.AvgPool2d(*window),
            "global_pool": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            "flatten": nn.Flatten,
            "pad_channels": lambda: nn.ConstantPad3d(
                (0, 0, 0, 0, 0, output_shape[0] - input_shape[0]), 0.0
            ),
            "batchnorm": lambda: normalisation(input_shape[0], EPSILON, 1 - KEEP),
            "relu": lambda: nn.ReLU(in_place),
            "sigmoid": nn.Sigmoid,
            "tanh": nn.Tanh,
            "silu": nn.SiLU,
            "gelu": nn.GELU,
            "gelu_tanh": lambda: nn.GELU("tanh"),
            "layer_norm": lambda: nn.LayerNorm(input_shape[-1], NORM_EPSILON),
            "rms_norm": lambda: _RmsNorm(layer),
            "position": lambda: _Position(layer),
            "attention": lambda: _Attention(layer),
            "embedding": lambda: nn.Embedding(layer.size, output_shape[-1]),
            "lstm": lambda: recurrent(layer, self.task.dtype == "bfloat16"),
            "residual": lambda: _Residual(
                self._chain(layer.body),
                self._chain(layer.shortcut),
                bool(layer.body) and layer.body[-1].kind in _OVERWRITABLE,
            ),
        }
        return require_route(makers.get(layer.kind), layer)()

    def _tensor(self, layer: Layer, role: str) -> Tensor:
        module = self._modules[layer.name]
        if layer.kind != "lstm":
            return getattr(module, _ATTRIBUTES.get(role, role))
        name = role.replace("w_ih", "weight_ih_l").replace("w_hh", "weight_hh_l")
        return getattr(module.lstm, name.replace("bias", "bias_ih_l"))

    def _load(self, weights: Arrays) -> None:
        for key, tensor in self._tensors.items():
            self.backend.refill(tensor, weights[key])

    def _prepare(self, x: Tensor) -> Any:
        forward = self._net
        if self._execution == "compiled":
            forward, self._mode = compile_whole(self._net)
        elif self._execution == "graph":
            saved = [(buffer, buffer.clone()) for buffer in self._net.buffers()]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                forward = torch.jit.trace(self._net, x, check_trace=False)
                forward = forward if self.task.training else torch.jit.freeze(forward)
            for buffer, values in saved:  # Tracing ran the model, and moved its statistics.
                buffer.copy_(values)
            if self._casts_lstm:  # A trace keeps autocast's casts, but not where it was turned off.
                forward = torch.autocast(x.device.type, enabled=False)(forward)
        return forward

    def _run(self, x: Tensor) -> Tensor:
        if self._forward is None:
            self._forward = self._prepare(x)
        return self._forward(x)

    def restart(self, weights: Arrays, lr: float) -> None:
        self._load(weights)
        adam, optim = self.network.adam, torch.optim
        if adam:
            self._optimiser = optim.AdamW(self._learned, lr, adam[:2], *adam[2:], fused=True)
        else:
            self._optimiser = optim.SGD(self._learned, lr, self.network.momentum, fused=True)

    def read(self, key: str) -> np.ndarray:
        return self.backend.fetch(self._tensors[key])

    def parameters(self) -> int:
        return sum(tensor.numel() for tensor in self._learned)

    def place(self, x: np.ndarray, y: np.ndarray) -> Tuple[Tensor, Tensor]:
        inputs = self.backend.place(x, "int64" if self.network.vocabulary else self.task.storage)
        if self._channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return inputs, self.backend.place(y, "int64")

    def step(self, x: Tensor, y: Tensor) -> Tuple[Tensor, Tensor]:
        self._optimiser.zero_grad()
        parallel: Any = self._parallel
        with self._precision(), parallel.no_sync() if self.alone else contextlib.nullcontext():
            logits = parallel(x) if parallel else self._run(x)
            loss = functional.cross_entropy(logits, y, reduction="sum") / self.task.batch_size
        loss.backward()
        if self.network.clip_norm is not None:
            clip([tensor.grad for tensor in self._learned], self.network.clip_norm)
        self._optimiser.step()
        return loss, logits

    def predict(self, x: Tensor) -> Tensor:
        with torch.no_grad(), self._precision():
            if not self.task.training:
                return self._run(x)
            logits = self._net.eval()(x)
        self._net.train()
        return logits

    def execution(self) -> str:
        return self._mode()


MODEL = TorchModel
