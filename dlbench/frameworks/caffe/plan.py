"""Writes a net's definition, and says where each tensor will lie in it."""

import tempfile
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import json_format

from dlbench.specs.kernels.batchnorm import EPSILON, KEEP
from dlbench.specs.options import Shape

# Caffe keeps decaying sums, and their weight. At this weight that stays as it is, and the sums
# are the usual running statistics times it.
SUM_WEIGHT = 1 / (1 - KEEP)


class WeightPlace(NamedTuple):
    """A blob of the net or, with an index, one of a layer's own."""

    name: str
    place: Optional[int] = None

    def blob(self, net: Any) -> Any:
        return net.blobs[self.name] if self.place is None else net.params[self.name][self.place]


def swap_gates(array: np.ndarray) -> np.ndarray:
    """Reorders the gates between the spec's i, f, g, o and Caffe's i, f, o, g."""
    i, f, g, o = np.split(array, 4)
    return np.concatenate([i, f, o, g])


def from_file(message: Any, load: Callable[[str], Any]) -> Any:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(str(message))
        file.flush()
        return load(file.name)


class Plan:
    """Describes a net. Each method adds layers, and returns the name of the last one's output."""

    def __init__(self) -> None:
        self.definition = caffe_pb2.NetParameter()
        self.slots: Dict[str, WeightPlace] = {}
        self._fixed: Dict[WeightPlace, Any] = {}

    def add(self, kind: str, bottoms: Sequence[str], **fields: Any) -> str:
        name = f"{kind}{len(self.definition.layer)}"
        described = {"name": name, "type": kind, "bottom": list(bottoms), "top": [name], **fields}
        json_format.ParseDict(described, self.definition.layer.add())
        return name

    def with_weights(self, layer: str, names: Sequence[str]) -> str:
        self.slots.update({name: WeightPlace(layer, place) for place, name in enumerate(names)})
        return layer

    def input(self, shape: Shape) -> str:
        return self.add("Input", [], input_param={"shape": [{"dim": list(shape)}]})

    def zeros(self, shape: Shape) -> str:
        return self.add("DummyData", [], dummy_data_param={"shape": [{"dim": list(shape)}]})

    def reshape(self, x: str, shape: Shape) -> str:
        return self.add("Reshape", [x], reshape_param={"shape": {"dim": list(shape)}})

    def slices(self, x: str, axis: int, count: int) -> List[str]:
        tops = [f"{x}/{number}" for number in range(count)]
        self.add("Slice", [x], top=tops, slice_param={"axis": axis})
        return tops

    def dense(self, x: str, size: int, names: Sequence[str], **options: Any) -> str:
        options = {"num_output": size, "bias_term": len(names) > 1, "axis": -1, **options}
        shared = [{"name": name} for name in names]
        return self.with_weights(
            self.add("InnerProduct", [x], param=shared, inner_product_param=options), names
        )

    def conv(self, x: str, names: Sequence[str], shape: Shape, **options: Any) -> str:
        sizes = {
            "num_output": shape[0],
            "kernel_size": list(shape[2:]),
            "bias_term": len(names) > 1,
        }
        return self.with_weights(
            self.add("Convolution", [x], convolution_param={**sizes, **options}), names
        )

    def batchnorm(self, x: str, names: Sequence[str], training: bool, in_place: bool) -> str:
        options = {
            "use_global_stats": not training,
            "moving_average_fraction": KEEP,
            "eps": EPSILON,
        }
        normal = self.with_weights(self.add("BatchNorm", [x], batch_norm_param=options), names[2:])
        self._fixed[WeightPlace(normal, 2)] = SUM_WEIGHT
        top = {"top": [normal]} if in_place else {}
        scale = self.with_weights(
            self.add("Scale", [normal], scale_param={"bias_term": True}, **top), names[:2]
        )
        return normal if in_place else scale

    def lstm(self, x: str, shape: Shape, names: Sequence[str]) -> str:
        """Adds an LSTM with that output shape. `names` are those of w_ih, the bias and w_hh."""
        continues = self.input(shape[:2])
        self._fixed[WeightPlace(continues)] = np.arange(shape[0])[:, None] > 0
        return self.with_weights(
            self.add("LSTM", [x, continues], recurrent_param={"num_output": shape[2]}), names
        )

    def settle(self, net: Any) -> Any:
        for slot, values in self._fixed.items():
            slot.blob(net).data[...] = values
        return net

    def net(self, training: bool) -> Any:
        phase = caffe.TRAIN if training else caffe.TEST
        return self.settle(from_file(self.definition, lambda path: caffe.Net(path, phase)))
