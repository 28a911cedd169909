"""What every kernel's spec provides, and what follows from that.

A kernel is one module in `dlbench.specs.kernels`, which defines `KERNEL`. Its forward output is
named `y`. The backward pass takes `dy` too, and returns `d<name>` for each learned input.
The `weights` pass leaves out the first input's gradient, as a model's first layer does.
"""

import importlib
import os
import pkgutil
from typing import TYPE_CHECKING, Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.specs.options import Option, Shape, Value, dimensions, spell
from dlbench.specs.settings import KernelJob
from dlbench.specs.tensors import Expected, Input, Selection, Values, volume

# pick(size, most) chooses up to `most` indices along an axis, or None for all of them.
Pick = Callable[[int, int], Optional[np.ndarray]]

if TYPE_CHECKING:
    from typing import Protocol
else:
    Protocol = object  # Python 3.6 has none, and only mypy needs it.


class Spec(Protocol):
    """One case of a kernel: a NamedTuple whose fields are the kernel's options.

    It may also have:

    - `check()`, which raises ValueError if the fields contradict each other;
    - `unused`, the names of the fields that make no difference to this case;
    - `typed`, options' values as users write them, where the fields have others;
    - `variant`, the name of its function in a framework's `kernels.py`, if not the kernel's.
      A framework that was written before the variant then says that it lacks it.
    """

    def __hash__(self) -> int: ...

    def _asdict(self) -> Dict[str, Any]: ...

    def inputs(self) -> Dict[str, Input]: ...

    def output_shape(self) -> Shape: ...

    def flops(self, backward: bool) -> int: ...

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        """Every output, computed in float64."""


class Columns(NamedTuple):
    """Columns of a table of cases that together give one option."""

    option: str
    names: Sequence[str]
    join: Callable[[Sequence[str]], str] = "x".join  # From the cells to the option's text.
    implies: Sequence[Tuple[str, Any]] = ()  # Other options' defaults, where these are used.


class Kernel(NamedTuple):
    summary: str
    spec: Callable[..., Spec]
    options: Sequence[Option]
    columns: Sequence[Columns] = ()
    numpy_by_default: bool = False
    rate: str = "flops"  # What its table shows a second: `flops`, `bytes` or `none`.
    # A parameter whose values are always interleaved, and the value that each is set against.
    anchor: Optional[Tuple[str, Value]] = None
    shortcut: float = 1  # How many times fewer operations than counted an algorithm may need.
    # The memory that `expect` needs, given the spec and `backward`, where it can be large.
    reference_bytes: Callable[[Any, bool], int] = lambda spec, backward: 0
    passes: Sequence[str] = ("forward", "backward")
    in_place: bool = False  # y is its first input, updated.
    wide_only: bool = False  # Mixed precision keeps it in float32, so it has no 16-bit form.
    on_gpu: Sequence[Tuple[str, str]] = ()  # Options' defaults that are large enough to fill one.
    # An option that chooses among one framework's implementations, and that framework.
    selector: Optional[Tuple[str, str]] = None


def shape_option(default: str) -> Option:
    parse = dimensions("AxB to AxBxCxDxE", 2, 3, 4, 5)
    return Option("shape", "AxBx...", parse, default, "2 to 5 dimensions", essential=True)


def pick_rows(shape: Shape, pick: Pick) -> Optional[np.ndarray]:
    """Enough of the first axis to check."""
    return pick(shape[0], max(2, 2**16 // volume(shape[1:])))


def pick_leading(shape: Shape, pick: Pick) -> Selection:
    """Enough of each axis but the last to check."""
    rows = pick(shape[-2], max(3, 2**15 // shape[-1]))
    return (*(pick(size, 3) for size in shape[:-2]), rows)


def kernel_names() -> List[str]:
    folder = os.path.join(os.path.dirname(__file__), "kernels")
    return sorted(module.name for module in pkgutil.iter_modules([folder]))


def find_kernel(name: str) -> Kernel:
    kernel: Kernel = importlib.import_module("dlbench.specs.kernels." + name).KERNEL
    return kernel


def parameters_of(spec: Spec, compared: str = "") -> Dict[str, Value]:
    """Writes a spec's fields as users do, for the case's id. One that is `compared` stays."""
    unused = set(getattr(spec, "unused", ())) - {compared}
    fields = {**spec._asdict(), **getattr(spec, "typed", {})}
    used = {key: item for key, item in fields.items() if key not in unused}
    return {key: spell(item) if isinstance(item, tuple) else item for key, item in used.items()}


def contradiction(spec: Spec) -> Optional[str]:
    try:
        getattr(spec, "check", lambda: None)()
    except ValueError as error:
        return str(error)
    return None


def all_inputs(spec: Spec, backward: bool) -> Dict[str, Input]:
    inputs = spec.inputs()
    if backward:
        inputs["dy"] = Input(spec.output_shape(), state=True)
    return inputs


def output_shapes(spec: Spec, backward: bool) -> Dict[str, Shape]:
    """The shape of everything that a call may produce."""
    shapes = {"y": spec.output_shape()}
    for name, tensor in spec.inputs().items():
        if tensor.state:
            shapes[name] = tensor.shape
        elif backward and tensor.learned:
            shapes["d" + name] = tensor.shape
    return shapes


def omitted(spec: Spec, job: KernelJob) -> Optional[str]:
    """The gradient that the job leaves out."""
    return "d" + next(iter(spec.inputs())) if job.weights_only else None


def elements_touched(spec: Spec, job: KernelJob) -> int:
    """Counts each input and output once, which is the least that a kernel has to move."""
    shapes = [tensor.shape for tensor in all_inputs(spec, job.backward).values()]
    outputs, left_out = output_shapes(spec, job.backward), omitted(spec, job)
    return sum(map(volume, shapes + [outputs[name] for name in outputs if name != left_out]))
