"""A training step of a user's module: forward, a loss, backward and an optimiser."""

import contextlib
import inspect
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import numpy as np
import torch
from torch.nn import functional

from dlbench.checking.updates import WATCHED, Update
from dlbench.errors import Crash, Unsupported
from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.runner import RunFacts
from dlbench.frameworks.torch.program import convert_module, is_tensor, tensors_in, to_array
from dlbench.frameworks.torch.runner import TorchRunner

_LR, _DECAY, _EPSILON = 1e-4, 0.01, 1e-8


class TorchTrainer(TorchRunner):
    """Without a loss of the user's, the targets are random: classes for logits, or else values."""

    def _storage(self) -> Any:
        return torch.float64 if self._settings.dtype == "float64" else torch.float32

    def _build(self) -> Callable[[], Any]:
        dtype, execution = self._settings.dtype, self._settings.execution
        if dtype in ("int8", "float16") or execution == "graph":
            raise Unsupported(
                "it trains eagerly or compiled, in float32, float64, tf32 or bfloat16"
            )
        module = self._program.module.train()
        self._weights = {name: w for name, w in module.named_parameters() if w.requires_grad}
        if not self._weights:
            raise Unsupported("the model has no weights to train")
        self._optimiser = self._new_optimiser()
        self._targets: Dict[str, Tensor] = {}
        self._route[:0] = ["torch.compile, static shapes"] if execution == "compiled" else []
        self._route += ["autocast"] if dtype == "bfloat16" else []
        self._route += ["the file's loss"] if self._program.objective.loss else []
        name = type(self._optimiser).__name__
        self._route.append(f"fused {name}" if self._optimiser.defaults.get("fused") else name)
        compute_loss, device_type = self._loss_call(), self._device.partition(":")[0]

        def step() -> Tensor:
            for weight in self._weights.values():  # The optimiser may have only some of them.
                weight.grad = None
            with torch.autocast(device_type, torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = compute_loss()
            if not (is_tensor(loss) and loss.numel() == 1 and loss.requires_grad):
                raise Crash("loss() must return a tensor of one value that depends on the weights")
            loss.backward()
            self._optimiser.step()
            return loss

        return step

    def _new_optimiser(self) -> Any:
        weights, own = list(self._weights.values()), self._program.objective.optimiser
        if own is None:
            # The reference does not take the fused kernel, which it is there to check.
            fused = all(weight.dtype == torch.float32 for weight in weights)
            return torch.optim.AdamW(weights, _LR, eps=_EPSILON, weight_decay=_DECAY, fused=fused)
        optimiser = own(weights)
        if not isinstance(optimiser, torch.optim.Optimizer):
            raise Crash(f"optimizer() must return an Optimizer, not a {type(optimiser).__name__}")
        closure = inspect.signature(optimiser.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise Unsupported(f"{type(optimiser).__name__} needs several passes for one step")
        return optimiser

    def _loss_call(self) -> Callable[[], Tensor]:
        module, (loss, _, names) = self._program.module, self._program.objective
        if loss is None:
            forward = self._forward()
            return lambda: self._usual_loss(forward())
        if isinstance(loss, torch.nn.Module):  # It may hold the weights of classes.
            convert_module(loss, self._device, self._storage())
        args, kwargs = self._program.arrange(self._tensors)
        targets = [kwargs.pop(name) for name in names]

        def whole(args: Any, kwargs: Any, targets: Any) -> Tensor:
            return loss(module(*args, **kwargs), *targets)

        called = self._callable(False, whole)
        return lambda: called(args, kwargs, targets)

    def _usual_loss(self, result: Any) -> Tensor:
        learned = [pair for pair in tensors_in(result) if pair[1].requires_grad]
        if not learned:
            raise Unsupported("no output of the model depends on its weights")
        return torch.stack([self._loss(*pair) for pair in learned]).sum()

    def _loss(self, name: str, output: Tensor) -> Tensor:
        classes = output.shape[-1] if name.endswith("logits") and output.ndim > 1 else 0
        if name not in self._targets:
            random = np.random.default_rng(len(self._targets))  # The same in every version.
            if classes > 1:
                drawn = torch.from_numpy(random.integers(classes, size=output.numel() // classes))
            else:
                values = random.standard_normal(tuple(output.shape), np.float32)
                drawn = torch.as_tensor(values, dtype=self._storage())
            self._targets[name] = drawn.to(self._device)
        if classes > 1:
            return functional.cross_entropy(output.reshape(-1, classes), self._targets[name])
        return functional.mse_loss(output, self._targets[name])

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """The first step again: from the reference's weights, with no dropout."""
        self._program.restore()
        self._optimiser, weights = self._new_optimiser(), list(self._weights.values())
        before = _watched(weights, weights)
        with _without_dropout(self._program.module, self._settings.traits.has_dropout):
            yield
        gradients = _watched([weight.grad for weight in weights], weights)
        self.update = Update(before, gradients, _watched(weights, weights))

    def named_outputs(self, result: Any) -> Dict[str, np.ndarray]:
        gradients = {
            f"the gradient of {name}": to_array(torch.zeros_like(w) if w.grad is None else w.grad)
            for name, w in self._weights.items()
        }
        return {"the loss": to_array(result), **gradients}

    def facts(self) -> RunFacts:
        facts = super().facts()
        recurs = any(
            isinstance(module, torch.nn.RNNBase) for module in self._program.module.modules()
        )
        if recurs and self._on_gpu and facts.dtype == "bfloat16" and torch.backends.cudnn.enabled:
            note = "autocast runs cuDNN's recurrent layers in float16"
            return facts._replace(fall_backs=[*facts.fall_backs, note])
        return facts


def _watched(tensors: List[Optional[Tensor]], weights: List[Tensor]) -> np.ndarray:
    """Joins the first values of each. None counts as zeros, in the shape of its weight."""
    known = [torch.zeros_like(w) if t is None else t for t, w in zip(tensors, weights)]
    parts = [to_array(tensor.detach().to_dense().flatten()[:WATCHED]).ravel() for tensor in known]
    return np.concatenate(parts).astype(np.float64)


@contextlib.contextmanager
def _without_dropout(module: Any, has_dropout: bool) -> Iterator[None]:
    """Evaluation mode also stops what `forward` drops by itself. BatchNorm must not follow it."""
    rates: List[Tuple[Any, float]] = []
    for part in module.modules() if has_dropout else ():
        if isinstance(part, torch.nn.RNNBase):  # cuDNN has gradients only in training mode.
            rates.append((part, part.dropout))
            part.dropout = 0.0
        elif not hasattr(part, "track_running_stats"):
            part.training = False
    try:
        yield
    finally:
        module.train()
        for part, rate in rates:
            part.dropout = rate
