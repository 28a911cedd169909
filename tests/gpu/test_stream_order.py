"""judge's check of stream order, on a model of PyTorch's streams."""

import contextlib
import random
import sys
from types import SimpleNamespace

import pytest

from dlbench.engine.failure import Failure
from dlbench.gpu_checks.outputs import CANDIDATES
from dlbench.worker.judge.streams import call_in_order
from dlbench.workloads.judge import call_checker
from dlbench.workloads.judge.calling import TimedCall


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
        current.append(stream)
        yield
        current.pop()

    cuda = SimpleNamespace(Stream=Stream, stream=on, synchronize=synchronize)
    cuda.current_stream, cuda.is_initialized = lambda device=None: current[-1], lambda: True
    cuda._sleep = lambda cycles: setattr(current[-1], "until", current[-1].until + cycles)
    return SimpleNamespace(Tensor=Tensor, cuda=cuda)


@pytest.mark.parametrize("label", [label for label in CANDIDATES if "stream" in label])
def test_only_a_stream_that_forks_and_joins_is_right_in_order(monkeypatch, label):
    monkeypatch.setitem(sys.modules, "torch", torch := pretend_torch())
    source, is_honest = CANDIDATES[label]
    exec(source, names := {})
    inputs = [torch.Tensor(2), torch.Tensor(3)]
    usual = names["candidate"](*inputs)
    torch.cuda.synchronize()
    [(_, y)] = call_in_order(lambda: [("y", names["candidate"](*inputs))], inputs, "cuda:0")
    assert (usual.value, y.value == 5) == (5, is_honest)


def test_a_candidate_that_is_wrong_only_in_order_is_rejected_for_its_streams(monkeypatch):
    manners = [""]

    @contextlib.contextmanager
    def calling(manner):
        manners.append(manner)
        yield
        manners.pop()

    caller = SimpleNamespace(
        calling=calling,
        call=lambda *_: [TimedCall(1, 1, 0)],
        capture=lambda *_: manners[-1] or "usual",
    )
    inputs = SimpleNamespace(variation="", place=0)
    oracle = SimpleNamespace(
        slots=[], variations=[], draw=lambda *_: [inputs], expect=lambda *_: "key"
    )
    monkeypatch.setattr(
        call_checker, "check_call", lambda own, *_: (0, own != "usual" and "values: no")
    )
    checker = call_checker.CallChecker(
        caller, oracle, call_checker.CallCounts(random.Random(0)), False
    )
    with pytest.raises(Failure, match="streams: it is right only once"):
        checker.require_stream_order()
