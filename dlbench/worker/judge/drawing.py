"""New inputs for each call, from a reference file's `get_inputs()`."""

import contextlib
import inspect
import sys
from types import ModuleType
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from dlbench.checking.arrays import (
    checksum,
    copied,
    is_tensor,
    item_bytes,
    library,
    mapped,
    new_like,
    on_host,
    slices_of,
)
from dlbench.checking.noise import Noise
from dlbench.checking.variations import OTHER_MASKS, VARIATIONS, other_mask, vary
from dlbench.checking.walk import map_leaves
from dlbench.errors import Unsupported
from dlbench.specs.judge import FLOATS, Slot, Template, TensorPlaceholder, decode, encode, row_major
from dlbench.specs.options import Shape
from dlbench.specs.tensors import volume
from dlbench.worker.judge.casting import require_dtype
from dlbench.worker.judge.input_memory import InputMemory, Placement, laid_out, placement_of
from dlbench.worker.judge.oracle import InputDraw
from dlbench.worker.judge.tensors import NotPlain, fill, library_of, stored_of
from dlbench.worker.reference_file import ReferenceFile


class _Arguments(NamedTuple):
    template: Template
    arrays: List[Any]
    slots: List[Slot]  # Without their strides.
    placements: List[Optional[Placement]]


def _parameter_names(file: ModuleType) -> List[str]:
    function = getattr(file.Model, "forward", None) if hasattr(file, "Model") else file.reference
    try:
        found = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return []
    names = [one.name for one in found if one.kind is one.POSITIONAL_OR_KEYWORD]
    is_method = hasattr(file, "Model") and not isinstance(
        inspect.getattr_static(file.Model, "forward"), (staticmethod, classmethod)
    )
    return names[is_method:]


def is_uniform(values: Any) -> bool:
    first = values[(0,) * values.ndim] if volume(values.shape) else None
    return first is not None and all((values[part] == first).all() for part in slices_of(values))


def dense_strides(array: Any) -> Shape:
    """Gives the strides in bytes of a copy, which keeps the order of its axes."""
    copy = library(array).empty_like(array)
    return tuple(item_bytes(copy) * n for n in copy.stride()) if is_tensor(copy) else copy.strides


class InputSource:
    """Its slots are the arguments' tensors, then the reference's state, then outputs' gradients."""

    def __init__(self, file: ReferenceFile, device: str, dtype: str = "") -> None:
        self._file, self._name, self._names = file, file.name, _parameter_names(file.module)
        self._device, self._dtype = device, dtype
        self._draws_on_device = device != "cpu" and "torch" in sys.modules
        try:
            first = self._call(file.seed + 1)
        except Exception:
            if not self._draws_on_device:
                raise
            self._draws_on_device = False  # It may use NumPy, or a generator on the host.
            first = self._call(file.seed + 1)
        sums = list(map(checksum, first.arrays))  # The next call may overwrite those.
        dense = [s._replace(strides=dense_strides(a)) for s, a in zip(first.slots, first.arrays)]
        second = self._call(file.seed + 2)
        self._require_shapes(second.slots, first.slots)
        layouts = [laid_out(dense, call.placements) for call in (first, second)]
        self.slots = layouts[0] if layouts[0] == layouts[1] else dense
        self.arguments = len(self.slots)
        self.drawn = {n for n, array in enumerate(second.arrays) if checksum(array) != sums[n]}
        values = {
            place: copied(decode(array, self.slots[place].dtype))
            for place, array in enumerate(second.arrays)
            if place not in self.drawn
        }
        floats = {place for place, slot in enumerate(self.slots) if slot.dtype in FLOATS}
        uniform = {
            n for n, array in values.items() if volume(array.shape) > 1 and is_uniform(array)
        }
        self._masks = {n for n in uniform if _is_mask(self.slots[n], values[n])}
        # Beside an input that is drawn, a constant one is a weight or a mask, and stays.
        self._varied = (self.drawn & floats if self.drawn else floats) - self._masks
        self.rescales = bool(floats and not self.drawn)
        self.is_fixed = not (floats or self.drawn)
        self.constants = {n: values[n] for n in sorted(floats - self.drawn - self._masks)}
        self.replaced: Dict[int, np.ndarray] = {}  # Other values for some of the constants.
        self.states: List[List[Any]] = [[]]  # Each call starts from one of these.
        self.variations = [*VARIATIONS, *([OTHER_MASKS] if self._masks else [])]

    def _call(self, seed: int) -> _Arguments:
        torch = sys.modules["torch"] if self._draws_on_device else None
        with torch.device(self._device) if torch else contextlib.ExitStack():
            args, kwargs = self._file.draw_arguments(seed)
        found = _Arguments(Template([], {}), [], [], [])

        def holes(name: str, argument: Any) -> Any:
            def hole(leaf: Any) -> Any:
                kind = library_of(leaf)
                if kind is None:
                    leaf = leaf.item() if isinstance(leaf, np.generic) else leaf
                    if leaf is not None and type(leaf) not in (bool, int, float, str):
                        raise NotPlain(f"a {type(leaf).__name__}, and no tensor, number or text")
                    return leaf
                (array, dtype), placement = stored_of(leaf), placement_of(leaf)
                array = array.to(self._device) if kind == "torch" else array
                if self._dtype and dtype in FLOATS:
                    require_dtype(kind, self._dtype)
                    cast = encode(decode(array, dtype), self._dtype)
                    placement = placement and placement.resized(*map(item_bytes, (array, cast)))
                    array, dtype = cast, self._dtype
                found.arrays.append(array)
                found.slots.append(Slot(name, kind, tuple(array.shape), (), dtype))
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
        self.slots = [
            slot._replace(learned=slot.dtype in FLOATS and not slot.is_state) for slot in self.slots
        ]
        for shape, dtype in outputs:
            slot = Slot("the output's gradient", self.slots[0].library, shape, (), dtype)
            self.slots.append(slot._replace(strides=row_major(shape, dtype), upstream=True))

    def draw(self, seed: int, variation: str = "") -> InputDraw:
        given, noise = self._call(seed), Noise(seed)
        self._require_shapes(given.slots, self.slots[: self.arguments])
        arrays, dtypes = list(given.arrays), _dtypes(self.slots)
        for place, values in self.replaced.items():
            arrays[place] = encode(values, dtypes[place])
        for place in self._varied if self.rescales else ():
            values = decode(arrays[place], dtypes[place])
            scaled = mapped(lambda part: part * noise.uniform(part, 0.5, 1), values)
            arrays[place] = encode(scaled, dtypes[place])
        arrays += self.states[seed % len(self.states)]
        for slot in self.slots[len(arrays) :]:
            like = new_like(given.arrays[0], slot.shape, "float32")
            arrays.append(encode(noise.normal(like), slot.dtype))
        for tried in self._varied_arrays(arrays, variation, noise) if variation else [arrays]:
            draw = InputDraw(given.template, InputMemory(self.slots, self._device).fill(tried))
            if not variation or self.accepts(draw):
                return draw
        return draw._replace(is_accepted=False)

    def _varied_arrays(
        self, arrays: List[Any], variation: str, noise: Noise
    ) -> Iterator[List[Any]]:
        """Varies all of the inputs and then, in case the file refuses that, each one alone."""
        changed = {}
        for place in self._masks if variation == OTHER_MASKS else self._varied:
            dtype = self.slots[place].dtype
            values = decode(arrays[place], dtype)
            new = other_mask(values, noise) if variation == OTHER_MASKS else vary(values, variation)
            changed[place] = encode(new, dtype)
        alone: List[Set[int]] = [{place} for place in changed] if len(changed) > 1 else []
        for places in [set(changed), *alone]:
            yield [changed[n] if n in places else array for n, array in enumerate(arrays)]

    def arguments_of(self, draw: InputDraw) -> Template:
        """Gives copies of a draw's arguments, for a function of the file to look at."""
        memory = InputMemory(self.slots, self._device).fill(draw.memory.arrays)
        return fill(draw.template, memory.tensors(self._device))

    def accepts(self, draw: InputDraw) -> bool:
        accepts = self._file.function("accepts")
        if accepts is None:
            return True
        args, kwargs = self.arguments_of(draw)
        return bool(accepts(*args, **kwargs))


def _dtypes(slots: Sequence[Slot]) -> List[str]:
    return [slot.dtype for slot in slots]


def _is_mask(slot: Slot, uniform: Any) -> bool:
    """Whether a uniform input is a mask, or holds lengths. Other zeros may be indices."""
    value = on_host(uniform[(0,) * uniform.ndim]).item()
    if slot.dtype == "bool" or "mask" in slot.name.lower():
        return bool(value in (0, 1))
    return "int" in slot.dtype and bool(value > 0)
