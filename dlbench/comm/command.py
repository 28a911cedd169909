"""`dlbench comm`."""

import importlib
from collections.abc import Sequence

from dlbench.cli.parser import Parser, with_default
from dlbench.cli.planning import Benchmark

_BENCHMARKS = {
    "grpc": "time a tensor's transfer over gRPC and plain TCP",
    "allreduce": "time a sum over ranks, on each framework's distributed engine",
    "serve": "be the server for `grpc --server` on another machine",
}
MEASURING = [name for name in _BENCHMARKS if name != "serve"]


def benchmark(name: str) -> Benchmark:
    found: Benchmark = importlib.import_module(f"dlbench.comm.{name}").benchmark()
    return found


def run(words: Sequence[str]) -> int:
    words = with_default("grpc", words)
    about = "What moving a tensor costs (default: grpc)."
    name = Parser("dlbench comm", about).choose("benchmark", _BENCHMARKS, words)
    status: int = importlib.import_module(f"dlbench.comm.{name}").run(words[1:])
    return status
