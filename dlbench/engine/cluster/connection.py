"""Connections between the coordinator and an agent. Each side proves that it has the secret."""

import json
import socket
import struct
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

PATIENCE_S = 10
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 4}
_KEEPALIVE[socket.TCP_USER_TIMEOUT] = 30_000  # No probe is sent while data waits for its receipt.


class AgentConnection:
    """Talks to a host's agent, and raises OSError when that is gone, silent or a stranger."""

    def __init__(self, connected: socket.socket, secret: str, dialled: bool) -> None:
        self.socket = connected
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():  # Ends the ranks of a host that was cut off.
            connected.setsockopt(socket.IPPROTO_TCP, option, value)
        self.wait_at_most(PATIENCE_S)
        self._messages = Connection(connected.dup().detach())
        steps = [deliver_challenge, answer_challenge]
        try:
            for step in steps[::-1] if dialled else steps:
                step(self._messages, secret.encode())
        except (AuthenticationError, AssertionError, EOFError, OSError):
            self.close()
            raise ConnectionError("the other side does not have this run's secret") from None

    def wait_at_most(self, seconds: int) -> None:
        """Limits the wait of each read and write. 0 is for ever."""
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))

    def send(self, message: object) -> None:
        self._messages.send_bytes(json.dumps(message).encode())

    def receive(self) -> Any:
        try:
            return json.loads(self._messages.recv_bytes())
        except EOFError:
            raise ConnectionError("the other side has left") from None

    def bare(self) -> socket.socket:
        """Gives the socket over to another protocol."""
        self._messages.close()
        self.wait_at_most(0)
        return self.socket

    def close(self) -> None:
        self._messages.close()
        self.socket.close()


def dial(address: tuple[str, int], secret: str) -> AgentConnection:
    return AgentConnection(socket.create_connection(address, PATIENCE_S), secret, dialled=True)


def accept(listener: socket.socket, secret: str, timeout_s: float) -> AgentConnection | None:
    listener.settimeout(timeout_s)
    try:
        return AgentConnection(listener.accept()[0], secret, dialled=False)
    except OSError:
        return None
