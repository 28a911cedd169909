"""Asks the BLAS and OpenMP libraries in this process how many threads they use.

threadpoolctl does this more widely, but a worker's interpreter need not have it.
"""

import ctypes
import os
import re
from typing import List, NamedTuple, Optional

from dlbench.frameworks.backend import NO_BLAS, Settings

_OPENBLAS = [
    prefix + "openblas_{}" + suffix for prefix in ("", "scipy_") for suffix in ("", "64_", "_64")
]
_THREAD_QUERIES = [
    (
        "OpenBLAS",
        r"lib(scipy_)?(open)?blas",
        [name.format("get_num_threads") for name in _OPENBLAS],
    ),
    ("MKL", r"libmkl_rt", ["MKL_Get_Max_Threads"]),
    ("BLIS", r"libblis", ["bli_thread_get_num_threads"]),
    ("OpenMP", r"lib[gi]?omp", ["omp_get_max_threads"]),
]


class ThreadPool(NamedTuple):
    library: str
    path: str
    threads: int
    kernels: Optional[str]  # The processor family that OpenBLAS chose its kernels for.

    def __str__(self) -> str:
        return f"{self.library} ({self.kernels})" if self.kernels else self.library


def _ask(path: str, names: List[str], result: type) -> object:
    library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
    for name in names:
        if hasattr(library, name):
            function = getattr(library, name)
            function.restype = result
            return function()
    return None


def _pool(library: str, path: str, queries: List[str]) -> Optional[ThreadPool]:
    threads = _ask(path, queries, ctypes.c_int)
    core = _ask(path, [name.format("get_corename") for name in _OPENBLAS], ctypes.c_char_p)
    kernels = core.decode() if isinstance(core, bytes) else None
    return ThreadPool(library, path, threads, kernels) if isinstance(threads, int) else None


def loaded_pools() -> List[ThreadPool]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = sorted({line[line.index("/") :].rstrip("\n") for line in maps if ".so" in line})
    pools = (
        _pool(library, path, queries)
        for library, pattern, queries in _THREAD_QUERIES
        for path in paths
        if re.match(pattern, os.path.basename(path)) and os.path.exists(path)
    )
    return list(filter(None, pools))


def blas_behind(path: str) -> Optional[ThreadPool]:
    """Finds the BLAS that a loaded library is linked to, which need not be NumPy's."""
    pools = (_pool(library, path, queries) for library, _, queries in _THREAD_QUERIES[:-1])
    return next(filter(None, pools), None)


def loaded_blas() -> Optional[ThreadPool]:
    return next((pool for pool in loaded_pools() if pool.library != "OpenMP"), None)


def blas_settings(version: str) -> Settings:
    """Reads the settings of a framework whose threads are those of its BLAS."""
    blas = loaded_blas()
    if blas is None:
        return Settings(version, None, None, "no known BLAS", [NO_BLAS])
    return Settings(version, blas.threads, None, str(blas))
