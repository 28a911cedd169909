"""What a worker needs from a runtime that takes ONNX files."""

import abc
from typing import Optional, Sequence, Tuple

import numpy as np

from dlbench.frameworks._onnx.outline import GraphOutline
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import Runner
from dlbench.specs.module import Varying


class OnnxRunner(Runner):
    """Runs a model in a runtime that takes an ONNX file."""

    @staticmethod
    @abc.abstractmethod
    def convert(
        backend: Backend,
        path: str,
        dtype: str,
        folder: str,
        calibration: Sequence[Arrays],
        is_free: bool = False,
    ) -> str:
        """Optimises and quantises the file by the runtime's own tools, once for a case.

        The inputs in `calibration` have the case's shapes, and there is at least one. It writes
        only in `folder`, and returns the path to load, which may be `path` itself. If it
        `is_free`, that file keeps the free sizes that `path` has.
        """

    @abc.abstractmethod
    def __init__(
        self,
        backend: Backend,
        path: str,
        dtype: str,
        inputs: Arrays,
        outline: Optional[GraphOutline] = None,
        varying: Optional[Varying] = None,
    ) -> None:
        """Loads a file from `convert` for the shapes of `inputs`, but for the `varying` axes.

        `outline` spares reading it.
        """


class OnnxGenerator(OnnxRunner):
    """Runs a language model, as `worker/modules/language.py` exports it.

    Its `input_ids` are a prompt and, if it `decodes`, one more token. It gives the last logits.
    """

    decodes = False

    def split(self, inputs: Arrays) -> Tuple[np.ndarray, np.ndarray, int]:
        """The tokens, their positions, and the position at which the timed ones begin."""
        tokens = inputs["input_ids"]
        count = tokens.shape[1]
        positions = np.tile(np.arange(count), (len(tokens), 1))
        return tokens, positions, count - 1 if self.decodes else 0
