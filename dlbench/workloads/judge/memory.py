"""Takes outputs out of a stopped worker's memory, where it has left them there."""

import contextlib
import os
from collections.abc import Iterator

from dlbench.engine.failure import Failure
from dlbench.specs.judge import Output, Sharing
from dlbench.system.process_memory import REFUSALS, read_bytes

_PIECE_BYTES = 1 << 22


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in REFUSALS:
            advice = (
                "it needs a kernel.yama.ptrace_scope of 0 or 1, and either /proc/PID/mem or a "
                "seccomp profile that allows process_vm_readv"
            )
            raise Failure("unavailable", f"judge may not read its workers here; {advice}") from None
        raise Failure("crash", f"its tensors cannot be read: {error.strerror}") from None
    except MemoryError:
        raise Failure("out-of-memory", "a copy of its tensors does not fit in memory") from None


def collected(pid: int, output: Output, sharing: Sharing, start: int | None) -> Output:
    """Moves an output to `start` in the buffer or, failing that, into the message."""
    if output.address is None:
        return output
    size = output.region.span_bytes
    with _reaching():
        if start is None or not sharing.path:
            return output._replace(address=None, data=read_bytes(pid, output.address, size))
        with open(sharing.path, "r+b", buffering=0) as file:
            for at in range(0, size, _PIECE_BYTES):
                piece = read_bytes(pid, output.address + at, min(_PIECE_BYTES, size - at))
                os.pwrite(file.fileno(), piece.data, start + at)
    return output._replace(address=None)
