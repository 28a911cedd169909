"""A model's training step or forward pass, and the exercises that check it."""

import functools
import gc
import importlib.util
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Tuple

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Backend, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.specs.network import network_from_json
from dlbench.specs.weights import Draw, checked, draw_weights
from dlbench.worker import process, protocol
from dlbench.worker.lessons import Lessons
from dlbench.worker.operation import Operation, Reply
from dlbench.worker.ranks import take_shared_turn

if TYPE_CHECKING:
    from dlbench.native import Loop


class ModelOperation(Operation):
    memory_is_a_result = True

    def __init__(
        self, backend: Backend, loop: "Loop", framework: str, request: protocol.Build
    ) -> None:
        self._task, self._network = Task(*request.task), network_from_json(request.network)
        super().__init__(backend, loop)
        name = f"dlbench.frameworks.{framework}.model"
        if importlib.util.find_spec(name) is None:
            raise Unsupported(f"dlbench builds no models in {framework}")
        self._build: Callable[..., Model] = importlib.import_module(name).MODEL
        self._model: Optional[Model] = None
        self._batch: Tuple[Tensor, ...] = ()
        self._lessons: Optional[Lessons] = None
        self._others: Dict[str, Callable[[], object]] = {}  # What a shared step is split by.

    def timed_call(self) -> Callable[[], Any]:
        assert self._model is not None
        if self._task.training:
            return functools.partial(self._model.step, *self._batch)
        return functools.partial(self._model.predict, self._batch[0])

    def sample(self, request: protocol.Sample) -> protocol.Sampled:
        if self.backend.collective is None:
            return super().sample(request)
        call = self.timed_call()
        return take_shared_turn(self.loop, self.backend.collective, call, request, self._others)

    def _step_alone(self) -> object:
        """The ranks' weights part, until the next check gives them all the same again."""
        assert self._model is not None
        self._model.alone = True
        result = self._model.step(*self._batch)
        self._model.alone = False
        return result

    def answer(self, request: Any, tensors: protocol.Tensors) -> Reply:
        if isinstance(request, protocol.Exercise):
            return self._exercise(request, tensors)
        assert self._model is not None
        if isinstance(request, protocol.Settle):
            self._restart(request.seed, request.lr)
            entropy, collective = [*divmod(request.seed, 2**32), 2], self.backend.collective
            if collective:
                entropy.append(collective.membership.rank)
                flat = self.backend.place(np.zeros(self._network.parameters()), self._task.storage)
                self._others = {"alone": self._step_alone, "allreduce": collective.summing([flat])}
            self._place(*self._network.draw_samples(self._task.batch_size, entropy))
            # What checking left behind would count as the model's memory. The call after it
            # takes the page faults.
            gc.collect()
            process.return_freed_memory()
            for call in [*self._others.values(), self.timed_call()]:
                call()
                self.wait()
        elif isinstance(request, protocol.Enrol):
            self._restart(request.seed, request.lr)
            self._lessons = Lessons(self, self._model, request, tensors)
            process.return_freed_memory()  # The copies in which the data came.
            self.peak_resident_bytes = None
        else:
            assert self._lessons is not None
            if isinstance(request, protocol.Train):
                return self._lessons.train(request.steps), {}
            return self._lessons.test(), {}
        return protocol.Done(), {}

    def _restart(self, seed: int, lr: float) -> None:
        if self._model is not None and self._task.training:
            self._model.restart(draw_weights(self._network, Draw(seed)), lr)

    def _place(self, x: np.ndarray, y: np.ndarray) -> None:
        assert self._model is not None
        self._batch = self._model.place(self._network.arrange(x), self._network.arrange(y))

    def _exercise(self, request: protocol.Exercise, tensors: protocol.Tensors) -> Reply:
        training, keys = self._task.training, list(self._network.tensors())
        stayed_finite = all(np.isfinite(values).all() for values in self._read(keys))
        weights = draw_weights(self._network, Draw(*request.draw))
        start = self.loop.now_ns()
        model = self._model = self._model or self._build(
            self.backend, self._network, self._task, weights
        )
        building_ns = self.loop.now_ns() - start
        if training:
            model.restart(weights, request.lr)
        del weights
        self._place(*(tensors[name][tensors["picks"]] for name in "xy"))
        self.wait()
        call, start = self.timed_call(), self.loop.now_ns()
        result = call()
        self.wait()
        elapsed_ns = building_ns + self.loop.now_ns() - start

        first = dict(zip(("loss", "logits"), result)) if training else {"logits": result}
        device, dtype = self.device_of(first.values()), self.backend.placement(first["logits"])[1]
        arrays = {name: checked(self._fetch(tensor)) for name, tensor in first.items()}
        del result, first
        if training:
            for _ in range(request.steps - 1):
                call()
            arrays.update(zip(keys, self._read(keys)))
        collective = self.backend.collective
        called = protocol.Called(
            elapsed_ns,
            model.route + (f", {collective.route}" if collective else ""),
            model.execution(),
            device,
            dtype,
            shapes={},
            finite={"timed": stayed_finite},
            peak_resident_bytes=self.peak_resident_bytes,
            parameters=model.parameters(),
        )
        return called, arrays

    def _fetch(self, tensor: Tensor) -> np.ndarray:
        return np.atleast_1d(self.backend.fetch(tensor))

    def _read(self, keys: List[str]) -> List[np.ndarray]:
        if self._model is None or not self._task.training:
            return []
        return [checked(self._model.read(key)) for key in keys]
