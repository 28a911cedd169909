"""The check of `compare`: do the callables agree, and what does that prove?"""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dlbench import native
from dlbench.api.buffers import shared_buffers, wiped
from dlbench.checking.agreement import NotComparable, judge, narrowest_dtype
from dlbench.checking.snapshots import own_copy, snapshot
from dlbench.checking.tolerances import is_narrower
from dlbench.native import Setup
from dlbench.worker.waiting import Arguments, call_once, draw_arguments

Agree = Callable[[Any, Any], object]


class Checker:
    """Holds each callable to the first. One that disagrees raises ValueError."""

    def __init__(
        self, fns: Mapping[str, Callable[..., object]], setup: Setup | None, agree: Agree | None
    ) -> None:
        self._fns, self._setup, self._agree = fns, setup, agree
        self._baseline = next(iter(fns))
        self._draws, self._last_draw, self._draws_differ = 0, None, False
        self._changing: set[str] = set()
        self._within_tf32: set[str] = set()  # These agreed no more closely than TF32 allows.
        self.first_ns: dict[str, int] = {}
        self.setup_ns = 0
        self.doubts: dict[str, str] = {}  # Why a callable that agreed is still unverified.
        self.narrower: dict[str, str] = {}  # Its dtype, where that is below the baseline's.

    def check(self) -> None:
        """Calls each one on its own copy of a new draw of arguments."""
        arguments, self.setup_ns = draw_arguments(self._setup, native.loop().now_ns)
        drawn = snapshot(arguments)
        self._draws_differ |= self._draws > 0 and _changed(drawn, self._last_draw)
        self._draws, self._last_draw = self._draws + 1, drawn
        results, kept = {}, {}
        # In both orders, so that none can live on what another has left behind.
        for name in list(self._fns)[:: 1 if self._draws % 2 else -1]:
            results[name] = self._call(name, arguments)
            kept[name] = self._keep(results[name])
        expected, names = kept[self._baseline], list(self._fns)
        for position, name in enumerate(names[1:], 1):
            if fault := self._fault(name, kept[name], expected):
                raise ValueError(f"{name} does not agree with {self._baseline}: {fault}")
            for other in names[:position]:
                if buffers := shared_buffers(results[other], results[name]):
                    self._require_writing(name, other, buffers, arguments, expected)
            if name in self._changing and self._baseline not in self._changing:
                self.doubts[name] = f"it changes its arguments, and {self._baseline} does not"
            elif self._baseline in self._changing and name not in self._changing:
                self.doubts[name] = f"{self._baseline} changes its arguments, and it does not"
            dtype, usual = narrowest_dtype(kept[name]), narrowest_dtype(expected)
            if dtype and usual and is_narrower(dtype, usual) and not self._agree:
                self.narrower[name] = dtype

    def verified(self, name: str) -> bool:
        """The baseline is, if any other agreed with it beyond doubt."""
        if name == self._baseline:
            return len(self.doubts) < len(self._fns) - 1
        return name not in self.doubts

    def notes(self) -> Iterator[str]:
        how = "by your own check" if self._agree else "within rounding"
        if not self.verified(self._baseline):
            yield "The results are unverified."
        elif self._draws_differ:
            yield (
                f"The results agreed with {self._baseline}'s, {how}, on {self._draws} draws of the "
                f"arguments, before and after the timing. The timed calls were not checked, nor "
                f"was {self._baseline} itself."
            )
        else:
            yield (
                f"The results agreed with {self._baseline}'s, {how}, before and after the timing. "
                "The inputs never changed, so a cached result would pass: a setup= that draws new "
                f"ones rules that out. {self._baseline} itself was not checked."
            )
        for name in self._fns:
            if name in self.doubts:
                yield f"{name} is unverified: {self.doubts[name]}."
            elif name in self._changing:
                yield f"{name} changes its arguments, so setup must return new ones each time."
            if dtype := self.narrower.get(name):
                yield f"{name} returns {dtype}, and was checked only to that precision."
            if name in self._within_tf32:
                yield (
                    f"{name} agreed only to the precision of TF32, which {_allowing_tf32()} allows "
                    "on a GPU. Turn that off for a check in float32."
                )

    def _call(self, name: str, arguments: Arguments) -> object:
        given = own_copy(arguments)
        before = snapshot(given)
        result, elapsed_ns = call_once(self._fns[name], given, native.loop().now_ns)
        self.first_ns.setdefault(name, elapsed_ns)
        if _changed(snapshot(given), before):
            self._changing.add(name)
        if result is not None:
            return result
        if self._setup is None or not {name, self._baseline} & self._changing:
            raise ValueError(f"{name} returns nothing, so there is nothing to check")
        return given[0] if len(given) == 1 else given  # It works in place.

    def _keep(self, result: object) -> Any:
        """The next callable may write to the same buffer."""
        return own_copy(result) if self._agree else snapshot(result)

    def _fault(self, name: str, kept: Any, expected: Any) -> str | None:
        if self._agree:
            return None if self._agree(kept, expected) else "your check says so"
        try:
            fault = judge(kept, expected).fault
        except NotComparable as error:
            raise ValueError(
                f"the results are not comparable: {error}; check= also takes a function of two"
            ) from None
        single = "float32" in (narrowest_dtype(kept), narrowest_dtype(expected))
        if fault and single and _allowing_tf32():
            fault = judge(kept, expected, tf32=True).fault
            if not fault:
                self._within_tf32.add(name)
        return fault and f"it returned {fault}"

    def _require_writing(
        self, name: str, other: str, buffers: list[Any], arguments: Arguments, expected: Any
    ) -> None:
        """Two callables return the same memory, so one may have done the work for both."""

        def writes(one: str) -> bool:
            try:
                with wiped(buffers):
                    return not self._fault(one, self._keep(self._call(one, arguments)), expected)
            except Exception:  # The buffer is read-only, or an input that it cannot do without.
                return False

        if not writes(other):
            self.doubts[name] = f"it returns the same memory as {other}, and may not have filled it"
        elif not writes(name):
            raise ValueError(f"{name} returns {other}'s output buffer without filling it")


def _allowing_tf32() -> str | None:
    """A framework that is on a GPU, and is set to round float32 operands there. Most are."""
    torch, tensorflow, jax, paddle, mxnet = map(
        sys.modules.get, ("torch", "tensorflow", "jax", "paddle", "mxnet")
    )
    if torch and torch.cuda.is_initialized() and torch.cuda.get_device_capability() >= (8, 0):
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        if hasattr(cudnn, "conv"):  # From 2.9, where the older switches may refuse to be read.
            allowed = any(
                operator.fp32_precision == "tf32" for operator in (matmul, cudnn.conv, cudnn.rnn)
            )
        else:
            allowed = matmul.allow_tf32 or cudnn.allow_tf32
        if allowed:
            return "PyTorch"
    config = tensorflow and tensorflow.config
    if (
        config
        and config.get_visible_devices("GPU")
        and config.experimental.tensor_float_32_execution_enabled()
    ):
        return "TensorFlow"
    strict = ("float32", "highest", "F32_F32_F32")
    if (
        jax
        and jax.default_backend() == "gpu"
        and jax.config.jax_default_matmul_precision not in strict
    ):
        return "JAX"
    if paddle and paddle.device.get_device() != "cpu" and paddle.base.core.get_cudnn_switch():
        return "Paddle"
    return "MXNet" if mxnet and mxnet.context.num_gpus() else None


def _changed(one: Any, other: Any) -> bool:
    def differ(ours: Any, theirs: Any) -> bool:
        try:
            return bool(judge(ours, theirs, exact=True).fault)
        except NotComparable:
            return False

    return len(one) != len(other) or any(map(differ, one, other))
