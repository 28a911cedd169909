"""The memory that a case's oracle shares with its rows: on the host, or on their GPU."""

import importlib
import mmap
import os
import tempfile
import types
from typing import Any, Callable

import numpy as np

from dlbench.errors import Unavailable
from dlbench.specs.judge import Sharing, padded
from dlbench.worker.operation import Context

Allocate = Callable[[int, str], Any]  # Gives a row of so many bytes, for a tensor of that library.


class SharedBuffer:
    def __init__(self, sharing: Sharing, address: int, device: str, holder: Any = None) -> None:
        self.sharing, self.address, self.device, self._holder = sharing, address, device, holder
        self._file: Any = None  # Others open it by this process's descriptor.

    @classmethod
    def create(cls, context: Context, sharing: Sharing, on_gpu: bool) -> "SharedBuffer":
        """Makes one that lasts as long as this process. Raises RuntimeError if a GPU refuses."""
        setup = context.backend.setup
        if on_gpu and setup.gpu is not None:
            address, handle = context.loop.share_buffer(setup.gpu, sharing.size_bytes)
            return cls(sharing._replace(handle=handle.hex()), address, setup.device)
        if hasattr(os, "memfd_create"):  # Since Python 3.8.
            file = os.fdopen(os.memfd_create("dlbench"), "r+b")
        else:
            file = tempfile.TemporaryFile()  # noqa: SIM115
        file.truncate(sharing.size_bytes)
        path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        buffer = cls.open(context, sharing._replace(path=path))
        buffer._file = file
        return buffer

    @classmethod
    def open(cls, context: Context, sharing: Sharing) -> "SharedBuffer":
        setup = context.backend.setup
        try:
            if sharing.handle and setup.gpu is not None:
                address = context.loop.open_buffer(setup.gpu, bytes.fromhex(sharing.handle))
                return cls(sharing, address, setup.device)
            with open(sharing.path, "r+b") as file:
                whole = np.frombuffer(mmap.mmap(file.fileno(), sharing.size_bytes), np.uint8)
        except (OSError, RuntimeError) as error:
            raise Unavailable(f"the reference's buffer cannot be opened: {error}") from None
        return cls(sharing, whole.ctypes.data, "cpu", whole)

    def block(self, start: int, size_bytes: int, library: str) -> Any:
        """Gives some of its bytes. As a tensor they have a storage of their own."""
        if self.device == "cpu":
            return host_block(self._holder[start : start + size_bytes], library)
        memory = {"shape": (size_bytes,), "typestr": "|u1", "data": (self.address + start, False)}
        holder = types.SimpleNamespace(__cuda_array_interface__={**memory, "version": 2})
        return importlib.import_module("torch").as_tensor(holder, device=self.device)

    def inputs_in(self, area: int) -> Allocate:
        """Hands out an area's room for inputs, block after block."""
        starts = [self.sharing.start_of(area)]

        def allocate(size_bytes: int, library: str) -> Any:
            starts.append(starts[-1] + padded(size_bytes))
            return self.block(starts[-2], size_bytes, library)

        return allocate


def host_block(data: np.ndarray, library: str) -> Any:
    return importlib.import_module("torch").from_numpy(data) if library == "torch" else data
