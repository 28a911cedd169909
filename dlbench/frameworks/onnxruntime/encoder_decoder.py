"""An encoder-decoder in two sessions, whose caches are bound and so never copied between them."""

import functools
from typing import Any, Callable, List, Sequence

import numpy as np

from dlbench.frameworks._onnx.encoder_decoder import EncoderDecoder, Graph, convert_both
from dlbench.frameworks._onnx.outline import read_outline
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.onnxruntime.generation import facts_of, require_able
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.quantising import quantise
from dlbench.frameworks.onnxruntime.sessions import open_counting_threads, session_options


class _Session(Graph):
    def __init__(self, backend: Backend, path: str, dtype: str) -> None:
        options = session_options(backend.setup.threads, {})
        self._session, threads = open_counting_threads(path, options)
        self._takes = [port.name for port in self._session.get_inputs()]
        self.facts = facts_of(read_outline(path), "the caches as inputs", threads)

    def run(self, inputs: Sequence[np.ndarray]) -> List[np.ndarray]:
        return list(self._session.run(None, dict(zip(self._takes, inputs))))

    def bind(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> Callable[[], Any]:
        binding, shared = self._session.io_binding(), ort.OrtValue.ortvalue_from_numpy
        for name, array in zip(self._takes, inputs):
            binding.bind_ortvalue_input(name, shared(array))
        for port, array in zip(self._session.get_outputs(), outputs):
            binding.bind_ortvalue_output(port.name, shared(array))
        return functools.partial(self._session.run_with_iobinding, binding)


class _Prefill(EncoderDecoder):
    @staticmethod
    def convert(
        backend: Backend,
        path: str,
        dtype: str,
        folder: str,
        calibration: Sequence[Arrays],
        is_free: bool = False,
    ) -> str:
        require_able(backend, dtype)
        if dtype != "int8":
            return path
        return convert_both(lambda file, target: quantise(file, target, []), path, folder)

    @staticmethod
    def open(backend: Backend, path: str, dtype: str) -> Graph:
        return _Session(backend, path, dtype)


class _Decode(_Prefill):
    decodes = True


RUNNERS = {"prefill": _Prefill, "decode": _Decode}
