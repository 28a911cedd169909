"""The server's plain TCP port. A connection greets, and then serves one lane."""

import contextlib
import hmac
import os
import socket
import ssl
import threading
import time
from typing import Optional

from dlbench.specs.transfer import Listening
from dlbench.transfer import wire
from dlbench.transfer.ends import TransferEnd, fill
from dlbench.transfer.sessions import MOST_LANES, Sessions

_GREETING_S = 10


def _tls_context(listening: Listening) -> Optional[ssl.SSLContext]:
    if listening.certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # It reads keys only from a path; this one names memory.
    with os.fdopen(os.memfd_create("key"), "w") as file:
        print(listening.key, listening.certificate, sep="\n", file=file, flush=True)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


class PlainServer:
    def __init__(self, listening: Listening, port: int, sessions: Sessions) -> None:
        family = socket.AF_INET6 if ":" in listening.host else socket.AF_INET
        self._tls = _tls_context(listening)
        self._listener = socket.create_server((listening.host, port), family=family)
        self.port: int = self._listener.getsockname()[1]
        self._digest, self._sessions = wire.digest(listening.token), sessions
        self._room = threading.Semaphore(MOST_LANES)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.
        self._listener.close()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            self._room.acquire()
            try:
                channel = self._listener.accept()[0]
            except OSError:  # Closed, or out of descriptors for now.
                self._room.release()
                time.sleep(0.05)
            else:
                threading.Thread(target=self._attend, args=(channel,), daemon=True).start()

    def _attend(self, channel: socket.socket) -> None:
        try:
            channel.settimeout(_GREETING_S)
            if self._tls is not None:
                channel = self._tls.wrap_socket(channel, server_side=True)
            greeting = bytearray(wire.GREETING_BYTES)
            fill(channel, memoryview(greeting))
            lane = self._sessions.lanes.get(greeting[32:].decode("latin-1"))
            if hmac.compare_digest(greeting[:32], self._digest) and lane and not lane.channel:
                lane.channel = channel
                wire.tune(channel)
                channel.sendall(b"\1")
                _serve(channel, lane.end)
        except OSError:
            pass  # The client left, which ends its lane and nothing else.
        finally:
            channel.close()
            self._room.release()


def _serve(channel: socket.socket, end: TransferEnd) -> None:
    """One byte asks for a pull, and one acknowledges a push."""
    while end.receives or channel.recv(1):
        if end.receives:
            end.read(channel)
        if end.sends:
            end.write(channel)
        else:
            channel.sendall(b"\1")
