"""Prefill and decode on GroupQueryAttention, which writes into its cache in place."""

import functools
import os
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.generation import CachedAttention, attentions_of
from dlbench.frameworks._onnx.outline import GraphOutline, import_onnx, read_outline
from dlbench.frameworks._onnx.precision import precision_of
from dlbench.frameworks._onnx.runner import OnnxGenerator
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.onnxruntime.library import ort
from dlbench.frameworks.onnxruntime.products import products_of
from dlbench.frameworks.onnxruntime.quantising import quantise
from dlbench.frameworks.onnxruntime.sessions import open_counting_threads, session_options
from dlbench.frameworks.runner import RunFacts
from dlbench.specs.module import Varying

_DOMAIN = "com.microsoft"
_LAST, _TOTAL = "last_positions", "total_length"


def require_able(backend: Backend, dtype: str) -> None:
    if backend.setup.gpu is not None:
        raise Unsupported("dlbench generates text in ONNX Runtime on the CPU only")
    if dtype not in ("float32", "int8"):
        raise Unsupported(f"ONNX Runtime does not compute in {dtype} on the CPU; try int8")


def facts_of(outline: GraphOutline, cache: str, threads: int) -> RunFacts:
    found, converted, fall_backs = precision_of(products_of(outline), "float32")
    route = f"InferenceSession, I/O binding, {cache}"
    route += ", dynamic quantisation" if found == "int8" else ""
    return RunFacts(route, "graph", found, threads, converted, fall_backs=fall_backs)


def _fused(onnx: Any, attention: CachedAttention) -> List[Any]:
    """The operator takes a token's heads side by side, which undoes the model's transposes."""
    node, heads, make = attention.node, attention.heads, onnx.helper.make_node
    if attention.head_size % 8:
        raise Unsupported("GroupQueryAttention needs a head size that is a multiple of 8")

    def reshape(source: str, target: str, *sizes: int) -> List[Any]:
        shape = make("Constant", [], [f"{target}.shape"], value_ints=[0, 0, *sizes])
        return [shape, make("Reshape", [source, f"{target}.shape"], [target])]

    nodes, flat = [], [f"{node.name}.{name}" for name in "qkv"]
    for source, target, count in zip(node.inputs, flat, (heads, *[attention.kv_heads] * 2)):
        nodes.append(make("Transpose", [source], [f"{target}.swapped"], perm=[0, 2, 1, 3]))
        nodes += reshape(f"{target}.swapped", target, count * attention.head_size)
    y, options = f"{node.name}.y", {"num_heads": heads, "kv_num_heads": attention.kv_heads}
    inputs, outputs = [*flat, *node.inputs[4:6], _LAST, _TOTAL], [y, *node.outputs[1:3]]
    return [
        *nodes,
        make("GroupQueryAttention", inputs, outputs, domain=_DOMAIN, **options),
        *reshape(y, f"{y}.split", heads, attention.head_size),
        make("Transpose", [f"{y}.split"], node.outputs[:1], perm=[0, 2, 1, 3]),
    ]


def _with_shared_cache(path: str) -> str:
    """The new file lies beside the old, and shares the file of its weights."""
    onnx = import_onnx()
    model, found = onnx.load(path, load_external_data=False), attentions_of(read_outline(path))
    graph, by_name = model.graph, {attention.node.name: attention for attention in found}
    nodes = []
    for node in graph.node:
        cached = by_name.get(node.name)
        nodes += _fused(onnx, cached) if cached else [node]
    del graph.node[:]
    graph.node.extend(nodes)
    for name, shape in [(_LAST, ["batch"]), (_TOTAL, [])]:
        graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT32, shape))
    for present in graph.output[1:]:
        present.type.tensor_type.shape.dim[2].dim_param = "past"
    model.opset_import.append(onnx.helper.make_opsetid(_DOMAIN, 1))
    target = os.path.splitext(path)[0] + ".shared.onnx"
    onnx.save(model, target)
    return target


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
        require_able(backend, dtype)
        return _with_shared_cache(quantise(path, folder, []) if dtype == "int8" else path)

    def __init__(
        self,
        backend: Backend,
        path: str,
        dtype: str,
        inputs: Arrays,
        outline: Optional[GraphOutline] = None,
        varying: Optional[Varying] = None,
    ) -> None:
        outline, tokens = outline or read_outline(path), inputs["input_ids"]
        options = session_options(backend.setup.threads, {"batch": len(tokens)})
        self._session, threads = open_counting_threads(path, options)
        self._facts = facts_of(outline, "GroupQueryAttention on a cache in place", threads)
        pasts = [port.shape for port in outline.inputs if port.name.startswith("past.")]
        shapes = [(len(tokens), int(past[1]), tokens.shape[1], int(past[3])) for past in pasts]
        self._cache = [
            ort.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)) for shape in shapes
        ]
        self._binding = self._session.io_binding()
        self._inputs: Dict[str, Any] = {}
        self.run = functools.partial(self._session.run_with_iobinding, self._binding)

    def _bind(self, tokens: np.ndarray, positions: np.ndarray, part: slice) -> None:
        """A call writes at those positions, so a second one finds the cache as the first did."""
        last = positions[:, part][:, -1].astype(np.int32)
        given = {"input_ids": tokens[:, part], "position_ids": positions[:, part], _LAST: last}
        given[_TOTAL] = np.array(last[0] + 1, np.int32)
        self._inputs = {k: ort.OrtValue.ortvalue_from_numpy(v.copy()) for k, v in given.items()}
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        self._binding.bind_output("logits")
        for number, value in enumerate(self._cache):
            self._binding.bind_ortvalue_input(f"past.{number}", value)
            self._binding.bind_ortvalue_output(f"present.{number}", value)

    def refill(self, inputs: Arrays) -> None:
        tokens, positions, start = self.split(inputs)
        if start:
            self._bind(tokens, positions, slice(start))
            self.run()
        self._bind(tokens, positions, slice(start, None))

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [np.array(self._binding.get_outputs()[0].numpy())]

    def facts(self) -> RunFacts:
        return self._facts


class _Decode(_Prefill):
    decodes = True


RUNNERS = {"prefill": _Prefill, "decode": _Decode}
