"""An encoder-decoder in two compiled models, which share the memory of their caches."""

import functools
from typing import Any, Callable, List, Sequence

import numpy as np

from dlbench.frameworks._onnx.encoder_decoder import EncoderDecoder, Graph, convert_both
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.openvino.compiling import read_model
from dlbench.frameworks.openvino.generation import compile_for_generation, save_for_generation
from dlbench.frameworks.openvino.library import ov


def _shared(array: np.ndarray) -> Any:
    return ov.Tensor(array, shared_memory=bool(array.size))


class _Compiled(Graph):
    def __init__(self, backend: Backend, path: str, dtype: str) -> None:
        self._model, self.facts = compile_for_generation(
            backend, path, dtype, "the caches as inputs"
        )

    def run(self, inputs: Sequence[np.ndarray]) -> List[np.ndarray]:
        return list(self._model(list(map(_shared, inputs))).to_tuple())

    def bind(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> Callable[[], Any]:
        request = self._model.create_infer_request()
        request.set_input_tensors(dict(enumerate(map(_shared, inputs))))
        request.set_output_tensors(dict(enumerate(map(_shared, outputs))))
        return functools.partial(request.infer, share_outputs=True)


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
        def convert_one(file: str, target: str) -> str:
            return save_for_generation(read_model(file), dtype, target)

        return convert_both(convert_one, path, folder)

    @staticmethod
    def open(backend: Backend, path: str, dtype: str) -> Graph:
        return _Compiled(backend, path, dtype)


class _Decode(_Prefill):
    decodes = True


RUNNERS = {"prefill": _Prefill, "decode": _Decode}
