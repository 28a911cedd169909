"""Reads and writes the memory of a child process, which takes no part in that."""

import ctypes
import errno
import os

import numpy as np

REFUSALS = (errno.EPERM, errno.EACCES, errno.ENOSYS)
_LIBC = ctypes.CDLL(None, use_errno=True)
_Span = ctypes.c_size_t * 2  # A struct iovec.


def _copy(name: str, pid: int, address: int, local_address: int, size: int) -> None:
    function, done = getattr(_LIBC, name), 0
    function.restype, one, flags = ctypes.c_ssize_t, ctypes.c_ulong(1), ctypes.c_ulong(0)
    while left := size - done:
        here, there = _Span(local_address + done, left), _Span(address + done, left)
        if (count := function(pid, here, one, there, one, flags)) <= 0:
            if (code := ctypes.get_errno()) not in REFUSALS:
                raise OSError(code, os.strerror(code))
            count = _copy_by_file(name, pid, address + done, local_address + done, left)
        done += count


def _copy_by_file(name: str, pid: int, address: int, local_address: int, size: int) -> int:
    """A container's seccomp profile may block the system call, and still allow this slower way."""
    buffer = (ctypes.c_char * size).from_address(local_address)
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as file:
        move = os.pwritev if name == "process_vm_writev" else os.preadv
        if not (count := move(file.fileno(), [buffer], address)):
            raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    return count


def read_bytes(pid: int, address: int, size: int) -> np.ndarray:
    """Reads another process's memory. Raises OSError."""
    data = np.empty(size, np.uint8)
    _copy("process_vm_readv", pid, address, data.ctypes.data, size)
    return data


def write_bytes(pid: int, address: int, local_address: int, size: int) -> None:
    """Writes to another process's memory. Raises OSError."""
    _copy("process_vm_writev", pid, address, local_address, size)
