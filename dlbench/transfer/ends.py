"""One side of one transfer: its tensors, and how each transport writes and reads them."""

import functools
import socket
import ssl
from typing import Any, Callable, Iterable, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from dlbench.frameworks.backend import Backend, Tensor
from dlbench.frameworks.numpy.backend import aligned
from dlbench.specs.options import spell
from dlbench.specs.transfer import Transfer
from dlbench.transfer import tensor_pb2

_MESSAGE = vars(tensor_pb2)["Tensor"]  # Made at import, out of a type checker's sight.

# A prime, so that no chunk repeats another, and too long for a compressor to see the repeat.
_PATTERN_LENGTH = 262147


def _pattern(spec: Transfer, entropy: Sequence[int]) -> np.ndarray:
    length = min(_PATTERN_LENGTH, spec.size_bytes // np.dtype(spec.dtype).itemsize)
    random = np.random.RandomState(list(entropy))
    if spec.dtype == "uint8":
        return random.randint(1, 256, length, np.uint8)
    return random.standard_normal(length).astype(spec.dtype)


def _pieces(array: np.ndarray, length: int) -> Iterator[np.ndarray]:
    flat = array.reshape(-1)
    return (flat[start : start + length] for start in range(0, flat.size, length))


@functools.lru_cache(maxsize=None)
def _name(dtype: "np.dtype[Any]") -> str:
    """NumPy works it out anew each time, which takes microseconds."""
    return dtype.name


def _raw(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class TransferEnd:
    """One end of a transfer sends its own tensor or, if it has none, the last that it received."""

    def __init__(
        self, backend: Backend, spec: Transfer, serves: bool, now: Callable[[], int]
    ) -> None:
        self.spec, self._backend, self._now = spec, backend, now
        self.receives = spec.direction != ("pull" if serves else "push")
        self.sends = spec.direction != ("push" if serves else "pull")
        originates = self.sends and not (serves and self.receives)
        self._source = aligned(spec.shape, spec.dtype) if originates else None
        # Chunks and sockets are read into the same memory every time.
        reuses = self.receives and not spec.single_message
        self._target = aligned(spec.shape, spec.dtype) if reuses else np.empty(0)
        self._target_bytes = _raw(self._target)
        self._own: Optional[Tensor] = None
        self._received: Optional[Tensor] = None
        self._serialise_ns: List[int] = []
        self._deserialise_ns: List[int] = []

    def load(self, entropy: Sequence[int]) -> None:
        """New values to send, and nothing left of what was received."""
        self._own = self._received = None
        self._target[...] = 0
        if self._source is not None:
            pattern = _pattern(self.spec, entropy)
            for piece in _pieces(self._source, len(pattern)):
                piece[...] = pattern[: len(piece)]
            self._own = self._backend.adopt(self._source)

    def fault(self, entropy: Sequence[int]) -> Optional[str]:
        """Compares every element that it received with what was sent."""
        if not self.receives:
            return None
        if self._received is None:
            return "nothing arrived"
        array, pattern = self._backend.expose(self._received), _pattern(self.spec, entropy)
        if (array.shape, array.dtype.name) != (self.spec.shape, self.spec.dtype):
            return f"{spell(array.shape)} of {array.dtype.name} arrived"
        pieces = _pieces(array, len(pattern))
        wrong = sum(np.count_nonzero(piece != pattern[: len(piece)]) for piece in pieces)
        return f"{wrong:,} of {array.size:,} elements arrived wrong" if wrong else None

    def tensor(self) -> Tensor:
        return self._received if self._own is None else self._own

    def take_phases(self) -> Tuple[List[int], List[int]]:
        """What serialising and deserialising took, in each call since it was last asked."""
        phases = self._serialise_ns, self._deserialise_ns
        self._serialise_ns, self._deserialise_ns = [], []
        return phases

    def _arrive(self, array: np.ndarray, start_ns: int) -> None:
        self._received = self._backend.adopt(array)
        self._deserialise_ns.append(self._now() - start_ns)

    def encode(self) -> bytes:
        start = self._now()
        array = self._backend.expose(self.tensor())
        message = array.tobytes()
        if self.spec.transport == "protobuf":
            filled = _MESSAGE(dtype=_name(array.dtype), shape=array.shape, data=message)
            message = filled.SerializeToString()
            del filled
        self._serialise_ns.append(self._now() - start)
        return message

    def decode(self, message: bytes) -> None:
        start, dtype, shape = self._now(), self.spec.dtype, self.spec.shape
        if self.spec.transport == "protobuf":
            parsed = _MESSAGE.FromString(message)
            message, dtype, shape = parsed.data, parsed.dtype, tuple(parsed.shape)
        self._arrive(np.frombuffer(message, dtype).reshape(shape), start)

    def chunks(self) -> Iterator[bytes]:
        now, size = self._now, self.spec.chunk_bytes
        start = now()
        raw = _raw(self._backend.expose(self.tensor()))
        spent = now() - start
        for offset in range(0, len(raw), size):
            start = now()
            chunk = bytes(raw[offset : offset + size])
            spent += now() - start
            if offset + size >= len(raw):  # The call may end before this generator does.
                self._serialise_ns.append(spent)
            yield chunk

    def absorb(self, chunks: Iterable[bytes]) -> None:
        now, raw, offset, spent = self._now, self._target_bytes, 0, 0
        for chunk in chunks:
            start, end = now(), offset + len(chunk)
            raw[offset:end] = chunk  # Raises ValueError if there is too much.
            offset, spent = end, spent + now() - start
        if offset != len(raw):
            raise ValueError(f"the stream ended after {offset:,} of {len(raw):,} bytes")
        self._arrive(self._target, now() - spent)

    def write(self, channel: socket.socket) -> None:
        start = self._now()
        array = self._backend.expose(self.tensor())
        self._serialise_ns.append(self._now() - start)
        channel.sendall(array.data)

    def read(self, channel: socket.socket) -> None:
        fill(channel, self._target_bytes)
        self._arrive(self._target, self._now())


def fill(channel: socket.socket, rest: memoryview) -> None:
    flags = 0 if isinstance(channel, ssl.SSLSocket) else socket.MSG_WAITALL
    while rest:
        count = channel.recv_into(rest, 0, flags)
        if not count:
            raise ConnectionError("the connection was closed")
        rest = rest[count:]
