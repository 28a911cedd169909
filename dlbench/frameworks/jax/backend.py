"""JAX: `compiled` by jax.jit, or op by op. It waits for a result, so each call does that."""

from typing import Any, Callable, List, Optional, Tuple

import jax
import jax.numpy as jnp
import numpy as np

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arguments, Backend, Call, Route, Settings, Tensor
from dlbench.specs.settings import KernelJob, WorkerSetup


class JaxBackend(Backend):
    skips_gradients = True

    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(setup)
        if not setup.vendor_kernels:
            raise Unsupported("XLA has no switch for its vendor kernels")
        jax.config.update("jax_enable_x64", True)  # Every tensor here names its type.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self._device = jax.devices("cpu")[0] if setup.gpu is None else self._find_gpu(setup.gpu)
        jax.config.update("jax_default_device", self._device)

    def _find_gpu(self, ordinal: int) -> Any:
        jax.config.update("jax_cuda_visible_devices", str(ordinal))  # Or it would open them all.
        try:
            gpu = jax.devices("gpu")[0]
        except RuntimeError as error:
            raise Unavailable(
                f"JAX {jax.__version__} cannot use {self.setup.device}; "
                "its GPU build is jax[cuda12]"
            ) from error
        if self.setup.tf32 and float(gpu.compute_capability) < 8:
            raise Unsupported("TF32 needs a GPU of compute capability 8.0 or later")
        # The default is TF32. Asked for by name, it is denied to the GEMMs that XLA generates.
        jax.config.update("jax_default_matmul_precision", None if self.setup.tf32 else "float32")
        return gpu

    def settings(self) -> Settings:
        return Settings(jax.__version__, None, None, "XLA")

    def place(self, array: np.ndarray, dtype: str) -> Tensor:
        return jax.device_put(array.astype(jnp.dtype(dtype), "C"), self._device).block_until_ready()

    def refill(self, tensor: Tensor, array: np.ndarray) -> Tensor:
        return self.place(array, tensor.dtype.name)

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return np.array(tensor, np.float32 if tensor.dtype == jnp.bfloat16 else None)

    def expose(self, tensor: Tensor) -> np.ndarray:
        return np.asarray(tensor)

    def placement(self, tensor: Tensor) -> Tuple[str, str]:
        [device] = tensor.devices()
        # Its `id` counts only the GPUs that JAX has opened.
        place = "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"
        return place, tensor.dtype.name

    def build(self, route: Route, job: KernelJob, execution: str, arguments: Arguments) -> Call:
        tensors, learned = arguments.tensors, arguments.learned

        def forward(*given: Tensor) -> List[Tensor]:
            return list(jax.tree.leaves(route.forward(*given)))

        def both(*given: Tensor) -> List[Tensor]:
            def of_learned(*chosen_tensors: Tensor) -> Tuple[Tensor, List[Tensor]]:
                chosen = dict(zip(learned, chosen_tensors))
                y, *state = forward(*[chosen.get(n, item) for n, item in enumerate(given[:-1])])
                return y, state

            y, pull_back, state = jax.vjp(of_learned, *[given[n] for n in learned], has_aux=True)
            return [y, *state, *pull_back(given[-1])]

        step = in_precision(job.dtype, self.setup, both if job.backward else forward)
        donated = [arguments.names.index(name) for name in route.updated]
        function = in_mode(execution, step, donate_argnums=donated)

        def update() -> Any:
            results = function(*tensors)
            for position, new in zip(donated, results[1:]):
                tensors[position] = new
            return results

        return Call(
            update if donated else lambda: function(*tensors),
            lambda results: arguments.name_outputs(results, route.returns),
            lambda: execution,
        )

    def classify(self, error: Exception) -> Optional[str]:
        return "out-of-memory" if "RESOURCE_EXHAUSTED" in str(error) else None


def in_precision(
    dtype: str, setup: WorkerSetup, function: Callable[..., Any]
) -> Callable[..., Any]:
    """Lifts strict float32 from 16-bit products, which some releases of XLA would then not fuse."""
    if setup.gpu is None or dtype not in ("bfloat16", "float16"):
        return function

    def lifted(*given: Tensor) -> Any:
        with jax.default_matmul_precision(None):
            return function(*given)

    return lifted


def in_mode(execution: str, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Wraps a function whose result starts with a tensor in that mode, and waits for all of it."""
    if execution == "graph":
        raise Unsupported("JAX has no graph mode apart from compiled")
    if execution == "eager":
        return lambda *given: jax.block_until_ready(function(*given))
    compiled = jax.jit(function, **options)

    def call(*given: Tensor) -> Any:
        results = compiled(*given)
        results[0].block_until_ready()  # One executable's results are ready together.
        return results

    return call


BACKEND = JaxBackend
