"""How large a data file may be, so that a small one cannot fill the memory."""

import resource

import psutil

from dlbench.errors import InputError
from dlbench.system.limits import free_memory_bytes

_ALWAYS_UNPACKED_BYTES = 1 << 30
_MOST_EXPANSION = 100  # Images and text shrink less than tenfold.


def most_bytes() -> int:
    """Half of the free memory, since reading makes a copy."""
    free, allowed = free_memory_bytes(), resource.getrlimit(resource.RLIMIT_AS)[0]
    if allowed != resource.RLIM_INFINITY:
        free = min(free, max(0, allowed - psutil.Process().memory_info().vms))
    return free // 2


def too_large(path: str, most: int) -> InputError:
    limit = f"the limit is half of the free memory, {most / 2**30:.3g} GiB"
    return InputError(f"{path}: its data does not fit in memory; {limit}")


def require_room(path: str, size: int) -> None:
    if size > (most := most_bytes()):
        raise too_large(path, most)


def require_usual_expansion(path: str, size: int, packed_size: int) -> None:
    """Refuses a stream that expands too far, before all of it has been unpacked."""
    if size > max(_ALWAYS_UNPACKED_BYTES, _MOST_EXPANSION * packed_size):
        limit = f"{_ALWAYS_UNPACKED_BYTES >> 30} GiB or {_MOST_EXPANSION} times its size"
        raise InputError(f"{path}: expands past the limit of {limit}; unpack it first")
