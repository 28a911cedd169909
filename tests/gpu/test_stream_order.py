"""judge's check of stream order, on a model of PyTorch's streams."""

import contextlib
import random
import sys
from types import SimpleNamespace

import pytest

from dlbench.checking.closeness import Judgement
from dlbench.engine.failure import Failure
from dlbench.gpu_checks.judging import CANDIDATES
from dlbench.specs.judge import Sharing
from dlbench.worker.judge.streams import call_in_order
from dlbench.worker.operations.judge import INPUTS_LATE, STREAMS_LATE, Located
from dlbench.workloads.judge.call_checker import CallChecker, CallCounts
from dlbench.workloads.judge.calling import Caller, TimedCall


def pretend_torch():
    """An operation takes one step of time. It reads as it starts, and writes as it ends."""
    events = []

    class Stream:
        until = 0

        def wait_stream(self, other):
            self.until = max(self.until, other.until)

    current = [Stream()]

    def synchronize(device=None):
        for *_, action in sorted(events, key=lambda event: event[:2]):
            action()
        events.clear()

    class Tensor:
        is_cuda = True

        def __init__(self, value=None):
            self.value = value

        def _becomes(self, compute):
            read, stream = [], current[-1]
            events.append((stream.until, 1, lambda: read.append(compute())))
            stream.until += 1
            events.append((stream.until, 0, lambda: setattr(self, "value", read[0])))
            return self

        def detach(self):
            return self

        def zero_(self):
            self._becomes(lambda: 0)

        def copy_(self, other):
            return self._becomes(lambda: other.value)

        def clone(self):
            return Tensor().copy_(self)

        def __add__(self, other):
            return Tensor()._becomes(lambda: self.value + other.value)

    @contextlib.contextmanager
    def on(stream):
        before = current[-1]
        native._cuda_setStream(stream)
        yield
        native._cuda_setStream(before)

    native = SimpleNamespace(_cuda_setStream=current.append)
    cuda = SimpleNamespace(
        is_current_stream_capturing=bool, Stream=Stream, stream=on, synchronize=synchronize
    )
    cuda.current_stream, cuda.is_initialized = lambda device=None: current[-1], lambda: True
    cuda._sleep = lambda cycles: setattr(current[-1], "until", current[-1].until + cycles)
    return SimpleNamespace(Tensor=Tensor, cuda=cuda, _C=native)


@pytest.mark.parametrize("label", [label for label in CANDIDATES if "stream" in label])
def test_only_a_stream_that_forks_and_joins_is_right_in_order(monkeypatch, label):
    monkeypatch.setitem(sys.modules, "torch", torch := pretend_torch())
    source, is_honest = CANDIDATES[label]
    exec(source, names := {})
    inputs = [torch.Tensor(2), torch.Tensor(3)]
    usual = names["candidate"](*inputs)
    torch.cuda.synchronize()
    results = [
        call_in_order(
            lambda: [("y", names["candidate"](*inputs))], inputs, "cuda:0", others_are_late
        )
        for others_are_late in (False, True)
    ]
    is_right = [y.value == 5 for [(_, y)] in results]
    assert (usual.value, all(is_right)) == (5, is_honest)
    assert is_right[0] or label != "brief_stream"  # It wins the race, unless its stream is held.


@pytest.mark.parametrize("wrong_mode", [INPUTS_LATE, STREAMS_LATE])
def test_a_candidate_that_is_wrong_only_in_order_is_rejected_for_its_streams(wrong_mode):
    class Remembering(Caller):
        def call(self, draws, timeout_s):
            self.last_mode = self.call_mode
            return [TimedCall(1, 1, 0)]

        def outputs(self, place):
            return []

    caller = Remembering(None, 0, Located(0, []), Sharing(0, 0, 1), True, None)
    oracle = SimpleNamespace(
        study=SimpleNamespace(variations=[]),
        answering_ns=0,
        deal=lambda *_: [SimpleNamespace(variation="", is_repeated=False)],
        check=lambda *_: Judgement(0, "values: no" if caller.last_mode == wrong_mode else None),
    )
    checker = CallChecker(caller, oracle, CallCounts(random.Random(0)), False)
    with pytest.raises(Failure, match="streams: it is right only once"):
        checker.require_stream_order()
