"""Training on a data set, in an order that every framework shares."""

import gc
import time
from typing import List, Tuple

import numpy as np

from dlbench.frameworks.backend import Tensor
from dlbench.frameworks.model import Model
from dlbench.frameworks.numpy.model import cross_entropy
from dlbench.worker import protocol
from dlbench.worker.operation import Operation


class Lessons:
    """The input pipeline is the same NumPy code for all, and is timed apart from the step."""

    def __init__(
        self, operation: Operation, model: Model, request: protocol.Enrol, data: protocol.Tensors
    ) -> None:
        self._operation, self._model, self._data = operation, model, data
        self._random = np.random.RandomState([*divmod(request.seed, 2**32), 3])
        self._order = np.empty(0, np.int64)

    def train(self, steps: int) -> protocol.Trained:
        model, now, wait = self._model, self._operation.loop.now_ns, self._operation.wait
        input_ns: List[int] = []
        step_ns: List[int] = []
        losses: List[float] = []
        gc.disable()
        try:
            cpu_start = time.process_time()
            for _ in range(steps):
                start = now()
                batch = self._place("train", self._next_samples())
                wait()
                placed = now()
                loss = model.step(*batch)[0]
                wait()
                step_ns.append(now() - placed)
                input_ns.append(placed - start)
                losses.append(model.backend.fetch(loss).item() / model.network.steps)
            cpu_ns = round((time.process_time() - cpu_start) * 1e9)
        finally:
            gc.enable()
        return protocol.Trained(step_ns, input_ns, cpu_ns, losses)

    def test(self) -> protocol.Tested:
        model, peak = self._model, self._operation.peak_resident_bytes
        if "test_y" not in self._data:
            return protocol.Tested(None, None, peak)
        labels = self._data["test_y"]
        size, loss, right = model.task.batch_size, 0.0, 0
        for start in range(0, len(labels), size):
            # The model keeps its batch size, so the last batch is filled up.
            places = np.arange(start, start + size)
            samples, counted = (
                places % len(labels),
                np.tile(places < len(labels), model.network.steps),
            )
            logits = model.backend.fetch(model.predict(self._place("test", samples)[0]))[counted]
            wanted = model.network.arrange(labels[samples])[counted]
            right += int((logits.argmax(1) == wanted).sum())
            with np.errstate(all="ignore"):
                loss += float(cross_entropy(logits, wanted)[0].sum())
        return protocol.Tested(loss / labels.size, right / labels.size, peak)

    def _next_samples(self) -> np.ndarray:
        """Shuffled anew for each pass over the data, whose last partial batch is left out."""
        own, collective = self._model.task.batch_size, self._model.backend.collective
        rank, ranks = (
            (collective.membership.rank, collective.membership.size) if collective else (0, 1)
        )
        size, count = own * ranks, len(self._data["train_y"])
        if len(self._order) < size:
            self._order = self._random.permutation(max(size, count)) % count
        samples, self._order = self._order[:size], self._order[size:]
        return samples[rank * own : (rank + 1) * own]

    def _place(self, split: str, samples: np.ndarray) -> Tuple[Tensor, Tensor]:
        network, x = self._model.network, self._data[split + "_x"][samples]
        if "mean" in self._data:
            x = x.astype(np.float32)
            x -= self._data["mean"]
            x /= self._data["deviation"]
        y = self._data[split + "_y"][samples]
        return self._model.place(network.arrange(x), network.arrange(y))
