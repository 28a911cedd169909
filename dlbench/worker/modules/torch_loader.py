"""What the sources of PyTorch models share."""

import abc
import contextlib
import os
from typing import Any, Dict, Iterator, List, Optional, Sequence, Type

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode

from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import RunSettings
from dlbench.frameworks.torch.program import Flattened, Program, tensors_in
from dlbench.frameworks.torch.runner import TorchRunner
from dlbench.frameworks.torch.training import TorchTrainer
from dlbench.specs.module import ModuleJob
from dlbench.worker.modules.loader import (
    WEIGHT_NUDGE,
    Exportable,
    ModelLoader,
    Observed,
    Room,
    Survey,
)
from dlbench.worker.modules.outputs import Traffic
from dlbench.worker.modules.samples import InputBatches


class _Observer(TorchDispatchMode, Observed):  # type: ignore[misc]
    is_over = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.attends |= "scaled_dot_product" in str(func)
        for _, tensor in tensors_in(result):
            if tensor.dtype in (torch.bfloat16, torch.float16) and not self.is_over:
                self.narrow = str(tensor.dtype).rpartition(".")[2]
        return result


class TorchLoader(ModelLoader):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        self.state_path = os.path.join(folder, "state.pt")

    @abc.abstractmethod
    def build(self, names: Sequence[str] = (), dtype: str = "float32") -> Program:
        """Makes a new copy for inputs of those names, which is to run in that dtype."""

    @abc.abstractmethod
    def samples(self, program: Program) -> InputBatches: ...

    def stored_weights(self) -> int:
        """Counts its weights, if that can be done without loading them."""
        return 0

    def drawn_state(self, program: Program) -> Dict[str, Any]:
        """The weights that another process might not give the same values."""
        return dict(program.module.state_dict())

    def traffic(self, program: Program, inputs: Arrays) -> Optional[Traffic]:
        return None

    def survey(self, room: Room) -> Survey:
        is_huge = room.widest(self.stored_weights(), self.job.training) == "bfloat16"
        program = self.build(dtype="bfloat16" if is_huge else "float32")
        torch.save(self.drawn_state(program), self.state_path)
        weights, data = sum(map(torch.numel, program.module.parameters())), self.samples(program)
        return Survey(
            self.name_of(program),
            weights,
            data,
            "bfloat16" if is_huge else room.widest(weights, self.job.training),
            bool(program.filters()),
            self.traffic(program, data.draw(0)),
        )

    def name_of(self, program: Program) -> str:
        return type(program.module).__name__

    def runner(
        self, backend: Backend, settings: RunSettings, inputs: Arrays, nudged: bool = False
    ) -> TorchRunner:
        kind = TorchTrainer if self.job.training else TorchRunner
        return self.load_into(kind, backend, settings, inputs, nudged)

    def load_into(
        self,
        kind: Type[TorchRunner],
        backend: Backend,
        settings: RunSettings,
        inputs: Arrays,
        nudged: bool = False,
    ) -> TorchRunner:
        program = self.build(list(inputs), settings.dtype)
        if nudged:
            state = torch.load(program.state_path, weights_only=True, map_location="cpu")
            for tensor in (tensor for _, tensor in tensors_in(state) if tensor.is_floating_point()):
                tensor.mul_(1 + WEIGHT_NUDGE * torch.randn_like(tensor))
            program.state_path += ".nudged"
            torch.save(state, program.state_path)
        program.restore()
        return kind(backend, program, settings, inputs)

    @contextlib.contextmanager
    def observing(self) -> Iterator[Observed]:
        """An optimiser may round by itself, as Muon does, which excuses nothing in the model."""
        observer, hook = _Observer(), register_optimizer_step_pre_hook
        with observer, hook(lambda *_: setattr(observer, "is_over", True)):
            yield observer

    def exportables(self, inputs: Arrays, opset: Optional[int]) -> List[Exportable]:
        program = self.build(list(inputs))
        program.restore()
        program.convert("cpu", torch.float32)
        tensors = tuple(program.place(inputs, "cpu", torch.float32))
        options = {"input_names": list(inputs), "opset_version": opset}
        return [Exportable(Flattened(program), tensors, options)]
