"""Reads the memory of a child process, which takes no part in that."""

import ctypes
import errno
import os

import numpy as np

REFUSALS = (errno.EPERM, errno.EACCES, errno.ENOSYS)
_LIBC = ctypes.CDLL(None, use_errno=True)
_Span = ctypes.c_size_t * 2  # A struct iovec.


def _read_by_file(pid: int, address: int, data: np.ndarray) -> int:
    """A container's seccomp profile may block the system call, and still allow this slower way."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
        if not (count := os.preadv(file.fileno(), [data.data], address)):
            raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    return count


def read_bytes(pid: int, address: int, size: int) -> np.ndarray:
    """Reads another process's memory. Raises OSError."""
    function, data, done = _LIBC.process_vm_readv, np.empty(size, np.uint8), 0
    function.restype, one, flags = ctypes.c_ssize_t, ctypes.c_ulong(1), ctypes.c_ulong(0)
    while left := size - done:
        here, there = _Span(data.ctypes.data + done, left), _Span(address + done, left)
        if (count := function(pid, here, one, there, one, flags)) <= 0:
            if (code := ctypes.get_errno()) not in REFUSALS:
                raise OSError(code, os.strerror(code))
            count = _read_by_file(pid, address + done, data[done:])
        done += count
    return data
