"""cuDNN's Winograd convolution of 5x5 filters, whose 13x13 tiles lose several digits.

Autotuning may choose it in one process and not in the next. A limit that admitted it would admit
TF32. So it is turned off for such work where a framework has a switch, and a refusal names it.
"""

from dlbench.specs.kernel import Spec
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.network import Network, walk
from dlbench.specs.settings import WorkerSetup

_MOST_ERROR = 0.1  # Beyond this, rounding is no explanation.


def without_inexact_winograd(work: Spec | Network, dtype: str, setup: WorkerSetup) -> WorkerSetup:
    """The switches turn off the exact 3x3 algorithm too, so other work keeps them on."""
    is_strict = setup.gpu is not None and dtype == "float32"
    return setup._replace(winograd=False) if is_strict and _is_eligible(work) else setup


def winograd_hint(work: Spec | Network, dtype: str, setup: WorkerSetup, error: float | None) -> str:
    """The end of a wrong result's reason, where that algorithm could be the cause."""
    on_cudnn = setup.gpu is not None and setup.vendor_kernels and dtype != "float64"
    if not (on_cudnn and _is_eligible(work)) or error is None or error > _MOST_ERROR:
        return ""
    return (
        "; autotuning may have chosen cuDNN's Winograd convolution for 5x5 filters, "
        "which is fast but inexact"
    )


def _is_eligible(work: Spec | Network) -> bool:
    if isinstance(work, Network):
        return any(
            (layer.kind, layer.size, layer.stride) == ("conv", 5, 1) for layer in walk(work.layers)
        )
    return (
        isinstance(work, Conv)
        and work.filters[1:] == (5, 5)
        and work.stride == work.dilation == (1, 1)
    )
