"""Prefill and decode on a stateful model, whose fused attention keeps the cache."""

import functools
import os
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.frameworks._onnx.generation import CachedAttention, attentions_of
from dlbench.frameworks._onnx.outline import GraphOutline, read_outline
from dlbench.frameworks._onnx.precision import precision_of
from dlbench.frameworks._onnx.runner import OnnxGenerator
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.openvino.compiling import compile_model, read_model, require_dtype
from dlbench.frameworks.openvino.library import ov
from dlbench.frameworks.openvino.products import on_reference_kernels, products_of
from dlbench.frameworks.openvino.quantising import compress_weights
from dlbench.frameworks.runner import RunFacts
from dlbench.specs.module import Varying


def save_for_generation(model: Any, dtype: str, folder: str) -> str:
    require_dtype(dtype)
    target = os.path.join(folder, "model.xml")
    model = compress_weights(model) if dtype == "int8" else model
    ov.save_model(model, target, compress_to_fp16=False)
    return target


def compile_for_generation(
    backend: Backend, path: str, dtype: str, cache: str
) -> Tuple[Any, RunFacts]:
    compressed, threads = dtype == "int8", backend.setup.threads
    compiled = compile_model(read_model(path), path, dtype, threads, compressed=compressed)
    graph = compiled.get_runtime_model()
    found, converted, fall_backs = precision_of(products_of(graph, compressed), "float32")
    return compiled, RunFacts(
        f"compiled for latency, {cache}" + (", compressed weights" if compressed else ""),
        "graph",
        found,
        compiled.get_property("INFERENCE_NUM_THREADS"),
        converted,
        fall_backs=[*fall_backs, *on_reference_kernels(graph)],
    )


def _integers(*values: int) -> Any:
    return ov.opset13.constant(np.array(values, np.int64))


def _attend_with_state(attention: CachedAttention, named: Dict[str, Any], beams: Any) -> List[Any]:
    """Puts the pattern that the CPU plug-in fuses in the node's place. Returns its Assigns."""
    op, (node, heads, kv_heads, head_size) = ov.opset13, attention
    q, k, v = (named[name] for name in node.inputs[:3])
    assigns, caches = [], []
    empty = op.concat([op.shape_of(beams), _integers(kv_heads, 0, head_size)], 0)
    for new, name in zip((k, v), node.inputs[4:6]):
        about = ov.op.util.VariableInfo()
        about.data_shape = ov.PartialShape([-1, kv_heads, -1, head_size])
        about.data_type, about.variable_id = ov.Type.f32, name
        variable = ov.op.util.Variable(about)
        past = op.read_value(op.broadcast(np.float32(0), empty), variable)
        cache = op.concat([op.gather(past, beams, 0), new], 2)
        assigns.append(op.assign(cache, variable))
        if heads > kv_heads:
            group = _integers(1, 1, heads // kv_heads, 1, 1)
            spread = op.broadcast(op.unsqueeze(cache, 2), group, broadcast_spec="BIDIRECTIONAL")
            cache = op.reshape(spread, _integers(0, heads, -1, head_size), True)
        caches.append(cache)
    y = op.scaled_dot_product_attention(q, *caches, causal=True)
    for user in named[node.outputs[0]].get_target_inputs():
        user.replace_source_output(y.output(0))
    return assigns


def _stateful(path: str) -> Any:
    model = read_model(path)
    values = [value for node in model.get_ops() for value in node.outputs()]
    named = {name: value for value in values for name in value.get_names()}
    beams = ov.opset13.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).get_tensor().set_names({"beam_idx"})
    found = attentions_of(read_outline(path))
    assigns = [
        assign for attention in found for assign in _attend_with_state(attention, named, beams)
    ]
    return ov.Model(model.get_results()[:1], assigns, [*model.get_parameters()[:2], beams])


class _Prefill(OnnxGenerator):
    @staticmethod
    def convert(
        backend: Backend,
        path: str,
        dtype: str,
        folder: str,
        calibration: Sequence[Arrays],
        is_free: bool = False,
    ) -> str:
        return save_for_generation(_stateful(path), dtype, folder)

    def __init__(
        self,
        backend: Backend,
        path: str,
        dtype: str,
        inputs: Arrays,
        outline: Optional[GraphOutline] = None,
        varying: Optional[Varying] = None,
    ) -> None:
        compiled, self._facts = compile_for_generation(backend, path, dtype, "the cache as state")
        self._request = compiled.create_infer_request()
        self._request.set_input_tensor(
            2, ov.Tensor(np.arange(len(inputs["input_ids"]), dtype=np.int32))
        )
        self._saved: List[Tuple[Any, Any]] = []
        self.run = functools.partial(self._request.infer, share_outputs=True)
        self.setup = self._put_cache_back

    def _give(self, start: int, end: int) -> None:
        for position, array in enumerate((self._tokens, self._positions)):
            self._request.set_input_tensor(position, ov.Tensor(array[:, start:end].copy()))

    def refill(self, inputs: Arrays) -> None:
        self._tokens, self._positions, self._start = self.split(inputs)
        self._request.reset_state()
        if self._start > 1:
            self._give(0, self._start - 1)
            self.run()
            states = self._request.query_state()
            self._saved = [(state, ov.Tensor(state.state.data.copy())) for state in states]
        self._put_cache_back()

    def _put_cache_back(self) -> Tuple[()]:
        """The context's last token is run anew, since the call after a restore moves the state."""
        if not self._saved:
            self._request.reset_state()
        for state, tensor in self._saved:
            state.state = tensor
        if self._start:
            self._give(self._start - 1, self._start)
            self.run()
        self._give(self._start, self._tokens.shape[1])
        return ()

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [np.array(self._request.get_output_tensor().data)]

    def facts(self) -> RunFacts:
        return self._facts


class _Decode(_Prefill):
    decodes = True


RUNNERS = {"prefill": _Prefill, "decode": _Decode}
