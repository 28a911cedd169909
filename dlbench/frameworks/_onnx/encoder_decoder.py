"""Runs an encoder-decoder, as `worker/modules/encoder_decoder.py` exports it, in two graphs.

The encoder gives its output, and each layer's keys and values of that. The decoder takes a token,
all of those and its own cache, and gives the logits and the longer cache.
"""

import abc
import os
from typing import Any, Callable, List, Optional, Sequence

import numpy as np

from dlbench.frameworks._onnx.outline import GraphOutline
from dlbench.frameworks._onnx.runner import OnnxRunner
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import RunFacts
from dlbench.specs.module import DECODER_TOKENS, Varying

ENCODER = "encoder"  # The folder of its file, beside the decoder's.


def encoder_of(decoder: str) -> str:
    folder, name = os.path.split(decoder)
    return os.path.join(folder, ENCODER, name)


def convert_both(convert: Callable[[str, str], str], path: str, folder: str) -> str:
    """`convert` takes a file and a folder to write in, and gives the file to load."""
    os.mkdir(os.path.join(folder, ENCODER))
    convert(encoder_of(path), os.path.join(folder, ENCODER))
    return convert(path, folder)


class Graph(abc.ABC):
    """One file in a runtime. Its inputs and outputs go by position."""

    facts: RunFacts

    @abc.abstractmethod
    def run(self, inputs: Sequence[np.ndarray]) -> List[np.ndarray]:
        """Gives new arrays."""

    @abc.abstractmethod
    def bind(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> Callable[[], Any]:
        """Gives a call that reads and writes those very arrays."""


class EncoderDecoder(OnnxRunner):
    decodes = False

    @staticmethod
    @abc.abstractmethod
    def open(backend: Backend, path: str, dtype: str) -> Graph: ...

    def __init__(
        self,
        backend: Backend,
        path: str,
        dtype: str,
        inputs: Arrays,
        outline: Optional[GraphOutline] = None,
        varying: Optional[Varying] = None,
    ) -> None:
        self._encoder = self.open(backend, encoder_of(path), dtype)
        self._decoder = self.open(backend, path, dtype)
        self.refill(inputs)

    def refill(self, inputs: Arrays) -> None:
        source, tokens = next(iter(inputs.values())).copy(), inputs[DECODER_TOKENS]
        encoded = self._encoder.run([source])
        cache = [np.empty((*x.shape[:2], 0, x.shape[3]), x.dtype) for x in encoded[1:]]
        for position in range(tokens.shape[1]):
            given = [tokens[:, position : position + 1].copy(), *encoded, *cache]
            self._logits, *cache = self._decoder.run(given)
        self._held = source, given, cache  # A runtime has only their addresses.
        self.run = step = self._decoder.bind(given, [self._logits, *cache])
        written = [self._logits]
        if not self.decodes:
            encode = self._encoder.bind([source], encoded)
            self.run, written = lambda: (encode(), step()), [*written, *encoded]
        for array in written:  # Or the check would pass on what the calls above have left there.
            array.fill(np.nan)

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [self._logits.copy()]

    def facts(self) -> RunFacts:
        facts = self._decoder.facts
        if self.decodes:
            return facts
        fall_backs = [*self._encoder.facts.fall_backs, *facts.fall_backs]
        return facts._replace(
            route=f"the encoder and the decoder, {facts.route}", fall_backs=fall_backs
        )
