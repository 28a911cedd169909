"""What a client and a server agree on.

A client opens a session with the `Hold` call, and it lasts as long as that call. A session has
one lane for each concurrent transfer. Transfers carry nothing but the tensor: loading, checking
and the server's own times go through `Control`, off the clock.
"""

import hashlib
import socket
import ssl
import struct
from typing import List, Tuple

VERSION = 1
SERVICE = "/dlbench.Transfer/"
TOKEN_KEY, LANE_KEY = "dlbench-token-bin", "dlbench-lane"
LANE_ID_LENGTH = 16
GREETING_BYTES = 32 + LANE_ID_LENGTH  # On the TCP port: the token's digest, then the lane.

Options = List[Tuple[str, int]]

_OPTIONS: Options = [
    ("grpc.enable_http_proxy", 0),  # Otherwise http_proxy diverts even loopback.
    ("grpc.so_reuseport", 0),  # Otherwise two servers silently share a port.
    ("grpc.use_local_subchannel_pool", 1),  # Each channel makes a connection of its own.
    ("grpc.enable_retries", 0),  # A retry buffer would copy what is sent.
    # Both sides are stopped between turns, perhaps with a ping on its way.
    ("grpc.http2.ping_timeout_ms", 2**31 - 1),
]


def options(largest_message_bytes: int, fixed_window: bool) -> Options:
    """gRPC grows its flow-control window to fit the link, and on loopback overshoots by far.

    A fixed one is faster there, and bounds what a stream's receiver buffers.
    """
    window = [("bdp_probe", 0), ("lookahead_bytes", 4 << 20), ("max_frame_size", 4 << 20)]
    tuning = [("grpc.http2." + name, value) for name, value in window if fixed_window]
    return [*_OPTIONS, *tuning, ("grpc.max_receive_message_length", largest_message_bytes)]


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode("utf-8", "surrogateescape")).digest()


def call_kind(transport: str, direction: str) -> str:
    """Whether the request, and then the response, is one message or a stream of them."""
    carries = (direction != "pull", direction != "push")
    return "_".join("stream" if carry and transport == "stream" else "unary" for carry in carries)


def tune(channel: socket.socket) -> None:
    channel.settimeout(None)
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def limit_silence(channel: socket.socket, seconds: int) -> None:
    """Sets a timeout in the kernel, since Python's own would poll before every call."""
    if isinstance(channel, ssl.SSLSocket):  # Which would retry past the kernel's limit.
        channel.settimeout(seconds)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        channel.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))
