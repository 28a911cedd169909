"""A reference or a candidate as one call, with its gradients if they are asked for."""

import functools
import importlib
import sys
from typing import Any, Callable, List, NamedTuple, Optional, Sequence

from dlbench.checking.walk import leaves_of
from dlbench.errors import Crash, Unsupported
from dlbench.specs.judge import FLOATS, Slot, Template
from dlbench.worker.judge.tensors import fill, library_of

Bind = Callable[[Template, List[Any]], Callable[[], Any]]  # Given each slot's tensor.


class WithGradients(NamedTuple):
    result: Any
    gradients: Sequence[Any]  # Of the learned inputs, and then of the weights.


def allow_float64_in_jax(allowed: bool) -> None:
    """Users' files are written for its default, in which a float has 32 bits."""
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_enable_x64", allowed)


def is_float(tensor: Any) -> bool:
    return bool(library_of(tensor)) and str(tensor.dtype).rpartition(".")[2] in FLOATS


def in_mode(function: Any, framework: str, execution: Optional[str]) -> Any:
    if execution in (None, "eager"):
        return function
    if execution != "compiled" or framework == "numpy":
        raise Unsupported(f"judge has no {execution} mode for {framework}")
    library = importlib.import_module(framework)
    return library.jit(function) if framework == "jax" else library.compile(function, dynamic=False)


def binder(function: Any, slots: Sequence[Slot], weights: Sequence[Any], backward: bool) -> Bind:
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(backward)
    if not backward:
        return functools.partial(_forward, function)
    if slots[-1].library == "torch":
        return functools.partial(_with_torch_gradients, function, slots, weights)
    if slots[-1].library == "jax":
        return _with_jax_gradients(function, slots)
    raise Unsupported("NumPy has no automatic gradients; write it in PyTorch or JAX")


def _forward(function: Any, template: Template, tensors: List[Any]) -> Callable[[], Any]:
    args, kwargs = fill(template, tensors)
    return functools.partial(function, *args, **kwargs)


def _with_torch_gradients(
    function: Any,
    slots: Sequence[Slot],
    weights: Sequence[Any],
    template: Template,
    tensors: List[Any],
) -> Callable[[], Any]:
    torch, pairs = sys.modules["torch"], list(zip(slots, tensors))
    learned = [*(tensor.requires_grad_() for slot, tensor in pairs if slot.learned), *weights]
    upstream = [tensor for slot, tensor in pairs if slot.upstream]
    forward = _forward(function, template, tensors)

    def both() -> WithGradients:
        result = forward()
        floats = [leaf for _, leaf in leaves_of(result, False) if is_float(leaf)]
        live = [pair for pair in zip(floats, upstream) if getattr(pair[0], "requires_grad", False)]
        if not live:
            raise Crash("its output has no gradient; a torch.autograd.Function can give it one")
        outputs, given = [y for y, _ in live], [dy if y.ndim else dy.reshape(()) for y, dy in live]
        found = torch.autograd.grad(outputs, learned, given, allow_unused=True)
        gradients = [torch.zeros_like(x) if dx is None else dx for x, dx in zip(learned, found)]
        return WithGradients(result, gradients)

    return both


def _with_jax_gradients(function: Any, slots: Sequence[Slot]) -> Bind:
    """Compiles a function with its gradients, since `vjp` would trace it in each call."""
    jax = sys.modules["jax"]
    learned = [place for place, slot in enumerate(slots) if slot.learned]

    def both(template: Template, tensors: List[Any]) -> WithGradients:
        upstream = [tensor for slot, tensor in zip(slots, tensors) if slot.upstream]

        def forward(*operands: Any) -> Any:
            chosen = dict(zip(learned, operands))
            result = _forward(function, template, [chosen.get(*t) for t in enumerate(tensors)])()
            floats = [leaf for _, leaf in leaves_of(result, False) if is_float(leaf)]
            return floats[: len(upstream)], result

        outputs, pull_back, result = jax.vjp(forward, *[tensors[n] for n in learned], has_aux=True)
        return WithGradients(
            result, pull_back([dy.reshape(y.shape) for y, dy in zip(outputs, upstream)])
        )

    compiled: List[Any] = [None, None]  # The template, and its function.

    def bind(template: Template, tensors: List[Any]) -> Callable[[], Any]:
        if compiled[0] != template:
            compiled[:] = template, jax.jit(functools.partial(both, template))
        return functools.partial(compiled[1], tensors)

    return bind
