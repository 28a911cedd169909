"""The oracle's side of the shared buffer: it puts inputs there, and checks what calls leave."""

from collections import defaultdict
from typing import Dict, List, Optional, Sequence

import numpy as np

from dlbench.checking import distribution
from dlbench.checking.arrays import checksum
from dlbench.checking.closeness import Judgement
from dlbench.checking.tolerances import precision_of
from dlbench.specs.judge import LARGE_BYTES, Output, Region, Sharing, area_of, storage
from dlbench.worker.judge.checks import Capture, Captured, check_call
from dlbench.worker.judge.input_memory import InputMemory, room_for, typed, view_of
from dlbench.worker.judge.oracle import ExpectedOutputs, InputDraw, Oracle
from dlbench.worker.judge.shared_buffer import SharedBuffer
from dlbench.worker.operation import Context

_MOST_CALLS = 64  # In one waking.


class Examiner:
    def __init__(self, context: Context, oracle: Oracle) -> None:
        self.oracle, self._context, self._slots = oracle, context, oracle.study.slots
        self._areas: Dict[int, InputMemory] = {}
        self._draws: List[InputDraw] = []  # Those of the last waking.
        self._answers: Dict[int, ExpectedOutputs] = {}  # By place.
        self._samples: Dict[int, List[np.ndarray]] = defaultdict(list)  # Of a row's random outputs.
        self._random: List[int] = []  # Their places.
        self._has_tensors = any(slot.library == "torch" for slot in self._slots)

    def share(self, on_gpu: bool) -> Sharing:
        """Makes the buffer. Raises RuntimeError if the GPU refuses."""
        sizes = room_for(self._slots), self.oracle.study.output_bytes
        calls = max(1, min(_MOST_CALLS, LARGE_BYTES // max(1, sum(sizes))))
        self._buffer = SharedBuffer.create(self._context, Sharing(*sizes, calls), on_gpu)
        self._areas.clear()
        return self._buffer.sharing

    def _inputs_at(self, place: int) -> InputMemory:
        area = area_of(place, len(self._draws))
        if area not in self._areas:
            self._areas[area] = InputMemory(self._slots, allocate=self._buffer.inputs_in(area))
        return self._areas[area]

    def begin_waking(self, repeats: bool) -> Optional[InputDraw]:
        """Forgets the last waking, but for one of its usual draws if that is to be repeated."""
        usual = [draw for draw in self._draws if repeats and not draw.variation]
        self._draws, self._answers = [], {}
        return usual[-1] if usual else None

    def add(self, draw: InputDraw, expected: Optional[ExpectedOutputs]) -> None:
        if expected:
            self._answers[len(self._draws)] = expected
        self._draws.append(draw)

    def deal(self) -> None:
        """Puts the inputs that were added into the buffer."""
        for place, draw in enumerate(self._draws):
            self._inputs_at(place).copy_from(draw.memory)

    def _captured(self, place: int, outputs: Sequence[Output]) -> List[Captured]:
        area, found = area_of(place, len(self._draws)), []
        starts = self._buffer.sharing.output_starts(area, [output.region for output in outputs])
        for (region, is_tensor, _, data), start in zip(outputs, starts):
            size = max(region.span_bytes, storage(region.dtype).itemsize)
            if data is None and start is not None:
                library = "torch" if is_tensor and self._has_tensors else "numpy"
                block = self._buffer.block(start, size, library)
            else:
                block = np.resize(data if data is not None and data.size else np.uint8(0), size)
            within = region._replace(address=region.address - region.bounds[0])
            found.append(Captured(region, view_of(typed(block, region.dtype), within)))
        return found

    def _expected(self, place: int, with_error: bool = False) -> ExpectedOutputs:
        expected = self._answers.get(place) or self.oracle.expect(self._draws[place], with_error)
        assert expected is not None
        return expected

    def check(
        self,
        place: int,
        outputs: Sequence[Output],
        inputs: Sequence[Region],
        is_route: bool,
        with_error: bool,
    ) -> Judgement:
        """Checks a call of the last waking, given where its row had its tensors."""
        after = list(map(Captured, inputs, self._inputs_at(place).arrays))
        capture, names = (
            Capture(self._captured(place, outputs), after),
            [s.name for s in self._slots],
        )
        given = self._draws[place].memory.arrays
        return check_call(capture, given, self._expected(place, with_error), names, is_route)

    def checksums(self, outputs: Sequence[Output]) -> List[int]:
        """Sums up the outputs of a lone call."""
        return [checksum(output.stored) for output in self._captured(0, outputs)]

    def sample(self, outputs: Sequence[Output]) -> None:
        """Keeps some values of a lone call, which has passed its check, for `judge_samples`."""
        captured = self._captured(0, outputs)
        self._random = self._random or list(self._expected(0).random_outputs())
        for place in self._random:
            self._samples[place].append(distribution.sample_of(captured[place].values))

    def forget_samples(self) -> None:
        self._samples.clear()

    def judge_samples(self) -> Optional[str]:
        """Holds a row's random outputs to the reference's distribution on the same inputs."""
        theirs: Dict[int, List[np.ndarray]] = defaultdict(list)
        forms, ours = self._expected(0).forms, self._samples
        for _ in range(2 * distribution.CALLS):
            for place, values in self._expected(0).random_outputs().items():
                theirs[place].append(distribution.sample_of(values))
        for place, samples in theirs.items():
            if len({len(sample) for sample in [*samples, *ours[place]]}) > 1:
                continue
            rounding = 4 * precision_of(forms[place].dtype).unit
            feature = distribution.judge_distribution(ours[place], samples, rounding)
            if feature:
                return f"{forms[place].name} differs from the reference's in its {feature}"
        return None
