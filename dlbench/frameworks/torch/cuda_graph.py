"""A call as the replay of a CUDA graph, which launches all of its kernels at once."""

from typing import Any, Callable, Optional

import torch

from dlbench.errors import Unsupported
from dlbench.native import Setup

_WARMING_CALLS = 3  # Libraries tune their kernels and make their workspaces, as no graph may.


class Replay:
    """Captures in its first call. Later ones read the same tensors, and write the same result.

    What Python computed during the capture is frozen, so only new inputs can show it right.
    """

    def __init__(self, call: Callable[[], Any], setup: Optional[Setup]) -> None:
        self._call, self._setup = call, setup or tuple
        self._graph: Any = None

    def __call__(self) -> Any:
        if self._graph is None:
            self._graph = self._capture()
        self._graph.replay()
        return self._result

    def _capture(self) -> Any:
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARMING_CALLS):
                self._call()
                self._setup()
        torch.cuda.current_stream().wait_stream(side)
        try:
            with torch.cuda.graph(graph, stream=side):
                self._result = self._call()
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise
            cause = str(error.__context__ or error).strip().splitlines()[0]
            raise Unsupported(f"a CUDA graph cannot capture it: {cause}") from None
        self._setup()
        return graph
