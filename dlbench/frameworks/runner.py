"""What a worker needs from a framework to run a user's model.

Its `runner.py` defines `RUNNER`. Its `generation.py` and `encoder_decoder.py` define `RUNNERS`, by
phase. A back end of Keras has a `keras_calls.py`.
"""

import abc
import contextlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from dlbench.checking.updates import Update
from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.native import Setup
from dlbench.specs.module import Traits


class RunSettings(NamedTuple):
    dtype: str = "float32"
    execution: str = "eager"  # Empty for the framework's usual way.
    traits: Traits = Traits()
    profiled: bool = False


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
    device: str = "cpu"
    on_cpu: Sequence[str] = ()  # On a GPU: the types of operator that were left to the CPU.
    is_calibrated: bool = False  # Its activations' ranges were fixed from sample inputs.
    loading: Optional[Loading] = None


class Runner(abc.ABC):
    """One model, loaded for inputs of given shapes. Raises Unsupported where it cannot be."""

    run: Callable[[], Any]  # What is timed.
    setup: Optional[Setup] = None  # Runs off the clock before each call, and returns ().
    update: Optional[Update] = None  # In training, that of the last checked step.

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


class NativeRunner(Runner):
    """Runs a model in a framework that it is written for, and so can make its reference."""

    @abc.abstractmethod
    def named_outputs(self, result: Any) -> Arrays: ...

    def outputs(self, result: Any) -> List[np.ndarray]:
        return list(self.named_outputs(result).values())

    def holds(self, inputs: Arrays) -> bool:
        """Whether its inputs still have these values."""
        return True
