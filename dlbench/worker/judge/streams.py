"""Calls as a PyTorch program would, which relies on the order of its stream alone."""

import contextlib
import sys
from typing import Any, Callable, Iterator, List, Sequence, Tuple

Outputs = List[Tuple[str, Any]]

_DELAY_CYCLES = 10**8  # Some 50 ms, in which the host queues the whole call.


@contextlib.contextmanager
def _holding_other_streams(torch: Any, own: Any, device: str) -> Iterator[None]:
    """Delays each other stream as PyTorch first switches to it."""
    switch, held = torch._C._cuda_setStream, [own]

    def switch_and_hold(*args: Any, **kwargs: Any) -> None:
        switch(*args, **kwargs)
        stream = torch.cuda.current_stream(device)
        if stream not in held and not torch.cuda.is_current_stream_capturing():
            held.append(stream)
            torch.cuda._sleep(_DELAY_CYCLES)

    torch._C._cuda_setStream = switch_and_hold
    try:
        yield
    finally:
        torch._C._cuda_setStream = switch


def call_in_order(
    call: Callable[[], Outputs], inputs: Sequence[Any], device: str, others_are_late: bool
) -> Outputs:
    """Copies a call's outputs as they are when its stream reaches the end of the call.

    Either the inputs arrive late on that stream, so that another which does not wait for it reads
    zeros. Or the other streams are late, so that one which it does not wait for has not begun.
    """
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return call()

    def is_on_gpu(value: Any) -> bool:
        return type(value) is torch.Tensor and value.is_cuda

    stream = torch.cuda.current_stream(device)
    if others_are_late:
        with _holding_other_streams(torch, stream, device):
            outputs = call()
    else:
        kept = [(tensor, tensor.clone()) for tensor in filter(is_on_gpu, inputs)]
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
