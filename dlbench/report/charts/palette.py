"""How each framework looks, in every chart of every page."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from dlbench.report.charts.chart import Series

# Mostly from the colour-blind-safe schemes of Okabe and Ito, and of Paul Tol.
COLOURS = {
    "numpy": "#222222",
    "torch": "#D55E00",
    "tensorflow": "#0072B2",
    "mxnet": "#009E73",
    "jax": "#CC79A7",
    "paddle": "#56B4E9",
    "caffe": "#E69F00",
    "torch7": "#EE0044",
    "cntk": "#332288",
    "theano": "#882255",
    "pytensor": "#DDCC77",
    "onnxruntime": "#117733",
    "openvino": "#7744FF",
}
# A chart of transports has one framework, so they can take the others' colours.
_TRANSPORTS = {"protobuf": "#E69F00", "bytes": "#56B4E9", "stream": "#CC79A7", "tcp": "#332288"}
_OTHERS = "#666666"
_MARKERS = "os^DvPX<>p*"
_DASHES = ("solid", "dashed", "dotted", "dashdot")


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    dashes: str
    variant: int  # Among the chart's series of this colour.


def colour_of(framework: str) -> str:
    return COLOURS.get(framework) or _TRANSPORTS.get(framework, _OTHERS)


def looks(series: Iterable[Series]) -> dict[tuple[str, str], Look]:
    """Chooses each series' look. Those of one colour differ in their markers and dashes."""
    found: dict[tuple[str, str], Look] = {}
    used: Counter[str] = Counter()
    order = [*COLOURS.values(), _OTHERS]
    for key in dict.fromkeys((item.name, item.framework) for item in series):
        colour = colour_of(key[1])
        variant = used[colour]
        marker = _MARKERS[(order.index(colour) + variant) % len(_MARKERS)]
        found[key] = Look(colour, marker, _DASHES[variant % len(_DASHES)], variant)
        used[colour] += 1
    return found
