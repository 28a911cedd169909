"""`dlbench comm grpc`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from dlbench.cli.measuring import run_benchmark
from dlbench.cli.measuring_options import (
    add_measuring_options,
    add_sweeps,
)
from dlbench.cli.parser import Parser, argument_type
from dlbench.cli.planning import Benchmark, Planning
from dlbench.comm.cases import TRANSFER_OPTIONS, transfer_cases
from dlbench.comm.endpoints import add_token_option, parse_endpoint, read_token
from dlbench.engine.plan import PlannedGroup, Versus, plan_groups
from dlbench.engine.transfer_team import Remote
from dlbench.errors import InputError
from dlbench.specs.transfer import Address
from dlbench.system.certificates import read_authority

_DEFAULT_BUDGET_S = 1.0


def _remote(options: argparse.Namespace) -> Remote | None:
    if options.server is None:
        if options.ca or options.token_file:
            raise InputError("--ca and --token-file are for a server named with --server")
        return None
    if options.ca:
        options.tls = options.tls or ["on"]
    authority = read_authority(options.ca) if options.ca else None
    host, port = options.server
    return Remote(Address(host, port, read_token(options), authority=authority))


def run(words: Sequence[str]) -> int:
    return run_benchmark(benchmark(), ["comm", "grpc"], words)


def benchmark() -> Benchmark:
    parser = Parser("dlbench comm grpc", "Time a tensor's transfer over gRPC and plain TCP.")
    add_sweeps(parser, "cases", TRANSFER_OPTIONS)
    parser.add_argument(
        "--server",
        type=argument_type(parse_endpoint),
        metavar="HOST:PORT",
        help="a running `dlbench comm serve` (default: one is started on loopback)",
    )
    add_token_option(parser)
    parser.add_argument("--ca", type=Path, metavar="FILE", help="the server's certificate, for TLS")
    add_measuring_options(parser, _DEFAULT_BUDGET_S, "numpy", "transport")
    return Benchmark(parser, _plan)


def _plan(options: argparse.Namespace, planning: Planning) -> list[PlannedGroup]:
    remote = _remote(options)
    cases = transfer_cases(vars(options), remote)
    if options.framework is None and options.device in (None, ["cpu"]):
        options.framework = ["numpy"]
    contestants = planning.contestants(options, with_numpy=False)
    return plan_groups(
        cases, contestants, options.versus or Versus("transport"), ("transport", "tcp")
    )
