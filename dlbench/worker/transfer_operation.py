"""The two sides of a transfer, each held by a worker of its own."""

import gc
import statistics
import time
from typing import TYPE_CHECKING, Any, Callable, Dict, List

from dlbench.errors import Unavailable
from dlbench.frameworks.backend import Backend
from dlbench.specs.transfer import Address, Listening, transfer_from_json
from dlbench.worker import process, protocol
from dlbench.worker.operation import Operation, Reply

try:
    from dlbench.transfer.client import Client
    from dlbench.transfer.server import Server
except ImportError as error:
    needs = "transfers need grpcio, and protobuf 3.20 or later, in the framework's interpreter"
    raise Unavailable(f"{needs}: {error}") from None

if TYPE_CHECKING:
    from dlbench.native import Loop

_ROUTES = {
    "protobuf": "one gRPC message, a protobuf with dtype, shape and data",
    "bytes": "one gRPC message of raw bytes",
    "stream": "a gRPC stream of raw chunks, copied into a kept buffer",
    "tcp": "sendall, and recv_into a kept buffer",
}
_LEAD_IN_FROM_CALLS = 10


class ServerOperation(Operation):
    def __init__(
        self, backend: Backend, loop: "Loop", framework: str, request: protocol.Serve
    ) -> None:
        super().__init__(backend, loop)
        listening, on_idle = Listening(*request.listening), process.return_freed_memory
        self._server = Server(backend, framework, listening, loop.now_ns, on_idle)

    def timed_call(self) -> Callable[[], object]:
        raise TypeError("a server is timed through its client")

    def answer(self, request: protocol.Ports, tensors: protocol.Tensors) -> Reply:
        return protocol.Listens(self._server.port, self._server.plain_port), {}

    def close(self) -> None:
        self._server.close()


class ClientOperation(Operation):
    def __init__(
        self, backend: Backend, loop: "Loop", framework: str, request: protocol.Dial
    ) -> None:
        super().__init__(backend, loop)
        self._spec = transfer_from_json(request.transfer)
        address = Address(*request.address)
        self._route = _ROUTES[self._spec.transport] + ", with a fixed window" * address.fixed_window
        self._client = Client(backend, self._spec, address, loop.now_ns)
        with self._client.explaining():
            self._client.open()

    def timed_call(self) -> Callable[[], object]:
        return self._client.move

    def answer(self, request: protocol.Move, tensors: protocol.Tensors) -> Reply:
        client, entropy = self._client, [*divmod(request.seed, 2**32), request.trial]
        with client.explaining():
            client.control("load", entropy)
            for number, end in enumerate(client.ends):
                end.load([*entropy, number])
            start = self.loop.now_ns()
            client.move()
            self.wait()
            elapsed_ns = self.loop.now_ns() - start
            client.expect(elapsed_ns / 1e9)
            faults = [f"at the server, {text}" for text in client.control("check", entropy) if text]
            own = [end.fault([*entropy, number]) for number, end in enumerate(client.ends)]
            if self._spec.single_message and not request.trial:
                client.move()  # It arrives while the first is still held, so the heaps grow again.
            self._phases([elapsed_ns])
        faults += [f"at the client, {text}" for text in own if text]
        held = [end.tensor() for end in client.ends if end.tensor() is not None]
        called = protocol.Called(
            elapsed_ns,
            f"{self._route} (server: {client.about_server})",
            "eager",
            self.device_of(held),
            self.backend.placement(held[0])[1],
            shapes={},
            finite={},
            peak_resident_bytes=self.peak_resident_bytes,
            connect_ns=client.connect_ns,
            fault=next(iter(faults), None),
        )
        return called, {}

    def sample(self, request: protocol.Sample) -> protocol.Sampled:
        """Each transfer is timed alone, since the tails are part of the answer."""
        calls, move = request.calls, self._client.move
        count = calls * request.blocks
        gc.disable()
        try:
            with self._client.explaining():
                if count >= _LEAD_IN_FROM_CALLS:
                    move()  # It wakes both processes, and would otherwise be the 99th percentile.
                cpu_start = time.process_time()
                each = self.loop.sample(move, self.backend.wait, 1, count)
                cpu_ns = round((time.process_time() - cpu_start) * 1e9)
                phases_ns = self._phases(each)
        finally:
            gc.enable()
        wall_ns = [sum(each[start : start + calls]) for start in range(0, count, calls)]
        return protocol.Sampled(wall_ns, cpu_ns, [], phases_ns)

    def _phases(self, wall_ns: List[int]) -> Dict[str, List[int]]:
        """For the median call. Both sides' work is added, and the lanes are averaged."""
        client, count = self._client, len(wall_ns)
        sides: List[Any] = client.control("phases") + [end.take_phases() for end in client.ends]
        serialise, deserialise = (
            sum(statistics.median(times[-count:] or [0]) for times in phase) / len(client.ends)
            for phase in zip(*sides)
        )
        transfer = max(0, statistics.median(wall_ns) - serialise - deserialise)
        parts = {"serialise": serialise, "transfer": transfer, "deserialise": deserialise}
        return {name: [round(time_ns)] for name, time_ns in parts.items()}

    def close(self) -> None:
        self._client.close()
