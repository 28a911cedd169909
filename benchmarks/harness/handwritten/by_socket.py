"""A tensor pushed over a bare socket to a forked receiver, which acknowledges it."""

import os
import socket

import numpy as np


def receive(channel, size):
    view = memoryview(np.ones(size, np.uint8))
    while True:
        rest = view
        while rest:
            count = channel.recv_into(rest, 0, socket.MSG_WAITALL)
            if not count:
                os._exit(0)
            rest = rest[count:]
        channel.sendall(b"1")


def push(backward, size):
    listener = socket.create_server(("127.0.0.1", 0))
    if not os.fork():
        receive(listener.accept()[0], size)
    channel = socket.create_connection(listener.getsockname())
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    tensor = np.random.default_rng(0).standard_normal(size // 4, np.float32)

    def call():
        channel.sendall(tensor)
        channel.recv(1)

    return {"sendall and recv_into": call}
