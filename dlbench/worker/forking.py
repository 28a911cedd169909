"""A fork server: it imports a framework once, runs nothing in it, and forks workers."""

import array
import gc
import importlib
import os
import socket
import time
from typing import Sequence

from dlbench.worker import process, protocol
from dlbench.worker.server import serve


def serve_forks(descriptor: int, imports: Sequence[str], needless: Sequence[str]) -> None:
    """A request is one byte with two descriptors: the worker's channel, and its output.

    The reply is the worker's process id.
    """
    process.tie_to_parent()
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=descriptor)
    with process.rare_collections(), process.without(needless):
        for name in imports:
            importlib.import_module(name)
    resident = process.resident_library_pages()
    if hasattr(gc, "freeze"):
        gc.freeze()  # A collection in a worker would write to every page, and so copy it.
    channel.sendall(protocol.encode(protocol.Answered()))
    while True:
        request, attached, _, _ = channel.recvmsg(1, socket.CMSG_LEN(8))
        if not request:
            os._exit(0)
        worker_channel, output = array.array("i", attached[0][2])
        # Twice, so that the coordinator adopts the worker and can wait for it like any other.
        hearing, telling = os.pipe()
        middle = os.fork()
        if not middle:
            middle = os.getpid()
            worker = os.fork()
            if worker:
                os.setpgid(worker, worker)
                os.write(telling, str(worker).encode())
                os._exit(0)
            os.close(hearing)
            os.close(telling)
            channel.close()
            process.touch(resident)  # A fork leaves them out, and would seem to need less memory.
            _become_worker(worker_channel, output, middle)
        for unused in (worker_channel, output, telling):
            os.close(unused)
        os.waitpid(middle, 0)
        with os.fdopen(hearing) as told:
            channel.sendall(protocol.encode(protocol.Answered(int(told.read()))))


def _become_worker(descriptor: int, output: int, middle: int) -> None:
    for standard in (1, 2):
        os.dup2(output, standard)
    os.close(output)
    while os.getppid() == middle:  # `serve` ties its life to its parent's.
        time.sleep(0.001)
    serve(descriptor)
