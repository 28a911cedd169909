"""Training on a data set, in an order that every framework shares."""

from typing import List, NamedTuple, Optional, Tuple

import numpy as np

from dlbench.frameworks.backend import Arrays, Tensor
from dlbench.frameworks.model import Model
from dlbench.frameworks.numpy.model import cross_entropy
from dlbench.worker.operation import Operation, cpu_time_ns


class Trained(NamedTuple):
    step_ns: List[int]
    input_ns: List[int]
    cpu_ns: int
    losses: List[float]  # For one label.


class Evaluated(NamedTuple):
    loss: Optional[float]  # None without test data.
    accuracy: Optional[float]
    peak_resident_bytes: Optional[int]


class Trainer:
    """The input pipeline is the same NumPy code for all, and is timed apart from the step."""

    def __init__(self, operation: Operation, model: Model, seed: int, data: Arrays) -> None:
        self._operation, self._model, self._data = operation, model, data
        self._random = np.random.RandomState([*divmod(seed, 2**32), 3])
        self._order = np.empty(0, np.int64)

    def train(self, steps: int) -> Trained:
        model, now, wait = self._model, self._operation.loop.now_ns, self._operation.wait
        trained, start_ns = Trained([], [], 0, []), cpu_time_ns()
        for _ in range(steps):
            start = now()
            batch = self._place("train", self._next_samples())
            wait()
            placed = now()
            loss = model.step(*batch)[0]
            wait()
            trained.step_ns.append(now() - placed)
            trained.input_ns.append(placed - start)
            trained.losses.append(model.backend.fetch(loss).item() / model.network.steps)
        return trained._replace(cpu_ns=cpu_time_ns() - start_ns)

    def evaluate(self) -> Evaluated:
        model, peak = self._model, self._operation.peak_resident_bytes
        if "test_y" not in self._data:
            return Evaluated(None, None, peak)
        labels = self._data["test_y"]
        size, loss, right = model.task.batch_size, 0.0, 0
        for start in range(0, len(labels), size):
            # The model keeps its batch size, so the last batch is filled up.
            places = np.arange(start, start + size)
            samples = places % len(labels)
            counted = np.tile(places < len(labels), model.network.steps)
            logits = model.backend.fetch(model.predict(self._place("test", samples)[0]))[counted]
            wanted = model.network.arrange(labels[samples])[counted]
            right += int((logits.argmax(1) == wanted).sum())
            with np.errstate(all="ignore"):
                loss += float(cross_entropy(logits, wanted)[0].sum())
        return Evaluated(loss / labels.size, right / labels.size, peak)

    def _next_samples(self) -> np.ndarray:
        """Shuffled anew for each pass over the data, whose last partial batch is left out."""
        rank_batch, collective = self._model.task.batch_size, self._model.backend.collective
        rank, ranks = (
            (collective.membership.rank, collective.membership.size) if collective else (0, 1)
        )
        size, count = rank_batch * ranks, len(self._data["train_y"])
        if len(self._order) < size:
            self._order = self._random.permutation(max(size, count)) % count
        samples, self._order = self._order[:size], self._order[size:]
        return samples[rank * rank_batch : (rank + 1) * rank_batch]

    def _place(self, split: str, samples: np.ndarray) -> Tuple[Tensor, Tensor]:
        network, x = self._model.network, self._data[split + "_x"][samples]
        if "mean" in self._data:
            x = x.astype(np.float32)
            x -= self._data["mean"]
            x /= self._data["deviation"]
        y = self._data[split + "_y"][samples]
        return self._model.place(network.arrange(x), network.arrange(y))
