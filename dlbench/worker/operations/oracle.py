"""The requests to a case's oracle. Its tensors cross in the shared buffer, and not in these."""

import contextlib
from typing import Iterator, List, NamedTuple, Optional, Tuple, Union

from dlbench.checking.closeness import Judgement
from dlbench.errors import Crash
from dlbench.specs.judge import Output, Problem, Region, Sharing, Template
from dlbench.worker.judge.examiner import Examiner
from dlbench.worker.judge.file_oracle import FileOracle
from dlbench.worker.judge.kernel_oracle import KernelOracle, KernelProblem
from dlbench.worker.judge.oracle import ExpectedOutputs, InputDraw, Oracle, Study
from dlbench.worker.process import stop_keeping_memory
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code

REPEATED = "repeated"  # In place of a variation: usual inputs that an earlier call has had.

_opened: List[Tuple[Examiner, str]] = []  # This worker's one case, with its file's path.


@contextlib.contextmanager
def _examining(worker: Worker) -> Iterator[Examiner]:
    [(examiner, path)], backend = _opened, worker.context.backend
    with running_users_code(path, backend):
        yield examiner
    if backend.wait:
        backend.wait()  # Another process uses the buffer next.


class StudyProblem(NamedTuple):
    problem: Union[Problem, KernelProblem]

    def answer(self, worker: Worker) -> Study:
        problem, backend = self.problem, worker.context.backend
        path = problem.file.path if isinstance(problem, Problem) else ""
        stop_keeping_memory()
        with running_users_code(path, backend):
            oracle: Oracle = (
                FileOracle(backend, problem)
                if isinstance(problem, Problem)
                else KernelOracle(problem, backend.setup.device)
            )
        _opened[:] = [(Examiner(worker.context, oracle), path)]
        backend.release()
        return oracle.study


class ShareBuffer(NamedTuple):
    on_gpu: bool

    def answer(self, worker: Worker) -> Union[Sharing, str]:
        """Gives the buffer, or else why the GPU refuses."""
        try:
            return _opened[0][0].share(self.on_gpu)
        except RuntimeError as error:
            return str(error)


class Dealt(NamedTuple):
    templates: List[Optional[Template]]  # None for a variation outside the reference's domain.
    answering_ns: int  # Varied inputs are answered at once, to see whether they can be.


class DealInputs(NamedTuple):
    """Puts a waking's inputs into the buffer."""

    seeds: List[int]
    variations: List[str]  # Empty text for the usual inputs.

    def answer(self, worker: Worker) -> Dealt:
        templates: List[Optional[Template]] = []
        now_ns, answering_ns = worker.context.loop.now_ns, 0
        with _examining(worker) as examiner:
            used = examiner.begin_waking(REPEATED in self.variations)
            for seed, variation in zip(self.seeds, self.variations):
                if variation == REPEATED:
                    used = used or examiner.oracle.draw(seed, "")
                    templates.append(used.template)
                    examiner.add(used, None)
                    continue
                draw, began_ns = examiner.oracle.draw(seed, variation), now_ns()
                expected = _answer_if_able(worker, draw) if variation else None
                answering_ns += now_ns() - began_ns
                templates.append(draw.template if expected or not variation else None)
                if templates[-1]:
                    examiner.add(draw, expected)
            examiner.deal()
        return Dealt(templates, answering_ns)


def _answer_if_able(worker: Worker, draw: InputDraw) -> Optional[ExpectedOutputs]:
    try:
        with _examining(worker) as examiner:
            return examiner.oracle.expect(draw)
    except Crash:
        return None


class CheckCall(NamedTuple):
    place: int  # In the last waking.
    outputs: List[Output]
    inputs: List[Region]
    is_route: bool
    with_error: bool
    is_sampled: bool = False  # For JudgeSamples.

    def answer(self, worker: Worker) -> Judgement:
        with _examining(worker) as examiner:
            judgement = examiner.check(
                self.place, self.outputs, self.inputs, self.is_route, self.with_error
            )
            if self.is_sampled and not judgement.fault:
                examiner.sample(self.outputs)
            else:
                examiner.forget_samples()
            return judgement


class JudgeSamples(NamedTuple):
    def answer(self, worker: Worker) -> Optional[str]:
        with _examining(worker) as examiner:
            fault = examiner.judge_samples()
            examiner.forget_samples()
            return fault


class SumUp(NamedTuple):
    outputs: List[Output]

    def answer(self, worker: Worker) -> List[int]:
        with _examining(worker) as examiner:
            return examiner.checksums(self.outputs)
