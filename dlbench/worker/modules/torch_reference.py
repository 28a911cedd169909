"""A PyTorch model's right answers, in float64, and how far float32 may be from them."""

import time
from typing import Any, Dict, List, Optional, Sequence, Type

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.torch.program import Program, tensors_in
from dlbench.frameworks.torch.runner import Manner, TorchRunner
from dlbench.frameworks.torch.training import TorchTrainer
from dlbench.specs.module import Traits
from dlbench.worker.closeness import rms
from dlbench.worker.modules import samples
from dlbench.worker.modules.outputs import (
    Expected,
    Output,
    Reference,
    relative_error,
    thin,
    values_kept,
)
from dlbench.worker.modules.source import Source

_ALLOWANCE = 8  # Times the model's own error in float32.
_LEAST_LIMIT, _LEAST_GRADIENT_LIMIT = 2e-5, 1e-4
_NUDGE = 1e-5
_PATIENCE_S = 3.0  # For the float32 calls. A slow model gets fewer draws, but at least two.

Outputs = Dict[str, Output]


def make_runner(
    backend: Backend,
    source: Source,
    manner: Manner,
    inputs: Arrays,
    built: Optional[Program] = None,
    kind: Optional[Type[TorchRunner]] = None,
) -> TorchRunner:
    program = built or source.build(list(inputs))
    program.restore()
    kind = kind or (TorchTrainer if source.job.training else TorchRunner)
    return kind(backend, program, manner, inputs)


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Sees a model that casts to 16 bits by itself, as under autocast, and one that attends."""

    narrow, attends = "", False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.attends |= "scaled_dot_product" in str(func)
        for _, tensor in tensors_in(result):
            if tensor.dtype in (torch.bfloat16, torch.float16):
                self.narrow = str(tensor.dtype).rpartition(".")[2]
        return result


def _call(runner: TorchRunner, inputs: Arrays, draws: int) -> Outputs:
    runner.refill(inputs)
    with runner.checking():
        arrays = runner.named_outputs(runner.run())
    return {name: thin(own, values_kept(len(arrays), draws)) for name, own in arrays.items()}


def _differ(one: Outputs, other: Outputs, limit: float = 1e-4) -> bool:
    if [own.shape for own in one.values()] != [own.shape for own in other.values()]:
        return True
    least = _least_size(one) if "the loss" in one else 0.0
    return any(relative_error([one[name]], [other[name]], least) > limit for name in one)


def _least_size(outputs: Outputs) -> float:
    """A gradient far below the others is judged on their scale."""
    sizes = [rms(own.values) for name, own in outputs.items() if name != "the loss"]
    return 1e-3 * max(sizes, default=0.0)


class _Study:
    """Runs the model in each form that tells something about it."""

    def __init__(self, backend: Backend, source: Source) -> None:
        self._backend, self._source = backend, source
        program = source.build()
        torch.save(source.drawn_state(program), source.state_path)
        self.weights = sum(weight.numel() for weight in program.module.parameters())
        self.model = type(program.module).__name__
        self.convolves = any(isinstance(own, torch.nn.Conv2d) for own in program.module.modules())
        self.samples = source.samples(program)
        self.draws = [self.samples.draw(0)]
        self.batch_size = source.batch_size(self.draws[0])
        self.traffic = source.traffic(program, self.draws[0])
        self.planned = samples.checked_draws(self.batch_size)
        self.traits, self.narrow, self.doubt = Traits(), "", ""

    def _runner(self, dtype: str, traits: Traits) -> TorchRunner:
        manner = Manner(dtype, "eager", traits)
        return make_runner(self._backend, self._source, manner, self.draws[0])

    def in_float32(self) -> List[Outputs]:
        """Also settles the draws, the traits and any doubt."""
        first, runner = self.draws[0], self._runner("float32", self.traits)
        with _Watcher() as watcher:
            outputs = _call(runner, first, self.planned)
        if not outputs:
            raise Unsupported(f"{self.model} returns no tensor")
        self.narrow, self.traits = watcher.narrow, Traits(changes_inputs=not runner.holds(first))
        self.attends = watcher.attends
        began = time.monotonic()
        is_random = _differ(outputs, _call(runner, first, self.planned))
        if is_random and self._source.job.training:
            self.traits = self.traits._replace(has_dropout=True)
            runner = self._runner("float32", self.traits)
            outputs = _call(runner, first, self.planned)
            is_random = _differ(outputs, _call(runner, first, self.planned))
        if is_random:
            self.doubt = "the model gives other outputs each time, on the same inputs"
        found = [outputs]
        while len(found) < (self.planned if time.monotonic() - began < _PATIENCE_S else 2):
            self.draws.append(self.samples.draw(len(found)))
            found.append(_call(runner, self.draws[-1], self.planned))
        return found

    def works_in_channels_last(self, usual: Outputs) -> bool:
        """A `view` of a convolution's output fails in that format."""
        try:
            runner = self._runner("float32", self.traits._replace(channels_last=True))
            outputs = _call(runner, self.draws[0], self.planned)
        except RuntimeError:
            return False
        return bool(self.doubt) or self._source.job.training or not _differ(usual, outputs)

    def in_float64(self) -> Optional[List[Outputs]]:
        try:
            runner = self._runner("float64", self.traits)
            return [_call(runner, inputs, self.planned) for inputs in self.draws]
        except (RuntimeError, TypeError) as error:
            if self._backend.classify(error) == "out-of-memory":
                raise
            return None

    def nudged(self) -> List[Outputs]:
        """With weights that are off by far more than rounding, and far less than any mistake.

        Rounding can put a value on the other side of a ReLU's kink, which moves gradients by a
        step. One run in float32 may well meet no such value, where another does.
        """
        program = self._source.build(list(self.draws[0]))
        state = torch.load(program.state_path, weights_only=True)
        for tensor in (own for _, own in tensors_in(state) if own.is_floating_point()):
            tensor.mul_(1 + _NUDGE * torch.randn_like(tensor))
        program.state_path += ".nudged"
        torch.save(state, program.state_path)
        manner = Manner(traits=self.traits)
        runner = make_runner(self._backend, self._source, manner, self.draws[0], program)
        return [_call(runner, inputs, self.planned) for inputs in self.draws]


def _error(name: str, outputs: Sequence[Outputs], right: Sequence[Outputs], least: float) -> float:
    pairs = [(one[name], other[name]) for one, other in zip(outputs, right)]
    errors = [relative_error([a], [b], least) for a, b in pairs if a.shape == b.shape]
    return max((error for error in errors if np.isfinite(error)), default=0.0)


def _expected(
    study: _Study, own: List[Outputs], right: List[Outputs], training: bool
) -> List[Expected]:
    least = _least_size(right[0]) if training else 0.0
    limits = {name: _ALLOWANCE * _error(name, own, right, least) for name in right[0]}
    if training:
        nudged = study.nudged()
        steps = [3 * _error(name, nudged, right, least) for name in limits]
        limits = dict.fromkeys(limits, max(_LEAST_GRADIENT_LIMIT, *limits.values(), *steps))
    # Where float32 stands in for float64, its own rounding is unknown.
    floor = _LEAST_LIMIT if own is not right else _LEAST_GRADIENT_LIMIT
    return [
        Expected(name, [outputs[name] for outputs in right], max(floor, limit), least)
        for name, limit in limits.items()
    ]


def compute_reference(backend: Backend, source: Source, folder: str, calibrates: bool) -> Reference:
    study = _Study(backend, source)
    own = study.in_float32()
    more = samples.calibrating_draws(study.batch_size) if calibrates else 0
    for number in range(len(own) + more):
        inputs = study.draws[number] if number < len(own) else study.samples.draw(number)
        samples.save_draw(folder, number, inputs)
    channels_last = study.convolves and study.works_in_channels_last(own[0])
    wide = None if study.doubt else study.in_float64()
    right = wide or own
    if not any(np.isfinite(output.values).any() for output in right[0].values()):
        study.doubt = "the model's outputs are all NaN or infinite"
    inputs_given = samples.describe(study.draws[0], study.samples.origin)
    return Reference(
        ("one pass with no cache, by " if source.job.phase else "")
        + ("the model in float64" if wide else "eager PyTorch in float32, since float64 fails"),
        f"{study.model}, with {study.weights:,} weights, on {inputs_given}.",
        study.batch_size,
        study.weights,
        len(own),
        values_kept(len(own[0]), study.planned),
        [] if study.doubt else _expected(study, own, right, source.job.training),
        study.doubt,
        study.narrow,
        study.traits._replace(channels_last=channels_last),
        study.attends,
        study.traffic,
    )
