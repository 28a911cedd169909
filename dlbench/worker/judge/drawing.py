"""New inputs for each call, from a reference file's `get_inputs()`."""

import inspect
from types import ModuleType
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from dlbench.checking.walk import map_leaves
from dlbench.errors import Unsupported
from dlbench.specs.judge import FLOATS, Slot, Template, TensorPlaceholder, decode, encode
from dlbench.specs.options import Shape
from dlbench.specs.variations import OTHER_MASKS, VARIATIONS, other_mask, vary
from dlbench.worker.judge.casting import require_dtype
from dlbench.worker.judge.input_memory import InputMemory, Placement, laid_out, placement_of
from dlbench.worker.judge.tensors import NotPlain, fill, library_of, stored_of
from dlbench.worker.reference_file import ReferenceFile


class InputDraw(NamedTuple):
    template: Template
    arrays: List[np.ndarray]  # As they are stored, one for each slot.
    is_accepted: bool = True  # By the file's `accepts`.


class _Arguments(NamedTuple):
    template: Template
    arrays: List[np.ndarray]
    slots: List[Slot]  # Dense.
    placements: List[Optional[Placement]]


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


def is_uniform(values: np.ndarray) -> bool:
    return bool(values.size) and bool((values == values.flat[0]).all())


class InputSource:
    """Its slots are the arguments' tensors, then the reference's state, then outputs' gradients."""

    def __init__(self, file: ReferenceFile, device: str, dtype: str = "") -> None:
        self._file, self._name, self._names = file, file.name, _parameter_names(file.module)
        self._device, self._dtype = device, dtype
        first = self._call(file.seed + 1)
        values = [np.array(decode(*pair)) for pair in zip(first.arrays, _dtypes(first.slots))]
        second = self._call(file.seed + 2)
        self._require_shapes(second.slots, first.slots)
        layouts = [laid_out(call.slots, call.placements) for call in (first, second)]
        self.slots = layouts[0] if layouts[0] == layouts[1] else first.slots
        self.arguments = len(self.slots)
        again = map(decode, second.arrays, _dtypes(self.slots))
        pairs = enumerate(zip(values, again))
        self.drawn = {place for place, (one, other) in pairs if one.tobytes() != other.tobytes()}
        floats = {place for place, slot in enumerate(self.slots) if slot.dtype in FLOATS}
        uniform = {n for n, array in enumerate(values) if array.size > 1 and is_uniform(array)}
        self._masks = {n for n in uniform - self.drawn if _is_mask(self.slots[n], values[n])}
        # Beside an input that is drawn, a constant one is a weight or a mask, and stays.
        self._varied = (self.drawn & floats if self.drawn else floats) - self._masks
        self.rescales = bool(floats and not self.drawn)
        self.is_fixed = not (floats or self.drawn)
        self.constants = {n: values[n] for n in sorted(floats - self.drawn - self._masks)}
        self.replaced: Dict[int, np.ndarray] = {}  # Other values for some of the constants.
        self.states: List[List[np.ndarray]] = [[]]  # Each call starts from one of these.
        self.variations = [*VARIATIONS, *([OTHER_MASKS] if self._masks else [])]

    def _call(self, seed: int) -> _Arguments:
        args, kwargs = self._file.draw_arguments(seed)
        found = _Arguments(Template([], {}), [], [], [])

        def holes(name: str, argument: Any) -> Any:
            def hole(leaf: Any) -> Any:
                library = library_of(leaf)
                if library is None:
                    leaf = leaf.item() if isinstance(leaf, np.generic) else leaf
                    if leaf is not None and type(leaf) not in (bool, int, float, str):
                        raise NotPlain(f"a {type(leaf).__name__}, and no tensor, number or text")
                    return leaf
                (array, dtype), placement = stored_of(leaf), placement_of(leaf)
                if self._dtype and dtype in FLOATS:
                    require_dtype(library, self._dtype)
                    cast = encode(decode(array, dtype), self._dtype)
                    placement = placement and placement.resized(array.itemsize, cast.itemsize)
                    array, dtype = cast, self._dtype
                found.arrays.append(array)
                strides = np.empty_like(array).strides
                found.slots.append(Slot(name, library, array.shape, strides, dtype))
                found.placements.append(placement)
                return TensorPlaceholder(len(found.slots) - 1)

            try:
                return map_leaves(hole, argument)
            except NotPlain as error:
                raise Unsupported(f"{self._name}: from get_inputs(), {name} is {error}") from None

        names = self._names + [f"input {place}" for place in range(len(self._names), len(args))]
        template = Template(list(map(holes, names, args)), {k: holes(k, kwargs[k]) for k in kwargs})
        return found._replace(template=template)

    def _require_shapes(self, slots: Sequence[Slot], usual: Sequence[Slot]) -> None:
        one, other = ([(s.library, s.shape, s.dtype) for s in side] for side in (slots, usual))
        if one != other:
            raise Unsupported(f"{self._name}: get_inputs() must give the same shapes each time")

    def add_gradients(self, outputs: Sequence[Tuple[Shape, str]]) -> None:
        """Adds an input for the gradient of each output, given their shapes and dtypes."""
        if not (outputs and self.arguments):
            raise Unsupported(f"{self._name}: the reference has no gradients")
        library = self.slots[0].library
        self.slots = [
            slot._replace(learned=slot.dtype in FLOATS and not slot.is_state) for slot in self.slots
        ]
        for shape, dtype in outputs:
            strides = encode(np.zeros(shape), dtype).strides
            self.slots.append(
                Slot("the output's gradient", library, shape, strides, dtype, False, True)
            )

    def draw(self, seed: int, variation: str = "") -> InputDraw:
        given, random = self._call(seed), np.random.default_rng(seed)
        self._require_shapes(given.slots, self.slots[: self.arguments])
        arrays, dtypes = list(given.arrays), _dtypes(self.slots)
        for place, values in self.replaced.items():
            arrays[place] = encode(values, dtypes[place])
        for place in self._varied if self.rescales else ():
            factors = random.uniform(0.5, 1, arrays[place].shape)
            arrays[place] = encode(decode(arrays[place], dtypes[place]) * factors, dtypes[place])
        arrays += self.states[seed % len(self.states)]
        for slot in self.slots[len(arrays) :]:
            arrays.append(encode(random.standard_normal(slot.shape, np.float32), slot.dtype))
        for tried in self._varied_arrays(arrays, variation, random) if variation else [arrays]:
            draw = InputDraw(given.template, InputMemory(self.slots).fill(tried).arrays)
            if not variation or self.accepts(draw):
                return draw
        return InputDraw(given.template, InputMemory(self.slots).fill(arrays).arrays, False)

    def _varied_arrays(
        self, arrays: List[np.ndarray], variation: str, random: np.random.Generator
    ) -> Iterator[List[np.ndarray]]:
        """Varies all of the inputs and then, in case the file refuses that, each one alone."""
        changed = {}
        for place in self._masks if variation == OTHER_MASKS else self._varied:
            dtype = self.slots[place].dtype
            values = decode(arrays[place], dtype)
            new = (
                other_mask(values, random) if variation == OTHER_MASKS else vary(values, variation)
            )
            changed[place] = encode(new, dtype)
        alone: List[Set[int]] = [{place} for place in changed] if len(changed) > 1 else []
        for places in [set(changed), *alone]:
            yield [changed[n] if n in places else array for n, array in enumerate(arrays)]

    def arguments_of(self, draw: InputDraw) -> Template:
        """Gives copies of a draw's arguments, for a function of the file to look at."""
        memory = InputMemory(self.slots).fill(draw.arrays)
        return fill(draw.template, memory.tensors(self._device))

    def accepts(self, draw: InputDraw) -> bool:
        accepts = self._file.function("accepts")
        if accepts is None:
            return True
        args, kwargs = self.arguments_of(draw)
        return bool(accepts(*args, **kwargs))


def _dtypes(slots: Sequence[Slot]) -> List[str]:
    return [slot.dtype for slot in slots]


def _is_mask(slot: Slot, uniform: np.ndarray) -> bool:
    """Whether a uniform input is a mask, or holds lengths. Other zeros may be indices."""
    value = uniform.flat[0]
    if slot.dtype == "bool" or "mask" in slot.name.lower():
        return bool(value in (0, 1))
    return "int" in slot.dtype and bool(value > 0)
