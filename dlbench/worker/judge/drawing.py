"""New inputs for each call, from a reference file's `get_inputs()`."""

import inspect
from types import ModuleType
from typing import Any, List, NamedTuple, Sequence, Tuple

import numpy as np

from dlbench.checking.walk import map_leaves
from dlbench.errors import Unsupported
from dlbench.specs.judge import FLOATS, Slot, Template, TensorPlaceholder, decode, encode
from dlbench.specs.options import Shape
from dlbench.specs.variations import vary
from dlbench.worker.judge.tensors import NotPlain, copy_of, library_of
from dlbench.worker.reference_file import ReferenceFile


class InputDraw(NamedTuple):
    template: Template
    arrays: List[np.ndarray]  # As they are stored, one for each slot.


def _parameter_names(file: ModuleType) -> List[str]:
    function = getattr(file.Model, "forward", None) if hasattr(file, "Model") else file.reference
    try:
        found = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return []
    return [
        parameter.name
        for parameter in found
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.name != "self"
    ]


class InputSource:
    def __init__(self, file: ReferenceFile) -> None:
        self._file, self._name, self._names = file, file.name, _parameter_names(file.module)
        (first, self.slots), (second, _) = self._call(file.seed + 1), self._call(file.seed + 2)
        pairs = enumerate(zip(first.arrays, second.arrays))
        drawn = {place for place, (one, other) in pairs if one.tobytes() != other.tobytes()}
        floats = {place for place, slot in enumerate(self.slots) if slot.dtype in FLOATS}
        # Beside an input that is drawn, a constant one is a weight or a mask, and stays.
        self._varied = drawn & floats if drawn else floats
        self.rescales, self.is_fixed = bool(floats and not drawn), not (floats or drawn)

    def _call(self, seed: int) -> Tuple[InputDraw, List[Slot]]:
        args, kwargs = self._file.draw_arguments(seed)
        arrays: List[np.ndarray] = []
        slots: List[Slot] = []

        def holes(name: str, argument: Any) -> Any:
            def hole(leaf: Any) -> Any:
                library = library_of(leaf)
                if library is None:
                    leaf = leaf.item() if isinstance(leaf, np.generic) else leaf
                    if leaf is not None and type(leaf) not in (bool, int, float, str):
                        raise NotPlain(f"a {type(leaf).__name__}, and no tensor, number or text")
                    return leaf
                array, dtype = copy_of(leaf)
                arrays.append(array)
                slots.append(Slot(name, library, array.shape, array.strides, dtype))
                return TensorPlaceholder(len(slots) - 1)

            try:
                return map_leaves(hole, argument)
            except NotPlain as error:
                raise Unsupported(f"{self._name}: from get_inputs(), {name} is {error}") from None

        names = self._names + [f"input {place}" for place in range(len(self._names), len(args))]
        template = Template(list(map(holes, names, args)), {k: holes(k, kwargs[k]) for k in kwargs})
        return InputDraw(template, arrays), slots

    def add_gradients(self, outputs: Sequence[Tuple[Shape, str]]) -> None:
        """Adds an input for the gradient of each output, given their shapes and dtypes."""
        if not (outputs and self.slots):
            raise Unsupported(f"{self._name}: the reference has no gradients")
        library = self.slots[0].library
        self.slots = [slot._replace(learned=slot.dtype in FLOATS) for slot in self.slots]
        for shape, dtype in outputs:
            strides = encode(np.zeros(shape), dtype).strides
            self.slots.append(
                Slot("the output's gradient", library, shape, strides, dtype, False, True)
            )

    def draw(self, seed: int, variation: str = "") -> InputDraw:
        (draw, slots), random = self._call(seed), np.random.default_rng(seed)
        usual = [slot._replace(learned=False) for slot in self.slots if not slot.upstream]
        if slots != usual:
            raise Unsupported(f"{self._name}: get_inputs() must give the same shapes each time")
        for place in self._varied if self.rescales or variation else ():
            array, dtype = draw.arrays[place], slots[place].dtype
            values = decode(array, dtype)
            if self.rescales:
                values = values * random.uniform(0.5, 1, values.shape)
            array[...] = encode(vary(np.asarray(values), variation) if variation else values, dtype)
        for slot in self.slots[len(slots) :]:
            draw.arrays.append(encode(random.standard_normal(slot.shape, np.float32), slot.dtype))
        return draw
