"""What a worker needs from a framework to run a user's model.

Its `runner.py` defines `RUNNER`, and its `generation.py` defines `RUNNERS`, by phase.
"""

import abc
import contextlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.native import Setup


class Loading(NamedTuple):
    """How a program of the user's loads a runtime's file, with the settings that were timed."""

    code: str  # It defines `run(inputs)`, which takes and gives arrays by name.
    fixes_shapes: bool


class RunFacts(NamedTuple):
    """Read back from the framework, after a call."""

    route: str  # How it is called, in a line.
    execution: str
    dtype: str  # That it computes in; for int8 and the 16-bit types, where it was converted.
    threads: Optional[int]
    # Below float32: the share of the weights of its matrix products and convolutions in `dtype`.
    converted: Optional[float] = None
    graph_breaks: Optional[int] = None
    fall_backs: Sequence[str] = ()  # What did not run as it was asked to, each in a phrase.
    update_error: float = 0.0  # In training: how far the weights' change was from AdamW's.
    device: str = "cpu"
    on_cpu: Sequence[str] = ()  # On a GPU: the types of operator that were left to the CPU.
    is_calibrated: bool = False  # Its activations' ranges were fixed from sample inputs.
    loading: Optional[Loading] = None


class Runner(abc.ABC):
    """One model, loaded for inputs of given shapes. Raises Unsupported where it cannot be."""

    run: Callable[[], Any]  # What is timed.
    setup: Optional[Setup] = None  # Runs off the clock before each call, and returns ().

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Surrounds a call whose outputs are to match the reference's."""
        yield

    @abc.abstractmethod
    def refill(self, inputs: Arrays) -> None:
        """Gives `run` new values. They come by name, in the model's order.

        If it was loaded for shapes that vary, `run` becomes a new call, and the earlier ones last.
        """

    @abc.abstractmethod
    def outputs(self, result: Any) -> List[np.ndarray]:
        """Copies what `run` returned, in the model's order. bfloat16 comes as float32."""

    @abc.abstractmethod
    def facts(self) -> RunFacts: ...

    def profile(self) -> None:
        """Makes one call under the framework's own profiler, which `run` never pays for."""
        raise Unsupported("dlbench cannot split this call by operator")

    def operators(self) -> List[Dict[str, float]]:
        """Gives each profiled call's nanoseconds in each type of operator, once, at the end.

        A type has the framework's own name. No time is counted twice. On a GPU, it is the time of
        the operator's kernels there, and a call whose kernels were not recorded is left out.
        """
        return []
