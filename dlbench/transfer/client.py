"""A session with a server, and the call that moves its tensors."""

import contextlib
import functools
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterator, List, Optional, Sequence

import grpc

from dlbench.errors import Crash, Timeout, Unavailable, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.specs.transfer import Address, Transfer
from dlbench.transfer import wire
from dlbench.transfer.ends import TransferEnd, fill
from dlbench.transfer.server import COMPRESSIONS

_CONNECT_S = 10
_SILENCE_S = 30
_SLOWEST_BYTES_PER_S = 1e6  # Sets the deadline until a transfer has shown the link's rate.
_PATIENCE = 20


class Client:
    """Sends and receives tensors. Under `explaining`, its errors are one line on the server."""

    def __init__(self, backend: Backend, spec: Transfer, address: Address, now: Callable[[], int]):
        self._backend, self._spec, self._address, self._now = backend, spec, address, now
        self._metadata = ((wire.TOKEN_KEY, wire.digest(address.token)),)
        self._deadline_s = _SILENCE_S + spec.moved_bytes / _SLOWEST_BYTES_PER_S
        self._closing = contextlib.ExitStack()
        self._lanes: List[str] = []
        self.ends: List[TransferEnd] = []
        self.about_server, self.connect_ns = "", 0
        self.move: Callable[[], object] = lambda: None

    def open(self) -> None:
        spec, channel = self._spec, self._channel()
        self._controller = channel.unary_unary(wire.SERVICE + "Control")
        self.control("phases")  # Under a deadline, which the call that holds the session has not.
        request = json.dumps({"version": wire.VERSION, "spec": spec}).encode()
        held = channel.unary_stream(wire.SERVICE + "Hold")(request, metadata=self._metadata)
        self._closing.callback(held.cancel)
        session = json.loads(next(held))
        self._lanes, self.about_server = session["lanes"], str(session["about"])
        self.ends = [TransferEnd(self._backend, spec, False, self._now) for _ in self._lanes]
        start = self._now()
        if spec.transport == "tcp":
            connect = functools.partial(self._over_socket, session["plain_port"])
        else:
            opened = self._channel()
            opened.unary_unary(wire.SERVICE + "Control")(
                self._request("phases", [], []), _CONNECT_S, self._metadata
            )
            connect = functools.partial(self._over_grpc, opened)
        moves = list(map(connect, self._lanes, self.ends))
        self.connect_ns = self._now() - start
        self.move = moves[0] if len(moves) == 1 else self._together(moves)

    def close(self) -> None:
        self._closing.close()

    def expect(self, call_s: float) -> None:
        self._deadline_s = _SILENCE_S + _PATIENCE * call_s

    def control(self, action: str, entropy: Sequence[int] = ()) -> List[Any]:
        """The server's answer for each lane."""
        deadline_s = _SILENCE_S + self._spec.moved_bytes / 1e8 if self._lanes else _CONNECT_S
        request = self._request(action, self._lanes, entropy)
        return list(json.loads(self._controller(request, deadline_s, self._metadata)))

    @staticmethod
    def _request(action: str, lanes: List[str], entropy: Sequence[int]) -> bytes:
        return json.dumps({"do": action, "lanes": lanes, "entropy": list(entropy)}).encode()

    def _channel(self) -> Any:
        address, options = self._address, wire.options(-1, self._address.fixed_window)
        if address.tls:
            authority = address.authority.encode() if address.authority else None
            credentials = grpc.ssl_channel_credentials(authority)
            channel = grpc.secure_channel(f"dns:///{address}", credentials, options)
        else:
            channel = grpc.insecure_channel(f"dns:///{address}", options)
        return self._closing.enter_context(channel)

    def _over_grpc(self, channel: Any, lane: str, end: TransferEnd) -> Callable[[], None]:
        """A deadline and headers add a tenth to a small call, so our own server gets none."""
        spec, is_own = self._spec, self._address.is_own
        metadata = None if is_own else (*self._metadata, (wire.LANE_KEY, lane))
        method = getattr(channel, wire.call_kind(spec.transport, spec.direction))
        call = method(wire.SERVICE + (lane if is_own else spec.direction.capitalize()))
        take, give = (end.decode, end.encode) if spec.single_message else (end.absorb, end.chunks)
        compression = COMPRESSIONS[spec.compression]

        def move() -> None:
            request = give() if end.sends else b""
            reply = call(
                request, None if is_own else self._deadline_s, metadata, compression=compression
            )
            if end.receives:
                take(reply)

        return move

    def _over_socket(self, port: int, lane: str, end: TransferEnd) -> Callable[[], None]:
        address = self._address
        channel = socket.create_connection((address.host, port), _CONNECT_S)
        if address.tls:
            context = ssl.create_default_context(cadata=address.authority)
            channel = context.wrap_socket(channel, server_hostname=address.host)
        self._closing.enter_context(channel)
        channel.sendall(wire.digest(address.token) + lane.encode())
        acknowledgement = memoryview(bytearray(1))
        fill(channel, acknowledgement)
        wire.tune(channel)
        wire.limit_silence(channel, _SILENCE_S)

        def move() -> None:
            if end.sends:
                end.write(channel)
            else:
                channel.sendall(b"\1")
            if end.receives:
                end.read(channel)
            else:
                fill(channel, acknowledgement)

        return move

    def _together(self, moves: List[Callable[[], None]]) -> Callable[[], None]:
        threads = ThreadPoolExecutor(len(moves) - 1)
        self._closing.callback(threads.shutdown, wait=False)

        def move() -> None:
            others = [threads.submit(other) for other in moves[1:]]
            moves[0]()
            for future in others:
                future.result()

        return move

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        server = f"the server at {self._address}"
        try:
            yield
        except grpc.RpcError as error:
            raise self._explain(server, error.code().name, error.details()) from None
        except OSError as error:
            cause = error.strerror or str(error)
            if not self.connect_ns:
                raise Unavailable(f"{server} cannot be reached on its TCP port: {cause}") from None
            if isinstance(error, (socket.timeout, BlockingIOError)):
                raise Timeout(f"{server} stalled") from None
            raise Crash(f"{server} was lost: {cause}") from None

    def _explain(self, server: str, code: str, details: Optional[str]) -> Exception:
        if code == "DEADLINE_EXCEEDED":
            return Timeout(f"{server} {'stalled' if self._lanes else 'does not answer'}")
        if code == "UNAUTHENTICATED":
            return Unavailable(
                f"{server} refuses the token; give both sides the same DLBENCH_TOKEN"
            )
        if code == "RESOURCE_EXHAUSTED":
            return Unavailable(f"{server} refuses this size: {details}")
        if self._lanes:
            kind = Unsupported if code == "UNIMPLEMENTED" else Crash
            return kind(f"{server} {'was lost' if code == 'UNAVAILABLE' else 'failed'}: {details}")
        cause = (details or code).rpartition("; last error: ")[2]
        tls = "with" if self._address.tls else "without"
        return Unavailable(f"no `dlbench comm serve` answers {tls} TLS at {self._address}: {cause}")
