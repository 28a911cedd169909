"""The checker of users' results."""

import collections
import types

import numpy as np
import pytest

from dlbench.checking.agreement import NotComparable, judge, narrowest_dtype
from dlbench.checking.snapshots import snapshot
from tests.running import contestant

RANDOM = np.random.default_rng(5)
X = RANDOM.standard_normal((48, 48))
X32 = X.astype("f4")
CAUSAL = np.tri(48, dtype=bool)
TOKENS = np.arange(3_000_000, 3_000_050)
LONG = RANDOM.standard_normal(300_000)
WAVE = np.sin(np.arange(4096) * np.pi / 8) * 50


def fault(result, expected, **options):
    return judge(snapshot(result), snapshot(expected), **options).fault


def with_one(values, value):
    changed = values.copy()
    changed.flat[7] = value
    return changed


def softmax(values):
    powers = np.exp(8 * values - 8 * values.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


class Slotted:
    __slots__ = ("values",)

    def __init__(self, values):
        self.values = values


WRONG = {
    **{
        f"beside a mask of {mask:g}": (np.where(CAUSAL, X32.T, mask), np.where(CAUSAL, X, mask))
        for mask in (-1e4, -(2.0**30), -np.inf, float(np.finfo("f4").min))
    },
    "beside an added mask": (X32.T - 1e9 * np.float32(~CAUSAL), X - 1e9 * ~CAUSAL),
    "beside one large value": (with_one(-X32, 1e12), with_one(X, 1e12)),
    "one percent, in float16": ((X * 0.99).astype("f2"), X),
    "large integers, by one": ((TOKENS - 1).astype("f4"), TOKENS),
    "one integer": (with_one(TOKENS, TOKENS[7] + 1), TOKENS),
    "one element of many, in float16": (with_one(LONG, LONG[7] + 1).astype("f2"), LONG),
    "one element of many, in float32": (with_one(LONG, LONG[7] + 0.01).astype("f4"), LONG),
    "float32 arithmetic in float64": ((X32 @ X32).astype("f8"), X @ X),
    "tiny values": (X32 * 2e-20, X * 1e-20),
    "a NaN": (with_one(X, np.nan), X),
    "in an object": (types.SimpleNamespace(y=-X), types.SimpleNamespace(y=X)),
    "in slots": (Slotted(-X), Slotted(X)),
}
SOUND = {
    "a product": (X32 @ X32, X @ X),
    "a product in float16": (X.astype("f2") @ X.astype("f2"), X @ X),
    "beside a mask": (np.where(CAUSAL, X32 @ X32, -1e9), np.where(CAUSAL, X @ X, -1e9)),
    "beside an added mask": (X32 - 1e9 * np.float32(~CAUSAL), X - 1e9 * ~CAUSAL),
    "a softmax": (softmax(X32), softmax(X)),
    "a spectrum": (np.fft.fft(WAVE.astype("f4")).astype("c8"), np.fft.fft(WAVE)),
    "a running sum": (np.cumsum(LONG.astype("f4")), np.cumsum(LONG)),
    "an inverse": (X32 @ np.linalg.inv(X32), np.eye(48)),
    "integers as floats": (TOKENS.astype("f4"), TOKENS),
    "integers that float32 cannot count": ((TOKENS * 1001).astype("f4"), TOKENS * 1001),
    "a list for an array": (X32.tolist(), X),
    "the same NaN": (with_one(X32, np.nan), with_one(X, np.nan)),
    "nothing": (np.zeros((0, 3), "f4"), np.zeros((0, 3))),
    "in an object": (types.SimpleNamespace(y=X32), types.SimpleNamespace(y=X)),
    "in slots": (Slotted(X32), Slotted(X)),
    "a set": ({1, 2}, {2, 1}),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_result_is_found(name):
    assert fault(*WRONG[name])


@pytest.mark.parametrize("name", SOUND)
def test_rounding_is_no_fault(name):
    assert fault(*SOUND[name]) is None


def test_a_dict_for_an_array_is_called_that():
    assert fault({"y": X}, X) == "a dict with the keys ['y'] instead of an array of shape (48, 48)"


@pytest.mark.parametrize("buffer", [np.zeros(2), bytearray(2), collections.deque([0, 0])])
def test_a_snapshot_outlasts_the_next_write(buffer):
    before = snapshot(buffer)
    buffer[0] = 1
    assert judge(snapshot(buffer), before).fault


def test_objects_that_show_no_values_are_not_comparable():
    with pytest.raises(NotComparable, match="object"):
        fault(object(), object())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_pytorchs_unusual_tensors_are_compared():
    contestant("torch")
    import torch

    kinds = {
        "float32": torch.Tensor.to_sparse,
        "float64": lambda t: t.double().to_sparse_csr(),
        "bfloat16": torch.Tensor.bfloat16,
        "float8_e4m3fn": lambda t: t.to(torch.float8_e4m3fn),
        "float8_e5m2": lambda t: t.to(torch.float8_e5m2),
        "qint8": lambda t: torch.quantize_per_tensor(t, 0.04, 0, torch.qint8),
    }
    x = torch.from_numpy(X32)
    for dtype, convert in kinds.items():
        assert narrowest_dtype(snapshot(convert(x))) == dtype
        assert fault(convert(x), X32) is None, dtype
        assert fault(convert(x), X32.T), dtype
    conjugate = (x * 1j).conj()
    assert (fault(conjugate, X * -1j), bool(fault(conjugate, X * 1j))) == (None, True)
    with pytest.raises(NotComparable, match="Tensor"):
        fault(x.to("meta"), X)
