"""Small random cases of each kernel."""

from typing import Any

from hypothesis import strategies as st

from dlbench.specs.kernels.activation import SELF_GATED, Activation
from dlbench.specs.kernels.adamw import AdamW
from dlbench.specs.kernels.add import Add
from dlbench.specs.kernels.attention import Attention
from dlbench.specs.kernels.batchnorm import BatchNorm
from dlbench.specs.kernels.bias import Bias
from dlbench.specs.kernels.conv import Conv, conv
from dlbench.specs.kernels.embedding import Embedding
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.loss import Loss
from dlbench.specs.kernels.norm import Norm
from dlbench.specs.kernels.pool import Pool
from dlbench.specs.kernels.rnn import Rnn
from dlbench.specs.kernels.sgd import Sgd, spell_tensors
from dlbench.specs.kernels.softmax import Softmax

sizes, few = st.integers(1, 9), st.integers(1, 3)
shapes = st.lists(st.integers(1, 6), min_size=2, max_size=5).map(tuple)
tensors = st.lists(st.tuples(few, sizes), min_size=1, max_size=3).map(spell_tensors)


def one_of(*values: str) -> st.SearchStrategy[str]:
    return st.sampled_from(values)


@st.composite
def convolutions(draw: st.DrawFn) -> Conv:
    groups, taps, dilation = draw(few), draw(st.tuples(few, few)), draw(st.tuples(few, few))
    pad = draw(st.tuples(*[st.integers(0, 3)] * 2))
    least = [max(1, (t - 1) * d + 1 - 2 * p) for t, d, p in zip(taps, dilation, pad, strict=True)]
    image = (draw(few), groups * draw(few), *(side + draw(sizes) - 1 for side in least))
    filters, stride = (groups * draw(few), *taps), draw(st.tuples(few, few))
    spec = Conv(image, filters, stride, pad, dilation, groups, draw(one_of("nchw", "nhwc")))
    return conv(**{**spec._asdict(), "pad": "same"}) if draw(few) == 3 else spec


@st.composite
def attentions(draw: st.DrawFn) -> Attention:
    shared, queries, causal = draw(few), draw(sizes), draw(one_of("on", "off"))
    keys = draw(sizes) + (queries - 1 if causal == "on" else 0)
    return Attention(draw(few), shared * draw(few), shared, draw(sizes), queries, keys, causal)


@st.composite
def normalisations(draw: st.DrawFn) -> BatchNorm:
    shape = draw(shapes)
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    spec = BatchNorm(shape, axis, draw(one_of("train", "infer")))
    return spec if spec.folded[0] * spec.folded[2] > 1 else spec._replace(mode="infer")


@st.composite
def pools(draw: st.DrawFn) -> Pool:
    function, window = draw(one_of("max", "average", "global")), draw(few)
    pad = draw(st.integers(0, window // 2)) * (function == "max")
    image = (draw(few), draw(sizes), *(window + draw(sizes) - 1 for _ in "hw"))
    return Pool(image, function, window, draw(few), pad, draw(one_of("nchw", "nhwc")))


SPECS: dict[str, st.SearchStrategy[Any]] = {
    "gemm": st.builds(
        Gemm,
        st.tuples(sizes, sizes, sizes),
        one_of("none", "a", "b", "ab"),
        one_of("row", "column"),
        st.sampled_from([1, 1, 1, 2, 5]),
    ),
    "conv": convolutions(),
    "batchnorm": normalisations(),
    "rnn": st.builds(
        Rnn, one_of("lstm", "gru", "vanilla"), sizes, few, st.integers(1, 5), st.just(0)
    ),
    "activation": st.builds(Activation, shapes, one_of("relu", "sigmoid", "tanh", *SELF_GATED)),
    "attention": attentions(),
    "norm": st.builds(Norm, shapes, one_of("layer", "rms")),
    "softmax": st.builds(Softmax, shapes),
    "adamw": st.builds(AdamW, tensors, one_of("on", "off")),
    "add": st.builds(Add, shapes),
    "bias": st.builds(Bias, shapes, st.sampled_from([1, -1])),
    "embedding": st.builds(Embedding, sizes, sizes, sizes),
    "loss": st.builds(Loss, st.tuples(sizes, st.integers(2, 9))),
    "pool": pools(),
    "sgd": st.builds(
        Sgd,
        tensors,
        *[one_of("on", "off")] * 2,
    ),
}
