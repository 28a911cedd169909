"""scaled_dot_product_attention, by the back end that was asked for."""

import contextlib
import functools
import warnings
from typing import Any, Callable, Dict, Iterator

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Route, Tensor
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.settings import KernelJob, WorkerSetup

_FUSED = ("flash", "efficient", "cudnn")


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    backend = "math"  # That one is made of plain operators.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for name in _FUSED:
            if f"scaled_dot_product_{name}" in str(func):
                self.backend = name
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _only(backend: str) -> Iterator[None]:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    chosen = getattr(SDPBackend, "MATH" if backend == "math" else f"{backend.upper()}_ATTENTION")
    try:
        with sdpa_kernel(chosen), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except RuntimeError as error:
        if "No viable backend" in str(error) or "No available kernel" in str(error):
            raise Unsupported(f"PyTorch's {backend} attention cannot run this case here") from None
        raise


def attend(spec: Attention, dtype: Any, device: str) -> Callable[..., Tensor]:
    """The function of q, k and v."""
    options: Dict[str, Any] = {}
    if spec.is_masked and spec.queries == spec.keys:
        options["is_causal"] = True
    elif spec.is_masked and device != "cpu":  # `is_causal` would align them at the first key.
        from torch.nn.attention.bias import causal_lower_right

        options["attn_mask"] = causal_lower_right(spec.queries, spec.keys)
    elif spec.is_masked:
        options["attn_mask"] = torch.from_numpy(spec.mask()).to(dtype)
    plain = functional.scaled_dot_product_attention
    if spec.group > 1 and spec.queries == 1:
        # A group's heads go in as so many queries, which reads its keys and values only once.
        folded = (-1, spec.kv_heads, spec.group, spec.head_size)
        return lambda q, k, v: plain(q.reshape(folded), k, v).reshape(q.shape)
    if spec.group > 1:
        if torch.__version__ < "2.5":
            raise Unsupported("PyTorch has grouped-query attention from version 2.5")
        options["enable_gqa"] = True
    return lambda q, k, v: plain(q, k, v, **options)


def attention_route(spec: Attention, job: KernelJob, setup: WorkerSetup) -> Route:
    forward = attend(spec, getattr(torch, job.storage), setup.device)

    def read_back(*tensors: Tensor) -> str:
        with _Watcher() as watcher:
            forward(*tensors)
        if spec.backend not in ("auto", watcher.backend):
            raise Unsupported(f"it ran the {watcher.backend} back end instead of {spec.backend}")
        return f", {watcher.backend} back end"

    route = Route("scaled_dot_product_attention", forward, read_back=read_back)
    return (
        route
        if spec.backend == "auto"
        else route._replace(around=functools.partial(_only, spec.backend))
    )
