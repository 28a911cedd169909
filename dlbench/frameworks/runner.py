"""What a worker needs from a framework to run a user's model.

Its `runner.py` defines `RUNNER`, and its `generation.py` defines `RUNNERS`, by phase.
"""

import abc
import contextlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.native import Setup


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


class Runner(abc.ABC):
    """One model, loaded for inputs of fixed shapes. Raises Unsupported where it cannot be."""

    run: Callable[[], Any]  # What is timed.
    setup: Optional[Setup] = None  # Runs off the clock before each call, and returns ().

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Around a call whose outputs are to match the reference's."""
        yield

    @abc.abstractmethod
    def refill(self, inputs: Arrays) -> None:
        """Gives `run` new values. They come by name, in the model's order."""

    @abc.abstractmethod
    def outputs(self, result: Any) -> List[np.ndarray]:
        """In the model's order, given what `run` returned. bfloat16 comes as float32."""

    @abc.abstractmethod
    def facts(self) -> RunFacts: ...

    def profile(self) -> None:
        """Makes one call under the framework's own profiler, which `run` never pays for."""
        raise Unsupported("dlbench cannot split this call by operator")

    def operators(self) -> List[Dict[str, float]]:
        """For each profiled call, the nanoseconds in each type of operator. Asked once, at the end.

        A type has the framework's own name. No time is counted twice. On a GPU, it is the time of
        the operator's kernels there, and a call whose kernels were not recorded is left out.
        """
        return []


class OnnxRunner(Runner):
    """Of a runtime that takes an ONNX file."""

    @staticmethod
    @abc.abstractmethod
    def convert(
        backend: Backend, path: str, dtype: str, folder: str, calibration: Sequence[Arrays]
    ) -> str:
        """Optimises and quantises the file by the runtime's own tools, once for a case.

        The inputs in `calibration` have the case's shapes, and there is at least one. It writes
        only in `folder`, and returns the path to load, which may be `path` itself.
        """

    @abc.abstractmethod
    def __init__(self, backend: Backend, path: str, dtype: str, inputs: Arrays) -> None:
        """`path` is from `convert`. Its free dimensions are fixed to those of `inputs`."""


class OnnxGenerator(OnnxRunner):
    """Of a language model, as `worker/modules/language.py` exports it.

    Its `input_ids` are a prompt and, if it `decodes`, one more token. It gives the last logits.
    """

    decodes = False

    def split(self, inputs: Arrays) -> Tuple[np.ndarray, np.ndarray, int]:
        """The tokens, their positions, and the position at which the timed ones begin."""
        tokens = inputs["input_ids"]
        count = tokens.shape[1]
        positions = np.tile(np.arange(count), (len(tokens), 1))
        return tokens, positions, count - 1 if self.decodes else 0
