"""The two sides of a transfer, each held by a worker of its own."""

import contextlib
import statistics
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Tuple

from dlbench.errors import Unavailable
from dlbench.specs.transfer import Address, Listening, Transfer
from dlbench.worker import process
from dlbench.worker.operation import (
    Action,
    Called,
    Context,
    Operation,
    Sample,
    Sampled,
    cpu_time_ns,
)

_ROUTES = {
    "protobuf": "one gRPC message, a protobuf with dtype, shape and data",
    "bytes": "one gRPC message of raw bytes",
    "stream": "a gRPC stream of raw chunks, copied into a kept buffer",
    "tcp": "sendall, and recv_into a kept buffer",
}
_LEAD_IN_FROM_CALLS = 10


class StartServer(NamedTuple):
    listening: Listening

    def load(self, context: Context) -> "ServerOperation":
        return ServerOperation(context, self.listening)


class AskPorts(NamedTuple):
    """The reply is gRPC's port, and plain TCP's."""

    def answer(self, operation: "ServerOperation") -> Tuple[int, int]:
        return operation.server.port, operation.server.plain_port


class Connect(NamedTuple):
    spec: Transfer
    address: Address

    def load(self, context: Context) -> "ClientOperation":
        return ClientOperation(context, *self)


class Transferred(NamedTuple):
    called: Called
    connect_ns: int
    faults: List[str]  # As the receivers found them.


class VerifyTransfer(NamedTuple):
    """Gives the sender new values, transfers them once and checks them."""

    seed: int
    number: int

    def answer(self, operation: "ClientOperation") -> Transferred:
        return operation.verify(*self)


@contextlib.contextmanager
def _importing_grpc() -> Iterator[None]:
    """Imports gRPC late, since the coordinator imports this module for its messages."""
    try:
        yield
    except ImportError as error:
        needs = "transfers need grpcio, and protobuf 3.20 or later, in the framework's interpreter"
        raise Unavailable(f"{needs}: {error}") from None


class ServerOperation(Operation):
    def __init__(self, context: Context, listening: Listening) -> None:
        super().__init__(context)
        with _importing_grpc():
            from dlbench.transfer.server import Server
        on_idle = process.return_freed_memory
        self.server = Server(self.backend, self.framework, listening, self.loop.now_ns, on_idle)

    def timed_call(self) -> Action:
        raise TypeError("a server is timed through its client")

    def close(self) -> None:
        self.server.close()


class ClientOperation(Operation):
    def __init__(self, context: Context, spec: Transfer, address: Address) -> None:
        super().__init__(context)
        with _importing_grpc():
            from dlbench.transfer.client import Client
        window = ", with a fixed window" if address.fixed_window else ""
        self._spec, self._route = spec, _ROUTES[spec.transport] + window
        self._client = Client(self.backend, spec, address, self.loop.now_ns)
        with self._client.explaining():
            self._client.open()

    def timed_call(self) -> Callable[[], object]:
        return self._client.move

    def verify(self, seed: int, number: int) -> Transferred:
        client, entropy = self._client, [*divmod(seed, 2**32), number]
        with client.explaining():
            client.control("load", entropy)
            for lane, end in enumerate(client.ends):
                end.load([*entropy, lane])
            elapsed_ns = self.call_once()[1]
            client.expect(elapsed_ns / 1e9)
            faults = [f"at the server, {text}" for text in client.control("check", entropy) if text]
            at_client = [end.fault([*entropy, lane]) for lane, end in enumerate(client.ends)]
            if self._spec.single_message and not number:
                client.move()  # It arrives while the first is still held, so the heaps grow again.
            self._phases([elapsed_ns])
        faults += [f"at the client, {text}" for text in at_client if text]
        held = [end.tensor() for end in client.ends if end.tensor() is not None]
        route = f"{self._route} (server: {client.about_server})"
        return Transferred(
            self.called(elapsed_ns, route, "eager", *held), client.connect_ns, faults
        )

    def sample(self, request: Sample) -> Sampled:
        """Times each transfer alone, since the tails are part of the answer."""
        count, move = request.calls * request.blocks, self._client.move
        with self._client.explaining():
            if count >= _LEAD_IN_FROM_CALLS:
                move()  # It wakes both processes, and would otherwise be the 99th percentile.
            start_ns = cpu_time_ns()
            each_ns = self.loop.sample(move, self.backend.wait, 1, count)
            cpu_ns = cpu_time_ns() - start_ns
            return Sampled(request.in_blocks(each_ns), cpu_ns, self._phases(each_ns))

    def _phases(self, wall_ns: List[int]) -> Dict[str, List[int]]:
        """Splits the median call. Both sides' work is added, and the lanes are averaged."""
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
