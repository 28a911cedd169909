"""Calls a candidate as a PyTorch program would, which relies on the order of its stream alone."""

import sys
from typing import Any, Callable, List, Sequence, Tuple

Outputs = List[Tuple[str, Any]]

_DELAY_CYCLES = 10**8  # Some 50 ms, in which the host queues the whole call.


def call_in_order(call: Callable[[], Outputs], inputs: Sequence[Any], device: str) -> Outputs:
    """Copies a call's outputs as they are when its stream reaches the end of the call.

    The inputs arrive late on that stream. So another stream that does not wait for it reads zeros,
    and one that it does not wait for has not finished.
    """
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return call()

    def is_on_gpu(value: Any) -> bool:
        return type(value) is torch.Tensor and value.is_cuda

    stream = torch.cuda.current_stream(device)
    kept = [(tensor.detach(), tensor.detach().clone()) for tensor in filter(is_on_gpu, inputs)]
    for tensor, _ in kept:
        tensor.zero_()
    torch.cuda.synchronize(device)
    torch.cuda._sleep(_DELAY_CYCLES)
    for tensor, values in kept:
        tensor.copy_(values)
    outputs = call()
    with torch.cuda.stream(stream):
        copies = [
            (name, output.detach().clone() if is_on_gpu(output) else output)
            for name, output in outputs
        ]
    torch.cuda.synchronize(device)
    return copies
