"""The gRPC server, with a plain TCP port beside it."""

import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, Iterator, List

import grpc

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.specs.transfer import (
    LARGEST_MESSAGE_BYTES,
    MESSAGE_OVERHEAD_BYTES,
    Address,
    Listening,
    transfer_from_json,
)
from dlbench.transfer import wire
from dlbench.transfer.ends import TransferEnd
from dlbench.transfer.plain_server import PlainServer
from dlbench.transfer.sessions import MOST_LANES, Sessions

COMPRESSIONS = {"none": None, "gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_CONTROL_BYTES = 1 << 16
_BAD_REQUEST = (ValueError, TypeError, LookupError, RecursionError)


def _refusal(code: Any, reason: str) -> Any:
    # As a streaming call, it is answered before any of its message is read.
    return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(code, reason))


def _mover(end: TransferEnd) -> Any:
    spec = end.spec
    take, give = (end.decode, end.encode) if spec.single_message else (end.absorb, end.chunks)

    def move(request: Any, context: Any) -> Any:
        if end.receives:
            take(request)
        if not end.sends:
            return b""
        if COMPRESSIONS[spec.compression]:
            context.set_compression(COMPRESSIONS[spec.compression])
        return give()

    kind = wire.call_kind(spec.transport, spec.direction)
    return getattr(grpc, kind + "_rpc_method_handler")(move)


class Server(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Serves on the port named and the next, and raises Unavailable if it cannot have them."""

    def __init__(
        self,
        backend: Backend,
        framework: str,
        listening: Listening,
        now: Callable[[], int],
        on_idle: Callable[[], None],
    ) -> None:
        self._digest, self._lasting = wire.digest(listening.token), listening.lasting
        self._sessions = Sessions(backend, listening, now, on_idle)
        setup, allocator = backend.setup, "keeping" if backend.setup.keeps_memory else "stock"
        self._about = (
            f"{framework} {backend.settings().version}, {setup.device}, {allocator} allocator"
        )
        address = Address(listening.host, listening.port, "")
        plain_port = listening.port and listening.port + 1
        try:
            self._plain = PlainServer(listening, plain_port, self._sessions)
        except OSError as error:
            where = address._replace(port=plain_port)
            raise Unavailable(f"cannot listen on {where}: {error.strerror}") from None
        largest = min(listening.limit_bytes + MESSAGE_OVERHEAD_BYTES, LARGEST_MESSAGE_BYTES)
        options = wire.options(max(largest, _CONTROL_BYTES), listening.fixed_window)
        self._grpc = grpc.server(ThreadPoolExecutor(2 * MOST_LANES + 8), [self], options=options)
        try:
            if listening.certificate is None or listening.key is None:
                self.port: int = self._grpc.add_insecure_port(str(address))
            else:
                pair = (listening.key.encode(), listening.certificate.encode())
                credentials = grpc.ssl_server_credentials([pair])
                self.port = self._grpc.add_secure_port(str(address), credentials)
        except RuntimeError:
            self._plain.close()
            raise Unavailable(f"cannot listen on {address}: is the port in use?") from None
        self.plain_port = self._plain.port
        self._grpc.start()

    def close(self) -> None:
        self._plain.close()
        self._grpc.stop(None).wait(10)

    def service(self, details: Any) -> Any:
        """gRPC asks this for the handler of every call."""
        named = self._sessions.lanes.get(details.method[len(wire.SERVICE) :])
        if named and not self._lasting:  # Only a client with the token has been told a lane's id.
            named.handler = named.handler or _mover(named.end)
            return named.handler
        metadata = dict(details.invocation_metadata)
        if not hmac.compare_digest(metadata.get(wire.TOKEN_KEY, b""), self._digest):
            return _refusal(grpc.StatusCode.UNAUTHENTICATED, "the token is wrong")
        if details.method == wire.SERVICE + "Hold":
            return grpc.unary_stream_rpc_method_handler(self._hold)
        if details.method == wire.SERVICE + "Control":
            return grpc.unary_unary_rpc_method_handler(self._control)
        lane = self._sessions.lanes.get(metadata.get(wire.LANE_KEY, ""))
        return _mover(lane.end) if lane else _refusal(grpc.StatusCode.NOT_FOUND, "no such session")

    def _hold(self, request: bytes, context: Any) -> Iterator[bytes]:
        ended = threading.Event()
        if not context.add_callback(ended.set):
            return
        try:
            asked = json.loads(request)
            if asked["version"] != wire.VERSION:
                raise Unavailable("it runs another version of dlbench")
            with self._sessions.hold(transfer_from_json(asked["spec"])) as lanes:
                about = {"lanes": lanes, "plain_port": self.plain_port, "about": self._about}
                yield json.dumps(about).encode()
                ended.wait()
        except (Unavailable, MemoryError) as error:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
        except _BAD_REQUEST as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    def _control(self, request: bytes, context: Any) -> bytes:
        answers: List[Any] = []
        try:
            asked: Dict[str, Any] = json.loads(request)
            for number, lane_id in enumerate(asked["lanes"]):
                end, entropy = self._sessions.lanes[lane_id].end, [*asked["entropy"], number]
                if asked["do"] == "phases":
                    answers.append(end.take_phases())
                elif asked["do"] == "check":
                    answers.append(end.fault(entropy))
                else:
                    end.load(entropy)
        except Unsupported as error:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, str(error))
        except _BAD_REQUEST as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, repr(error))
        return json.dumps(answers).encode()
