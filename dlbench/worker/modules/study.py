"""Runs a model for its reference, and finds what its contestants must allow for."""

import math
import os
import time
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.arrays import rms
from dlbench.checking.closeness import relative_error
from dlbench.checking.quality import OWN, QualityMeasure
from dlbench.checking.reference import ExpectedOutput, Inputs, NamedOutput, Reference, judge_output
from dlbench.checking.tolerances import LEAST_GRADIENT_LIMIT
from dlbench.checking.updates import CHECKED_STEPS, Update, update_limit
from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import RunSettings
from dlbench.specs.module import Traits
from dlbench.worker.modules import samples
from dlbench.worker.modules.loader import ModelLoader, Room
from dlbench.worker.modules.outputs import PREPROCESSING, ModelStudy, thin, values_kept
from dlbench.worker.modules.quality_study import Wanted, samples_wanted, study_quality
from dlbench.worker.modules.samples import as_inputs
from dlbench.worker.modules.texts import without_padding

_NUDGE_ALLOWANCE = 3
_PATIENCE_S = 3.0  # For one float32 call on each draw. A slow model gets fewer, but at least two.
_UNRELATED, _VANISHED = 0.5, 1e-3
_BLIND = "its outputs are the same for every input, so no check of them could fail"
_CHAOTIC = "rounding alone changes its gradients by half, so no check of them could fail"


class _Model:
    """Runs the model in either precision, and holds it in only one at a time."""

    def __init__(
        self, backend: Backend, source: ModelLoader, first: Arrays, draws: int, traits: Traits
    ) -> None:
        self._backend, self._source, self._first, self._draws = backend, source, first, draws
        self._settings: Optional[RunSettings] = None
        self.traits, self.lacks_room = traits, traits.widest != "float64"
        self.usual = traits.widest if self.lacks_room else "float32"
        self.runner: Any = None
        self.updates: Dict[
            str, List[Update]
        ] = {}  # By dtype, of the first steps since it was reset.

    def load(self, dtype: str = "", nudged: bool = False) -> None:
        settings = RunSettings(dtype or self.usual, traits=self.traits)
        if nudged or settings != self._settings:
            self._settings = self.runner = None
            self._backend.release()
            self.runner = self._source.runner(self._backend, settings, self._first, nudged)
            self._settings = settings

    def run(self, inputs: Inputs, dtype: str = "") -> List[NamedOutput]:
        self.load(dtype)
        given = {name: array.values for name, array in zip(self._first, inputs)}
        self.runner.refill(given)
        with self.runner.checking():
            arrays = self.runner.named_outputs(self.runner.run())
        updates = self.updates.setdefault(dtype, [])
        updates += (
            [self.runner.update] if self.runner.update and len(updates) < CHECKED_STEPS else []
        )
        kept = values_kept(len(arrays), self._draws)
        return [thin(without_padding(array, given), kept, name) for name, array in arrays.items()]

    def call(self, inputs: Arrays) -> Any:
        """Gives what the model returns in its usual precision."""
        self.load()
        self.runner.refill(inputs)
        return self.runner.run()

    def arrays(self, inputs: Arrays) -> List[np.ndarray]:
        result = self.call(inputs)
        return list(self.runner.named_outputs(result).values())

    def reference(self, in_float64: bool = True) -> Reference:
        return Reference(
            self.run,
            self._run_in_float64 if in_float64 and not self.lacks_room else None,
            as_inputs(self._first),
            self._backend.classify,
            are_gradients=self._source.job.training,
        )

    def _run_in_float64(self, inputs: Inputs) -> List[NamedOutput]:
        try:
            return self.run(inputs, "float64")
        except Exception as error:  # The user's code can raise anything.
            if isinstance(error, MemoryError) or self._backend.classify(error) == "out-of-memory":
                self.lacks_room = True
                raise ValueError("float64 does not fit") from None
            raise

    def expect(
        self, reference: Reference, draws: Sequence[Inputs]
    ) -> Tuple[Reference, List[List[ExpectedOutput]]]:
        """Gives up a float64 that is garbage, as that of a kernel which takes it for float32."""
        usual, self.updates = self.run(draws[0]), {}
        expected = reference.expect(draws)
        if not reference.has_float64 or not _is_garbage(
            usual, expected[0], self._source.job.training
        ):
            return reference, expected
        reference, self.updates = self.reference(in_float64=False), {}
        return reference, reference.expect(draws)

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
        self.load(nudged=True)
        limits = [LEAST_GRADIENT_LIMIT, *(right.limit for right in expected[0])]
        for inputs, answers in zip(draws, expected):
            for output, right in zip(self.run(inputs), answers):
                error = relative_error(output.values, right.values, right.least_size)
                limits.append(0.0 if right.is_random else _NUDGE_ALLOWANCE * error)
        return max(filter(math.isfinite, limits))


def _is_garbage(usual: List[NamedOutput], wide: List[ExpectedOutput], training: bool) -> bool:
    """An output that is mere rounding is also far from its float64, but vanishes there."""
    return any(
        right.is_noise
        and not right.is_random
        and not relative_error(own.values, right.values) < _UNRELATED
        and not rms(right.values) < _VANISHED * rms(own.values)
        for own, right in zip(usual, wide[:1] if training else wide)
    )


def _is_blind(draws: Sequence[Inputs], expected: List[List[ExpectedOutput]]) -> bool:
    """Whether the first draw's outputs would pass for those of all other inputs."""
    others = [
        answers
        for inputs, answers in zip(draws, expected)
        if not all(np.array_equal(a.values, b.values) for a, b in zip(inputs, draws[0]))
    ]
    pairs = [pair for answers in others for pair in zip(expected[0], answers)]
    return bool(others) and all(
        first.shape == right.shape and not judge_output(first.values, right).fault
        for first, right in pairs
    )


def _measure(
    source: ModelLoader, model: _Model, first: Arrays, outputs: List[NamedOutput]
) -> Optional[QualityMeasure]:
    quality = source.own_quality()
    if quality:
        quality(model.call(first), model.arrays(first))  # It may fail on any output.
        return QualityMeasure(OWN, list(range(len(outputs))))
    return source.quality_measure(outputs)


def _name_of(model: _Model, reference: Reference, is_cached: bool) -> str:
    name = "the model in float64"
    if not reference.has_float64:
        lack = f"{'float64' if model.usual == 'float32' else 'float32'} does not fit in memory"
        name = f"the model in {model.usual}, since {lack if model.lacks_room else 'float64 fails'}"
    return f"one pass with no cache, by {name}" if is_cached else name


def study_model(
    backend: Backend, source: ModelLoader, folder: str, wanted: Wanted, room: Room
) -> ModelStudy:
    survey, training = source.survey(room), source.job.training
    data, first = survey.data, survey.data.draw(0)
    batch_size = source.batch_size(first)
    planned = samples.checked_draws(batch_size)
    model = _Model(
        backend, source, first, planned, Traits(varying=data.varying, widest=survey.widest)
    )
    model.load()
    with source.observing() as seen:
        outputs = model.run(as_inputs(first))
    if not outputs:
        raise Unsupported(f"{survey.name} returns no tensor")
    narrow = seen.narrow if model.usual == "float32" else ""
    model.traits = model.traits._replace(changes_inputs=not model.runner.holds(first))
    began, reference = time.monotonic(), model.reference()
    call_s = (time.monotonic() - began) / 2
    count = max(2, min(planned, int(_PATIENCE_S / call_s)))
    if reference.is_random and training:
        model.traits = model.traits._replace(has_dropout=True)
        reference = model.reference()
    measure = None if training or reference.doubt else _measure(source, model, first, outputs)
    answers = measure.answers(model.arrays(first), first) if measure else []
    wanted = wanted._replace(narrows=wanted.narrows or bool(seen.narrow))
    measured = samples_wanted(measure, wanted, answers, batch_size, call_s)
    saved = samples.save_draws(folder, data, count, batch_size, wanted.calibrates, measured)
    quality, draws = study_quality(measure, saved, folder, model.arrays), saved.checked
    reference, expected = model.expect(reference, draws)
    usual_updates = model.updates[""]
    updates = list(model.updates["float64"] if reference.has_float64 else usual_updates)
    most_off = update_limit(usual_updates, updates)
    doubt = reference.doubt or (_BLIND if _is_blind(draws, expected) else "")
    if training:
        limit = model.gradient_limit(draws, expected)
        doubt = doubt or (_CHAOTIC if limit > _UNRELATED else "")
        expected = [
            [right._replace(limit=max(limit, right.limit)) for right in answers]
            for answers in expected
        ]
    channels_last = survey.convolves and model.works_in_channels_last(
        expected[0] if training else reference.expect(draws[:1], with_slack=True)[0]
    )
    widest = "float64" if reference.has_float64 else model.usual
    about = f"{survey.name}, with {survey.weights:,} weights, on {samples.describe(first, data)}."
    return ModelStudy(
        _name_of(model, reference, bool(source.job.phase)),
        f"{about} {survey.change}".strip(),
        batch_size,
        survey.weights,
        count,
        values_kept(len(outputs), planned),
        expected,
        doubt,
        narrow,
        model.traits._replace(channels_last=channels_last, widest=widest),
        seen.attends,
        survey.traffic,
        saved.calibration,
        saved.samples_needed,
        has_slack=training,
        quality=quality,
        mix=data.mix,
        preparing=source.save_preprocessing(os.path.join(folder, PREPROCESSING))
        if source.job.is_saved
        else "",
        updates=updates,
        update_limit=most_off,
    )


def with_slack(
    backend: Backend, source: ModelLoader, folder: str, draws: int, traits: Traits
) -> List[List[ExpectedOutput]]:
    """Gives the right outputs for the saved draws again, with their slack."""
    saved = [samples.load_draw(folder, number) for number in range(draws)]
    planned = samples.checked_draws(source.batch_size(saved[0]))
    model = _Model(backend, source, saved[0], planned, traits._replace(channels_last=False))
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
    first, quality = samples.load_draw(folder, 0), source.own_quality()
    assert quality is not None
    model = _Model(backend, source, first, 1, traits._replace(channels_last=False))
    expected = (model.call(samples.load_draw(folder, number)) for number in draws)
    return float(np.mean([quality(*pair) for pair in zip(expected, outputs)]))
