"""A model's training step or forward pass, and the checks of it."""

import functools
import gc
import importlib.util
from typing import Dict, NamedTuple, Optional, Tuple, Type

import numpy as np

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Tensor
from dlbench.frameworks.model import Model, Task
from dlbench.specs.network import Adam, Network
from dlbench.specs.weights import WeightDraw, checked, draw_weights
from dlbench.worker import process
from dlbench.worker.operation import Action, Called, Context, Operation, Sample, Sampled
from dlbench.worker.ranks import sample_with_ranks
from dlbench.worker.trainer import Evaluated, Trained, Trainer


class LoadModel(NamedTuple):
    network: Network
    task: Task

    def load(self, context: Context) -> "ModelOperation":
        return ModelOperation(context, *self)


class ModelCalled(NamedTuple):
    called: Called
    outputs: Arrays  # The checked elements of the first loss and logits, and the last weights.
    parameters: int  # Counted in the framework's own objects.
    stayed_finite: bool  # Its weights, while it was timed.


class VerifyModel(NamedTuple):
    """Takes `steps` steps from drawn weights, on `x[picks]` and `y[picks]`."""

    draw: WeightDraw
    lr: float
    steps: int
    x: np.ndarray
    y: np.ndarray
    picks: np.ndarray
    adam: Optional[Adam] = None

    def answer(self, operation: "ModelOperation") -> ModelCalled:
        return operation.verify(self)


class ResetForTiming(NamedTuple):
    """Gives the model its initial weights and a synthetic batch."""

    seed: int
    lr: float

    def answer(self, operation: "ModelOperation") -> None:
        operation.reset_for_timing(*self)


class LoadDataset(NamedTuple):
    """Gives the model its initial weights and a data set."""

    seed: int
    lr: float
    data: Arrays

    def answer(self, operation: "ModelOperation") -> None:
        operation.trainer = Trainer(
            operation, operation.restart(self.seed, self.lr), self.seed, self.data
        )
        process.return_freed_memory()  # The copies in which the data came.
        operation.peak_resident_bytes = None


class Train(NamedTuple):
    """Trains on the next batches of the data set."""

    steps: int

    def answer(self, operation: "ModelOperation") -> Trained:
        with operation.timing():
            return operation.trainer.train(self.steps)


class Evaluate(NamedTuple):
    def answer(self, operation: "ModelOperation") -> Evaluated:
        return operation.trainer.evaluate()


class ModelOperation(Operation):
    memory_is_a_result = True
    trainer: Trainer  # Once a data set is loaded.

    def __init__(self, context: Context, network: Network, task: Task) -> None:
        super().__init__(context)
        self._network, self._task = network, task
        name = f"dlbench.frameworks.{self.framework}.model"
        if importlib.util.find_spec(name) is None:
            raise Unsupported(f"dlbench builds no models in {self.framework}")
        self._build: Type[Model] = importlib.import_module(name).MODEL
        if network.adam and task.training and not self._build.has_adamw:
            raise Unsupported(f"dlbench has no AdamW for {self.framework}")
        self._model: Optional[Model] = None
        self._batch: Tuple[Tensor, ...] = ()
        self._others: Dict[str, Action] = {}  # What a shared step is split by.

    def timed_call(self) -> Action:
        assert self._model is not None
        if self._task.training:
            return functools.partial(self._model.step, *self._batch)
        return functools.partial(self._model.predict, self._batch[0])

    def sample(self, request: Sample) -> Sampled:
        if self.backend.collective is None:
            return super().sample(request)
        return sample_with_ranks(self, request, self._others)

    def _step_alone(self) -> object:
        """The ranks' weights part, until the next check gives them all the same again."""
        assert self._model is not None
        self._model.alone = True
        result = self._model.step(*self._batch)
        self._model.alone = False
        return result

    def restart(self, seed: int, lr: float) -> Model:
        assert self._model is not None
        if self._task.training:
            self._model.network = self._model.network._replace(adam=self._network.adam)
            self._model.restart(draw_weights(self._network, WeightDraw(seed)), lr)
        return self._model

    def reset_for_timing(self, seed: int, lr: float) -> None:
        self.restart(seed, lr)
        entropy, collective = [*divmod(seed, 2**32), 2], self.backend.collective
        if collective:
            entropy.append(collective.membership.rank)
            flat = self.backend.place(np.zeros(self._network.parameters()), self._task.storage)
            self._others = {"alone": self._step_alone, "allreduce": collective.summing([flat])}
        self._place(*self._network.draw_samples(self._task.batch_size, entropy))
        # What checking left behind would count as the model's memory. The call after it takes
        # the page faults.
        gc.collect()
        process.return_freed_memory()
        for call in [*self._others.values(), self.timed_call()]:
            call()
            self.wait()

    def _place(self, x: np.ndarray, y: np.ndarray) -> None:
        assert self._model is not None
        self._batch = self._model.place(self._network.arrange(x), self._network.arrange(y))

    def verify(self, request: VerifyModel) -> ModelCalled:
        training = self._task.training
        stayed_finite = all(np.isfinite(values).all() for values in self._weights().values())
        weights = draw_weights(self._network, request.draw)
        start = self.loop.now_ns()
        model = self._model = self._model or self._build(
            self.backend, self._network, self._task, weights
        )
        building_ns = self.loop.now_ns() - start
        if training:
            model.network = model.network._replace(adam=request.adam)
            model.restart(weights, request.lr)
        del weights
        self._place(request.x[request.picks], request.y[request.picks])
        self.wait()
        result, elapsed_ns = self.call_once()

        first = dict(zip(("loss", "logits"), result)) if training else {"logits": result}
        collective = self.backend.collective
        route = model.route + (f", {collective.route}" if collective else "")
        called = self.called(building_ns + elapsed_ns, route, "", first["logits"], *first.values())
        fetch = self.backend.fetch
        outputs = {name: checked(np.atleast_1d(fetch(tensor))) for name, tensor in first.items()}
        del result, first
        for _ in range(request.steps - 1 if training else 0):
            self.timed_call()()
        called, outputs = (
            called._replace(execution=model.execution()),
            {**outputs, **self._weights()},
        )
        return ModelCalled(called, outputs, model.parameters(), stayed_finite)

    def _weights(self) -> Arrays:
        if self._model is None or not self._task.training:
            return {}
        return {key: checked(self._model.read(key)) for key in self._network.tensors()}
