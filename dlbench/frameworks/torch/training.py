"""A training step of a user's module: forward, a loss, backward and AdamW."""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, Tuple

import numpy as np
import torch
from torch.nn import functional

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.runner import RunFacts
from dlbench.frameworks.torch.program import tensors_in, to_array
from dlbench.frameworks.torch.runner import TorchRunner

_LR, _DECAY, _EPSILON = 1e-4, 0.01, 1e-8
_WATCHED = 1000  # Of each weight's values, to check the update by.


class TorchTrainer(TorchRunner):
    """The targets are random and fixed: classes for an output named logits, otherwise values."""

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
        weights = list(self._weights.values())
        fused = all(weight.is_floating_point() for weight in weights)
        self._optimiser = torch.optim.AdamW(
            weights, _LR, eps=_EPSILON, weight_decay=_DECAY, fused=fused
        )
        self._targets: Dict[str, Tensor] = {}
        self._update_error = 0.0
        self._route[:0] = ["torch.compile, static shapes"] if execution == "compiled" else []
        self._route += ["autocast"] if dtype == "bfloat16" else []
        self._route.append("fused AdamW" if fused else "AdamW")
        forward, device_type = self._forward(), self._device.partition(":")[0]

        def step() -> Tensor:
            self._optimiser.zero_grad()
            with torch.autocast(device_type, torch.bfloat16, enabled=dtype == "bfloat16"):
                learned = [pair for pair in tensors_in(forward()) if pair[1].requires_grad]
                if not learned:
                    raise Unsupported("no output of the model depends on its weights")
                loss = torch.stack([self._loss(*pair) for pair in learned]).sum()
            loss.backward()
            self._optimiser.step()
            return loss

        return step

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
        self._optimiser.state.clear()
        watched = {name: _watched(weight) for name, weight in self._weights.items()}
        with _without_dropout(self._program.module, self._settings.traits.has_dropout):
            yield
        wrong = whole = 0.0
        for name, weight in self._weights.items():
            if weight.grad is not None and weight.is_floating_point():
                before, gradient = watched[name], _watched(weight.grad)
                right = -_LR * (gradient / (np.abs(gradient) + _EPSILON) + _DECAY * before)
                # A change below the weight's own rounding cannot show.
                off = np.abs(_watched(weight) - before - right) - 2.0**-22 * np.abs(before)
                wrong, whole = wrong + np.maximum(off, 0).sum(), whole + np.abs(right).sum()
        self._update_error = float(wrong / (whole or 1))

    def named_outputs(self, result: Any) -> Dict[str, np.ndarray]:
        gradients = {
            f"the gradient of {name}": to_array(torch.zeros_like(w) if w.grad is None else w.grad)
            for name, w in self._weights.items()
        }
        return {"the loss": to_array(result), **gradients}

    def facts(self) -> RunFacts:
        facts = super().facts()._replace(update_error=self._update_error)
        recurs = any(
            isinstance(module, torch.nn.RNNBase) for module in self._program.module.modules()
        )
        if recurs and self._on_gpu and facts.dtype == "bfloat16" and torch.backends.cudnn.enabled:
            note = "autocast runs cuDNN's recurrent layers in float16"
            return facts._replace(fall_backs=[*facts.fall_backs, note])
        return facts


def _watched(tensor: Tensor) -> np.ndarray:
    return to_array(tensor.detach().flatten()[:_WATCHED]).astype(np.float64)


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
