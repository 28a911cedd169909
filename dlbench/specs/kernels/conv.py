"""2-D convolution as deep learning means it: a cross-correlation, with no bias.

`x` and `y` are stored in the case's layout. The filters `w` are K x C/groups x R x S, and each
framework rearranges them as it likes, off the clock.
"""

from typing import Any, Dict, Iterator, NamedTuple, Optional, Tuple, Union

import numpy as np

from dlbench.specs.kernel import Columns, Kernel, Pick
from dlbench.specs.options import (
    Option,
    Shape,
    integer,
    one_of,
    pair,
    sizes,
    spell,
)
from dlbench.specs.tensors import Expected, Input, Selection, Values, volume

LAYOUT = one_of("layout", "nchw|nhwc", "how x and y are stored")
INPUT_HELP = "the input's size, in this order whatever the layout"
SAME = "same"
_WHOLE_BELOW_FLOPS = 2**26
_GRADIENT_SLACK = 3  # Kernels add up partial gradients in the tensor's own type.


class Conv(NamedTuple):
    input: Shape
    filters: Shape
    stride: Shape = (1, 1)
    pad: Shape = (0, 0)
    dilation: Shape = (1, 1)
    groups: int = 1
    layout: str = "nchw"
    same: bool = False  # `pad` is that of the top and the left, and follows from the sizes.

    @property
    def unused(self) -> Tuple[str, ...]:
        return ("same",)

    @property
    def typed(self) -> Dict[str, str]:
        return {"pad": SAME} if self.same else {}

    @property
    def sides(self) -> Tuple[Tuple[int, int], ...]:
        """The zeros before and after the height, and the width."""
        if not self.same:
            return tuple((pad, pad) for pad in self.pad)
        sizes = zip(self.input[2:], self.span, self.stride)
        totals = [max(0, span - 1 - (size - 1) % stride) for size, span, stride in sizes]
        return tuple((total // 2, total - total // 2) for total in totals)

    @property
    def is_uneven(self) -> bool:
        return any(before != after for before, after in self.sides)

    @property
    def variant(self) -> str:
        return "unevenly_padded_conv" if self.is_uneven else "conv"

    @property
    def order(self) -> Shape:
        """Tells which of N, C, H and W each stored axis is."""
        return (0, 1, 2, 3) if self.layout == "nchw" else (0, 2, 3, 1)

    @property
    def span(self) -> Shape:
        """The height and width that a dilated filter covers."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.filters[1:], self.dilation))

    @property
    def output_size(self) -> Shape:
        sides = zip(self.input[2:], map(sum, self.sides), self.span, self.stride)
        return tuple((size + pad - span) // stride + 1 for size, pad, span, stride in sides)

    @property
    def weight_shape(self) -> Shape:
        return (self.filters[0], self.input[1] // self.groups, *self.filters[1:])

    def taps(self) -> Iterator[Tuple[int, int, slice, slice]]:
        """Yields each position in the filter, with the padded rows and columns that it meets."""
        for r, s in np.ndindex(*self.filters[1:]):
            rows, columns = (
                slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride)
                for tap, dilation, count, stride in zip(
                    (r, s), self.dilation, self.output_size, self.stride
                )
            )
            yield r, s, rows, columns

    def check(self) -> None:
        if self.input[1] % self.groups or self.filters[0] % self.groups:
            raise ValueError(
                f"{self.groups} groups do not divide both the channels and the filters"
            )
        if min(self.output_size) < 1:
            raise ValueError(f"the filter spans {spell(self.span)}, more than the padded input")

    def inputs(self) -> Dict[str, Input]:
        shape = tuple(self.input[axis] for axis in self.order)
        # Scaled as a trained layer's are, which keeps y within float16's range.
        return {"x": Input(shape), "w": Input(self.weight_shape, spread=self._fan_in() ** -0.5)}

    def output_shape(self) -> Shape:
        nchw = (self.input[0], self.filters[0], *self.output_size)
        return tuple(nchw[axis] for axis in self.order)

    def flops(self, backward: bool) -> int:
        return 2 * volume(self.output_shape()) * self._fan_in() * (3 if backward else 1)

    def _fan_in(self) -> int:
        return volume(self.weight_shape[1:])

    def expect(self, values: Dict[str, Values], backward: bool, pick: Pick) -> Dict[str, Expected]:
        whole = self.flops(False) * self.groups <= _WHOLE_BELOW_FLOPS
        reference = _Reference(self, values, (lambda size, most: None) if whole else pick)
        expected = {"y": reference.y()}
        if backward:
            expected.update(dx=reference.dx(), dw=reference.dw())
        return expected


def _padding(text: str) -> Union[str, Shape]:
    return SAME if text.lower() == SAME else pair(least=0)("0" if text.lower() == "valid" else text)


def conv(**fields: Any) -> Conv:
    """Makes a convolution from the options' values."""
    if fields.get("pad") != SAME:
        return Conv(**fields)
    spec = Conv(**{**fields, "same": True})
    return spec._replace(pad=tuple(before for before, _ in spec.sides))


def _listed(indices: Optional[np.ndarray], size: int) -> np.ndarray:
    return np.arange(size) if indices is None else indices


class _Reference:
    """Sums over the filter's positions, on a few images and channels, in NCHW."""

    def __init__(self, spec: Conv, values: Dict[str, Values], pick: Pick) -> None:
        self._spec, self._values, self._pick = spec, values, pick
        self._images, self._channels, self._height, self._width = spec.input
        self._filters, self._group_channels = spec.weight_shape[:2]
        self._group_filters = self._filters // spec.groups

    def y(self) -> Expected:
        spec = self._spec
        images = self._pick(self._images, 2)
        filters = self._pick(self._filters, 4)
        x, w = self._padded(self._take("x", images, None)), self._dense_filters(filters, None)
        y = np.zeros((len(x), len(w), *spec.output_size))
        for r, s, rows, columns in spec.taps():
            y += np.tensordot(w[:, :, r, s], x[:, :, rows, columns], (1, 1)).swapaxes(0, 1)
        return self._stored(y, (images, filters), volume(spec.weight_shape[1:]), 0.5)

    def dx(self) -> Expected:
        spec, images = self._spec, self._pick(self._images, 2)
        channels = self._pick(self._channels, 4)
        dy, w = self._take("dy", images, None), self._dense_filters(None, channels)
        dx = self._padded(np.zeros((len(dy), w.shape[1], self._height, self._width)))
        for r, s, rows, columns in spec.taps():
            dx[:, :, rows, columns] += np.tensordot(w[:, :, r, s], dy, (0, 1)).swapaxes(0, 1)
        (top, left), terms = spec.pad, self._group_filters * volume(spec.filters[1:])
        inside = dx[:, :, top : top + self._height, left : left + self._width]
        expected = self._stored(inside, (images, channels), terms, 0.5 * float(np.std(w)))
        return expected._replace(slack=_GRADIENT_SLACK)

    def dw(self) -> Expected:
        spec, filters = self._spec, self._pick(self._filters, 4)
        channels = self._pick(self._group_channels, 4)
        offsets, dy = _listed(channels, self._group_channels), self._take("dy", None, filters)
        groups = _listed(filters, self._filters) // self._group_filters
        dw = np.zeros((len(groups), len(offsets), *spec.filters[1:]))
        for group in np.unique(groups):
            x = self._padded(self._take("x", None, group * self._group_channels + offsets))
            group_dy = dy[:, groups == group].swapaxes(0, 1).copy()
            for r, s, rows, columns in spec.taps():
                window = x[:, :, rows, columns].swapaxes(0, 1)
                dw[groups == group, :, r, s] = np.tensordot(
                    group_dy, window, ((1, 2, 3), (1, 2, 3))
                )
        terms = self._images * volume(spec.output_size)
        scale = 0.5 * terms**0.5
        return Expected(dw, (filters, channels), terms, scale, _GRADIENT_SLACK, narrow_sums=True)

    def _take(self, name: str, *images_and_channels: Optional[np.ndarray]) -> np.ndarray:
        selection, order = (*images_and_channels, None, None), self._spec.order
        stored = self._values[name].take(*[selection[axis] for axis in order])
        return np.ascontiguousarray(stored.transpose(np.argsort(order)))

    def _stored(self, nchw: np.ndarray, chosen: Selection, terms: int, scale: float) -> Expected:
        selection, order = (*chosen, None, None), self._spec.order
        return Expected(nchw.transpose(order), tuple(selection[a] for a in order), terms, scale)

    def _padded(self, x: np.ndarray) -> np.ndarray:
        return np.pad(x, [(0, 0), (0, 0), *self._spec.sides])

    def _dense_filters(
        self, filters: Optional[np.ndarray], channels: Optional[np.ndarray]
    ) -> np.ndarray:
        """The filters as if there were one group, with zeros between different groups."""
        k, c = _listed(filters, self._filters), _listed(channels, self._channels)
        linked = (k // self._group_filters)[:, None] == c // self._group_channels
        return np.where(
            linked[..., None, None], self._values["w"].take(k, c % self._group_channels), 0
        )


KERNEL = Kernel(
    summary="2-D convolution",
    spec=conv,
    options=[
        sizes("input", "NxCxHxW", "8x64x56x56,8x256x14x14", INPUT_HELP),
        sizes("filters", "KxRxS", "64x3x3", "K filters of RxS"),
        Option("stride", "N|HxW", pair(), "1", "the step between outputs"),
        Option("pad", "N|HxW|same", _padding, "0", "zeros on each side; same is TensorFlow's"),
        Option("dilation", "N|HxW", pair(), "1", "the step between a filter's taps"),
        Option("groups", "N", integer(), "1", "independent groups of channels"),
        LAYOUT,
    ],
    columns=[
        Columns("input", ("batch", "channels", "height", "width")),
        Columns("filters", ("filters", "filter_h", "filter_w")),
        Columns("pad", ("pad_h", "pad_w")),
        Columns("stride", ("stride_h", "stride_w")),
        Columns("dilation", ("dilation_h", "dilation_w")),
    ],
    passes=("forward", "backward", "weights"),
    shortcut=8,  # Winograd and FFT convolution need fewer multiplications than are counted.
    on_gpu=[("input", "128x64x56x56,256x256x14x14")],
)
