"""Runs a PyTorch model for its reference, and finds what its contestants must allow for."""

import math
import os
import time
from typing import Any, List, Optional, Sequence, Type

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dlbench.checking.closeness import relative_error
from dlbench.checking.quality import OWN, QualityMeasure, usual_measure
from dlbench.checking.reference import ExpectedOutput, Inputs, NamedOutput, Reference, judge_output
from dlbench.checking.tolerances import LEAST_GRADIENT_LIMIT
from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.torch.program import Program, tensors_in
from dlbench.frameworks.torch.runner import RunSettings, TorchRunner
from dlbench.frameworks.torch.training import TorchTrainer
from dlbench.specs.module import Traits
from dlbench.worker.modules import samples
from dlbench.worker.modules.loader import ModelLoader
from dlbench.worker.modules.outputs import PREPROCESSING, ModelStudy, thin, values_kept
from dlbench.worker.modules.own_quality import own_quality
from dlbench.worker.modules.quality_study import Wanted, samples_wanted, study_quality
from dlbench.worker.modules.samples import as_inputs
from dlbench.worker.modules.texts import without_padding

_WEIGHT_NUDGE, _NUDGE_ALLOWANCE = 1e-5, 3
_PATIENCE_S = 3.0  # For one float32 call on each draw. A slow model gets fewer, but at least two.


def make_runner(
    backend: Backend,
    source: ModelLoader,
    settings: RunSettings,
    inputs: Arrays,
    built: Optional[Program] = None,
    kind: Optional[Type[TorchRunner]] = None,
) -> TorchRunner:
    program = built or source.build_for(list(inputs), settings.dtype)
    program.restore()
    kind = kind or (TorchTrainer if source.job.training else TorchRunner)
    return kind(backend, program, settings, inputs)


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


class _Model:
    """Runs the model in either precision, and holds it in only one at a time."""

    def __init__(self, backend: Backend, source: ModelLoader, first: Arrays, draws: int) -> None:
        self._backend, self._source, self._first, self._draws = backend, source, first, draws
        self._settings: Optional[RunSettings] = None
        self.traits = Traits()
        self.runner: Any = None

    def load(self, settings: RunSettings, built: Optional[Program] = None) -> None:
        if built or settings != self._settings:
            self._settings = self.runner = None
            self.runner = make_runner(self._backend, self._source, settings, self._first, built)
            self._settings = settings

    def run(self, inputs: Inputs, dtype: str = "float32") -> List[NamedOutput]:
        self.load(RunSettings(dtype, traits=self.traits))
        given = {name: array.values for name, array in zip(self._first, inputs)}
        self.runner.refill(given)
        with self.runner.checking():
            arrays = self.runner.named_outputs(self.runner.run())
        kept = values_kept(len(arrays), self._draws)
        return [thin(without_padding(array, given), kept, name) for name, array in arrays.items()]

    def call(self, inputs: Arrays) -> Any:
        """Gives what the model returns in float32."""
        self.load(RunSettings(traits=self.traits))
        self.runner.refill(inputs)
        return self.runner.run()

    def arrays(self, inputs: Arrays) -> List[np.ndarray]:
        result = self.call(inputs)
        return list(self.runner.named_outputs(result).values())

    def reference(self) -> Reference:
        return Reference(
            self.run,
            lambda inputs: self.run(inputs, "float64"),
            as_inputs(self._first),
            self._backend.classify,
            are_gradients=self._source.job.training,
        )

    def works_in_channels_last(self, expected: List[ExpectedOutput]) -> bool:
        """Tries that format, in which a `view` of a convolution's output fails."""
        usual, self.traits = self.traits, self.traits._replace(channels_last=True)
        try:
            outputs = self.run(as_inputs(self._first))
        except RuntimeError:
            return False
        finally:
            self.traits = usual
        return self._source.job.training or not any(
            right.shape != output.shape or judge_output(output.values, right).fault
            for output, right in zip(outputs, expected)
        )

    def gradient_limit(
        self, draws: Sequence[Inputs], expected: List[List[ExpectedOutput]]
    ) -> float:
        """Gives a limit that allows for weights off by more than rounding, and less than a mistake.

        Rounding can put a value on the other side of a ReLU's kink, which moves all gradients by a
        step. One run in float32 may well meet no such value, where another does.
        """
        program = self._source.build(list(self._first))
        state = torch.load(program.state_path, weights_only=True)
        for tensor in (tensor for _, tensor in tensors_in(state) if tensor.is_floating_point()):
            tensor.mul_(1 + _WEIGHT_NUDGE * torch.randn_like(tensor))
        program.state_path += ".nudged"
        torch.save(state, program.state_path)
        self.load(RunSettings(traits=self.traits), program)
        limits = [LEAST_GRADIENT_LIMIT, *(right.limit for right in expected[0])]
        for inputs, answers in zip(draws, expected):
            for output, right in zip(self.run(inputs), answers):
                error = relative_error(output.values, right.values, right.least_size)
                limits.append(0.0 if right.is_random else _NUDGE_ALLOWANCE * error)
        return max(filter(math.isfinite, limits))


def _measure(
    source: ModelLoader, model: _Model, first: Arrays, outputs: List[NamedOutput]
) -> Optional[QualityMeasure]:
    quality = source.own_quality()
    if quality:
        own_quality(quality, model.call(first), model.arrays(first))  # It may fail on any output.
        return QualityMeasure(OWN, list(range(len(outputs))))
    return usual_measure(outputs) if source.has_usual_quality() else None


def study_model(backend: Backend, source: ModelLoader, folder: str, wanted: Wanted) -> ModelStudy:
    program, training = source.build(), source.job.training
    torch.save(source.drawn_state(program), source.state_path)
    name, weights = (
        type(program.module).__name__,
        sum(map(torch.numel, program.module.parameters())),
    )
    convolves = any(isinstance(part, torch.nn.Conv2d) for part in program.module.modules())
    data = source.samples(program)
    first = data.draw(0)
    batch_size, traffic = source.batch_size(first), source.traffic(program, first)
    planned = samples.checked_draws(batch_size)
    del program
    model = _Model(backend, source, first, planned)
    model.traits = Traits(varying=data.varying)
    model.load(RunSettings(traits=model.traits))
    with _Watcher() as watcher:
        outputs = model.run(as_inputs(first))
    if not outputs:
        raise Unsupported(f"{name} returns no tensor")
    model.traits = model.traits._replace(changes_inputs=not model.runner.holds(first))
    began, reference = time.monotonic(), model.reference()
    call_s = (time.monotonic() - began) / 2
    count = max(2, min(planned, int(_PATIENCE_S / call_s)))
    if reference.is_random and training:
        model.traits = model.traits._replace(has_dropout=True)
        reference = model.reference()
    measure = None if training or reference.doubt else _measure(source, model, first, outputs)
    answers = measure.answers(model.arrays(first), first) if measure else []
    wanted = wanted._replace(narrows=wanted.narrows or bool(watcher.narrow))
    measured = samples_wanted(measure, wanted, answers, batch_size, call_s)
    saved = samples.save_draws(folder, data, count, batch_size, wanted.calibrates, measured)
    quality, draws = study_quality(measure, saved, folder, model.arrays), saved.checked
    expected = reference.expect(draws)
    if training:
        limit = model.gradient_limit(draws, expected)
        expected = [
            [right._replace(limit=max(limit, right.limit)) for right in answers]
            for answers in expected
        ]
    channels_last = convolves and model.works_in_channels_last(
        expected[0] if training else reference.expect(draws[:1], with_slack=True)[0]
    )
    stand_in = "eager PyTorch in float32, since float64 fails"
    return ModelStudy(
        ("one pass with no cache, by " if source.job.phase else "")
        + ("the model in float64" if reference.has_float64 else stand_in),
        f"{name}, with {weights:,} weights, on {samples.describe(first, data)}.",
        batch_size,
        weights,
        count,
        values_kept(len(outputs), planned),
        expected,
        reference.doubt,
        watcher.narrow,
        model.traits._replace(channels_last=channels_last),
        watcher.attends,
        traffic,
        saved.calibration,
        saved.samples_needed,
        has_slack=training,
        quality=quality,
        mix=data.mix,
        preparing=source.save_preprocessing(os.path.join(folder, PREPROCESSING))
        if source.job.is_saved
        else "",
    )


def with_slack(
    backend: Backend, source: ModelLoader, folder: str, draws: int, traits: Traits
) -> List[List[ExpectedOutput]]:
    """Gives the right outputs for the saved draws again, with their slack."""
    saved = [samples.load_draw(folder, number) for number in range(draws)]
    model = _Model(backend, source, saved[0], samples.checked_draws(source.batch_size(saved[0])))
    model.traits = traits._replace(channels_last=False)
    return model.reference().expect(list(map(as_inputs, saved)), with_slack=True)


def with_own_quality(
    backend: Backend,
    source: ModelLoader,
    folder: str,
    draws: Sequence[int],
    traits: Traits,
    outputs: Sequence[Sequence[np.ndarray]],
) -> float:
    """Gives the mean of the file's `quality` over a contestant's outputs for the saved draws."""
    model, quality = _Model(backend, source, samples.load_draw(folder, 0), 1), source.own_quality()
    assert quality is not None
    model.traits = traits._replace(channels_last=False)
    expected = (model.call(samples.load_draw(folder, number)) for number in draws)
    return float(np.mean([own_quality(quality, *pair) for pair in zip(expected, outputs)]))
