"""Small random cases of each kernel."""

from typing import Any

from hypothesis import strategies as st

from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import Rnn

sizes, few = st.integers(1, 9), st.integers(1, 3)


def one_of(*values: str) -> st.SearchStrategy[str]:
    return st.sampled_from(values)


@st.composite
def convolutions(draw: st.DrawFn) -> Conv:
    groups, taps, dilation = draw(few), draw(st.tuples(few, few)), draw(st.tuples(few, few))
    pad = draw(st.tuples(*[st.integers(0, 3)] * 2))
    least = [max(1, (t - 1) * d + 1 - 2 * p) for t, d, p in zip(taps, dilation, pad, strict=True)]
    image = (draw(few), groups * draw(few), *(side + draw(sizes) - 1 for side in least))
    filters, stride = (groups * draw(few), *taps), draw(st.tuples(few, few))
    return Conv(image, filters, stride, pad, dilation, groups, draw(one_of("nchw", "nhwc")))


@st.composite
def normalisations(draw: st.DrawFn) -> BatchNorm:
    shape = tuple(draw(st.lists(st.integers(1, 6), min_size=2, max_size=5)))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    spec = BatchNorm(shape, axis, draw(one_of("train", "infer")))
    return spec if spec.folded[0] * spec.folded[2] > 1 else spec._replace(mode="infer")


SPECS: dict[str, st.SearchStrategy[Any]] = {
    "gemm": st.builds(
        Gemm,
        st.tuples(sizes, sizes, sizes),
        one_of("none", "a", "b", "ab"),
        one_of("row", "column"),
    ),
    "conv": convolutions(),
    "batchnorm": normalisations(),
    "rnn": st.builds(Rnn, one_of("lstm", "gru", "vanilla"), sizes, few, st.integers(1, 5)),
}
